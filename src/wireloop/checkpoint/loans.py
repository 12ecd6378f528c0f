"""Finds the parts of a value that the state holds already, so that they are not stored again.

Input, a Send, a question or a task's result often carries the conversation. Stored whole at every turn, it
would make a thread grow with the square of its length.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import islice
from operator import eq
from typing import Any, NamedTuple

from wireloop.checkpoint.changes import BORROW, SET, Patch, patched
from wireloop.checkpoint.codec import ATOMS, SCALARS, freeze, matches, outer_layer
from wireloop.checkpoint.diffing import diff, is_small, revision
from wireloop.checkpoint.packing import pack
from wireloop.checkpoint.records import PRIVATE, RETURN

_DEEPEST = 7
_LARGE: dict[type, int] = {list: 4, dict: 4, str: 512, bytes: 512}
"""From this length on, a part is looked for under keys of other names too."""
_MISSES: dict[type, int] = {list: 2, dict: 24}
"""After so many of a container's members in a row have borrowed nothing, the rest are not searched."""
_SAMPLE = 64
_MOST_KEYS = 128
"""A part is looked for under so many keys, or wide input would cost the square of its width."""
_MOST_ALIKE = 8

Path = tuple[Any, ...]


class _Form(NamedTuple):
    """How to look into what borrows: a live value, or a tree."""

    opened: Callable[[Any], Any]
    frozen: Callable[[Any], Any]
    equal: Callable[[Any, Any], bool]
    patch: Callable[[Any, Any], Patch]


_VALUE = _Form(outer_layer, freeze, matches, lambda old, value: revision(old, value, "", None))
_TREE = _Form(lambda tree: tree, lambda tree: tree, eq, diff)


def borrowing(trees: Mapping[str, Any], value: Any, name: str, node: str | None) -> Patch:
    """`value` as a patch that borrows from the user's keys in `trees`, or else sets it whole.

    A `name` that ends in `:KEY` suggests the lender of the whole. It is refused as `freeze` refuses it.
    """
    if type(value) in SCALARS or (type(value) is str and len(value) < _LARGE[str]):
        return [SET, value]
    try:
        return _borrowing(_VALUE, trees, value, name)
    except Exception:
        pass  # Only freezing the whole names the place.
    return [SET, freeze(value, name, node)]


def or_borrowing(patch: Patch, trees: Mapping[str, Any], key: str) -> Patch:
    """`patch` to a private `key` of `trees`, or one that borrows and has the same result, if smaller."""
    if key[:1] != PRIVATE or is_small(patch):
        return patch
    other = _borrowing(_TREE, trees, patched(trees.get(key), patch), key)
    return other if other[0] == BORROW and len(pack(other)) < len(pack(patch)) else patch


def borrowers_first(changes: dict[str, Patch]) -> dict[str, Patch]:
    """They must borrow before their lenders change. All that may borrow move, so input keeps its order."""
    return {key: patch for key, patch in changes.items() if key[:1] == PRIVATE or key == RETURN} | changes


def in_order(changes: dict[str, Patch]) -> dict[str, Patch]:
    """`borrowers_first`, if any of these ordinary patches borrows."""
    return borrowers_first(changes) if any(patch[0] == BORROW for patch in changes.values()) else changes


def _borrowing(form: _Form, trees: Mapping[str, Any], value: Any, name: str) -> Patch:
    loans: list[Any] = []
    rest = _rest(form, trees, value, name.partition(":")[2], (), loans)
    if loans:
        return [BORROW, rest, loans]
    return _by_shape(trees, rest) if type(rest) is dict and not is_small(rest) else [SET, rest]


def _by_shape(trees: Mapping[str, Any], tree: dict[str, Any]) -> Patch:
    """A dict or an object that wraps a conversation has too few members to be found by its middle."""
    alike = [
        key
        for key, other in islice(trees.items(), _MOST_KEYS)
        if type(other) is dict and other.keys() == tree.keys() and other.get("$") == tree.get("$")
    ]
    lenders = [key for key in alike if key[:1] != PRIVATE][:_MOST_ALIKE]
    loans: list[Patch] = [[BORROW, None, [[[], key, diff(trees[key], tree)]]] for key in lenders]
    return min([[SET, tree], *loans], key=lambda patch: len(pack(patch))) if loans else [SET, tree]


def _rest(form: _Form, trees: Mapping[str, Any], value: Any, name: Any, path: Path, loans: list[Any]) -> Any:
    """The tree of `value`, with None for each part that is added to `loans`."""
    layer = form.opened(value)
    cls = type(layer)
    if (key := _lender(form, trees, layer, name)) is not None:
        if (patch := form.patch(trees[key], value))[0] == SET:
            return patch[1]
        loans.append([[*path], key, patch])
        return None
    if cls in ATOMS or len(path) == _DEEPEST:
        return form.frozen(value)
    tree, misses = layer.copy(), 0
    for place, part in enumerate(layer) if cls is list else layer.items():
        if type(part) in SCALARS or (type(part) is str and len(part) < _LARGE[str]):
            continue
        if misses < _MISSES[cls]:
            found = len(loans)
            tree[place] = _rest(form, trees, part, place, (*path, place), loans)
            misses = misses + 1 if len(loans) == found else 0
        elif cls is list:
            tree[place:] = form.frozen(layer[place:])
            break
        else:
            tree[place] = form.frozen(part)
    return tree


def _lender(form: _Form, trees: Mapping[str, Any], layer: Any, name: Any) -> str | None:
    """The key that a part most likely came from: its namesake, or one that has its middle."""
    cls = type(layer)
    if cls in SCALARS:
        return None
    if type(trees.get(name)) is cls and name[:1] != PRIVATE and not is_small(trees[name]):
        return str(name)
    if len(layer) >= _LARGE[cls]:
        for key, tree in islice(trees.items(), _MOST_KEYS):
            is_alike = type(tree) is cls and len(layer) <= 2 * len(tree) <= 4 * len(layer)
            if is_alike and key[:1] != PRIVATE and _has_middle(form, tree, layer) and not is_small(tree):
                return key
    return None


def _has_middle(form: _Form, tree: Any, layer: Any) -> bool:
    middle = (len(layer) - 1) // 2
    if type(layer) is dict:
        key = [*layer][middle]
        return key in tree and form.equal(layer[key], tree[key])
    return (form.frozen(layer[middle]) if type(layer) is list else layer[middle : middle + _SAMPLE]) in tree
