"""Ready-made parts of a tool-using agent. All but `tools_condition` need langchain-core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wireloop.prebuilt.routing import tools_condition
from wireloop.unsupported import refuse_import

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
else:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            home = "chat_agent_executor" if name == "create_react_agent" else "tool_node"
            return getattr(import_module(f"{__name__}.{home}"), name)
        refuse_import(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
