"""Finds a small patch from a stored tree to a live value, or to another tree.

What is unchanged is compared as it is, which takes a third of the time of freezing it. A long value whose
samples are all new is not searched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count, repeat
from operator import indexOf, is_not
from typing import Any, NamedTuple

from wireloop.checkpoint.changes import EXTEND, KEEP, MERGE, SET, SPLICE, UNCHANGED, Patch, keep, patched
from wireloop.checkpoint.codec import SCALARS, freeze, matches, outer_layer
from wireloop.checkpoint.packing import pack, same
from wireloop.checkpoint.text_diffing import WORTH_A_PATCH, diff_texts

_WORTH_A_SEARCH = 256
"""In bytes. A whole value that is smaller is not searched for the parts that the new one shares."""
_DEEPEST_PATCH = 24
_LONG = 16
_SAMPLES = 4
_SCANS = 8
"""So many items of a list are looked for one by one, before all the old ones are indexed."""
_ABSENT = object()

_Sampled = dict[Any, Patch]
"""The patches of the samples, by place. To search those twice would double the time with each level."""


def diff(old: Any, tree: Any) -> Patch:
    """A small patch that turns `old` into exactly `tree`."""
    return _TREES.whole(old, tree)


def revision(old: Any, value: Any, name: str, node: str | None) -> Patch:
    """A small patch that turns `old` into the tree of `value`. It is refused as `freeze` refuses it."""
    try:
        return _VALUES.whole(old, value)
    except Exception:
        pass  # Only freezing the whole names the place.
    return [SET, freeze(value, name, node)]


def is_operand(old: Any, new: Any) -> bool:
    """A much shorter list or dict is a reducer's operand, not a new version: it costs its own size."""
    return type(new) is type(old) and type(new) in (list, dict) and 2 * len(new) < len(old)


class _Search(NamedTuple):
    """Through the lists and dicts of an old tree, and of something new that these functions understand."""

    equal: Callable[[Any, Any], bool]
    """Given the new first. It may overlook that two things are the same, but never a difference."""
    frozen: Callable[[Any], Any]
    opened: Callable[[Any], Any]

    def whole(self, old: Any, new: Any) -> Patch:
        has_grown = type(old) is type(new) is list and len(new) > len(old)
        if has_grown or type(old) not in (list, dict) or not is_small(old):
            return self._patch(old, new, _DEEPEST_PATCH)
        tree = self.frozen(new)
        return UNCHANGED if _are_equal(tree, old) else [SET, tree]

    def _patch(self, old: Any, given: Any, room: int) -> Patch:
        if old is given:
            return UNCHANGED
        new = self.opened(given)
        cls = type(new)
        if type(old) is not cls or is_operand(old, new):
            return [SET, self.frozen(given)]
        if cls is str or cls is bytes:
            return diff_texts(old, new)
        if cls is not list and cls is not dict:
            return UNCHANGED if (old == new or old != old) and same(old, new) else [SET, new]
        if not room:
            return [SET, self.frozen(given)]
        sampled: _Sampled = {}
        if len(new) >= _LONG and (tree := self._if_mostly_new(old, new, room - 1, sampled)) is not None:
            return [SET, tree]
        patch, saves = (self._lists if cls is list else self._dicts)(old, new, room - 1, sampled)
        return patch if saves or patch is UNCHANGED else [SET, patched(old, patch)]

    def _dicts(self, old: Any, new: Any, room: int, sampled: _Sampled) -> tuple[Patch, bool]:
        """The patch, and whether it is smaller than the new dict."""
        patches: dict[str, Patch] = {}
        equal, saves, keys = self.equal, False, [*new]
        # A tree shares its atoms with the value that it was made from.
        for key in compress(keys, map(is_not, new.values(), map(old.get, keys, repeat(_ABSENT)))):
            if key not in old:
                patches[key] = [SET, self.frozen(new[key])]
            elif not equal(new[key], old[key]):
                patch = sampled.get(key) or self._patch(old[key], new[key], room)
                if patch is not UNCHANGED:
                    patches[key], saves = patch, saves or patch[0] != SET
        saves = saves or len(new) - len(patches) >= _LONG // 2
        saves = saves or not all(_is_tiny(old[key]) for key in keys if key not in patches)
        if keys[: len(old)] == [*old]:
            return [MERGE, patches, []] if patches else UNCHANGED, saves
        merge = [MERGE, patches, [key for key in old if key not in new]]
        order = [key for key in old if key in new] + [key for key in patches if key not in old]
        return merge if order == keys else [*merge, _TREES._lists(order, keys, 0, {})[0]], saves

    def _lists(self, old: list[Any], new: list[Any], room: int, sampled: _Sampled) -> tuple[Patch, bool]:
        at = expected = self._run(old, 0, new, 0)
        if at == len(old):
            return UNCHANGED if at == len(new) else [EXTEND, self.frozen(new[at:])], at > 0
        pieces: list[Patch] = [[KEEP, 0, at]] if at else []
        finder = _Finder(old)
        while at < len(new):
            length = self._run(old, expected, new, at)
            if not length:
                moved = finder.find(tree := self.frozen(new[at]))
                if moved is not None and (length := self._run(old, moved, new, at)):
                    expected = moved
            if length:
                keep(pieces, expected, expected + length)
            elif expected >= len(old):
                _add(pieces, tree)
            else:
                patch = (at == expected and sampled.get(at)) or _TREES._patch(old[expected], tree, room)
                if patch[0] == SET:
                    _add(pieces, tree)
                elif patch is UNCHANGED:  # It holds a NaN.
                    keep(pieces, expected, expected + 1)
                else:
                    pieces.append([MERGE, expected, patch])
            at, expected = at + (length or 1), expected + (length or 1)
        if pieces == [[KEEP, 0, len(old)]]:
            return UNCHANGED, True
        return [SPLICE, pieces], any(_saves(piece, old) for piece in pieces)

    def _run(self, old: list[Any], start: int, new: list[Any], at: int) -> int:
        """How many items from `at` on are those from `start` on."""
        equal = self.equal
        for ahead in compress(count(), map(is_not, _from(old, start), _from(new, at))):
            if not equal(new[at + ahead], old[start + ahead]):
                return ahead
        return max(0, min(len(old) - start, len(new) - at))

    def _if_mostly_new(self, old: Any, new: Any, room: int, sampled: _Sampled) -> Any:
        """The tree of `new`, if a patch would save less than half of a few items that can speak for all."""
        stride = len(new) // _SAMPLES | 1  # Odd, or it would see only the keys of a dict stored as pairs.
        places: Sequence[Any] = (range(len(new)) if type(new) is list else [*new])[stride // 2 :: stride]
        if all(_has(old, place) and self.equal(new[place], old[place]) for place in places):
            return None
        whole = saved = 0
        for place in places:
            whole += (size := len(pack(item := self.frozen(new[place]))))
            if type(new) is list and self._is_in_a_run(old, new, place, item):
                saved += size
            elif _has(old, place) and not (type(new) is list and _is_tiny(item)):
                patch = sampled[place] = _TREES._patch(old[place], item, room)
                saved += size if patch is UNCHANGED else max(0, size - len(pack(patch)))
        if 2 * saved >= whole:
            return None
        tree = self.frozen(new)
        # A few items may hold most of the bytes, and the samples have missed them.
        return tree if 2 * whole * stride >= len(pack(tree)) else None

    def _is_in_a_run(self, old: list[Any], new: list[Any], place: int, item: Any) -> bool:
        enough = self.frozen(new[place : place + 3]) if _is_tiny(item) else [item]
        if old[place : place + len(enough)] == enough:
            return True
        start = _Finder(old).find(item)
        return start is not None and old[start : start + len(enough)] == enough


def _are_equal(new: Any, old: Any) -> bool:
    return new == old and same(new, old)  # `==` takes 1 for True, but is quick to see a difference.


def _itself(tree: Any) -> Any:
    return tree


_TREES = _Search(_are_equal, _itself, _itself)
_VALUES = _Search(matches, freeze, outer_layer)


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
                return indexOf(self._items, item)  # At a miss, `list.index` would print all of the item.
            except ValueError:
                return None
        if not self._positions:
            self._positions = {pack(self._items[index]): index for index in reversed(range(len(self._items)))}
        return self._positions.get(pack(item))


def _from(items: list[Any], start: int) -> Iterator[Any]:
    """As `islice`, without stepping through the items before `start`."""
    rest: Any = iter(items)
    rest.__setstate__(start)
    return rest  # type: ignore[no-any-return]


def _has(old: Any, place: Any) -> bool:
    return bool(place < len(old) if type(old) is list else place in old)


def _add(pieces: list[Patch], item: Any) -> None:
    if pieces and pieces[-1][0] == EXTEND:
        pieces[-1][1].append(item)
    else:
        pieces.append([EXTEND, [item]])


def _saves(piece: Patch, old: list[Any]) -> bool:
    if piece[0] != KEEP:
        return bool(piece[0] == MERGE)
    return piece[2] - piece[1] >= _LONG // 2 or not all(map(_is_tiny, old[piece[1] : piece[2]]))


def _is_tiny(tree: Any) -> bool:
    return type(tree) in SCALARS or len(tree) < (WORTH_A_PATCH if type(tree) in (str, bytes) else 1)


def is_small(tree: Any) -> bool:
    """Whether it takes roughly under `_WORTH_A_SEARCH` bytes. A large one is not gone through."""
    parts, left = [tree], _WORTH_A_SEARCH
    for part in parts:
        if (cls := type(part)) not in SCALARS:
            left -= len(part) * (10 if cls is list or cls is dict else 1)
            if left < 0:
                return False
            parts += part if cls is list else part.values() if cls is dict else ()
    return True
