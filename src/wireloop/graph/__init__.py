"""Graphs that run in super-steps over shared state, with LangGraph's API."""

from typing import TYPE_CHECKING

from wireloop.constants import END, START
from wireloop.graph.state import StateGraph
from wireloop.lazy import offer

__all__ = ["END", "START", "MessagesState", "NodeExecutor", "StateGraph", "add_messages", "load_topology"]

if TYPE_CHECKING:
    from wireloop.graph.executor import NodeExecutor
    from wireloop.graph.message import MessagesState, add_messages
    from wireloop.graph.topology import load_topology

_HOMES = {
    "MessagesState": "graph.message",
    "add_messages": "graph.message",
    "NodeExecutor": "graph.executor",
    "load_topology": "graph.topology",
}
offer(globals(), _HOMES)
