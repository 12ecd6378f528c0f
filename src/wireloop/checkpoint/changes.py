"""Patches: the difference between two plain trees, itself plain data.

[SET, tree]                      the value is `tree`
[KEEP]                           it is unchanged
[DELETE]                         its key is gone
[EXTEND, more]                   a list, text or bytes grew at its end
[MERGE, {key: patch}, [key...]]  in a dict the listed keys go, then the patches apply; a fourth
                                 item, a splice of the keys, puts them in a new order
[SPLICE, [piece...]]             a list is rebuilt from pieces: [KEEP, start, stop] of the old one,
                                 [EXTEND, items], or [MERGE, index, patch] for an old item, patched.
                                 So are text and bytes, from the first two
"""

from __future__ import annotations

from collections.abc import Sized
from math import isqrt
from typing import Any

from wireloop.checkpoint.packing import pack

Patch = list[Any]
Owned = dict[Any, Any]
"""Marks the containers that may be changed in place, as nested dicts that mirror their paths."""

SET, KEEP, DELETE, EXTEND, MERGE, SPLICE = range(6)
UNCHANGED: Patch = [KEEP]

_WORTH_A_PATCH = 48
"""In bytes. Anything smaller is stored whole."""
_WORTH_A_SEARCH = 256
"""A whole value that is smaller is not searched for the parts that it shares with the old one."""
_DEEPEST_PATCH = 24
_WORTH_A_SPLICE = 1024


def diff(old: Any, new: Any, room: int = _DEEPEST_PATCH) -> Patch:
    """A small patch that turns `old` into exactly `new`."""
    if old is new:
        return UNCHANGED
    cls = type(new)
    if cls is str or cls is bytes:
        if type(old) is cls and len(old) >= _WORTH_A_PATCH and new.startswith(old):
            return UNCHANGED if len(new) == len(old) else [EXTEND, new[len(old) :]]
        if type(old) is cls and _WORTH_A_SPLICE <= len(old) <= 2 * len(new):
            return _diff_texts(old, new)
        return UNCHANGED if type(old) is cls and old == new else [SET, new]
    if cls is not list and cls is not dict:
        return UNCHANGED if type(old) is cls and pack(old) == pack(new) else [SET, new]
    # A much shorter value is a reducer's operand, not a new version: it must cost only its own size.
    if type(old) is not cls or 2 * len(new) < len(old):
        return [SET, new]
    if cls is dict and _is_array(new) and _is_array(old):
        return _diff_arrays(old, new)
    before, after = pack(old), pack(new)
    if before == after:
        return UNCHANGED
    if not room or len(before) < _WORTH_A_PATCH or len(after) < _WORTH_A_PATCH:
        return [SET, new]
    if cls is list and after.startswith(memoryview(before)[_header_size(old) :], _header_size(new)):
        return [EXTEND, new[len(old) :]]
    if room == _DEEPEST_PATCH and len(after) < _WORTH_A_SEARCH:
        return [SET, new]
    patch = _diff_lists(old, new, room - 1) if cls is list else _diff_dicts(old, new, room - 1)
    return patch if len(pack(patch)) + _WORTH_A_PATCH < len(after) else [SET, new]


def _header_size(items: Sized) -> int:
    """How many bytes msgpack puts before a list's first item."""
    return 1 if len(items) < 16 else 3 if len(items) < 65536 else 5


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


def _diff_dicts(old: Any, new: Any, room: int) -> Patch:
    patches = {}
    for key, item in new.items():
        patch = diff(old[key], item, room) if key in old else [SET, item]
        if patch is not UNCHANGED:
            patches[key] = patch
    merge = [MERGE, patches, [key for key in old if key not in new]]
    order = [key for key in old if key in new] + [key for key in patches if key not in old]
    return merge if order == list(new) else [*merge, _diff_lists(order, list(new), 0)]


def _diff_lists(old: Any, new: Any, room: int) -> Patch:
    packed = list(map(pack, old))
    positions = {item: index for index, item in reversed(list(enumerate(packed)))}
    pieces: list[Patch] = []
    expected = 0
    for item in new:
        data = pack(item)
        if expected < len(old) and packed[expected] == data:
            found: int | None = expected
        else:
            found = positions.get(data)
        if found is not None:
            _keep(pieces, found, found + 1)
            expected = found + 1
            continue
        patch = diff(old[expected], item, room) if expected < len(old) else [SET, item]
        if patch[0] != SET:
            pieces.append([MERGE, expected, patch])
        elif pieces and pieces[-1][0] == EXTEND:
            pieces[-1][1].append(item)
        else:
            pieces.append([EXTEND, [item]])
        expected += 1
    return [SPLICE, pieces]


def apply(holder: Any, key: Any, patch: Patch, owned: Owned) -> None:
    """Patch `holder[key]`.

    A container is copied before its first change and then marked in `owned`, so a run of patches costs their
    own size, while anyone who holds an earlier tree never sees it change. Clear `owned` to share the result.
    """
    operation = patch[0]
    if operation == SET:
        holder[key] = patch[1]
        owned.pop(key, None)
    elif operation == EXTEND:
        value = holder.get(key, ())
        holder[key] = None  # With no other reference to it, CPython extends a string without copying it.
        if key not in owned and type(value) is not str and type(value) is not bytes:
            value = list(value)
            owned[key] = {}
        value += patch[1]
        holder[key] = value
    elif operation == MERGE:
        if key not in owned:
            holder[key] = dict(holder[key])
            owned[key] = {}
        _merge(holder, key, patch, owned[key])
    elif operation == SPLICE:
        holder[key] = _spliced(holder[key], patch[1])
        owned[key] = {}
    elif operation == DELETE:
        holder.pop(key, None)
        owned.pop(key, None)
    elif operation != KEEP:
        raise ValueError(f"unknown patch operation {operation!r}")


def patched(old: Any, patch: Patch) -> Any:
    """The tree that `patch` makes of `old`, which is left as it is."""
    if patch[0] == SET:
        return patch[1]
    holder = {"": old}
    apply(holder, "", patch, {})
    return holder[""]


def _merge(holder: Any, key: Any, patch: Patch, owned: Owned) -> None:
    mapping = holder[key]
    for gone in patch[2]:
        del mapping[gone]
        owned.pop(gone, None)
    for inner_key, inner_patch in patch[1].items():
        apply(mapping, inner_key, inner_patch, owned)
    if len(patch) > 3:
        holder[key] = {name: mapping[name] for name in patched(list(mapping), patch[3])}


def _spliced(old: Any, pieces: list[Patch]) -> Any:
    if type(old) is not list:
        return old[:0].join([old[piece[1] : piece[2]] if piece[0] == KEEP else piece[1] for piece in pieces])
    new = []
    for piece in pieces:
        if piece[0] == KEEP:
            new += old[piece[1] : piece[2]]
        elif piece[0] == EXTEND:
            new += piece[1]
        else:
            new.append(patched(old[piece[1]], piece[2]))
    return new
