"""The changes that nested runs have made in place to the state of a `StateGraph` or a topology, in one step.

They are stored with the calling task's result and no sooner, since until then a resume makes them again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy as shallow_copy
from typing import Any, NamedTuple

from wireloop.dataflow.anatomy import anatomy_of
from wireloop.dataflow.origins import members, objects_in

_MOST_AMENDMENTS = 16
"""Each repeats those before it in the step, so a fan-out would cost the square of its width."""


class Call(NamedTuple):
    """A nested run that has changed what it was given."""

    given: set[int]
    changed: set[int]
    at_first: Callable[[], dict[int, Any]]
    """Gives copies of the given objects as they were, by id. It keeps those alive, and so their ids."""


class HeldChanges:
    """A writer's `HeldBack`. Its lock guards this too."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._inside: dict[str, dict[int, Any]] = {}
        """The objects in each value. The calls of a fan-out share one search."""
        self._calls: list[tuple[str, Call]] = []
        self._unfinished: dict[str, tuple[set[str], set[int]]] = {}
        """By task, the keys and the objects that it has changed."""
        self._settled: dict[int, int] = {}
        """For each object that a finished task has changed, how many calls had been made by then."""
        self._waiting: set[str] = set()
        """The keys that finished tasks have changed, and that are yet to be stored."""
        self._amendments = 0

    def add(self, task: str, call: Call) -> set[int]:
        """Returns those of the changed objects that are in the state."""
        self._inside = self._inside or {key: objects_in(value) for key, value in self._values.items()}
        found = {key: ids for key, inside in self._inside.items() if (ids := inside.keys() & call.changed)}
        if found:
            self._calls.append((task, call))
            keys, changed = self._unfinished.setdefault(task, (set(), set()))
            keys.update(found)
            changed.update(call.changed)
        return set().union(*found.values())

    def with_result(self, task: str) -> Mapping[str, Any]:
        if task not in self._unfinished:
            return {}
        keys, changed = self._unfinished.pop(task)
        self._settled |= dict.fromkeys(changed, len(self._calls))
        if self._amendments == _MOST_AMENDMENTS:
            self._waiting |= keys
            return {}
        self._amendments, self._inside = self._amendments + 1, {}
        return {key: self._values[key] for key in sorted(keys)}

    def with_step(self) -> Mapping[str, Any]:
        changed = self._waiting.union(*(keys for keys, _ in self._unfinished.values()))
        return {key: value for key, value in self._values.items() if key in changed}

    def at_rest(self, live: Mapping[str, Any]) -> Mapping[str, Any]:
        undone: dict[int, Any] = {}
        for number, (task, call) in enumerate(self._calls):
            # What a task has finished with since is not done again, so it must not be undone.
            if task in self._unfinished and all(self._settled.get(it, 0) <= number for it in call.given):
                for it, copy in call.at_first().items():
                    undone.setdefault(it, copy)
        return {
            key: _replaced(undone, value)
            for key, value in self.with_step().items()
            if key in live or key in self._waiting
        }


def _replaced(replacements: dict[int, Any], value: Any) -> Any:
    """`value` with other objects in place of some, by id. Only what lies on the way to those is copied."""
    if (anatomy := anatomy_of(value)) is None:
        return value
    if id(value) not in replacements:
        replacements[id(value)] = value  # It may contain itself.
        if new := {
            step: it for step, old in members(value) if (it := _replaced(replacements, old)) is not old
        }:
            replacements[id(value)] = anatomy.with_members(shallow_copy(value), new)
    return replacements[id(value)]
