"""Plain trees as JSON for people to read. The view is lossy, and never decoded again."""

from __future__ import annotations

import json
import math
from typing import Any

from wireloop.checkpoint.codec import thaw
from wireloop.checkpoint.errors import UnreadableValueError
from wireloop.checkpoint.models import all_fields

_LONG = 8
_BYTES_SHOWN = 32
_ARRAY_ITEMS_SHOWN = 64
_SHOWN_AS_CONTENT = {"tuple", "set", "frozenset", "OrderedDict", "Counter", "mappingproxy"}
_SHOWN_AS_TEXT = {"datetime", "time", "timedelta", "Fraction", "complex", "range"}


Seen = dict[int, tuple[Any, Any]]
"""By id, the items of long lists that have been viewed, each with its view."""


def view(tree: Any, seen: Seen | None = None) -> Any:
    """Containers become lists and objects; a value of any other class is an object with a `$type` key.

    Views made with one `seen` share the items that their trees share, as a conversation does with its past.
    """
    cls = type(tree)
    if cls is list and seen is not None and len(tree) >= _LONG and type(tree[0]) is dict:
        return [(seen.get(id(item)) or _view_once(item, seen))[1] for item in tree]
    if cls is list:
        return [view(item, seen) for item in tree]
    if cls is dict and "$" in tree:
        return _view_tagged(tree, seen)
    if cls is dict:
        return {key: view(item, seen) for key, item in tree.items()}
    if cls is bytes:
        return {"$type": "bytes", "size": len(tree), "start": tree[:_BYTES_SHOWN].hex()}
    if cls is float and not math.isfinite(tree):
        return str(tree)
    return tree


def _view_once(item: Any, seen: Seen) -> tuple[Any, Any]:
    return seen.setdefault(id(item), (item, view(item, seen)))


def spelled(shown: Any, width: int) -> str:
    """A `view` as one line, in which an object reads like the call that would make it.

    Only the first `width` characters can be relied on: a long list is cut off after them.
    """
    if type(shown) is list:
        return f"[{', '.join([spelled(item, width) for item in shown[: width // 3 + 2]])}]"
    if type(shown) is not dict:
        return json.dumps(shown, ensure_ascii=False)
    if type(shown.get("$type")) is not str:
        pairs = [f"{spelled(key, width)}: {spelled(item, width)}" for key, item in shown.items()]
        return f"{{{', '.join(pairs)}}}"
    name = shown["$type"].rpartition(".")[2]
    fields = {key: item for key, item in shown.items() if key != "$type"}
    if "content" in fields and "message" in shown["$type"].lower():
        said = {key: fields[key] for key in ("role", "name", "tool_calls") if fields.get(key)}
        fields = {"value": fields["content"], **said}
    arguments = [("" if key == "value" else f"{key}=") + spelled(item, width) for key, item in fields.items()]
    return f"{name}({', '.join(arguments)})"


def _view_tagged(tree: dict[str, Any], seen: Seen | None) -> Any:
    tag, payload = tree["$"], tree["v"]
    if tag in _SHOWN_AS_CONTENT:
        return view(payload, seen)
    if tag in ("deque", "defaultdict"):
        return view(payload[1], seen)
    if tag == "dict":
        pairs = zip(payload[::2], payload[1::2], strict=True)
        return {str(view(key)): view(item, seen) for key, item in pairs}
    if tag == "int":
        return int(payload, 16) if len(payload) < 1000 else payload  # Python prints only so many digits.
    try:
        if tag in ("ndarray", "numpy"):
            return _view_numpy(tree)
        if tag in _SHOWN_AS_TEXT:
            return {"$type": tag, "value": str(thaw(tree))}
    except UnreadableValueError:
        pass  # NumPy or a time zone is missing here; the payload still says what the value is.
    name = tag.lstrip("!").partition("#")[0].rpartition("/")[2].replace(":", ".")
    if name.endswith((".SecretStr", ".SecretBytes")):
        return {"$type": name, "value": "**********"}
    if type(payload) is dict and "$" not in payload:
        return {"$type": name} | {key: view(item, seen) for key, item in all_fields(payload).items()}
    return {"$type": name, "value": view(payload, seen)}


def _view_numpy(tree: dict[str, Any]) -> Any:
    array = thaw(tree)
    is_small = array.dtype.kind in "biufU" and array.size <= _ARRAY_ITEMS_SHOWN and array.dtype.char != "g"
    if tree["$"] == "numpy":
        return view(array.item()) if is_small else str(array)
    summary = {"$type": "ndarray", "dtype": str(array.dtype), "shape": list(array.shape)}
    return summary | {"value": view(array.tolist())} if is_small else summary
