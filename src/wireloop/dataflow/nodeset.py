"""A node set: node types named `<set>__<node>`, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol


class EnvPanel(Protocol):
    """How an evaluation chooses and starts an episode of an environment."""

    async def on_field_change(self, name: str, value: Any) -> Any:
        """Take one selector, or `episode_index`."""

    async def on_action(self, name: str, params: dict[str, Any]) -> Mapping[str, Any]:
        """Start the chosen episode on "play"; the answer has a truthy `ok` if it did."""

    async def on_load(self) -> Mapping[str, Any]:
        """Report any of `current_episode`, `step_budget` and `episode_count`."""


@dataclass(frozen=True, slots=True)
class WorkerEnv:
    """One evaluation worker's own instance of an environment. `close` is called when the worker ends."""

    panel: EnvPanel | None = None
    server_url: str | None = None
    close: Callable[[], Any] | None = None


@dataclass(frozen=True, eq=False)
class NodeSet:
    """Node types that belong together. Put one at the top level of a module to have it loaded."""

    name: str
    nodes: Sequence[Any] = ()
    """Node classes and function nodes."""
    _: KW_ONLY
    resource: Callable[[], Any] | None = None
    """Builds what `ctx.executor.resource(name)` returns. Its builder calls its `close()`, if it has one."""
    panel: EnvPanel | None = None
    for_worker: Callable[[int], WorkerEnv] | None = None
    """Called with k in each of an evaluation's workers, when there are several."""
    action_names: Mapping[int, str] | Callable[[Any], Mapping[int, str]] | None = None
    """Names for discrete actions, or a function from the run's resource to those."""
    per_step_budget_sec: float = 30.0

    def names_of_actions(self, resource: Any) -> Mapping[int, str]:
        """The names that this set gives to actions; empty if it gives none."""
        if callable(self.action_names):
            return {} if resource is None else self.action_names(resource)
        return self.action_names or {}


def nodeset_name(node_type: str) -> str:
    """The part of a type name before `__`; empty for a type of no set."""
    name, separator, _ = node_type.partition("__")
    return name if separator else ""
