"""The `ctx` that a node's `forward` gets."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

from wireloop.kernel.wording import quoted

if TYPE_CHECKING:
    from wireloop.dataflow.containers import Container
    from wireloop.dataflow.executor import GraphExecutor
    from wireloop.dataflow.plan import PlannedNode
    from wireloop.dataflow.run import FlowRun

_GRANTED = "_NodeContext__granted"


class NodeContext:
    """A node's own state, which lasts for the run, and its view of the run. An unset name reads as None.

    The state is the instance's `__dict__`. The properties below cannot be assigned.
    """

    __slots__ = ("__dict__", "__granted", "__node", "__run")

    def __init__(self, run: FlowRun, node: PlannedNode) -> None:
        self.__run = run
        self.__node = node

    def __getattr__(self, name: str) -> Any:
        if name == _GRANTED:  # Made on first use; after that, `containers` runs no Python code.
            granted = _Granted()
            granted.node = self.__node
            for written, found in self.__node.flat.grants.items():
                granted[written] = self.__run.containers[found]
            self.__granted = granted
            return granted
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        return None

    def __repr__(self) -> str:
        return f"<ctx of node {self.__node.id!r}: {vars(self)}>"

    @property
    def step(self) -> int:
        """How many iterations the primary loop has finished."""
        return self.__run.step

    containers = property(attrgetter(_GRANTED), doc="The containers granted to this node, by id.")

    @property
    def graph_state(self) -> Container | None:
        return self.__granted.get("graph_state")

    @property
    def signal(self) -> Callable[..., None]:
        """`signal(name, payload=None)` resets every state that listens to `name`."""
        return self.__run.signal

    @property
    def executor(self) -> GraphExecutor | None:
        """None once the run has ended."""
        return self.__run.executor

    _executor = executor


class _Granted(dict[str, "Container"]):
    __slots__ = ("node",)
    node: PlannedNode

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(
            f"Node {self.node.flat.place} has no grant to a container {name!r}; it has {quoted(self)}."
        )
