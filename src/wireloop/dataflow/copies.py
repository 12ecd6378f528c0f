"""Stores the values that have keys of their own: node state, containers, outputs, and gathered items."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import EXTEND, KEEP, MERGE, SET, SPLICE, patched
from wireloop.checkpoint.codec import ATOMS, SCALARS, freeze
from wireloop.checkpoint.diffing import revision
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.dataflow.sharing import Root

if TYPE_CHECKING:
    from wireloop.checkpoint.changes import Patch
    from wireloop.dataflow.changes import Changes
    from wireloop.dataflow.sharing import Sharing


class Growing:
    """A list that only gains items, so that a commit costs the new ones. A LIST port's `has_pairs`."""

    __slots__ = ("count", "has_pairs", "items", "roots")

    def __init__(self, items: list[Any], has_pairs: bool, count: int = 0) -> None:
        self.items, self.has_pairs = items, has_pairs
        self.count = count
        """How many of them are stored."""
        self.roots: list[Root] = []

    def flat(self, start: int = 0) -> list[Any]:
        """The items from `start` on, as they are stored."""
        return [*chain.from_iterable(self.items[start:])] if self.has_pairs else self.items[start:]


class Copies:
    def __init__(self, sharing: Sharing) -> None:
        self._sharing = sharing
        self.whole: dict[str, Root] = {}
        self.growing: dict[str, Growing] = {}

    def keep(self, changes: Changes, key: str, value: Any) -> None:
        """Have `key` hold `value` as it is now."""
        root = self.whole.get(key)
        if root is not None and root.value is value:
            if root.part is not None:
                self._sharing.due.append(root.part)
            return
        if root is None or root.part is not None:
            self.forget(key)
            root = self.whole[key] = Root(key, value)
        root.value = value
        if type(value) in SCALARS:
            changes.patches[key] = [SET, value]
            return
        changes.values[key] = value
        if type(value) not in ATOMS:
            self._sharing.add(root)

    def keeps(self, key: str, value: Any) -> bool:
        return key in self.whole and self.whole[key].value is value

    def grow(
        self, changes: Changes, key: str, items: list[Any], has_pairs: bool = False, is_private: bool = False
    ) -> None:
        """Store what is new in `items`. No other value has a part in those that are private."""
        known = self.growing.get(key)
        if known is None or known.items is not items or known.count > len(items):
            self.forget(key)
            known = self.growing[key] = Growing(items, has_pairs)
            changes.values[key] = added = known.flat()
        elif not (added := known.flat(known.count)):
            return
        start, known.count = known.count << has_pairs, len(items)
        is_flat = ATOMS.issuperset(map(type, added))
        if key not in changes.values:
            try:
                changes.patches[key] = [EXTEND, added if is_flat else freeze(added)]
            except UnstorableValueError:  # The writer refuses it too, and decides whether the run goes on.
                changes.values[key] = known.flat()
        if not (is_flat or is_private):
            for position, item in enumerate(added, start):
                if type(item) not in ATOMS:
                    known.roots.append(root := Root(key, item, position))
                    self._sharing.add(root)

    def roots_of(self, key: str) -> list[Root]:
        if key in self.growing:
            return self.growing[key].roots
        return [self.whole[key]] if key in self.whole else []

    def forget(self, key: str) -> None:
        """Stop looking after `key`. What it holds stays, so that its next value costs only the difference."""
        if key in self.whole:
            self._sharing.drop(self.whole.pop(key))
        elif key in self.growing:
            for root in self.growing.pop(key).roots:
                self._sharing.drop(root)

    def remove(self, changes: Changes, key: str) -> None:
        self.forget(key)
        changes.remove([key])

    def store_again(self, changes: Changes, roots: Iterable[Root]) -> None:
        """These have been changed in place."""
        lists: dict[str, dict[int, Root]] = {}
        for root in roots:
            if root.position is None:
                changes.values[root.key] = root.value
            elif root.key not in changes.values:
                lists.setdefault(root.key, {})[root.position] = root
        for key, items in lists.items():
            known = self.growing[key]
            added = changes.patches.pop(key)[1] if key in changes.patches else []
            try:
                changes.patches[key] = _replacing(items, (known.count << known.has_pairs) - len(added), added)
            except UnstorableValueError:
                changes.values[key] = known.flat()


def _replacing(items: dict[int, Root], length: int, added: list[Any]) -> Patch:
    """The patch that brings `items` of a stored list up to date, and adds trees to its end."""
    pieces: list[Patch] = []
    start = 0
    for position in sorted(items):
        root = items[position]
        patch = revision(root.tree, root.value, root.key, None)
        root.tree = patched(root.tree, patch)
        pieces += [KEEP, start, position], [MERGE, position, patch]
        start = position + 1
    return [SPLICE, [*pieces, [KEEP, start, length], [EXTEND, added]]]
