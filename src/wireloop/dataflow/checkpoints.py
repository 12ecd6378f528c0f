"""The containers as they were at the newest steps of the primary loop, for `restore_step`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from wireloop.dataflow.containers import Address, Containers, Partition
from wireloop.kernel.run import Run
from wireloop.kernel.wording import headline

KEPT = 100

_EVICTED = object()
_UNCOPYABLE = object()


class Checkpoints:
    """Each checkpoint holds only the partitions touched since the one before."""

    def __init__(self, containers: Containers) -> None:
        self._containers = containers
        self._touched = containers.watch()
        self._exposed: dict[Address, tuple[Partition, Any]] = {}
        """Those whose value somebody else holds too, each with its latest saved form."""
        self._before_oldest: dict[Address, Any] = {}
        self._changes: deque[dict[Address, Any]] = deque()
        self._newest = self._furthest = 0
        """The last step, and the highest from before a restore."""
        self._load_stored: Callable[[int], bool] | None = None

    def steps(self) -> list[int]:
        return list(range(self._oldest(), self._newest + 1))

    def _oldest(self) -> int:
        return max(1, self._furthest - KEPT + 1, self._newest - KEPT + 1)

    def continue_from(self, step: int, load_stored: Callable[[int], bool]) -> None:
        """In a resumed run, leave the steps up to `step` to `load_stored`, which fills the containers."""
        self._newest = step
        self._load_stored = load_stored

    def save(self, run: Run) -> None:
        """Add the checkpoint of the next step."""
        changes: dict[Address, Any] = {}
        if self._exposed:
            self._notice_changes()
        for address in self._touched:
            state, key = address
            partition = state.partitions.get(key)
            try:
                changes[address] = _EVICTED if partition is None else partition.save()
            except Exception as error:
                changes[address] = _UNCOPYABLE
                run.warn(
                    "not_checkpointed",
                    f"State {state.name!r} of container {state.container_id!r} cannot be copied "
                    f"({headline(error)}), so restore_step will leave it as it is.",
                )
            else:
                # A keyed partition is not kept under watch, as there may be one more at every step.
                if key is None and partition is not None and partition.may_change_unseen():
                    self._exposed[address] = partition, changes[address]
        self._touched.clear()
        self._changes.append(changes)
        self._newest += 1
        if len(self._changes) > KEPT:
            for address, saved in self._changes.popleft().items():
                self._before_oldest[address] = saved
                if saved is _EVICTED:
                    del self._before_oldest[address]

    def _notice_changes(self) -> None:
        """Count as touched what has changed through a kept reference. An idle value is not copied again."""
        exposed, self._exposed = self._exposed, {}
        for address, (partition, saved) in exposed.items():
            if address in self._touched or not partition.is_as(saved):
                self._touched.add(address)
            elif partition.may_change_unseen():
                self._exposed[address] = partition, saved

    def restore(self, step: int) -> bool:
        """Make the containers a copy of that checkpoint, and drop the later ones."""
        if not isinstance(step, int) or step not in self.steps():
            return False
        dropped = self._newest - step
        if dropped < len(self._changes):
            for _ in range(dropped):
                self._changes.pop()
            self._load_newest()
        elif self._load_stored is not None and self._load_stored(step):
            self._changes.clear()
            self._touched.update(
                (state, key) for state in self._containers.states() for key in state.partitions
            )
        else:
            return False
        self._newest, self._furthest = step, max(self._furthest, self._newest)
        return True

    def _load_newest(self) -> None:
        whole = self._before_oldest.copy()
        for changes in self._changes:
            whole |= changes
        for state in self._containers.states():
            for key in [key for key in state.partitions if whole.get((state, key), _EVICTED) is _EVICTED]:
                state.drop(key)
        for (state, key), saved in whole.items():
            if saved is not _EVICTED and saved is not _UNCOPYABLE:
                state.open(key).load(saved)
