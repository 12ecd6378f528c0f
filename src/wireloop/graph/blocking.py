"""Tells from a function's code that it only looks at data, and so may run on an event loop.

Timing it would not do: a router that asks a model once in a hundred calls is quick until it is not.
"""

from __future__ import annotations

import builtins
import dis
import sys
from collections.abc import Iterator
from enum import Enum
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
_OPAQUE = frozenset({"PUSH_NULL", "CALL_FUNCTION_EX", "BEFORE_WITH", "LOAD_SPECIAL", "IMPORT_NAME"})


def may_block(function: Any, depth: int = 0) -> bool:
    """False if it calls only quick built-ins, methods of plain data, and other such functions."""
    if type(function) is not FunctionType or depth > 3:
        return True
    if not all(isinstance(default, _DATA) for default in function.__defaults__ or ()):
        return True
    module, closure = vars(builtins) | function.__globals__, dict(closure_of(function))
    for instruction in _instructions(function.__code__):
        kind, name, is_called = instruction.opname, instruction.argval, (instruction.arg or 0) & 1
        if kind in _OPAQUE:
            return True
        if kind == "LOAD_METHOD" or (kind == "LOAD_ATTR" and is_called and sys.version_info >= (3, 12)):
            if name not in _METHODS:
                return True
        elif kind == "LOAD_GLOBAL" and is_called:
            if _calling_may_block(module.get(name), depth + 1):
                return True
        elif kind == "LOAD_GLOBAL" or (kind == "LOAD_DEREF" and name in closure):
            value = (module if kind == "LOAD_GLOBAL" else closure).get(name)
            if not isinstance(value, (*_DATA, type)) and _calling_may_block(value, depth + 1):
                return True
    return False


def _calling_may_block(callee: Any, depth: int) -> bool:
    return not any(callee is quick for quick in _QUICK) and may_block(callee, depth)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
