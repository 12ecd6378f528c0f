"""Ready-made parts of a tool-using agent. All but `tools_condition` need langchain-core."""

from typing import TYPE_CHECKING

from wireloop.lazy import offer
from wireloop.prebuilt.routing import tools_condition

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolNode",
    "ToolRuntime",
    "create_react_agent",
    "tools_condition",
]

if TYPE_CHECKING:
    from wireloop.prebuilt.chat_agent_executor import create_react_agent
    from wireloop.prebuilt.tool_node import InjectedState, InjectedStore, ToolNode, ToolRuntime

_HOMES = dict.fromkeys(__all__, "prebuilt.tool_node") | {"create_react_agent": "prebuilt.chat_agent_executor"}
offer(globals(), _HOMES)
