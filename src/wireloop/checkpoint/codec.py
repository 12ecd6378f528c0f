"""Values to plain trees and back: exactly, or not at all.

A plain tree is made of `None`, booleans, numbers, text, bytes, lists, and dicts with text keys. Any other
value becomes the dict `{"$": tag, "v": tree}`; so does a dict that has a `"$"` key itself, so data can never
pass for an object. A tree shares nothing mutable with the value that it was made from.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from operator import is_
from typing import Any, TypeVar

from wireloop.checkpoint.errors import UnreadableValueError, UnstorableValueError
from wireloop.lazy import loaded

T = TypeVar("T")
Freezer = Callable[[Any, int], Any]
Matcher = Callable[[Any, Any], bool]

MAX_DEPTH = 200
SCALARS = frozenset({type(None), bool, int, float})
"""So small that a record stores them again rather than point at them."""
ATOMS = SCALARS | {str, bytes}
_TEXT = frozenset({str})
_LONG = 8
"""From this length on, one pass in C over a list's types is quicker than a loop."""
_TOO_DEEP = f"it contains itself, or is nested more than {MAX_DEPTH} levels deep."
_MALFORMED = "its tag is malformed; the journal is damaged."
_OWN_NAMES = (
    (r"^~input:", "the input "),
    (r"^~sends\[(\d+)\]\[1\]", r"Send \1's arg"),
    (r"^~(?:copy/in|gathered)/([^/]*)/", r"the input \1."),
    (r"^answer\[1\]", "answer"),
    (r"^~parent\d+:([^.\[]*)", r'Command.update["\1"]'),
    (r"^~goto\d+", "Command.goto"),
    (r'^result\["parent"\]\[\d+\]\[0\]', "Command.update"),
)
"""Where the schedulers keep a user's values, and what the user calls them."""


class Kind:
    """How the instances of one class are stored: as a simpler value, the payload, under a tag."""

    __slots__ = ("decode", "encode", "matcher", "shape", "tag", "thaws_payload")

    def __init__(
        self,
        tag: str,
        encode: Callable[[Any], Any],
        decode: Callable[..., Any],
        shape: str = "",
        matcher: Callable[[str, Matcher], Matcher] | None = None,
        thaws_payload: bool = False,
    ) -> None:
        self.tag, self.encode, self.decode = tag, encode, decode
        self.shape = shape
        """For naming a place inside the payload: `fields` if it is a dict of attributes, and `wrapped` if it
        is a list of settings that ends with the content."""
        self.matcher = matcher
        """Makes a quicker `matches` for instances, given the tag and the general one to fall back on."""
        self.thaws_payload = thaws_payload
        """If so, `decode` is given the payload as a tree, and `kinds` for `thaw_part`. It raises `Unfit`."""

    def tagged(self, tag: str) -> Kind:
        return Kind(tag, self.encode, self.decode, self.shape, self.matcher, self.thaws_payload)


class Unfit(Exception):
    """A part of a value cannot be converted. The path to it is gathered as this travels outward."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.steps: list[str] = []

    def inside(self, key: object) -> Unfit:
        self.steps.append(f'["{key}"]' if type(key) is str else f"[{key!r}]")
        return self

    def inside_payload(self, shape: str) -> Unfit:
        if self.steps and shape == "fields":
            self.steps[-1] = "." + self.steps[-1][2:-2]
        elif self.steps and shape == "wrapped":
            self.steps.pop()
        return self

    def path(self, name: str) -> str:
        return name + "".join(self.steps[:-13:-1]) + ("..." if len(self.steps) > 12 else "")


registered: dict[type, Kind] = {}
_registered_tags: dict[str, Kind] = {}


def register_codec(
    cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T], *, name: str | None = None
) -> None:
    """Store instances of exactly `cls` as `encode(instance)`, and rebuild them with `decode`.

    Every program that reads such values must register the codec too. The journal knows it by `name`, which
    is the class's module and name unless given.
    """
    kind = Kind(f"!{name or f'{cls.__module__}.{cls.__qualname__}'}", encode, decode)
    registered[cls] = _registered_tags[kind.tag] = kind
    _kind_of.cache_clear()
    _freezers.clear()
    _matchers.clear()


def freeze(value: Any, name: str = "value", node: str | None = None) -> Any:
    """The plain tree of `value`. A refusal calls the value `name`, and blames `node`."""
    if type(value) in ATOMS:
        return value
    try:
        return _freezers[type(value)](value, MAX_DEPTH)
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


def _freeze_list(value: Any, room: int) -> Any:
    if room <= 0:
        raise Unfit(_TOO_DEEP)
    items = [*value]
    if len(items) >= _LONG and ATOMS.issuperset(map(type, items)):
        return items
    index = 0
    try:
        for item in items:
            if type(item) not in ATOMS:
                items[index] = _freezers[type(item)](item, room - 1)
            index += 1  # `enumerate` would double the cost of a short list.
    except Unfit as unfit:
        raise unfit.inside(index) from unfit.__cause__
    return items


def _freeze_tuple(value: Any, room: int) -> Any:
    return {"$": "tuple", "v": _freeze_list(value, room - 1)}


def _freeze_dict(value: Any, room: int) -> Any:
    if room <= 0:
        raise Unfit(_TOO_DEEP)
    for key in value:
        if type(key) is not str:
            return _freeze_pairs(value, room)
    if "$" in value:
        return _freeze_pairs(value, room)
    tree = value.copy()
    try:
        for key, item in tree.items():
            if type(item) not in ATOMS:
                tree[key] = _freezers[type(item)](item, room - 1)
    except Unfit as unfit:
        raise unfit.inside(key) from unfit.__cause__
    return tree


def _freeze_pairs(mapping: dict[Any, Any], room: int) -> Any:
    flat = []
    for key, item in list(mapping.items()):
        try:
            flat.append(key if type(key) in ATOMS else _freezers[type(key)](key, room - 1))
            flat.append(item if type(item) in ATOMS else _freezers[type(item)](item, room - 1))
        except Unfit as unfit:
            raise unfit.inside(key) from unfit.__cause__
    return {"$": "dict", "v": flat}


def _object_freezer(cls: type) -> Freezer:
    kind = _kind_of(cls)
    tag, encode = kind.tag, kind.encode

    def freeze_object(value: Any, room: int) -> Any:
        if room <= 0:
            raise Unfit(_TOO_DEEP)
        try:
            if type(payload := encode(value)) not in ATOMS:
                payload = _freezers[type(payload)](payload, room - 1)
        except Unfit as unfit:
            raise unfit.inside_payload(kind.shape) from unfit.__cause__
        except Exception as error:
            raise Unfit(f"encoding this {cls.__qualname__} raised {error!r}.") from error
        return {"$": tag, "v": payload}

    return freeze_object


def outer_layer(value: Any) -> Any:
    """The tree of `value`, but with what is inside it as yet unfrozen."""
    cls: type = type(value)
    if cls in ATOMS or cls is list:
        return value
    if cls is dict:
        is_plain = "$" not in value and _TEXT.issuperset(map(type, value))
        return value if is_plain else {"$": "dict", "v": [*chain.from_iterable(value.items())]}
    if cls is tuple:
        return {"$": "tuple", "v": [*value]}
    kind = _kind_of(cls)
    return {"$": kind.tag, "v": kind.encode(value)}


def thaw_part(tree: Any, kinds: dict[str, Kind]) -> Any:
    """Thaw what is no atom. `kinds` has the tags met so far, so a class is looked up once for each read."""
    if type(tree) is list:
        value = tree.copy()
        if len(tree) >= _LONG and ATOMS.issuperset(map(type, tree)):
            return value
        index = 0
        try:
            for item in tree:
                if (
                    kinds
                    and type(item) is dict
                    and (kind := kinds.get(item.get("$", "")))
                    and kind.thaws_payload
                ):
                    value[index] = kind.decode(item["v"], kinds)  # Spares each message of a chat a call.
                elif type(item) not in ATOMS:
                    value[index] = thaw_part(item, kinds)
                index += 1
        except Unfit as unfit:
            raise unfit.inside(index) from unfit.__cause__
        except (KeyError, TypeError):
            raise Unfit(_MALFORMED) from None
        return value
    if type(tree) is not dict:
        raise Unfit(f"wireloop stores no {type(tree).__name__}; the journal is damaged.")
    if "$" not in tree:
        mapping = tree.copy()
        try:
            for key, item in tree.items():
                if type(item) not in ATOMS:
                    mapping[key] = thaw_part(item, kinds) if item else item.copy()
        except Unfit as unfit:
            raise unfit.inside(key) from unfit.__cause__
        return mapping
    try:
        kind, payload = kinds.get(tree["$"]) or _look_up(tree["$"], kinds), tree["v"]
    except (KeyError, TypeError):
        raise Unfit(_MALFORMED) from None
    if kind.thaws_payload:
        return kind.decode(payload, kinds)
    try:
        return kind.decode(payload if type(payload) in ATOMS else thaw_part(payload, kinds))
    except Unfit as unfit:
        raise unfit.inside_payload(kind.shape) from unfit.__cause__
    except Exception as error:
        raise Unfit(f"rebuilding it raised {error!r}.") from error


def _look_up(tag: Any, kinds: dict[str, Kind]) -> Kind:
    if type(tag) is not str:
        raise TypeError
    kind = kinds[tag] = _registered_tags.get(tag) or loaded("checkpoint.kinds").kind_tagged(tag)
    return kind


def matches(value: Any, tree: Any) -> bool:
    """True only if `freeze(value)` would give `tree`. It builds little, so it is quicker."""
    try:
        return _matchers[type(value)](value, tree)
    except Exception:
        return False  # They differ in shape, or the value can no longer be stored.


def _atom_matches(value: Any, tree: Any) -> bool:
    cls = type(value)
    if type(tree) is cls:
        return value == tree and (cls is not float or repr(value) == repr(tree))
    return cls is int and type(tree) is dict and tree == {"$": "int", "v": hex(value)}  # As packing tags it.


def _list_matches(items: Any, tree: Any) -> bool:
    if type(tree) is not list or len(items) != len(tree):
        return False
    if len(tree) >= _LONG and all(map(is_, items, tree)):  # A tree shares its atoms with the value.
        return True
    index = 0
    for item in items:
        if item is not tree[index] and not _matchers[type(item)](item, tree[index]):
            return False
        index += 1  # noqa: SIM113
    return True


def _tuple_matches(items: Any, tree: Any) -> bool:
    return tree["$"] == "tuple" and _list_matches(items, tree["v"])


def _dict_matches(mapping: Any, tree: Any) -> bool:
    if type(tree) is not dict:
        return False
    if "$" in tree:  # Pairs have a key that no plain dict may have, so a mapping that matches has one too.
        return tree["$"] == "dict" and _list_matches([*chain.from_iterable(mapping.items())], tree["v"])
    if len(mapping) != len(tree):
        return False
    keys = iter(tree)
    for key, item in mapping.items():
        if key is not (stored := next(keys)) and (type(key) is not str or key != stored):
            return False
        if item is not tree[key] and not _matchers[type(item)](item, tree[key]):
            return False
    return True


def _object_matcher(cls: type) -> Matcher:
    kind = _kind_of(cls)

    def object_matches(value: Any, tree: Any) -> bool:
        if tree["$"] != kind.tag:
            return False
        payload = kind.encode(value)
        return _matchers[type(payload)](payload, tree["v"])

    return kind.matcher(kind.tag, object_matches) if kind.matcher else object_matches


@lru_cache(maxsize=1024)
def _kind_of(cls: type) -> Kind:
    # Plain state never pays for loading the kinds, or the modules that they cover.
    return registered.get(cls) or loaded("checkpoint.kinds").kind_of(cls)


class _ByClass(dict[type, T]):
    """A function for each class: one of the `plain` ones, or else made on first use."""

    def __init__(self, plain: dict[type, T], make: Callable[[type], T]) -> None:
        self._plain, self._make = plain, make

    def __missing__(self, cls: type) -> T:
        if len(self) >= 1024:  # Classes may be made without end.
            self.clear()
        return self.setdefault(cls, self._plain.get(cls) or self._make(cls))


_freezers = _ByClass[Freezer]({list: _freeze_list, tuple: _freeze_tuple, dict: _freeze_dict}, _object_freezer)
_matchers = _ByClass[Matcher](
    {list: _list_matches, tuple: _tuple_matches, dict: _dict_matches} | dict.fromkeys(ATOMS, _atom_matches),
    _object_matcher,
)
