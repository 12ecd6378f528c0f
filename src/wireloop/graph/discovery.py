"""Looks inside a node, without running it, for the graph that it calls."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from wireloop.graph.callee import is_runnable, runnable_parts
from wireloop.graph.inspection import Inspectable


def find_subgraph(node: Any) -> Any:
    """The first compiled graph that `node` is, is made of, or names in its code; None if there is none."""
    node = _owner(node)
    candidates, seen = [node], {id(node)}
    for candidate in candidates:
        if issubclass(type(candidate), Inspectable):
            if candidate.checkpointer is not False:
                return candidate
            continue
        for owner in map(_owner, _inside(candidate)):
            if id(owner) not in seen and is_runnable(owner):
                seen.add(id(owner))
                candidates.append(owner)
    return None


def names_a_task(node: Any) -> bool:
    from wireloop.func import TaskFunction

    return any(type(found) is TaskFunction for found in _inside(node))


def _owner(found: Any) -> Any:
    """The graph or Runnable, given one of its methods."""
    return found.__self__ if type(found) is MethodType and is_runnable(found.__self__) else found


def _inside(candidate: Any) -> Iterator[Any]:
    if not is_runnable(candidate):
        yield from _named_by(candidate)
        return
    yield from runnable_parts(candidate)
    wrapped = [getattr(candidate, "func", None), getattr(candidate, "afunc", None)]
    for function in (*wrapped, *getattr(candidate, "subgraph_sources", ())):
        yield from _named_by(function)


def _named_by(function: Any) -> Iterator[Any]:
    """The objects that a function's code reaches through its closure and its globals."""
    if isinstance(function, partial):
        yield from (*function.args, *function.keywords.values(), *_named_by(function.func))
        return
    function = getattr(function, "__func__", function)
    if hasattr(function, "__wrapped__"):
        yield from _named_by(function.__wrapped__)
    elif isinstance(function, FunctionType):
        yield from _loads(function.__code__, function.__globals__, dict(closure_of(function)))


def closure_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The enclosing function has not assigned it yet.
            pass


def _loads(code: CodeType, module: dict[str, Any], closure: dict[str, Any]) -> Iterator[Any]:
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            value = module.get(instruction.argval)
        elif instruction.opname == "LOAD_DEREF":
            value = closure.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and value is not None:
            value = _attribute(value, instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            value = None
        if value is not None:
            yield value
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _loads(constant, module, closure)


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:  # A property or a proxy that works only while the node runs.
        return None
