"""The patch for a live value that repeats its stored tree, but for what it has gained and a few edits.

Comparing the unchanged parts as they are takes a third of the time of freezing them and then searching.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress, count, islice
from operator import is_not, ne
from typing import Any

from wireloop.checkpoint.changes import EXTEND, KEEP, MERGE, SET, SPLICE, UNCHANGED, Patch, patched
from wireloop.checkpoint.codec import ATOMS, freeze, matches
from wireloop.checkpoint.diffing import DEEPEST_PATCH, LONG, diff, is_tiny
from wireloop.checkpoint.errors import UnstorableValueError

_TEXT = frozenset({str})
_EDITS_TO_A_LIST = 2
"""More may be items that have only moved, which takes a search to see."""


def revision(old: Any, value: Any, room: int = DEEPEST_PATCH) -> Patch | None:
    """A patch from `old` to the tree of `value`; or None if that has to be frozen whole."""
    if type(value) is list:
        revise: Callable[[Any, Any, int], Patch | None] = _of_list
        items = old
    elif type(value) is dict and type(old) is dict and "$" not in old:
        revise, items = _of_dict, old.values()
    else:
        return UNCHANGED if type(value) not in ATOMS and matches(value, old) else None
    if type(old) is not type(value) or len(value) < len(old) or not room:
        return None
    if len(old) < LONG and ATOMS.issuperset(map(type, items)):
        return None  # Freezing it is next to no work.
    try:
        return revise(old, value, room - 1)
    except UnstorableValueError:
        return None  # Freezing the whole names the place.


def _of_list(old: list[Any], value: list[Any], room: int) -> Patch | None:
    edits = _edits(old, value, compress(count(), map(is_not, old, value)), _EDITS_TO_A_LIST, room)
    if edits is None:
        return None
    added = freeze(value[len(old) :])
    if not edits:
        return [EXTEND, added] if added else UNCHANGED
    pieces: list[Patch] = []
    start = 0
    for place, patch in edits.items():
        pieces += [KEEP, start, place], [MERGE, place, patch]
        start = place + 1
    pieces += [KEEP, start, len(old)], [EXTEND, added]
    return _or_whole(old, [SPLICE, pieces], edits, range(len(old)))


def _of_dict(old: dict[str, Any], value: dict[Any, Any], room: int) -> Patch | None:
    if "$" in value or not _TEXT.issuperset(map(type, value)) or any(map(ne, old, value)):
        return None
    places = compress(old, map(is_not, old.values(), value.values()))
    if (edits := _edits(old, value, places, LONG + len(old) // 8, room)) is None:
        return None
    added = {key: [SET, freeze(value[key])] for key in islice(value, len(old), None)}
    return _or_whole(old, [MERGE, edits | added, []], edits, old) if edits or added else UNCHANGED


def _edits(old: Any, value: Any, places: Any, most: int, room: int) -> dict[Any, Patch] | None:
    """A patch for each of the `places` that has changed, unless over `most` have."""
    changed: list[Any] = []
    for place in places:
        if not matches(value[place], old[place]):
            if len(changed) == most:
                return None
            changed.append(place)
    return {at: revision(old[at], value[at], room) or diff(old[at], freeze(value[at])) for at in changed}


def _or_whole(old: Any, patch: Patch, edits: dict[Any, Patch], places: Any) -> Patch:
    """`patch`, unless it keeps too little of `old`."""
    for place in places:
        if edits[place][0] != SET if place in edits else len(old) >= 2 * LONG or not is_tiny(old[place]):
            return patch
    return [SET, patched(old, patch)]
