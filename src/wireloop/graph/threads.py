"""The methods that read and edit a graph's threads."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from wireloop.graph.configs import TASK_KEY, inherited_config, merge_configs
from wireloop.graph.run import StepRun
from wireloop.kernel.driver import call_async, drive
from wireloop.lazy import loaded
from wireloop.types import StateSnapshot, StateUpdate

T = TypeVar("T")
Config = Mapping[str, Any]

# How many snapshots one visit to a worker thread reads.
_PAGE = 32
_ADDRESS = frozenset({"thread_id", "checkpoint_ns", "checkpoint_id", TASK_KEY})


class ThreadMethods:
    config: dict[str, Any] | None
    checkpointer: Any

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread now, with the writes of the open step's finished tasks; or at the checkpoint named."""
        snapshots, where = loaded("graph.snapshots"), self._where(config)
        place = snapshots.place_named(where, self)
        state: StateSnapshot = snapshots.read_state(place, where.get("checkpoint_id"), subgraphs)
        return state

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return await self._read(partial(self.get_state, config, subgraphs=subgraphs))

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints, newest first, across all branches. `filter` matches their metadata."""
        snapshots, where = loaded("graph.snapshots"), self._where(config)
        place = snapshots.place_named(where, self)
        bound = before["configurable"].get("checkpoint_id") if before else None
        history: Iterator[StateSnapshot] = snapshots.read_history(
            place, where.get("checkpoint_id"), filter=filter, before=bound, limit=limit
        )
        return history

    async def aget_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        history = self.get_state_history(config, filter=filter, before=before, limit=limit)
        while page := await self._read(lambda: [*islice(history, _PAGE)]):
            for snapshot in page:
                yield snapshot

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        """Save a step in which `as_node` (by default the last to run) gave `values`. Returns its config."""
        return self.bulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    def bulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> dict[str, Any]:
        """As `update_state`, with one step for each inner list."""
        return drive(*self._updating(config, supersteps))

    async def abulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> dict[str, Any]:
        return await call_async(*self._updating(config, supersteps))

    def _updating(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> tuple[Coroutine[Any, Any, dict[str, Any]], StepRun]:
        merged = self._merged(config)
        snapshots = loaded("graph.snapshots")
        place = snapshots.place_named(merged["configurable"], self)
        if not supersteps:
            raise ValueError("No supersteps provided")
        if not all(supersteps):
            raise ValueError("No updates provided")
        if place.graph is None:
            raise ValueError(
                f"Subgraph {snapshots.node_path(place.ns)} not found. Only a graph that is a node, or "
                "that a node's function refers to, can be updated."
            )
        run = StepRun(place.graph.executor, frozenset())
        run.name, run.store, run.config = place.graph.name, place.graph.store, merged
        return loaded("graph.updates").update_thread(run, place, supersteps), run

    def _merged(self, config: Config) -> dict[str, Any]:
        merged = merge_configs(inherited_config(None), self.config) if self.config else inherited_config(None)
        return merge_configs(merged, config)

    def _where(self, config: Config) -> Mapping[str, Any]:
        """The `configurable` of a call. Usually that alone says what to read, and nothing need be merged."""
        if type(config) is dict and _ADDRESS.isdisjoint(config):
            if not self.config:
                return config.get("configurable") or {}
            if _ADDRESS.isdisjoint(self.config):
                return {**(self.config.get("configurable") or {}), **(config.get("configurable") or {})}
        where: Mapping[str, Any] = self._merged(config)["configurable"]
        return where

    async def _read(self, read: Callable[[], T]) -> T:
        if not getattr(self.checkpointer, "blocking", False):
            return read()
        return await loaded("off_loop").off_loop(read)  # type: ignore[no-any-return]
