"""Stores what waits at LIST ports. A delivery costs its own items, however many came before it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import EXTEND
from wireloop.checkpoint.codec import ATOMS, freeze, matches
from wireloop.checkpoint.errors import UnstorableValueError

if TYPE_CHECKING:
    from wireloop.dataflow.changes import Changes
    from wireloop.dataflow.footprints import Ports
    from wireloop.dataflow.holders import Holders
    from wireloop.dataflow.plan import PlannedNode

Entries = list[tuple[int, Any]]
"""Each item, after the position of the edge that delivered it."""


class Gathered:
    def __init__(self, changes: Changes, holders: Holders) -> None:
        self._changes, self._holders = changes, holders
        self._stored: dict[str, tuple[Entries, int, str]] = {}
        """By holder: the port's entries, how many of them are stored, and under which key."""
        self.changeable: dict[int, dict[str, tuple[PlannedNode, str, Any]]] = {}
        """By the id of each item that is no atom, and by holder: the node, the port and the stored tree."""

    def save(self, holder: str, node: PlannedNode, port: str, entries: Entries) -> None:
        known, count, stored_key = self._stored.get(holder) or (None, 0, gathered_key(holder))
        if known is not entries:
            self.forget(holder)
            count = 0
        added = [*chain.from_iterable(entries[count:])]
        is_flat = ATOMS.issuperset(map(type, added))
        try:
            trees = added if is_flat else freeze(added)
        except UnstorableValueError:  # The writer refuses it too, and decides whether the run goes on.
            self._changes.values[stored_key] = added
            self.forget(holder)
            return
        if not count:
            self._changes.values[stored_key] = added
            self._holders.mark(holder, stored_key)
        elif added:
            self._changes.patches[stored_key] = [EXTEND, trees]
        self._stored[holder] = entries, len(entries), stored_key
        for index in () if is_flat else range(1, len(added), 2):
            if type(added[index]) not in ATOMS:
                self.changeable.setdefault(id(added[index]), {})[holder] = node, port, trees[index]

    def forget(self, holder: str) -> None:
        """The port has been emptied, or must be stored afresh."""
        if (stored := self._stored.pop(holder, None)) is not None and self.changeable:
            for _, item in stored[0]:
                if (places := self.changeable.get(id(item))) and places.pop(holder, None) and not places:
                    del self.changeable[id(item)]

    def find_changed(self, values: Iterable[Any], fired: PlannedNode) -> Ports:
        """The other nodes' ports at which one of `values` waits, and differs from what is stored."""
        changed: Ports = {}
        for value in values:
            for holder, (node, port, tree) in self.changeable.get(id(value), {}).items():
                if node is not fired and not matches(value, tree):
                    changed[holder] = node, port
        for holder in changed:
            self.forget(holder)
        return changed


def gathered_key(holder: str) -> str:
    return f"~gathered/{holder.removeprefix('~in/')}"
