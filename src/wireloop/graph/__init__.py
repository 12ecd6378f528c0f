"""Graphs that run in super-steps over shared state, with LangGraph's API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wireloop.constants import END, START
from wireloop.graph.state import StateGraph
from wireloop.unsupported import refuse_import

__all__ = ["END", "START", "MessagesState", "NodeExecutor", "StateGraph", "add_messages", "load_topology"]

if TYPE_CHECKING:
    from wireloop.graph.executor import NodeExecutor
    from wireloop.graph.message import MessagesState, add_messages
    from wireloop.graph.topology import load_topology
else:
    _HOMES = {
        "MessagesState": "message",
        "add_messages": "message",
        "NodeExecutor": "executor",
        "load_topology": "topology",
    }

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        refuse_import(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
