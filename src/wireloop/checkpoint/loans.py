"""Finds the parts of a value that the state holds already, so that they are not stored again.

Input, a Send, a question or a task's result often carries the conversation. Stored whole at every turn, it
would make a thread grow with the square of its length.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wireloop.checkpoint.changes import BORROW, SET, Patch
from wireloop.checkpoint.codec import ATOMS, SCALARS, freeze, matches, outer_layer
from wireloop.checkpoint.diffing import is_small, revision
from wireloop.checkpoint.records import PRIVATE

_DEEPEST = 7
_LARGE: dict[type, int] = {list: 4, dict: 4, str: 512, bytes: 512}
"""From this length on, a part is looked for under keys of other names too."""
_MISSES: dict[type, int] = {list: 2, dict: 24}
"""After so many of a container's members in a row have borrowed nothing, the rest are not searched."""
_SAMPLE = 64

Path = tuple[Any, ...]


def borrowing(trees: Mapping[str, Any], value: Any, name: str, node: str | None) -> Patch:
    """`value` as a patch that borrows from the user's keys in `trees`, or else sets it whole.

    A `name` that ends in `:KEY` suggests the lender of the whole. It is refused as `freeze` refuses it.
    """
    if type(value) in SCALARS or (type(value) is str and len(value) < _LARGE[str]):
        return [SET, value]
    loans: list[Any] = []
    try:
        rest = _rest(trees, value, name.partition(":")[2], (), loans)
        return [BORROW, rest, loans] if loans else [SET, rest]
    except Exception:
        pass  # Only freezing the whole names the place.
    return [SET, freeze(value, name, node)]


def _rest(trees: Mapping[str, Any], value: Any, name: Any, path: Path, loans: list[Any]) -> Any:
    """The tree of `value`, with None for each part that is added to `loans`."""
    layer = outer_layer(value)
    cls = type(layer)
    if (key := _lender(trees, layer, name)) is not None:
        if (patch := revision(trees[key], value, key, None))[0] == SET:
            return patch[1]
        loans.append([[*path], key, patch])
        return None
    if cls in ATOMS or len(path) == _DEEPEST:
        return freeze(value)
    tree, misses = layer.copy(), 0
    for place, part in enumerate(layer) if cls is list else layer.items():
        if type(part) in SCALARS or (type(part) is str and len(part) < _LARGE[str]):
            continue
        if misses < _MISSES[cls]:
            found = len(loans)
            tree[place] = _rest(trees, part, place, (*path, place), loans)
            misses = misses + 1 if len(loans) == found else 0
        elif cls is list:
            tree[place:] = freeze(layer[place:])
            break
        else:
            tree[place] = freeze(part)
    return tree


def _lender(trees: Mapping[str, Any], layer: Any, name: Any) -> str | None:
    """The key that a part most likely came from: its namesake, or one that has its middle."""
    cls = type(layer)
    if cls in SCALARS:
        return None
    if type(trees.get(name)) is cls and name[:1] != PRIVATE and not is_small(trees[name]):
        return str(name)
    if len(layer) >= _LARGE[cls]:
        for key, tree in trees.items():
            is_alike = type(tree) is cls and len(layer) <= 2 * len(tree) <= 4 * len(layer)
            if is_alike and key[:1] != PRIVATE and _has_middle(tree, layer) and not is_small(tree):
                return key
    return None


def _has_middle(tree: Any, layer: Any) -> bool:
    middle = (len(layer) - 1) // 2
    if type(layer) is dict:
        key = [*layer][middle]
        return key in tree and matches(layer[key], tree[key])
    return (freeze(layer[middle]) if type(layer) is list else layer[middle : middle + _SAMPLE]) in tree
