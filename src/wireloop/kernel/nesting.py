"""How a compiled graph of either kind becomes a node of the other.

The outer scheduler calls the functions below like any node's. The inner run finds its parent with
`current_task()` and `Run.nest_in`, so events, hooks, the journal and answers pass through. It
raises `GraphInterrupt` with its open questions, and continues from its own namespace's head when
the parent task runs again.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable


class GraphNode(NamedTuple):
    """A graph seen from outside: a dict of `inputs` goes in, and a dict of `outputs` comes out."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    function: Callable[[dict[str, Any]], dict[str, Any]] | None
    """None if the graph can only be awaited."""
    afunction: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]


@runtime_checkable
class Nestable(Protocol):
    def as_node(self) -> GraphNode: ...
