"""Turning a step's live values into the smallest changes that record them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import is_
from typing import Any

from wireloop.checkpoint.changes import (
    BORROW,
    DELETE,
    EXTEND,
    KEEP,
    MERGE,
    SET,
    SPLICE,
    Owned,
    Patch,
    apply,
    value_after,
)
from wireloop.checkpoint.codec import ATOMS, SCALARS, freeze, matches
from wireloop.checkpoint.diffing import diff, is_operand, revision
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.layout import (
    GATHER,
    INHERIT,
    NODE,
    RECORD_COST,
    STAGED,
    TAKE,
    WRITES,
    Record,
    gathered,
)
from wireloop.checkpoint.loans import borrowers_first, borrowing, in_order, or_borrowing
from wireloop.checkpoint.log import State
from wireloop.checkpoint.packing import pack, same
from wireloop.checkpoint.records import INPUT, PRIVATE, RETURN, Result

_ABSENT: Any = object()
_NO_ITEMS: list[Any] = []
_GATHERED: Patch = [GATHER]
_DELETED: Patch = [DELETE]

CHEAP_REPLAY = 12_000
"""A replay that costs less than this is not worth a snapshot while the run goes on."""
CHEAP_SMALL_REPLAY = 1500
"""The same for a small state, whose snapshot is next to no work."""
_REPLAY_TO_SNAPSHOT = 4
"""A snapshot is taken once it is this many times smaller than the replay that it saves. That bounds both the
cost of loading, by the size of the state, and the space that snapshots take, by the size of the log."""
_WORTH_A_POINTER = 256
_MAY_BE_SMALL = 2500
"""Above this `State.size`, a state is not packed just to see whether it is small."""
_SAMPLE = 16
_SHORT_TEXT = 24
"""A text shorter than this is stored wherever it is needed, as a number is."""

Writes = Collection[tuple[str, Any]]
StepResults = Sequence[tuple[Writes | None, Record]]
"""Each result's live writes, if it was encoded just now, and its stored form."""
Write = tuple[int, int, Any, Patch]
"""The index of a result, the index of one of its writes, the live value or `_ABSENT`, and its patch."""


class Tracker:
    """The stored state of one log, kept in step with the run that writes to it."""

    __slots__ = ("_enclosing", "_large", "_owned", "_stores_steps", "amended", "live", "state", "untouched")

    def __init__(self, state: State, enclosing: dict[str, Any], stores_steps: bool) -> None:
        self.state = state.copy()
        self.amended: dict[str, Any] = {}
        """Trees that differ from the checkpoint's own. The next commit takes them along."""
        self._enclosing = enclosing
        self._stores_steps = stores_steps
        self._owned: Owned = {}
        self.live: dict[str, Any] = {}
        """The values that this run has written: its own objects, which may have changed since."""
        self.untouched = 0
        """The checkpoint whose input is applied before any of the user's code can have changed it."""
        self._large: dict[str, tuple[int, int]] = {}
        """The home and size of each value known to be worth a pointer."""

    def shared_trees(self) -> dict[str, Any]:
        """The state as it is now, safe from later commits."""
        self._owned.clear()
        return self.state.trees.copy()

    def encode(self, result: Result) -> Record:
        """A result as it is stored. A write that mostly repeats its key's value costs the difference."""
        task, node, writes, extra, duration, attempts = result
        stored = []
        for key, value in writes:
            is_short = type(value) in SCALARS or (type(value) is str and len(value) < _SHORT_TEXT)
            stored.append([key, [SET, value] if is_short else self._patch(key, value, node)])
        if type(extra) not in ATOMS:
            extra = freeze(extra, "result", node)
        return [task, node, stored, extra, duration, attempts]

    def _patch(self, key: str, value: Any, node: str | None) -> Patch:
        """How to store `value` under `key`: by the nearest thing to it that is stored already."""
        state = self.state
        staged = INPUT + key
        is_staged = staged in state.homes and state.homes[staged] == state.number and self._stores_steps
        if is_staged and (
            (self.untouched == state.number and self.live.get(staged) is value)
            or matches(value, state.trees[staged])
        ):
            return [STAGED, staged]
        old, is_private = state.trees.get(key), key[:1] == PRIVATE
        outer = key.partition(":")[2] if is_private else key
        may_borrow = not old and (is_private or key == RETURN)
        if may_borrow and state.trees:
            patch = borrowing(state.trees, value, key, node)
        elif not old and outer in self._enclosing:
            patch = revision(self._enclosing[outer], value, key, node)
            return patch if patch[0] == SET else [INHERIT, outer, patch]
        elif may_borrow and self._enclosing:
            return self._from_enclosing(key, value, node)
        elif not old or is_operand(old, value):
            patch = [SET, freeze(value, key, node)]
        else:
            patch = revision(old, value, key, node)
        if old and is_private:  # Such as Sends that follow Sends.
            patch = or_borrowing(patch, state.trees, key)
        if patch[0] == SET and is_staged and same(state.trees[staged], patch[1]):
            return [STAGED, staged]
        if (
            patch[0] == SET
            and outer in self._enclosing
            and (inherited := diff(self._enclosing[outer], patch[1]))[0] != SET
        ):
            return [INHERIT, outer, inherited]
        return patch

    def ordinary_patch(self, key: str, value: Any, node: str | None) -> Patch:
        """How to store `value` under `key`, by what that key holds. If it holds nothing, it may borrow."""
        if type(value) in SCALARS or (type(value) is str and len(value) < _SHORT_TEXT):
            return [SET, value]
        if old := self.state.trees.get(key):
            return revision(old, value, key, node)
        if key[:1] == PRIVATE:
            return borrowing(self.state.trees, value, key, node)
        return self._from_enclosing(key, value, node) if self._enclosing else [SET, freeze(value, key, node)]

    def _from_enclosing(self, key: str, value: Any, node: str | None) -> Patch:
        patch = borrowing(self._enclosing, value, key, node)
        return patch if patch[0] == SET else [INHERIT, key, patch]

    def _ordinary(self, stored: Patch) -> Patch:
        if stored[0] == INHERIT:
            return [SET, value_after(self._enclosing, stored[1], stored[2])]
        return [SET, self.state.trees[stored[1]]] if stored[0] == STAGED else stored

    def advance(
        self,
        number: int,
        values: Mapping[str, Any],
        results: StepResults,
        appended: Collection[str],
        merged: Mapping[str, Iterable[Any]] | None,
        removed: Iterable[str],
        patches: Mapping[str, Patch] | None,
    ) -> dict[str, Patch]:
        """Move on to checkpoint `number`, and return its changes as stored. A refusal alters nothing."""
        changes: dict[str, Patch] = {}
        ordinary: dict[str, Patch] = {}
        writes, borrows = None, False
        for key, value in values.items():
            if type(value) in SCALARS or (type(value) is str and len(value) < _SHORT_TEXT):
                changes[key] = [SET, value]
                continue
            writes = self._index(results) if writes is None else writes
            found = None
            if key in appended and key not in self.amended:
                found = self._appended(key, value, writes)
            elif merged and key in merged and key not in self.amended:
                found = self._merged(key, value, merged[key], writes)
            changes[key], ordinary[key] = found or self._replaced(key, value, writes)
            if ordinary[key][0] == BORROW:
                borrows = True
        if borrows:
            changes = borrowers_first(changes)

        live = self.live
        live |= values
        if patches:
            changes |= patches
            for key in patches:
                if key in live:
                    del live[key]
        if self.amended:
            changes = in_order(changes | {k: v for k, v in self.amendments().items() if k not in changes})
            self.amended = {}
        for key in removed:
            if key in self.state.trees or key in changes:
                changes[key] = ordinary[key] = _DELETED
                live.pop(key, None)
        self.apply(number, changes | ordinary if ordinary else changes, ())
        return changes

    def apply(self, number: int, changes: Mapping[str, Patch], results: Sequence[Record]) -> None:
        """Move on to checkpoint `number`. A change may point at an ordinary patch in `results`."""
        state, owned = self.state, self._owned
        trees, homes, state.number = state.trees, state.homes, number
        for key, patch in changes.items():
            if patch[0] == TAKE:
                patch = results[patch[1]][WRITES][patch[2]][1]
            if patch[0] == SET:
                trees[key], homes[key] = patch[1], number
                if key in owned:
                    del owned[key]
            elif patch[0] == INHERIT:
                apply(trees, key, self._ordinary(patch), owned)
                homes[key] = number
            elif patch[0] != KEEP:
                apply(trees, key, patch, owned)
                if key in homes:
                    del homes[key]

    def _index(self, results: StepResults) -> _StepWrites:
        writes = _StepWrites()
        writes.results, writes.by_identity = results, None
        for position, (fresh, record) in enumerate(results):
            stored, index = record[WRITES], -1
            for key, live in fresh or stored:
                index += 1  # `enumerate` would double the cost of a short list.
                if (patch := stored[index][1])[0] >= INHERIT:
                    patch = self._ordinary(patch)
                write = (position, index, live if fresh else _ABSENT, patch)
                if key in writes:
                    writes[key].append(write)
                else:
                    writes[key] = [write]
        return writes

    def _appended(self, key: str, value: Any, writes: _StepWrites) -> tuple[Patch, Patch] | None:
        """A pointer to the writes to `key`, if `value` grew by just those; else its new items."""
        old = self.state.trees.get(key, _NO_ITEMS)
        if type(old) is not list or type(value) is not list or len(value) < len(old):
            return None
        added = value[len(old) :]
        tail: list[Any] = []
        just_encoded: list[Any] = []
        for _, _, live, patch in (own := writes.get(key, ())):
            if patch[0] == SPLICE:
                return None  # The write has earlier items too, and they may have been changed in place.
            if patch[0] != SET:
                break
            tail += patch[1] if type(patch[1]) is list else (patch[1],)
            just_encoded += live if type(live) is list else (live,)
        else:
            if own and len(tail) != len(added):
                return None  # The list was also changed in place, so its new items are not just its last.
            are_those = len(just_encoded) == len(tail) and all(map(is_, added, just_encoded))
            if tail and (are_those or matches(added, tail)):
                return _GATHERED, [EXTEND, tail]
        found = self._pointing(key, [EXTEND, freeze(added, key, writes.author(key))], writes)
        return found if old or found[0] is _GATHERED else None

    def _merged(
        self, key: str, value: Any, inner_keys: Iterable[Any], writes: _StepWrites
    ) -> tuple[Patch, Patch] | None:
        old = self.state.trees.get(key)
        if type(old) is not dict or type(value) is not dict or "$" in old:
            return None
        written = {inner: value[inner] for inner in inner_keys if inner in value}
        encoded = writes.trees_of(key, written)
        items = encoded or freeze(written, key, writes.author(key))
        new_keys = [inner for inner in items if inner not in old]
        if "$" in items or len(old) + len(new_keys) != len(value):
            return None
        if len(new_keys) > 1 and any(
            a != b for a, b in zip(reversed(new_keys), reversed(value), strict=False)
        ):
            return None
        patches = {inner: diff(old[inner], it) if inner in old else [SET, it] for inner, it in items.items()}
        if encoded and len(new_keys) == len(items):
            return _GATHERED, [MERGE, patches, []]
        return self._pointing(key, [MERGE, patches, []], writes)

    def _replaced(self, key: str, value: Any, writes: _StepWrites) -> tuple[Patch, Patch]:
        """A pointer to a write of `value`, or else its own patch."""
        if key in writes:
            result, index, live, patch = writes[key][-1]
            if live is value or (live is _ABSENT and patch[0] == SET and matches(value, patch[1])):
                return [TAKE, result, index], patch
        if (write := writes.of_whole(value)) is not None:
            return [TAKE, write[0], write[1]], write[3]
        return self._pointing(key, self._patch(key, value, writes.author(key)), writes)

    def _pointing(self, key: str, patch: Patch, writes: _StepWrites) -> tuple[Patch, Patch]:
        """Store a pointer in place of `patch`, if the step's writes already hold what it says."""
        own = writes.get(key)
        ordinary = self._ordinary(patch)
        if not own or patch[0] == KEEP:
            return patch, ordinary
        result, index, _, last = own[-1]
        if last[0] == ordinary[0] and same(last, ordinary):
            return [TAKE, result, index], ordinary
        if patch[0] in (EXTEND, MERGE) and all(write[3][0] == SET for write in own):
            old = self.state.trees.get(key)
            operands = [write[3][1] for write in own]
            fits = type(old) not in (dict, str) or all(type(operand) is type(old) for operand in operands)
            if fits and same(gathered(old, operands), patch):
                return _GATHERED, patch
        return patch, ordinary

    def takes_small_snapshot(self) -> bool:
        """Whether the whole state is smaller than a value worth pointing at. If so, the caller stores it."""
        state = self.state
        if state.base_size + state.cost > _MAY_BE_SMALL:
            return False
        if (size := len(pack((state.trees, state.metadata)))) >= _WORTH_A_POINTER:
            return False
        state.cost, state.base_size, state.snapshot_due = 0, size, _REPLAY_TO_SNAPSHOT * size - RECORD_COST
        return True

    def snapshot(self) -> dict[str, int] | None:
        """None unless the whole state is worth its space now; else how far back its large values lie."""
        state = self.state
        trees, homes = state.trees, state.homes
        # A list that has been growing is usually too large, and packing it just to learn so is slow.
        if self._is_too_large(sum([_rough_size(trees[key]) for key in trees.keys() - homes.keys()])):
            return None
        pointers = {}
        large = {}
        for key, tree in trees.items():
            if type(tree) in SCALARS or (type(tree) is str and len(tree) < _SHORT_TEXT) or key not in homes:
                continue
            home, size = self._large.get(key, (0, 0))
            if home != homes[key]:
                home, size = homes[key], len(pack(tree))
            if size >= _WORTH_A_POINTER:
                large[key], pointers[key] = (home, size), state.number - home
        rewritten = sum([large[key][1] for key in large if self._large.get(key, large[key]) != large[key]])
        self._large = large
        size = len(pack((trees | dict.fromkeys(pointers), pointers)))
        if self._is_too_large(size):
            return None
        state.homes, state.base_size = dict.fromkeys(trees, state.number), size
        for key, (home, own_size) in large.items():
            state.homes[key] = home
            state.base_size += own_size
        # A large value that is written again and again would otherwise bring on a snapshot each time.
        state.cost, state.snapshot_due = 0, _REPLAY_TO_SNAPSHOT * (size + rewritten)
        return pointers

    def _is_too_large(self, size: int) -> bool:
        """Whether a snapshot of `size` bytes would not pay yet. If so, the next look is put off."""
        state = self.state
        if state.cost >= _REPLAY_TO_SNAPSHOT * size:
            return False
        state.snapshot_due = max(_REPLAY_TO_SNAPSHOT * size, state.cost * 3 // 2)
        return True

    def changes_since(self, origin: State) -> dict[str, Patch]:
        """The changes of one checkpoint that takes the place of all those since `origin`."""
        state = self.state
        changes = dict.fromkeys(origin.trees.keys() - state.trees.keys(), _DELETED)
        state.homes = {key: home for key, home in origin.homes.items() if key not in changes}
        for key, tree in state.trees.items():
            patch = diff(origin.trees[key], tree) if key in origin.trees else [SET, tree]
            if patch[0] != KEEP:
                changes[key] = or_borrowing(patch, origin.trees, key)
                state.homes.pop(key, None)
        return in_order(changes)

    def amend(self, values: Mapping[str, Any], removed: Iterable[str]) -> None:
        trees = {key: freeze(value, key) for key, value in values.items()}
        self.live.update(values)
        self.amended |= trees
        for key in removed:
            self.amended[key] = _ABSENT
            self.live.pop(key, None)

    def load_amendments(self, patches: Mapping[str, Patch]) -> None:
        for key, patch in patches.items():
            self.amended[key] = _ABSENT if patch[0] == DELETE else value_after(self.state.trees, key, patch)

    def amendments(self) -> dict[str, Patch]:
        return in_order({key: self._amendment(key, tree) for key, tree in self.amended.items()})

    def _amendment(self, key: str, tree: Any) -> Patch:
        trees = self.state.trees
        return _DELETED if tree is _ABSENT else or_borrowing(diff(trees.get(key, _ABSENT), tree), trees, key)

    def holds(self, key: str, value: Any) -> bool:
        """Whether `value` is exactly what is stored for `key`. Raises if it cannot be stored."""
        known = self.amended[key] if key in self.amended else self.state.trees.get(key, _ABSENT)
        return known is not _ABSENT and (matches(value, known) or same(freeze(value, key), known))

    def take_in(self, values: Mapping[str, Any]) -> bool:
        """Amend those of `values` that have been changed in place, and say whether any were."""
        self.live |= values
        return self.changed_in_place(values)[0]

    def changed_in_place(self, keys: Iterable[str]) -> tuple[bool, UnstorableValueError | None]:
        """Amend the `keys` that this run wrote and changed since. Return whether any were, and a refusal."""
        changed, refusal = False, None
        for key in keys:
            value = self.live.get(key)
            try:
                if type(value) not in ATOMS and not self.holds(key, value):
                    self.amended[key] = freeze(value, key)
                    changed = True
            except UnstorableValueError as error:
                refusal = error
        return changed, refusal


def _rough_size(tree: Any) -> int:
    """A long list's length times its median item, which one huge item cannot sway; 0 for anything else."""
    if type(tree) is not list or len(tree) < 2 * _SAMPLE:
        return 0
    sizes = sorted(len(pack(item)) for item in tree[:: len(tree) // _SAMPLE])
    return sizes[len(sizes) // 2] * len(tree)


class _StepWrites(dict[str, list[Write]]):
    """The writes of one step, by key."""

    __slots__ = ("by_identity", "results")

    by_identity: dict[int, Write] | None
    results: StepResults

    def of_whole(self, value: Any) -> Write | None:
        """A write, to any key, that stores all of this very object."""
        if self.by_identity is None:
            self.by_identity = {id(one[2]): one for own in self.values() for one in own if one[3][0] == SET}
        return self.by_identity.get(id(value))

    def trees_of(self, key: str, items: dict[Any, Any]) -> dict[str, Any] | None:
        """The trees of `items`, if the writes to `key` have just stored these very objects and no others."""
        written: dict[str, Any] = {}
        trees: dict[str, Any] = {}
        for _, _, live, patch in self.get(key, ()):
            if type(live) is not dict or patch[0] != SET or "$" in patch[1]:
                return None
            written |= live
            trees |= patch[1]
        return trees if [*trees] == [*items] and all(map(is_, written.values(), items.values())) else None

    def author(self, key: str) -> str | None:
        """The node to blame for a value of `key` that cannot be stored."""
        position = self[key][-1][0] if key in self else 0 if len(self.results) == 1 else None
        return None if position is None else str(self.results[position][1][NODE])
