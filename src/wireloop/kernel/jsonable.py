"""Live values as JSON, for hooks and logs: bulky ones become stubs, and nothing is imported to tell."""

import math
import sys
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

MAX_TEXT = 200
MAX_LISTED_ARRAY = 1000
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})


def summarise(value: Any, levels: int = 3) -> Any:
    """Scalars unchanged, `levels` levels of dicts and lists, stubs for bytes, arrays and images."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no form for it.
    if value is None or isinstance(value, str | int | float):
        return value
    if levels > 0 and isinstance(value, Mapping):
        return {str(key): summarise(item, levels - 1) for key, item in value.items()}
    if levels > 0 and isinstance(value, list | tuple):
        return [summarise(item, levels - 1) for item in value]
    if isinstance(value, bytes | bytearray):
        return {"__type": "bytes", "length": len(value)}
    if is_a(value, "numpy", "ndarray"):
        return {"__type": "ndarray", "shape": list(value.shape), "dtype": str(value.dtype)}
    if is_a(value, "numpy", "generic") and value.dtype.kind in "biuf":
        return summarise(float(value) if value.dtype.kind == "f" else value.item())
    if is_a(value, "PIL.Image", "Image"):
        return {"__type": "Image", "size": list(value.size), "mode": value.mode}
    try:
        return str(value)[:MAX_TEXT]
    except Exception:
        return f"<{type(value).__name__}>"


def to_json(value: Any, levels: int = 100) -> Any:
    """A result for a reader to keep: like `summarise`, but deep, and with the content of objects and sets."""
    cls = type(value)
    if cls in _AS_THEY_ARE:
        return value
    if levels > 0:
        if cls is not dict and cls is not list and not isinstance(value, type):
            value = _content_of(value)
        if cls is dict or isinstance(value, Mapping):
            return {str(key): to_json(item, levels - 1) for key, item in value.items()}
        if isinstance(value, list | tuple | deque):
            return [to_json(item, levels - 1) for item in value]
    return summarise(value, 0)


def _content_of(value: Any) -> Any:
    if is_a(value, "pydantic", "BaseModel"):
        return dict(value)
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return {name: getattr(value, name, None) for name in fields}
    if is_a(value, "numpy", "ndarray") and value.size <= MAX_LISTED_ARRAY:
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return value.value if isinstance(value, Enum) else value


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` with a class of an optional library. If that is not loaded, no such value exists."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
