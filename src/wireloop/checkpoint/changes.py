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
[BORROW, tree, [loan...]]        `tree`, with a part put in for each loan: `[path, key, patch]` is the
                                 value of another key of the same state, patched
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Patch = list[Any]
Owned = dict[Any, Any]
"""Marks the containers that may be changed in place, as nested dicts that mirror their paths."""

SET, KEEP, DELETE, EXTEND, MERGE, SPLICE, BORROW = range(7)
UNCHANGED: Patch = [KEEP]


def keep(pieces: list[Patch], start: int, stop: int) -> None:
    """Add a stretch of the old value to the pieces of a splice."""
    if pieces and pieces[-1][0] == KEEP and pieces[-1][2] == start:
        pieces[-1][2] = stop
    else:
        pieces.append([KEEP, start, stop])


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
    elif operation == BORROW:
        holder[key] = value_after(holder, key, patch)
        owned.pop(key, None)
        for _, lender, _ in patch[2]:  # They now share their parts.
            owned.pop(lender, None)
    elif operation != KEEP:
        raise ValueError(f"unknown patch operation {operation!r}")


def patched(old: Any, patch: Patch) -> Any:
    """The tree that `patch` makes of `old`, which is left as it is."""
    if patch[0] == SET:
        return patch[1]
    holder = {"": old}
    apply(holder, "", patch, {})
    return holder[""]


def value_after(trees: Mapping[str, Any], key: str, patch: Patch) -> Any:
    """The tree that `patch` gives to `key` in the state `trees`, which is left as it is."""
    if patch[0] != BORROW:
        return patched(trees.get(key), patch)
    holder, copied = [patch[1]], set()
    for path, lender, change in patch[2]:
        container, place = holder, 0
        for step in path:
            if id(container[place]) not in copied:
                container[place] = container[place].copy()
                copied.add(id(container[place]))
            container, place = container[place], step
        container[place] = patched(trees[lender], change)
    return holder[0]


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
