"""Reading the JSON files that users write, and replacing a file whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from wireloop.errors import BadInputError

MAX_FILE_BYTES = 64 * 2**20
MAX_JSON_DEPTH = 200


def read_json(path: str | os.PathLike[str]) -> Any:
    """Parse a JSON file, or raise `BadInputError` naming the file, the place and the cause."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInputError(f"{path}: the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    return parse_json(data, str(path))


def parse_json(data: str | bytes, source: str) -> Any:
    """Parse JSON that came from `source`. A repeated key is refused, since one value would be lost."""
    too_deep = BadInputError(f"{source}: the JSON nests deeper than the limit of {MAX_JSON_DEPTH} levels.")
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise BadInputError(f"{source}: {place}: not valid JSON: {_cause(error)}.") from None
    except UnicodeDecodeError as error:
        raise BadInputError(f"{source}: byte {error.start} is not UTF-8; save the file as UTF-8.") from None
    except ValueError as error:
        raise BadInputError(f"{source}: {error}") from None
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(value):
        raise too_deep
    return value


def json_or_text(text: str) -> Any:
    """What a person typed as one value: JSON where it is JSON, and text otherwise, as `NaN` is."""

    def not_json(word: str) -> None:
        raise ValueError(word)

    try:
        return json.loads(text, parse_constant=not_json)
    except (ValueError, RecursionError):
        return text


def _cause(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 30].partition("\n")[0].rstrip()
    if not error.doc.strip():
        return "it is empty"
    if found.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if found.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        return f"remove the comma before the {found[0]!r}"
    return f"{error.msg}; found {found!r}" if found else f"{error.msg}; found the end of the line"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated = next(key for key, _ in pairs if members.pop(key, pairs) is pairs)
        raise ValueError(f"the key {repeated!r} appears twice in one object; keep one.")
    return members


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        ]
        if not level:
            return False
        level = [child for children in level for child in children]
    return True


@contextmanager
def replacing(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[TextIO]:
    """A file that takes the place of `path` once it is whole, so a crash leaves the old one or the new.

    A lone surrogate is written as its escape, which inside a JSON string means the same.
    """
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "x", encoding=encoding, errors="backslashreplace", newline="") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
