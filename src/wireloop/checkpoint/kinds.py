"""The table of library types that the codec stores. The user's own classes are in `classes`."""

from __future__ import annotations

import collections
import datetime
import decimal
import fractions
import ipaddress
import pathlib
import re
import sys
import types
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

from wireloop.checkpoint import classes
from wireloop.checkpoint.codec import Kind, Unfit

_FACTORIES: dict[str, Any] = {
    factory.__name__: factory
    for factory in (
        *(bool, bytes, dict, float, frozenset, int, list, set, str, tuple),
        *(collections.Counter, collections.OrderedDict, collections.deque, decimal.Decimal),
    )
} | {"": None}


def _members(items: Any) -> list[Any]:
    """Sorted where that is safe, so that a set encodes alike in every process."""
    return sorted(items) if set(map(type, items)) in ({str}, {int}) else list(items)


def _encode_defaultdict(value: Any) -> list[Any]:
    for name, factory in _FACTORIES.items():
        if factory is value.default_factory:
            return [name, dict(value)]
    raise Unfit(
        f"it is a defaultdict whose factory is {value.default_factory!r}, and code is never stored. "
        "Use a built-in type such as list or int as the factory, or write dict(value)."
    )


def _encode_time(value: Any) -> Any:
    if not value.fold and (value.tzinfo is None or value.tzinfo is datetime.UTC):
        return value.isoformat()
    return [value.replace(tzinfo=None).isoformat(), value.fold, value.tzinfo]


def _time_decoder(cls: Any) -> Callable[[Any], Any]:
    def decode(parts: Any) -> Any:
        if type(parts) is str:
            return cls.fromisoformat(parts)
        return cls.fromisoformat(parts[0]).replace(fold=parts[1], tzinfo=parts[2])

    return decode


def _encode_zone(zone: zoneinfo.ZoneInfo) -> str:
    if zone.key is None:
        raise Unfit("it is a ZoneInfo that was read from a file and has no key. Use ZoneInfo(key).")
    return zone.key


def _as_text(cls: type) -> tuple[type, Kind]:
    return cls, Kind(cls.__name__, str, cls)


def _spread(build: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda arguments: build(*arguments)


_BY_TYPE: dict[type, Kind] = dict(
    [
        (tuple, Kind("tuple", list, tuple)),
        (set, Kind("set", _members, set)),
        (frozenset, Kind("frozenset", _members, frozenset)),
        (bytearray, Kind("bytearray", bytes, lambda data: bytearray(memoryview(data)))),
        (complex, Kind("complex", lambda z: [z.real, z.imag], _spread(complex))),
        (range, Kind("range", lambda r: [r.start, r.stop, r.step], _spread(range))),
        (slice, Kind("slice", lambda s: [s.start, s.stop, s.step], _spread(slice))),
        (collections.OrderedDict, Kind("OrderedDict", lambda d: dict(d.items()), collections.OrderedDict)),
        (collections.Counter, Kind("Counter", dict, collections.Counter)),
        (
            collections.defaultdict,
            Kind(
                "defaultdict",
                _encode_defaultdict,
                lambda parts: collections.defaultdict(_FACTORIES[parts[0]], parts[1]),
                "wrapped",
            ),
        ),
        (
            collections.deque,
            Kind("deque", lambda d: [d.maxlen, list(d)], lambda p: collections.deque(p[1], p[0]), "wrapped"),
        ),
        (collections.ChainMap, Kind("ChainMap", lambda chain: chain.maps, _spread(collections.ChainMap))),
        (types.MappingProxyType, Kind("mappingproxy", dict, types.MappingProxyType)),
        (types.SimpleNamespace, Kind("namespace", vars, lambda f: types.SimpleNamespace(**f), "fields")),
        (datetime.date, Kind("date", str, datetime.date.fromisoformat)),
        (datetime.time, Kind("time", _encode_time, _time_decoder(datetime.time), "wrapped")),
        (datetime.datetime, Kind("datetime", _encode_time, _time_decoder(datetime.datetime), "wrapped")),
        (
            datetime.timedelta,
            Kind("timedelta", lambda t: [t.days, t.seconds, t.microseconds], _spread(datetime.timedelta)),
        ),
        (
            datetime.timezone,
            Kind("timezone", lambda z: list(z.__getinitargs__()), _spread(datetime.timezone)),
        ),
        (zoneinfo.ZoneInfo, Kind("ZoneInfo", _encode_zone, zoneinfo.ZoneInfo)),
        (
            fractions.Fraction,
            Kind(
                "Fraction",
                lambda f: [f.numerator, f.denominator],
                lambda parts: fractions.Fraction(parts[0], parts[1] + 0),
            ),
        ),
        (re.Pattern, Kind("Pattern", lambda p: [p.pattern, p.flags], _spread(re.compile))),
        *map(_as_text, (decimal.Decimal, uuid.UUID)),
        *map(_as_text, (pathlib.PosixPath, pathlib.WindowsPath)),
        *map(_as_text, (pathlib.PurePosixPath, pathlib.PureWindowsPath)),
        *map(_as_text, (ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network)),
        *map(_as_text, (ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network)),
    ]
)


def _encode_array(array: Any) -> list[Any]:
    dtype = array.dtype
    if dtype.kind == "O":
        return ["O", list(array.shape), list(array.flat)]
    if dtype.hasobject or dtype.metadata or dtype.isbuiltin == 2 or not dtype.itemsize:
        raise Unfit(
            f"it is a NumPy value of dtype {dtype}, which has no exact form. Convert it with astype()."
        )
    # C's `long long` and `long` are different NumPy types with one description.
    if dtype.char in "qQ" and dtype.isnative:
        description = dtype.char
    elif dtype.isbuiltin:
        description = dtype.str
    else:
        description = sys.modules["numpy"].lib.format.dtype_to_descr(dtype)
    return [description, list(array.shape), array.tobytes()]


def _decode_array(parts: list[Any]) -> Any:
    import numpy

    description, shape, content = parts
    if description == "O":
        return numpy.fromiter(content, object, len(content)).reshape(shape)
    dtype = description if type(description) is str else numpy.lib.format.descr_to_dtype(description)
    return numpy.frombuffer(bytearray(memoryview(content)), dtype).reshape(shape)


def _encode_scalar(scalar: Any) -> Any:
    # An array would drop the trailing NULs of text.
    return scalar[:] if isinstance(scalar, (str, bytes)) else _encode_array(scalar)


def _decode_scalar(parts: Any) -> Any:
    import numpy

    if isinstance(parts, list):
        return _decode_array(parts)[()]
    return numpy.str_(parts) if isinstance(parts, str) else numpy.bytes_(memoryview(parts).tobytes())


_BY_TAG = {
    kind.tag: kind
    for kind in (
        *_BY_TYPE.values(),
        Kind("int", hex, lambda digits: int(digits, 16)),
        Kind("dict", list, lambda flat: dict(zip(flat[::2], flat[1::2], strict=True))),
        Kind("ndarray", _encode_array, _decode_array, "wrapped"),
        Kind("numpy", _encode_scalar, _decode_scalar),
    )
}


def kind_of(cls: type) -> Kind:
    """How to store an instance of `cls`."""
    kind = _BY_TYPE.get(cls) or classes.kind_of(cls)
    if kind:
        return kind
    numpy = sys.modules.get("numpy")
    if numpy and cls is numpy.ndarray:
        return _BY_TAG["ndarray"]
    if numpy and cls.__module__ == "numpy" and issubclass(cls, numpy.generic) and cls is not numpy.record:
        return _BY_TAG["numpy"]
    raise Unfit(
        f"its type, {cls.__module__}.{cls.__qualname__}, would not come back exactly. Use plain data, a "
        "dataclass or a pydantic model; keep it out of the stored state; or call "
        f"wireloop.checkpoint.register_codec({cls.__name__}, encode, decode)."
    )


def kind_tagged(tag: str) -> Kind:
    """How to rebuild what was stored under `tag`."""
    if tag in _BY_TAG:
        return _BY_TAG[tag]
    if tag.startswith("!"):
        raise Unfit(
            f"it was stored by the codec {tag[1:]!r}, which this program has not registered. "
            "Call wireloop.checkpoint.register_codec for it before reading."
        )
    return classes.kind_named(tag)
