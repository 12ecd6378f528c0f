"""Turning a step's live values into the smallest changes that record them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from wireloop.checkpoint.changes import (
    DELETE,
    EXTEND,
    KEEP,
    MERGE,
    SET,
    Owned,
    Patch,
    apply,
    diff,
    patched,
)
from wireloop.checkpoint.codec import ATOMS, freeze, matches
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.layout import GATHER, HOME, INHERIT, NODE, STAGED, TAKE, WRITES, Record, gathered
from wireloop.checkpoint.log import State
from wireloop.checkpoint.packing import pack, same
from wireloop.checkpoint.records import INPUT, TaskResult

_ABSENT: Any = object()
_SCALARS = frozenset({type(None), bool, int, float})
_GATHERED: Patch = [GATHER]
_DELETED: Patch = [DELETE]

_CHEAP_REPLAY = 12_000
"""A replay that costs less than this is never worth a snapshot."""
_REPLAY_TO_SNAPSHOT = 4
"""A snapshot is taken once it is this many times smaller than the replay that it saves. That bounds both the
cost of loading, by the size of the state, and the space that snapshots take, by the size of the log."""
_WORTH_A_POINTER = 256
_SAMPLE = 16

StepResults = Sequence[tuple[TaskResult | None, Record]]
"""Each result's live form, if it was encoded just now, and its stored form."""
Write = tuple[int, int, Any, Patch]
"""The index of a result, the index of one of its writes, the live value if known to be current, its patch."""


class Tracker:
    """The stored state of one log, kept in step with the run that writes to it."""

    def __init__(self, state: State, enclosing: dict[str, Any], stores_steps: bool) -> None:
        self.state = state.copy()
        self.amended: dict[str, Any] = {}
        """Trees that differ from the checkpoint's own. The next commit takes them along."""
        self._enclosing = enclosing
        self._stores_steps = stores_steps
        self._owned: Owned = {}
        self.live: dict[str, Any] = {}
        """The values that this run has written: its own objects, which may have changed since."""
        self._large: dict[str, tuple[int, int]] = {}
        """The home and size of each value known to be worth a pointer."""

    def shared_trees(self) -> dict[str, Any]:
        """The state as it is now, safe from later commits."""
        self._owned.clear()
        return self.state.trees.copy()

    def encode(self, result: TaskResult) -> Record:
        """A result as it is stored. A write that mostly repeats its key's value costs the difference."""
        node = result.node
        writes = []
        for key, value in result.writes:
            is_scalar = type(value) in _SCALARS
            writes.append([key, [SET, value] if is_scalar else self._patch(key, freeze(value, key, node))])
        extra = result.extra
        if extra is not None:
            extra = freeze(extra, "result", node)
        return [result.task, node, writes, extra, result.duration, result.attempts]

    def _patch(self, key: str, tree: Any) -> Patch:
        """How to store `tree` as the value of `key`: by the nearest thing to it that is stored already."""
        state = self.state
        staged = INPUT + key
        if state.homes.get(staged) == state.number and self._stores_steps and same(state.trees[staged], tree):
            return [STAGED, staged]
        patch = diff(state.trees.get(key, _ABSENT), tree)
        if patch[0] == SET and self._enclosing and (outer := key.removeprefix(INPUT)) in self._enclosing:
            inherited = diff(self._enclosing[outer], tree)
            if inherited[0] != SET:
                return [INHERIT, outer, inherited]
        return patch

    def _ordinary(self, stored: Patch) -> Patch:
        if stored[0] == INHERIT:
            return [SET, patched(self._enclosing[stored[1]], stored[2])]
        return [SET, self.state.trees[stored[1]]] if stored[0] == STAGED else stored

    def changes(
        self,
        values: Mapping[str, Any],
        appended: Collection[str],
        merged: Mapping[str, Iterable[Any]] | None,
        removed: Iterable[str],
        results: StepResults,
    ) -> tuple[dict[str, Patch], dict[str, Patch]]:
        """A step's changes as they are stored, and as ordinary patches. Nothing is altered yet."""
        stored: dict[str, Patch] = {}
        patches: dict[str, Patch] = {}
        writes = None
        for key, value in values.items():
            if type(value) in _SCALARS:
                stored[key] = patches[key] = [SET, value]
                continue
            if key in appended and (tail := self._tail_as_written(key, value, results)) is not None:
                stored[key], patches[key] = _GATHERED, [EXTEND, tail]
                continue
            if writes is None:
                writes = self._index(results)
            if key in self.amended:
                found = None
            elif key in appended:
                found = self._appended(key, value, writes)
            elif merged and key in merged:
                found = self._merged(key, value, merged[key], writes)
            else:
                found = None
            stored[key], patches[key] = found or self._replaced(key, value, writes)
        for key, tree in self.amended.items():
            if key not in values:
                stored[key] = patches[key] = self._amendment(key, tree)
        for key in removed:
            if key in self.state.trees or key in stored:
                stored[key] = patches[key] = _DELETED
        return stored, patches

    def _index(self, results: StepResults) -> _StepWrites:
        writes = _StepWrites()
        writes.results, writes.by_identity = results, {}
        for position, (result, record) in enumerate(results):
            for index, (key, patch) in enumerate(record[WRITES]):
                live = result.writes[index][1] if result else None
                write = (position, index, live, patch if patch[0] < INHERIT else self._ordinary(patch))
                writes.setdefault(key, []).append(write)
                writes.by_identity[id(live)] = (key, write)
        return writes

    def _tail_as_written(self, key: str, value: Any, results: StepResults) -> Any:
        """The stored form of a lone task's one write to `key`, if `value` grew by those very items."""
        old = self.state.trees.get(key)
        if len(results) != 1 or type(old) is not list or type(value) is not list or key in self.amended:
            return None
        result, record = results[0]
        tail, size = None, len(old)
        index = -1
        for name, live in result.writes if result is not None else ():
            index += 1
            if name == key:
                patch = record[WRITES][index][1]
                if (
                    tail is not None
                    or type(live) is not list
                    or patch[0] != SET
                    or size + len(live) != len(value)
                ):
                    return None
                for item in live:
                    if item is not value[size]:
                        return None
                    size += 1
                tail = patch[1]
        return tail

    def _appended(self, key: str, value: Any, writes: _StepWrites) -> tuple[Patch, Patch] | None:
        old = self.state.trees.get(key)
        if old is None and key not in self.state.trees:
            old = []
        if type(old) is not list or type(value) is not list or len(value) < len(old):
            return None
        added = value[len(old) :]
        own = writes.get(key, ())
        operands = [write[3][1] for write in own if write[3][0] == SET]
        if own and len(operands) == len(own) and len(gathered(old, operands)[1]) != len(added):
            return None  # The list was also changed in place, so its new items are not just those at the end.
        found = self._pointing(key, [EXTEND, freeze(added, key, writes.author(key))], writes)
        return found if old or found[0] is _GATHERED else None

    def _merged(
        self, key: str, value: Any, inner_keys: Iterable[Any], writes: _StepWrites
    ) -> tuple[Patch, Patch] | None:
        old = self.state.trees.get(key)
        if type(old) is not dict or type(value) is not dict or "$" in old:
            return None
        items = freeze(
            {inner: value[inner] for inner in inner_keys if inner in value}, key, writes.author(key)
        )
        new_keys = [inner for inner in items if inner not in old]
        if "$" in items or len(old) + len(new_keys) != len(value):
            return None
        if len(new_keys) > 1 and any(
            a != b for a, b in zip(reversed(new_keys), reversed(value), strict=False)
        ):
            return None
        patches = {inner: diff(old.get(inner, _ABSENT), item) for inner, item in items.items()}
        return self._pointing(key, [MERGE, patches, []], writes)

    def _replaced(self, key: str, value: Any, writes: _StepWrites) -> tuple[Patch, Patch]:
        source = writes.by_identity.get(id(value))
        if source:
            source_key, (result, index, _, patch) = source
            if source_key == key or patch[0] == SET:
                return [TAKE, result, index], patch
        patch = self._patch(key, freeze(value, key, writes.author(key)))
        return self._pointing(key, patch, writes)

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

    def advance(self, number: int, time: int, values: Mapping[str, Any], patches: dict[str, Patch]) -> None:
        """Move on to the checkpoint that `patches` lead to."""
        state = self.state
        state.number, state.time = number, time
        trees, homes, owned = state.trees, state.homes, self._owned
        self.live.update(values)
        for key, patch in patches.items():
            if patch[0] == SET:
                trees[key], homes[key] = patch[1], number
                if key in owned:
                    del owned[key]
            elif patch[0] != KEEP:
                apply(trees, key, patch, owned)
                homes.pop(key, None)
                if patch is _DELETED:
                    self.live.pop(key, None)
        if self.amended:
            self.amended = {}

    def snapshot(self) -> dict[str, Patch] | None:
        """The whole state, if storing it now is worth the space. A large unchanged value is pointed at."""
        state = self.state
        if state.cost < _CHEAP_REPLAY or state.cost < state.snapshot_due:
            return None
        # A list that has been growing is usually too large, and packing it just to learn so is slow.
        size = sum(_rough_size(tree) for key, tree in state.trees.items() if key not in state.homes)
        if self._is_too_large(size):
            return None
        snapshot: dict[str, Patch] = {}
        size = 0
        for key, tree in state.trees.items():
            home = state.homes.get(key)
            if home is None or key not in self._large or self._large[key][0] != home:
                own_size = len(pack(tree))
                if home is None or own_size < _WORTH_A_POINTER:
                    snapshot[key] = [SET, tree]
                    size += own_size + len(key)
                    continue
                self._large[key] = (home, own_size)
            snapshot[key] = [HOME, state.number - home]
            size += len(key) + 8
        if self._is_too_large(size):
            return None
        state.homes.update((key, state.number) for key, patch in snapshot.items() if patch[0] == SET)
        self._large = {key: self._large[key] for key, patch in snapshot.items() if patch[0] == HOME}
        state.base_size = size + sum(own_size for _, own_size in self._large.values())
        state.cost, state.snapshot_due = 0, _REPLAY_TO_SNAPSHOT * size
        return snapshot

    def _is_too_large(self, size: int) -> bool:
        """Whether a snapshot of `size` bytes would not pay yet. If so, the next look is put off."""
        state = self.state
        if state.cost >= _REPLAY_TO_SNAPSHOT * size:
            return False
        state.snapshot_due = max(_REPLAY_TO_SNAPSHOT * size, state.cost * 3 // 2)
        return True

    def amend(self, values: Mapping[str, Any], removed: Iterable[str]) -> None:
        trees = {key: freeze(value, key) for key, value in values.items()}
        self.live.update(values)
        self.amended |= trees
        for key in removed:
            self.amended[key] = _ABSENT
            self.live.pop(key, None)

    def load_amendments(self, patches: Mapping[str, Patch]) -> None:
        for key, patch in patches.items():
            self.amended[key] = _ABSENT if patch[0] == DELETE else patched(self.state.trees.get(key), patch)

    def amendments(self) -> dict[str, Patch]:
        return {key: self._amendment(key, tree) for key, tree in self.amended.items()}

    def _amendment(self, key: str, tree: Any) -> Patch:
        return _DELETED if tree is _ABSENT else diff(self.state.trees.get(key, _ABSENT), tree)

    def changed_in_place(self, keys: Iterable[str]) -> tuple[list[str], UnstorableValueError | None]:
        """Amend those of `keys` that this run wrote and has changed since. Return them, and any refusal."""
        changed, refusal = [], None
        for key in keys:
            value = self.live.get(key)
            if type(value) in ATOMS:
                continue
            known = self.amended[key] if key in self.amended else self.state.trees[key]
            if matches(value, known):
                continue
            try:
                tree = freeze(value, key)
            except UnstorableValueError as error:
                refusal = error
                continue
            if not same(tree, known):
                self.amended[key] = tree
                changed.append(key)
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

    by_identity: dict[int, tuple[str, Write]]
    results: StepResults

    def author(self, key: str) -> str | None:
        """The node to blame for a value of `key` that cannot be stored."""
        own = self.get(key)
        if own or len(self.results) == 1:
            return str(self.results[own[-1][0] if own else 0][1][NODE])
        return None
