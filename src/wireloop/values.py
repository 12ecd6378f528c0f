"""A base for small value classes. `dataclasses` would be a third of wireloop's import time."""

from __future__ import annotations

from typing import Any, ClassVar


class _DataclassFields:
    """Lets `dataclasses.replace` and `asdict` take a `Value`, without importing that module first."""

    def __get__(self, instance: object, owner: type[Value]) -> dict[str, Any]:
        from dataclasses import make_dataclass

        if not owner._fields:
            raise AttributeError("__dataclass_fields__")
        twin = make_dataclass(owner.__name__, [(name, Any) for name in owner._fields])
        fields: dict[str, Any] = vars(twin)["__dataclass_fields__"]
        owner.__dataclass_fields__ = fields
        return fields


class Value:
    """Compares, hashes and prints by the attributes named in `_fields`."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()
    __dataclass_fields__: ClassVar[Any] = _DataclassFields()

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field) for field in self._fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        shown = (f"{field}={getattr(self, field)!r}" for field in self._fields if self._shows(field))
        return f"{type(self).__name__}({', '.join(shown)})"

    def _shows(self, field: str) -> bool:
        return True
