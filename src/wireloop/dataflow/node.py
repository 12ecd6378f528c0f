"""What a node author writes against: `Node`, `Port` and dynamic firing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from wireloop.dataflow.config import Config

if TYPE_CHECKING:
    from wireloop.kernel.policies import CachePolicy, RetryPolicy

UNDECLARED_INPUTS = "_undeclared_inputs"
"""The config key under which a node that `accepts_any_input` finds the names of those it was given."""


@dataclass(frozen=True, slots=True)
class Port:
    """A named input or output. An input is required unless `optional`.

    The value of a `transient` port is never written to the journal.
    """

    name: str
    wire_type: str = "ANY"
    description: str = ""
    optional: bool = False
    _: KW_ONLY
    transient: bool = False

    @property
    def is_list(self) -> bool:
        """Whether deliveries gather here instead of replacing each other."""
        return self.wire_type.startswith("LIST[") and self.wire_type.endswith("]")


Ports = tuple[Sequence[Port], Sequence[Port]]


def listed_ports(config: Mapping[str, Any], key: str, default_type: str) -> list[Port]:
    """The ports that `config[key]` lists as `{name, wire_type, required}`, or a ValueError."""
    entries = config.get(key)
    if entries is None:
        return []
    if not isinstance(entries, list | tuple):
        raise ValueError(f"{key!r} must be a list of ports, not {entries!r:.60}")
    ports = []
    for entry in entries:
        name = entry.get("name") if isinstance(entry, Mapping) else None
        if not name or not isinstance(name, str):
            raise ValueError(f"each entry of {key!r} must be an object with a 'name', not {entry!r:.60}")
        for option, kind in (("wire_type", str), ("required", bool), ("persist", bool)):
            if not isinstance(entry.get(option), kind | None):
                expected = "a string" if kind is str else "true or false"
                raise ValueError(f"{option!r} of port {name!r} must be {expected}, not {entry[option]!r:.60}")
        ports.append(Port(name, entry.get("wire_type") or default_type, optional=not entry.get("required")))
    return ports


class Node:
    """A node type. Each run makes one instance for each node of the type.

    `forward`, `initialize` and `shutdown` may each be plain or async.
    """

    node_type: ClassVar[str] = ""
    input_ports: ClassVar[Sequence[Port]] = ()
    output_ports: ClassVar[Sequence[Port]] = ()

    independent: ClassVar[bool] = False
    """A promise to touch only its inputs, its own state and outside services, so it may overlap others."""
    retry_policy: ClassVar[RetryPolicy | Sequence[RetryPolicy] | None] = None
    cache_policy: ClassVar[CachePolicy | None] = None
    timeout: ClassVar[Any] = None
    accepts_any_input: ClassVar[bool] = False
    """Whether a wire to an undeclared input adds an optional port, with a warning."""
    waits_for_wired_inputs: ClassVar[bool] = False
    """Whether every input that has a wire counts as required."""
    idle_unless_watched: ClassVar[bool] = False
    """A promise to do nothing and return `{}` when nobody listens for `viewer_data`, so it may be skipped."""
    append_only: ClassVar[tuple[str, ...]] = ()
    """Names of lists on `ctx` that only ever gain items, so that a journal looks at the new ones alone."""

    # For editors only.
    display_name: ClassVar[str] = ""
    description: ClassVar[str] = ""
    category: ClassVar[str] = "custom"
    icon: ClassVar[str] = ""
    kind: ClassVar[str] = "block"
    config_schema: ClassVar[Any] = ()
    """For the canvas's form, a list of `{name, type, default, description, choices}`."""
    default_config: ClassVar[Mapping[str, Any]] = {}
    ui_config: ClassVar[Any] = None

    # Set by the executor.
    node_id: str = ""
    config: Config = Config()
    firing_log: list[dict[str, Any]] | None = None

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        """The inputs and outputs of a node with this config."""
        return cls.input_ports, cls.output_ports

    def initialize(self) -> Any:
        """Called before the node's first firing in a run, and again when a run is resumed."""

    def forward(self, inputs: dict[str, Any], ctx: Any) -> Any:
        """Map the inputs that hold a value to a dict of outputs. An output left out sends nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, inputs, ctx).")

    def shutdown(self) -> Any:
        """Called when the run ends, however it ends, if the node was initialized."""

    def log(self, key: str, value: Any) -> None:
        """Attach a note to this firing's finish event. It costs nothing when nobody listens."""
        if self.firing_log is not None:
            self.firing_log.append({"key": key, "value": value})

    def aggregate(self, child_results: list[dict[str, Any]]) -> dict[str, Any]:
        """Combine the results of a `FireList` that has no `aggregator` recipe."""
        raise NotImplementedError(
            f"{type(self).__name__} returned a FireList without an aggregator, "
            "so it must define aggregate(self, child_results)."
        )


@dataclass(slots=True)
class FireSpec:
    """One child of a `FireList`. With `capture_outputs`, only those keys of its result are kept."""

    node_type: str
    inputs: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    capture_outputs: Sequence[str] | None = None


@dataclass(slots=True)
class FireList:
    """Returned by `forward` to fire children, in order, and combine their results into its own."""

    specs: Sequence[FireSpec]
    spawner_outputs: dict[str, Any] = field(default_factory=dict)
    aggregator: dict[str, Any] = field(default_factory=dict)


def setting(name: str, kind: str, default: Any, description: str, *choices: str) -> dict[str, Any]:
    """One entry of a `config_schema`. `kind` is text, integer, number, boolean, choice or json."""
    entry = {"name": name, "type": kind, "default": default, "description": description}
    return {**entry, "choices": list(choices)} if choices else entry
