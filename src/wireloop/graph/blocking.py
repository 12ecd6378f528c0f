"""Tells from a function's code that it only looks at data, and so may run on an event loop.

Timing it would not do: a router that asks a model once in a hundred calls is quick until it is not.
"""

from __future__ import annotations

import builtins
import dis
import sys
from collections.abc import Iterator
from enum import Enum
from operator import attrgetter, itemgetter
from types import CodeType, FunctionType
from typing import Any

from wireloop.graph.discovery import closure_of
from wireloop.types import Send

_DATA = (str, int, float, type(None), list, tuple, dict, set, frozenset, Enum)
_METHODS = frozenset({*dir(str), *dir(list), *dir(dict), *dir(set)})
_QUICK = (
    *(abs, all, any, enumerate, getattr, hasattr, isinstance, len, max, min, range, reversed, sorted, sum),
    *(bool, dict, float, int, list, set, str, tuple, type, zip, KeyError, TypeError, ValueError, Send),
)
# These call what the code does not name, enter a `with` block, or import.
_OPAQUE = frozenset({"CALL_FUNCTION_EX", "BEFORE_WITH", "LOAD_SPECIAL", "IMPORT_NAME"})
_FLAGS_CALLS = ("LOAD_GLOBAL",) if sys.version_info < (3, 12) else ("LOAD_GLOBAL", "LOAD_ATTR")


def may_block(function: Any, depth: int = 0) -> bool:
    """False if it calls only quick built-ins, methods of plain data, and other such functions."""
    if type(function) is not FunctionType or depth > 3:
        return True
    if not all(isinstance(default, _DATA) for default in function.__defaults__ or ()):
        return True
    scopes = {"LOAD_GLOBAL": vars(builtins) | function.__globals__, "LOAD_DEREF": dict(closure_of(function))}
    for kind, name, is_called in _instructions(function.__code__):
        if kind in scopes and name in scopes[kind]:
            value = scopes[kind][name]
            is_quick = type(value) in (attrgetter, itemgetter) or any(value is quick for quick in _QUICK)
            is_data = isinstance(value, (*_DATA, type)) and not is_called
            if not (is_quick or is_data) and may_block(value, depth + 1):
                return True
        elif kind in _OPAQUE or (
            is_called and not (kind in ("LOAD_METHOD", "LOAD_ATTR") and name in _METHODS)
        ):
            return True
    return False


def _instructions(code: CodeType) -> Iterator[tuple[str, Any, bool]]:
    """Each instruction's kind and name, and whether what it loads is called. Nested functions count too."""
    listed = [*dis.get_instructions(code)]
    # The marker of a call stands before what is called, and from Python 3.13 after it.
    offset = 1 if sys.version_info < (3, 13) else -1
    marked = {position + offset for position, one in enumerate(listed) if one.opname == "PUSH_NULL"}
    for position, one in enumerate(listed):
        flagged = one.opname in _FLAGS_CALLS and bool((one.arg or 0) & 1)
        yield one.opname, one.argval, flagged or position in marked or one.opname == "LOAD_METHOD"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
