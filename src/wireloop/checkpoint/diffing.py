"""Finds a small patch between two plain trees.

Python looks only at what differs: equal stretches are skipped in C, and a long value whose samples are all
new is not searched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress, count
from math import isqrt
from operator import eq, not_
from typing import Any

from wireloop.checkpoint.changes import EXTEND, KEEP, MERGE, SET, SPLICE, UNCHANGED, Patch, patched
from wireloop.checkpoint.codec import SCALARS
from wireloop.checkpoint.packing import pack, same

_WORTH_A_PATCH = 48
"""In bytes. Anything smaller is stored whole."""
_WORTH_A_SEARCH = 256
"""A whole value that is smaller is not searched for the parts that it shares with the old one."""
_WORTH_A_SPLICE = 1024
DEEPEST_PATCH = 24
LONG = 16
"""From this many items on, a list or a dict is sampled before it is searched."""
_SAMPLES = 4
_SCANS = 8
"""So many items of a list are looked for one by one, before all the old ones are indexed."""


def diff(old: Any, new: Any) -> Patch:
    """A small patch that turns `old` into exactly `new`."""
    if (patch := _without_search(old, new)) is not None:
        return patch
    after = pack(new)
    has_grown = type(new) is list and new[: len(old)] == old
    if len(after) < (2 * _WORTH_A_PATCH if has_grown else _WORTH_A_SEARCH):
        return UNCHANGED if pack(old) == after else [SET, new]
    # `==` is far quicker than `same`, but takes 1 for True and overlooks the order of keys.
    for equal in (eq, same):
        patch = _Search(equal, len(after)).inside(old, new, DEEPEST_PATCH)
        if patch[0] == SET or len(pack(patch)) + _WORTH_A_PATCH >= len(after):
            break
        if pack(patched(old, patch)) == after:
            return patch
    return [SET, new]


def _without_search(old: Any, new: Any) -> Patch | None:
    """The patch, unless both are lists or dicts whose items must be compared."""
    if old is new:
        return UNCHANGED
    cls = type(new)
    if type(old) is not cls:
        return [SET, new]
    if cls is str or cls is bytes:
        if len(old) >= _WORTH_A_PATCH and new.startswith(old):
            return UNCHANGED if len(new) == len(old) else [EXTEND, new[len(old) :]]
        if _WORTH_A_SPLICE <= len(old) <= 2 * len(new):
            return _diff_texts(old, new)
        return UNCHANGED if old == new else [SET, new]
    if cls is not list and cls is not dict:
        return UNCHANGED if (old == new or old != old) and same(old, new) else [SET, new]
    if is_operand(old, new):
        return [SET, new]
    return _diff_arrays(old, new) if cls is dict and _is_array(new) and _is_array(old) else None


class _Search:
    """Through the lists and dicts of one value, which takes `size` bytes."""

    __slots__ = ("equal", "size")

    def __init__(self, equal: Callable[[Any, Any], bool], size: int) -> None:
        self.equal, self.size = equal, size

    def inside(self, old: Any, new: Any, room: int) -> Patch:
        if not room or (len(new) >= LONG and self._is_mostly_new(old, new, room - 1)):
            return [SET, new]
        return (self._lists if type(new) is list else self._dicts)(old, new, room - 1)

    def _item(self, old: Any, new: Any, room: int) -> Patch:
        return _without_search(old, new) or self.inside(old, new, room)

    def _is_mostly_new(self, old: Any, new: Any, room: int) -> bool:
        """Whether a patch would save less than half of a few items, which can speak for all."""
        stride = len(new) // _SAMPLES | 1  # Odd, or it would see only the keys of a dict stored as pairs.
        places: Sequence[Any] = range(len(new)) if type(new) is list else [*new]
        whole = saved = 0
        for place in places[stride // 2 :: stride]:
            whole += (size := len(pack(new[place])))
            saved += self._saving(old, new, place, size, room)
        if 2 * saved >= whole:
            return False
        # A few items may hold most of the bytes, and the samples have missed them.
        return 2 * whole * stride >= self.size or 2 * whole * stride >= len(pack(new))

    def _saving(self, old: Any, new: Any, place: Any, size: int, room: int) -> int:
        """How many of the `size` bytes of one item a patch would spare."""
        item = new[place]
        if type(new) is list:
            enough = new[
                place : place + (3 if is_tiny(item) else 1)
            ]  # A tiny one alone is not worth a piece.
            if old[place : place + len(enough)] == enough:
                return size
            if (start := _Finder(old).find(item)) is not None and old[start : start + len(enough)] == enough:
                return size
            if place >= len(old) or is_tiny(item):
                return 0
        elif place not in old:
            return 0
        patch = self._item(old[place], item, room)
        return size if patch is UNCHANGED else max(0, size - len(pack(patch)))

    def _dicts(self, old: dict[str, Any], new: dict[str, Any], room: int) -> Patch:
        patches: dict[str, Patch] = {}
        equal, saves = self.equal, len(new) >= LONG
        for key, item in new.items():
            if key not in old:
                patches[key] = [SET, item]
            elif equal(old[key], item) or (patch := self._item(old[key], item, room)) is UNCHANGED:
                saves = saves or not is_tiny(item)
            else:
                patches[key], saves = patch, saves or patch[0] != SET
        keys = [*new]
        if not patches and keys == [*old]:
            return UNCHANGED
        if not saves:
            return [SET, new]
        if keys[: len(old)] == [*old]:
            return [MERGE, patches, []]
        merge = [MERGE, patches, [key for key in old if key not in new]]
        order = [key for key in old if key in new] + [key for key in patches if key not in old]
        return merge if order == keys else [*merge, self._lists(order, keys, 0)]

    def _lists(self, old: list[Any], new: list[Any], room: int) -> Patch:
        at = expected = self._run(old, 0, new, 0)
        if at == len(old):
            return UNCHANGED if at == len(new) else [EXTEND, new[at:]] if at else [SET, new]
        pieces: list[Patch] = [[KEEP, 0, at]] if at else []
        finder = _Finder(old)
        while at < len(new):
            length = self._run(old, expected, new, at)
            moved = None if length else finder.find(new[at])
            if moved is not None and (length := self._run(old, moved, new, at)):
                expected = moved
            if length:
                _keep(pieces, expected, expected + length)
            elif expected >= len(old) or (patch := self._item(old[expected], new[at], room))[0] == SET:
                _add(pieces, new[at])
            elif patch is UNCHANGED:  # It holds a NaN.
                _keep(pieces, expected, expected + 1)
            else:
                pieces.append([MERGE, expected, patch])
            at, expected = at + (length or 1), expected + (length or 1)
        if pieces == [[KEEP, 0, len(old)]]:
            return UNCHANGED
        return [SPLICE, pieces] if len(pieces) > 1 or pieces[0][0] != EXTEND else [SET, new]

    def _run(self, old: list[Any], start: int, new: list[Any], at: int) -> int:
        """How many items from `at` on are those from `start` on."""
        most = min(len(old) - start, len(new) - at)
        if most <= 0 or not self.equal(old[start], new[at]):
            return 0
        olds, news = map(old.__getitem__, range(start + 1, start + most)), map(new.__getitem__, count(at + 1))
        return next(compress(range(1, most), map(not_, map(self.equal, olds, news))), most)


class _Finder:
    """Where in a list an item is, or one that `==` takes for it."""

    __slots__ = ("_items", "_positions", "_scans")

    def __init__(self, items: list[Any]) -> None:
        self._items, self._scans = items, 0
        self._positions: dict[bytes, int] = {}

    def find(self, item: Any) -> int | None:
        if self._scans < _SCANS:
            self._scans += 1
            try:
                return self._items.index(item)
            except ValueError:
                return None
        if not self._positions:
            self._positions = {pack(self._items[index]): index for index in reversed(range(len(self._items)))}
        return self._positions.get(pack(item))


def is_operand(old: Any, new: Any) -> bool:
    """A much shorter list or dict is a reducer's operand, not a new version: it costs its own size."""
    return type(new) is type(old) and type(new) in (list, dict) and 2 * len(new) < len(old)


def is_tiny(tree: Any) -> bool:
    return type(tree) in SCALARS or (type(tree) in (str, bytes) and len(tree) < _WORTH_A_PATCH)


def _diff_texts(old: Any, new: Any) -> Patch:
    """Keep each block that is in its old place, or has moved as far as the text's start or end has."""
    size = max(64, isqrt(len(new)))
    shifts = [0] if len(old) == len(new) else [len(old) - len(new), 0]
    if type(new) is str:  # Such as a transcript whose beginning is cut off.
        shifts.append(old.find(new[:size]))
    starts = range(0, len(new), size)
    samples = starts[:: len(starts) // 8 or 1]
    misses_left = len(samples) // 2
    for start in samples:
        if _origin(old, new[start : start + size], start, shifts) is None:
            if not misses_left:
                return [SET, new]
            misses_left -= 1
    pieces: list[Patch] = []
    for start in starts:
        block = new[start : start + size]
        found = _origin(old, block, start, shifts)
        if found is None:
            pieces.append([EXTEND, block])
        else:
            _keep(pieces, found, found + len(block))
    return [SPLICE, pieces]


def _origin(old: Any, block: Any, start: int, shifts: list[int]) -> int | None:
    for shift in shifts:
        if start + shift >= 0 and old.startswith(block, start + shift):
            shifts.sort(key=shift.__ne__)  # The next block most likely follows this one.
            return start + shift
    return None


def _keep(pieces: list[Patch], start: int, stop: int) -> None:
    if pieces and pieces[-1][0] == KEEP and pieces[-1][2] == start:
        pieces[-1][2] = stop
    else:
        pieces.append([KEEP, start, stop])


def _add(pieces: list[Patch], item: Any) -> None:
    if pieces and pieces[-1][0] == EXTEND:
        pieces[-1][1].append(item)
    else:
        pieces.append([EXTEND, [item]])


def _is_array(tree: Any) -> bool:
    return bool(tree.get("$") == "ndarray" and type(tree["v"][-1]) is bytes)


def _diff_arrays(old: Any, new: Any) -> Patch:
    """As for any dict, but without packing a large image again at each level."""
    *form, content = new["v"]
    patch = diff(old["v"][-1], content)
    if patch[0] == SET:
        return [SET, new]
    if patch is UNCHANGED and form == old["v"][:-1]:
        return UNCHANGED
    return [MERGE, {"v": [SPLICE, [[EXTEND, form], [MERGE, len(form), patch]]]}, []]
