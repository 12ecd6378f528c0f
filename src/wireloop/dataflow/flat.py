"""A valid graph with its composites expanded and its loops worked out: what an executor runs.

Every list is in node or edge order, and an `index` is a position in it. Nothing here changes after
`analyse` has returned, so any number of runs may share one `FlatGraph`.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.config import Config
from wireloop.dataflow.node import Node, Port

if TYPE_CHECKING:
    from wireloop.errors import Issue
    from wireloop.kernel.hooks import Hook
    from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy

ITER_IN, ITER_OUT, GRAPH_IN, GRAPH_OUT = "iterIn", "iterOut", "graphIn", "graphOut"
PIVOTS = (ITER_IN, ITER_OUT)
BOUNDARIES = (GRAPH_IN, GRAPH_OUT)
DEFAULT_BUDGET = 1000


@dataclass(slots=True, eq=False)
class FlatNode:
    id: str
    type: str
    label: str
    """The label, or the id if there is none."""
    config: Config
    """Shared by all runs: give a node `config.isolated()` if `config.is_nested`."""
    path: tuple[str, ...]
    """The enclosing composites' ids as written, outermost first, then the node's own."""
    index: int = -1
    cls: builtins.type[Node] = Node
    inputs: dict[str, Port] = field(default_factory=dict)
    """Resolved; an iterIn's are its slots, and an iterOut's include `stop`."""
    outputs: dict[str, Port] = field(default_factory=dict)
    incoming: list[FlatEdge] = field(default_factory=list, repr=False)
    outgoing: list[FlatEdge] = field(default_factory=list, repr=False)

    retry: tuple[RetryPolicy, ...] = ()
    """This and the next two come from the node's `policy`, else from its class."""
    cache: CachePolicy | None = None
    timeout: TimeoutPolicy | None = None
    grants: dict[str, str] = field(default_factory=dict)
    """Each name under which the node finds a container, to that container's flat id."""
    hooks: tuple[Hook, ...] = ()
    """To be matched after the global and the graph's: its subgraphs' hooks, then its own as `*`."""

    owner: Scope | None = field(default=None, repr=False)
    """None is the graph scope. A pivot's owner is its own scope."""
    is_latch: bool = False
    in_band: bool = False

    @property
    def is_top_level(self) -> bool:
        return len(self.path) == 1

    @property
    def place(self) -> str:
        """How a message names the node: its flat id, and its path if it is inside a composite."""
        return repr(self.id) if self.is_top_level else f"{self.id!r} ({' > '.join(self.path)})"


@dataclass(slots=True, eq=False)
class FlatEdge:
    id: str
    source: FlatNode
    source_handle: str
    target: FlatNode
    target_handle: str
    index: int = -1


@dataclass(frozen=True, slots=True)
class Slot:
    """A place on an iterIn: `init_X`, `iterout_X`, or any other name that an edge targets."""

    name: str
    persist: bool


@dataclass(slots=True, eq=False)
class Scope:
    """One loop, named by its iterIn."""

    index: int
    iter_in: FlatNode
    iter_out: FlatNode
    step_budget: int | None
    """Its iterIn's own budget, if it has one."""
    slots: dict[str, Slot] = field(default_factory=dict)
    carried: tuple[str, ...] = ()
    """The names in its iterOut's `ports`."""
    region: frozenset[FlatNode] = field(default=frozenset(), repr=False)
    parent: Scope | None = field(default=None, repr=False)
    depth: int = 1
    """1 for a root."""
    latches: list[FlatNode] = field(default_factory=list, repr=False)

    @property
    def id(self) -> str:
        return self.iter_in.id


@dataclass(frozen=True, slots=True)
class StateSpec:
    """One state of a container, with its defaults filled in."""

    reducer: str
    value_type: str
    initial_value: Any
    """None if the file gives none. Copy it before use."""
    max_size: int | None
    lifetime: str
    reset_on: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    id: str
    label: str
    states: Mapping[str, StateSpec]


@dataclass(slots=True, eq=False)
class FlatGraph:
    name: str
    nodes: list[FlatNode]
    edges: list[FlatEdge]
    containers: list[ContainerSpec]
    hooks: tuple[Hook, ...]
    """The top-level graph's."""
    step_budget: int
    eval_graph: bool
    scopes: list[Scope]
    """In the node order of their iterIns."""
    primary: Scope | None
    entry_nodes: list[FlatNode]
    input_nodes: dict[str, list[FlatNode]]
    """By `portName`; several graphIns may share one."""
    run_outputs: dict[str, FlatNode]
    warnings: tuple[Issue, ...]
    find_type: Callable[[str], type[Node]]
    """The class of a type name, for a `FireSpec`; raises a `LookupError` that suggests a near name."""
