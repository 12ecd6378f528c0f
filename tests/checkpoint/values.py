"""Classes and values for the codec's tests, and a comparison that is as strict as its promise."""

import collections
import dataclasses
import datetime
import enum
import struct
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic
from hypothesis import strategies as st


@dataclasses.dataclass
class Box:
    content: Any
    tags: list = dataclasses.field(default_factory=list)

    class Lid(enum.Enum):
        OPEN = "open"
        SHUT = ("shut", 1)


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: Any
    y: Any = 0


class Pair(NamedTuple):
    left: Any
    right: Any = None


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Animal(pydantic.BaseModel):
    name: Any
    _mood: str = "calm"


class Dog(Animal):
    model_config = pydantic.ConfigDict(extra="allow")
    tricks: int = 0


class Owner(pydantic.BaseModel):
    pet: Animal


def _owner():
    dog = Dog(name="Rex", collar=("red",))
    dog._mood = "wild"
    return Owner(pet=dog)


EXAMPLES = {
    "tuple": (1, (2, [3])),
    "set": {(1, 2), "a"},
    "frozenset": frozenset({1, 2}),
    "int keys": {1: "a", (2, 3): None, None: 0},
    "data like a tag": {"$": "tuple", "v": [1]},
    "counter": collections.Counter("abca"),
    "ordered": collections.OrderedDict(b=1, a=2),
    "defaultdict": collections.defaultdict(list, a=[1]),
    "deque": collections.deque([1, 2], maxlen=3),
    "big ints": [2**70, -(2**63) - 1, 2**64 - 1],
    "text": ["a\ud83db", "\ud83d\ude00", "\U0001f600", "a\0b"],
    "floats": [float("nan"), float("inf"), -0.0, 1e22, 1.0, True],
    "bytes": [b"\0\xff", bytearray(b"ab")],
    "numbers": [Fraction(1, 3), Decimal("1.10"), Decimal("-0"), 1 - 2j, range(1, 9, 2)],
    "fold": datetime.datetime(2025, 11, 2, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    "times": [
        datetime.date(2024, 2, 29),
        datetime.time(1, 2, 3, 4, datetime.UTC),
        datetime.timedelta(-1, 2, 3),
        datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=2), "two")),
    ],
    "names": [UUID(int=7), Path("/a/b"), PureWindowsPath("c:/a")],
    "enums": [Box.Lid.SHUT, Access.READ | Access.WRITE],
    "dataclasses": Box(Point((1,), Pair(2))),
    "models": _owner(),
    "arrays": [
        numpy.arange(6, dtype=">i2").reshape(2, 3).T,
        numpy.array(1.5),
        numpy.zeros((0, 2)),
        numpy.array([(1, "a")], dtype=[("n", "i4"), ("s", "U2")]),
        numpy.array([[1], None], dtype=object),
        numpy.array(["2020-01-01"], dtype="datetime64[D]"),
    ],
    "numpy scalars": [
        numpy.float64(1),
        numpy.bool_(True),
        numpy.longlong(2),
        numpy.str_("a\0"),
        numpy.bytes_(b""),
    ],
}


def exactly(value):
    """A form of `value` that equals another's only if both agree throughout in type, content and order."""
    cls = type(value)
    if isinstance(value, float):
        content = struct.pack("d", value)
    elif isinstance(value, numpy.ndarray):
        content = (
            value.dtype,
            value.shape,
            exactly(list(value.flat)) if value.dtype.hasobject else value.tobytes(),
        )
    elif isinstance(value, set | frozenset):
        content = sorted(map(repr, map(exactly, value)))
    elif isinstance(value, dict):
        content = (
            getattr(value, "default_factory", None),
            [exactly(item) for pair in value.items() for item in pair],
        )
    elif isinstance(value, list | tuple | collections.deque):
        content = (getattr(value, "maxlen", None), [exactly(item) for item in value])
    elif isinstance(value, pydantic.BaseModel):
        content = exactly(value.__getstate__())
    elif dataclasses.is_dataclass(value):
        content = [exactly(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, int | str | bytes):
        content = value
    else:
        content = repr(value)
    return cls, content


_text = st.text(st.characters(exclude_categories=()), max_size=6) | st.sampled_from(["$", "v", "long " * 20])
_hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(2**63, 2**200),
    _text,
    st.binary(max_size=4),
    st.uuids(),
    st.fractions(),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.sampled_from(Box.Lid),
)


def _containers(items):
    mappings = st.dictionaries(_text | _hashable, items, max_size=4)
    return st.one_of(
        st.lists(items, max_size=5),
        st.lists(items, max_size=3).map(tuple),
        st.lists(items, max_size=3).map(collections.deque),
        st.dictionaries(_text, items, max_size=4),
        mappings,
        mappings.map(collections.OrderedDict),
        st.builds(Box, items),
        st.builds(Point, items, items),
        st.builds(Pair, items, items),
        st.builds(Dog, name=items),
    )


_leaves = _hashable | st.floats() | st.decimals() | st.sets(_hashable, max_size=3) | st.builds(bytearray)
storable = st.recursive(_leaves, _containers, max_leaves=12)


class Text(str):
    pass


class Items(list):
    pass


_unstorable = st.sampled_from([object(), len, Text("a"), Items(), memoryview(b"a"), ValueError("x"), int])
anything = st.recursive(_leaves | _unstorable, _containers, max_leaves=8)
