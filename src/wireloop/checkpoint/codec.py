"""Values to plain trees and back: exactly, or not at all.

A plain tree is made of `None`, booleans, numbers, text, bytes, lists, and dicts with text keys. Any other
value becomes the dict `{"$": tag, "v": tree}`; so does a dict that has a `"$"` key itself, so data can never
pass for an object. A tree shares nothing mutable with the value that it was made from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from itertools import repeat
from operator import is_
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from wireloop.checkpoint.errors import UnreadableValueError, UnstorableValueError

T = TypeVar("T")

MAX_DEPTH = 200
ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_OWN_NAMES = (
    (r"^~input:", "the input "),
    (r"^~sends\[(\d+)\]\[1\]", r"Send \1's arg"),
    (r"^answer\[1\]", "answer"),
    (r'^result\["parent"\]\[\d+\]\[0\]', "Command.update"),
)
"""Where the schedulers keep a user's values, and what the user calls them."""


class Kind(NamedTuple):
    """How the instances of one class are stored: as a simpler value, the payload, under a tag."""

    tag: str
    encode: Callable[[Any], Any]
    decode: Callable[..., Any]
    shape: str = ""
    """For naming a place inside the payload: `fields` if it is a dict of attributes, and `wrapped` if it is
    a list of settings that ends with the content."""
    attributes: Callable[[Any, Any], dict[str, Any] | None] | None = None
    """A short cut for `matches`: an instance's own dict, if the rest of the given payload is true of it."""
    thaws_payload: bool = False
    """If so, `decode` is given a dict whose items are still trees, and `kinds` for `thaw_part`."""


class Unfit(Exception):
    """A part of a value cannot be converted. The path to it is gathered as this travels outward."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.steps: list[str] = []

    def inside(self, key: object) -> Unfit:
        self.steps.append(f'["{key}"]' if type(key) is str else f"[{key!r}]")
        return self

    def inside_payload(self, kind: Kind) -> Unfit:
        if self.steps and kind.shape == "fields":
            self.steps[-1] = "." + self.steps[-1][2:-2]
        elif self.steps and kind.shape == "wrapped":
            self.steps.pop()
        return self

    def path(self, name: str) -> str:
        return name + "".join(self.steps[:-13:-1]) + ("..." if len(self.steps) > 12 else "")


_registered: dict[type, Kind] = {}
_registered_tags: dict[str, Kind] = {}


def register_codec(
    cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T], *, name: str | None = None
) -> None:
    """Store instances of exactly `cls` as `encode(instance)`, and rebuild them with `decode`.

    Every program that reads such values must register the codec too. The journal knows it by `name`, which
    is the class's module and name unless given.
    """
    kind = Kind(f"!{name or f'{cls.__module__}.{cls.__qualname__}'}", encode, decode)
    _registered[cls] = _registered_tags[kind.tag] = kind


def freeze(value: Any, name: str = "value", node: str | None = None) -> Any:
    """The plain tree of `value`. A refusal calls the value `name`, and blames `node`."""
    if type(value) in ATOMS:
        return value
    if type(value) is list:  # Most are flat, such as a step's routes or new texts.
        for item in value:
            if type(item) not in ATOMS:
                break
        else:
            return value.copy()
    try:
        return _freeze(value, MAX_DEPTH)
    except Unfit as unfit:
        place = _in_users_words(unfit.path(name)) + (f" from node {node!r}" if node else "")
        raise UnstorableValueError(f"Cannot store {place}: {unfit.reason}") from unfit.__cause__


def _in_users_words(path: str) -> str:
    import re

    for ours, theirs in _OWN_NAMES:
        path = re.sub(ours, theirs, path)
    return path


def thaw(tree: Any, name: str = "value") -> Any:
    """A new value equal to the one that `tree` was made from, and of the same type at every depth."""
    if type(tree) in ATOMS:
        return tree
    try:
        return thaw_part(tree, {})
    except Unfit as unfit:
        raise UnreadableValueError(f"Cannot read {unfit.path(name)}: {unfit.reason}") from unfit.__cause__
    except RecursionError as error:
        raise UnreadableValueError(f"Cannot read {name}: it is nested too deeply.") from error


def dumps(value: Any, name: str = "value") -> bytes:
    """`value` as checksummed bytes."""
    from wireloop.checkpoint import packing

    return packing.seal(packing.pack(freeze(value, name)))


def loads(data: bytes, name: str = "value") -> Any:
    """The value that `dumps` was given. No module that the bytes name is imported, and no function called."""
    from wireloop.checkpoint import packing

    return thaw(packing.unpack(packing.unseal(data)), name)


def to_json(tree: Any) -> Any:
    """A view of `tree` for people, fit for strict JSON, that needs none of the classes it names."""
    from wireloop.checkpoint import display

    return display.view(tree)


def _freeze(value: Any, room: int) -> Any:
    if not room:
        raise Unfit(f"it contains itself, or is nested more than {MAX_DEPTH} levels deep.")
    cls = type(value)
    if cls is dict:
        for key in value:
            if type(key) is not str or key == "$":
                return _freeze_pairs(value, room)
        tree = value.copy()
        try:
            for key, item in tree.items():
                cls = type(item)
                if cls not in ATOMS:
                    is_empty = (cls is dict or cls is list) and not item
                    tree[key] = item.copy() if is_empty else _freeze(item, room - 1)
        except Unfit as unfit:
            raise unfit.inside(key) from unfit.__cause__
        return tree
    if cls is list:
        tree = value.copy()
        if ATOMS.issuperset(map(type, tree)):
            return tree
        try:
            for index, item in enumerate(tree):
                if type(item) not in ATOMS:
                    tree[index] = _freeze(item, room - 1)
        except Unfit as unfit:
            raise unfit.inside(index) from unfit.__cause__
        return tree
    return _freeze_object(value, room)


def _freeze_pairs(mapping: dict[Any, Any], room: int) -> Any:
    flat = []
    for key, item in list(mapping.items()):
        try:
            flat.append(key if type(key) in ATOMS else _freeze(key, room - 1))
            flat.append(item if type(item) in ATOMS else _freeze(item, room - 1))
        except Unfit as unfit:
            raise unfit.inside(key) from unfit.__cause__
    return {"$": "dict", "v": flat}


def _freeze_object(value: Any, room: int) -> Any:
    kind = _kind_of(type(value))
    try:
        payload = kind.encode(value)
        return {"$": kind.tag, "v": payload if type(payload) in ATOMS else _freeze(payload, room - 1)}
    except Unfit as unfit:
        raise unfit.inside_payload(kind) from unfit.__cause__
    except Exception as error:
        raise Unfit(f"encoding this {type(value).__qualname__} raised {error!r}.") from error


def thaw_part(tree: Any, kinds: dict[str, Kind]) -> Any:
    """Thaw what is no atom. `kinds` has the tags met so far, so a class is looked up once for each read."""
    if type(tree) is dict and "$" in tree:
        try:
            kind, payload = kinds[tree["$"]], tree["v"]
        except (KeyError, TypeError):
            kind, payload = _look_up(tree, kinds), tree["v"]
        try:
            if kind.thaws_payload:
                return kind.decode(_unpaired(payload, kinds) if "$" in payload else payload, kinds)
            return kind.decode(payload if type(payload) in ATOMS else thaw_part(payload, kinds))
        except Unfit as unfit:
            raise unfit.inside_payload(kind) from unfit.__cause__
        except Exception as error:
            raise Unfit(f"rebuilding it raised {error!r}.") from error
    if type(tree) is dict:
        places: Iterable[tuple[Any, Any]] = tree.items()
    elif type(tree) is not list:
        raise Unfit(f"wireloop stores no {type(tree).__name__}; the journal is damaged.")
    elif ATOMS.issuperset(map(type, tree)):
        return tree.copy()
    else:
        places = enumerate(tree)
    value = tree.copy()
    try:
        for place, item in places:
            if type(item) not in ATOMS:
                value[place] = thaw_part(item, kinds) if item else item.copy()
    except Unfit as unfit:
        raise unfit.inside(place) from unfit.__cause__
    return value


def _unpaired(tree: dict[str, Any], kinds: dict[str, Kind]) -> dict[Any, Any]:
    """The dict that `_freeze_pairs` was given, with its items left as trees."""
    return dict(zip(thaw_part(tree["v"][::2], kinds), tree["v"][1::2], strict=True))


def _look_up(tree: dict[str, Any], kinds: dict[str, Kind]) -> Kind:
    tag = tree["$"]
    if type(tag) is not str or "v" not in tree:
        raise Unfit("its tag is malformed; the journal is damaged.")
    kinds[tag] = _registered_tags.get(tag) or _kinds().kind_tagged(tag)
    return kinds[tag]


def matches(value: Any, tree: Any) -> bool:
    """True only if `freeze(value)` would give `tree`. It builds nothing, so it is several times quicker."""
    try:
        return _matches(value, tree, {})
    except Exception:
        return False  # They differ in shape, or the value can no longer be stored.


def _matches(value: Any, tree: Any, kinds: dict[type, Kind]) -> bool:
    cls = type(value)
    if cls in kinds:
        kind = kinds[cls]
        if tree["$"] != kind.tag:
            return False
        tree, attributes = tree["v"], kind.attributes
        fields = attributes and attributes(value, tree)
        if not fields:
            return _matches(kind.encode(value), tree, kinds)
        value = fields
    elif cls is list or cls is dict:
        if type(tree) is not cls or len(value) != len(tree):
            return False
        if cls is list:
            return all(map(is_, value, tree)) or all(map(_matches, value, tree, repeat(kinds)))
        if "$" in value or not (all(map(is_, value, tree)) or _matches([*value], [*tree], kinds)):
            return False
    elif cls in ATOMS:
        return type(tree) is cls and value == tree and (cls is not float or repr(value) == repr(tree))
    else:
        kinds[cls] = _kind_of(cls)
        return _matches(value, tree, kinds)
    for key, item in value.items():
        if item is not tree[key]:  # A tree shares its atoms with the value.
            cls, stored = type(item), tree[key]
            if (cls is dict or cls is list) and cls is type(stored) and not (item or stored):
                continue
            if not _matches(item, stored, kinds):
                return False
    return True


def _kind_of(cls: type) -> Kind:
    return _registered.get(cls) or _kinds().kind_of(cls)


@cache
def _kinds() -> ModuleType:
    """Loaded on first need, with the modules that it covers: plain state never pays for them."""
    from wireloop.checkpoint import kinds

    return kinds
