"""How to see one level into a value: to tell that it has changed, and to find or replace its members."""

from __future__ import annotations

import marshal
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from gc import get_referents
from itertools import compress, repeat
from operator import eq, is_
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from wireloop.checkpoint.codec import ATOMS, dumps, freeze, matches, registered
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.packing import pack
from wireloop.kernel.jsonable import is_a

Step = int | str
"""A member's position, or the name of an attribute."""

_NESTING = frozenset({list, dict, tuple})
_DEEPEST_SEALED = 20


class Anatomy:
    """This base class is for a value that only its codec can see into."""

    same: Any = eq
    """Compares the items of two `contents`."""
    has_members = False
    """If so, they come first in `contents`."""

    def contents(self, value: Any) -> list[Any]:
        """A record of the value that changes when it does, whatever happens inside its members."""
        try:
            return [pack(freeze(value))]
        except UnstorableValueError:  # If it is stored at all, the writer refuses it.
            return []

    def members(self, value: Any, contents: list[Any]) -> Iterable[tuple[Step, Any]]:
        return ()

    def with_members(self, value: Any, members: Mapping[Any, Any]) -> Any:
        """`value`, or its equal if it is immutable, with those members replaced."""
        return value

    def refill(self, value: Any, other: Any) -> bool:
        """Give `value` the content of `other`, which is of its type. False if that cannot be done."""
        try:
            self._take_content(value, other)
        except Exception:  # Such as from an array that is read-only.
            return False
        return self.has_members or are_alike(value, other)

    def _take_content(self, value: Any, other: Any) -> None:
        if type(value) is bytearray:
            value[:] = other
        elif hasattr(value, "__setstate__"):
            value.__setstate__(other.__getstate__())
        else:
            vars(value).update(vars(other))


class _Array(Anatomy):
    def contents(self, value: Any) -> list[Any]:
        dtype = value.dtype
        return super().contents(value) if dtype.hasobject else [dtype, value.shape, value.tobytes()]

    def _take_content(self, value: Any, other: Any) -> None:
        value[...] = other


class _Set(Anatomy):
    same = is_

    def contents(self, value: Any) -> list[Any]:
        return [*value]

    def _take_content(self, value: Any, other: Any) -> None:
        value.clear()
        (value.update if type(value) is set else value.extend)(other)


class _List(_Set):
    has_members = True

    def members(self, value: Any, contents: list[Any]) -> Iterable[tuple[Step, Any]]:
        return enumerate(contents)

    def with_members(self, value: Any, members: Mapping[Any, Any]) -> Any:
        for position, member in members.items():
            value[position] = member
        return value


class _Tuple(_List):
    def with_members(self, value: Any, members: Mapping[Any, Any]) -> Any:
        return tuple.__new__(type(value), super().with_members([*value], members))


class _Dict(_List):
    def contents(self, value: Any) -> list[Any]:
        return [*value.values(), *value]

    def members(self, value: Any, contents: list[Any]) -> Iterable[tuple[Step, Any]]:
        return enumerate(contents[: len(contents) // 2])

    def with_members(self, value: Any, members: Mapping[Any, Any]) -> Any:
        keys = [*value]
        return super().with_members(value, {keys[position]: member for position, member in members.items()})

    def _take_content(self, value: Any, other: Any) -> None:
        value.clear()
        for key, member in other.items():
            value[key] = member


class _Record(_List):
    """A dataclass, a pydantic model or a namespace."""

    def __init__(self, cls: type) -> None:
        self._slots = [
            name
            for base in cls.__mro__
            for name, found in vars(base).items()
            if type(found) is MemberDescriptorType and name not in ("__dict__", "__pydantic_fields_set__")
        ]

    def contents(self, value: Any) -> list[Any]:
        fields, slots = getattr(value, "__dict__", {}), self._slots
        return [*fields.values(), *map(getattr, repeat(value), slots, repeat(None)), *fields, *slots]

    def members(self, value: Any, contents: list[Any]) -> Iterable[tuple[Step, Any]]:
        return zip(contents[len(contents) // 2 :], contents, strict=False)

    def with_members(self, value: Any, members: Mapping[Any, Any]) -> Any:
        for name, member in members.items():
            if name in self._slots:
                object.__setattr__(value, name, member)
            else:
                vars(value)[name] = member
        return value

    def _take_content(self, value: Any, other: Any) -> None:
        for name in (*self._slots, "__pydantic_fields_set__"):
            if hasattr(other, name):
                object.__setattr__(value, name, getattr(other, name))
        if hasattr(value, "__dict__"):
            vars(value).update(vars(other))
            if not are_stored_alike(value, other):  # Otherwise its further attributes are never stored.
                for name in vars(value).keys() - vars(other).keys():
                    del vars(value)[name]


class Sealed(Anatomy):
    """Plain data whose members nothing else refers to. They are in no other value, so C code will do."""

    def __init__(self) -> None:
        owner: list[Any] = [[]]
        level = _nested_in([owner]) or []
        self._one_owner = _most_references(level)

    def fits(self, value: Any) -> bool:
        level: list[Any] | None = [value]
        for _ in range(_DEEPEST_SEALED):
            if not (level := _nested_in(level or [])):
                return level is not None
            if _most_references(level) > self._one_owner:
                break
        return False

    def ids_inside(self, value: Any) -> list[int]:
        """Of all the containers in a value that `fits`."""
        found: list[int] = []
        level = [value]
        while level := _nested_in(level) or []:
            found += map(id, level)
        return found

    def contents(self, value: Any) -> list[Any]:
        return [marshal.dumps(value, 2)]  # Later versions depend on reference counts.

    def was(self, value: Any, contents: list[Any]) -> bool:
        """Whether a value that no longer fits is still as it was."""
        return matches(value, freeze(marshal.loads(contents[0])))


def are_stored_alike(one: Any, other: Any) -> bool:
    try:
        return dumps(one) == dumps(other)
    except UnstorableValueError:
        return False


def are_alike(one: Any, other: Any) -> bool:
    """Equal bytes cover arrays and NaN; equal values cover sets and dicts that come in another order."""
    try:
        return are_stored_alike(one, other) or (type(one) is type(other) and bool(one == other))
    except ValueError:
        return False


def _nested_in(containers: list[Any]) -> list[Any] | None:
    """None unless all their members are plain."""
    members = get_referents(*containers)
    if (kinds := set(map(type, members)) - ATOMS) <= _NESTING:
        return [*compress(members, map(kinds.__contains__, map(type, members)))] if kinds else []
    return None


def _most_references(objects: list[Any]) -> int:
    return max(map(sys.getrefcount, objects))


OPAQUE, TUPLE, SEALED = Anatomy(), _Tuple(), Sealed()
_anatomies: dict[type, Anatomy | None] = {}


def anatomy_of(value: Any) -> Anatomy | None:
    """None for a value that nobody can change, or that cannot be stored."""
    if type(value) in registered:  # Not remembered, as a codec may be registered at any time.
        return OPAQUE
    try:
        return _anatomies[type(value)]
    except KeyError:
        if len(_anatomies) >= 1024:  # Classes may be made without end.
            _anatomies.clear()
        return _anatomies.setdefault(type(value), _choose(value))


def _choose(value: Any) -> Anatomy | None:
    cls = type(value)
    if cls in ATOMS or isinstance(value, Enum):
        return None
    if isinstance(value, tuple):
        return TUPLE
    if cls is SimpleNamespace or is_dataclass(cls) or is_a(value, "pydantic.main", "BaseModel"):
        return _Record(cls)
    if isinstance(value, list | deque):
        return _List()
    if isinstance(value, dict):
        return _Dict()
    if is_a(value, "numpy", "ndarray"):
        return _Array()
    if cls is set:
        return _Set()
    return OPAQUE if cls.__hash__ is None or isinstance(value, Mapping) else None
