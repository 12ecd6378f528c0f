"""Live values as JSON of bounded size, for a person to look at."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any

from wireloop.kernel.jsonable import is_a, summarise
from wireloop.server import pictures

MAX_ENTRIES = 100
MAX_DEPTH = 8
MAX_TEXT = 20_000
MAX_PARTS = 5_000
MAX_POINTS = 4_000
PARTS_IN_A_PICTURE = 100
LARGEST_EXACT_INT = 2**53


def display(value: Any) -> Any:
    """Pictures become PNGs; what is too long or deep is cut, with a marker that says how much."""
    return _Displayer().show(value, MAX_DEPTH)


def picture(value: Any) -> Any:
    """For a value that is meant as an image, or a list of them."""
    if isinstance(value, list | tuple):
        return [picture(item) for item in value[:MAX_ENTRIES]]
    png = pictures.as_base64(value)
    return display(value) if png is None else {"__type": "picture", "png": png}


def points(value: Any) -> Any:
    """For a point cloud or a path: rows of coordinates, or poses, thinned to `MAX_POINTS`."""
    if isinstance(value, Mapping):
        value = value.get("points", value.get("xyz"))
    if not (isinstance(value, Sequence) or (pictures.is_array(value) and value.ndim)):
        return None
    kept = [position_of(row) for row in value[:: len(value) // MAX_POINTS + 1]]
    return {"__type": "points", "points": [point for point in kept if point], "count": len(value)}


def position_of(pose: Any) -> list[float] | None:
    """The coordinates in a pose: a dict with a `position`, a 4 x 4 matrix, or the numbers themselves."""
    place = summarise(plain_array(pose.get("position") if isinstance(pose, Mapping) else pose))
    if not isinstance(place, list):
        return None
    if len(place) == 4 and all(isinstance(row, list) and len(row) == 4 for row in place):
        place = [row[3] for row in place]
    return place[:3] if all(isinstance(number, int | float) for number in place) else None


def plain_array(value: Any) -> Any:
    return value.tolist() if pictures.is_array(value) else value


def frozen(value: Any) -> tuple[Any, int]:
    """A copy that a reused buffer or a growing list will not alter, and roughly its size in bytes."""
    if pictures.is_array(value):
        return value.copy(), value.nbytes
    if is_a(value, "PIL.Image", "Image"):
        return value.copy(), 4 * value.width * value.height
    if isinstance(value, dict):
        copies = {key: frozen(item) for key, item in value.items()}
        return {key: copy for key, (copy, _) in copies.items()}, sum(size for _, size in copies.values())
    if isinstance(value, list | tuple):
        if not value or not pictures.is_drawable(value[0]):
            return list(value), 8 * len(value)
        items, sizes = zip(*map(frozen, value), strict=True)
        return list(items), sum(sizes)
    return value, len(value) if isinstance(value, str | bytes) else 32


class _Displayer:
    """Collections are copied before they are walked, since a run may be changing them."""

    def __init__(self) -> None:
        self.parts_left = MAX_PARTS

    def show(self, value: Any, depth: int) -> Any:
        self.parts_left -= 1
        if isinstance(value, str):
            return value if len(value) <= MAX_TEXT else f"{value[:MAX_TEXT]}… ({len(value)} characters)"
        if isinstance(value, int) and abs(value) > LARGEST_EXACT_INT:
            return f"{value}" if value.bit_length() < 1000 else f"an integer of {value.bit_length()} bits"
        if self.parts_left > 0 and pictures.looks_like_picture(value):
            self.parts_left -= PARTS_IN_A_PICTURE
            return picture(value)
        if pictures.is_array(value) and value.size <= MAX_ENTRIES * 4:
            value = value.tolist()
        if (fields := _fields_of(value)) is not None:
            return self._mapping(fields, depth)
        if isinstance(value, list | tuple | Set | deque):
            return self._sequence(list(value), depth)
        return summarise(value, 0)

    def _room(self, depth: int) -> int:
        return MAX_ENTRIES if depth and self.parts_left > 0 else 0

    def _mapping(self, fields: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        kept = list(islice(fields.items(), self._room(depth)))
        shown = {str(key): self.show(item, depth - 1) for key, item in kept}
        return shown if len(kept) >= len(fields) else {**shown, "…": _omitted(len(fields) - len(kept))}

    def _sequence(self, items: list[Any], depth: int) -> list[Any]:
        """A long list keeps both ends: the newest entries of a log matter as much as the first."""
        half = self._room(depth) // 2
        if len(items) <= 2 * half:
            return [self.show(item, depth - 1) for item in items]
        tail = [self.show(item, depth - 1) for item in items[len(items) - half :]]
        head = [self.show(item, depth - 1) for item in items[:half]]
        return [*head, _omitted(len(items) - 2 * half), *tail]


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.repr
        }
    if is_a(value, "pydantic", "BaseModel"):
        is_message = is_a(value, "langchain_core.messages.base", "BaseMessage")
        shown = {name: item for name, item in value.__repr_args__() if item is not None}
        return {"type": value.type, **shown} if is_message else shown
    return None


def _omitted(count: int) -> dict[str, Any]:
    return {"__type": "omitted", "count": count}
