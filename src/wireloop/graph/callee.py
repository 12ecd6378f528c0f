"""How a node, router or handler wants to be called, read once from its signature."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterator
from functools import partial, reduce
from types import FunctionType, MethodType, UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin, get_type_hints

from wireloop.graph.schema import has_fields
from wireloop.types import Command

if TYPE_CHECKING:
    from wireloop.kernel.nesting import GraphNode

# As in `inspect`, which takes longer to import than all of this package.
_CO_GENERATOR, _CO_COROUTINE, _CO_ASYNC_GENERATOR = 0x20, 0x80, 0x200

NODE_PARAMETERS = frozenset({"config", "runtime", "writer", "store", "previous"})
HANDLER_PARAMETERS = NODE_PARAMETERS | {"error"}

_OUR_TYPES = {
    "config": ("RunnableConfig",),
    "writer": ("StreamWriter", "Callable"),
    "store": ("BaseStore",),
    "error": ("NodeError",),
}


class Callee:
    """A user's function, callable object, Runnable or compiled graph.

    Call `function` or await `coroutine` with the input and one keyword for each name in `wants`.
    """

    __slots__ = ("_hints", "_input_name", "coroutine", "function", "name", "runnable", "target", "wants")

    def __init__(self, target: Any, role: str, injected: Container[str] = NODE_PARAMETERS) -> None:
        if isinstance(target, dict) and "langchain_core" in sys.modules:
            from langchain_core.runnables import RunnableParallel

            target = RunnableParallel(target)  # LangChain's shorthand.
        self.target = target
        self.function: Callable[..., Any] | None
        self.coroutine: Callable[..., Any] | None
        self.wants: tuple[str, ...]
        self.runnable = is_runnable(target)
        self.name = name_of(target)
        self._input_name: str | None = None
        self._hints: dict[str, Any] = {}
        if self.runnable:
            self._read_runnable(target)
        elif hasattr(type(target), "as_node"):
            self._read_dataflow_graph(target.as_node())
        elif callable(target):
            self._read_callable(target, injected)
        else:
            raise TypeError(
                f"{role} must be a function, a Runnable or a compiled graph, not {target!r:.80}."
                + (" Call .compile() on it first." if hasattr(target, "compile") else "")
            )

    def _read_runnable(self, target: Any) -> None:
        self.function, self.coroutine, self.wants = target.invoke, target.ainvoke, ("config",)
        if type(target).__name__ == "RunnableLambda":
            wrapped = getattr(target, "func", None) or target.afunc
            self._input_name, self._hints = _parameters(wrapped)[0], _type_hints(wrapped)

    def _read_dataflow_graph(self, graph: GraphNode) -> None:
        self.name, self.wants = graph.name, ()
        self.function = graph.function and partial(_call_with_keys, graph.function, graph.inputs)
        self.coroutine = partial(_call_with_keys, graph.afunction, graph.inputs)

    def _read_callable(self, target: Any, injected: Container[str]) -> None:
        flags = _code_flags(target)
        call = target
        if flags & (_CO_GENERATOR | _CO_ASYNC_GENERATOR):
            call = partial(_drain if flags & _CO_GENERATOR else _adrain, target)
        is_async = flags & (_CO_COROUTINE | _CO_ASYNC_GENERATOR)
        self.function, self.coroutine = (None, call) if is_async else (call, None)
        self._input_name, others = _parameters(target)
        self._hints = _type_hints(target)
        self.wants = ()
        for name, annotation in others.items():
            if name in injected and _is_ours(name, annotation):
                self.wants += (name,)

    def check_can_time_out(self, name: str) -> None:
        if self.coroutine is None or (self.runnable and not _awaits_natively(self.target)):
            raise ValueError(
                f"{name!r} has a timeout, but timeouts are only supported for async nodes, since a running "
                "thread cannot be stopped. Make it `async def`, or pass a timeout to the call that blocks."
            )

    @property
    def input_schema(self) -> type | None:
        """The class that annotates the first parameter, if it has fields."""
        hint = self._hints.get(self._input_name or "")
        return hint if hint is not None and has_fields(hint) else None

    @property
    def labels(self) -> tuple[Any, ...]:
        """The values of a `Literal[...]` return annotation."""
        return _literal_values(self._hints.get("return"))

    @property
    def gotos(self) -> tuple[str, ...]:
        """The names in a `Command[Literal[...]]` return annotation."""
        returned = self._hints.get("return")
        if returned is None:
            return ()
        options = get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)
        commands = [option for option in options if get_origin(option) is Command]
        return tuple(name for command in commands for name in _literal_values(get_args(command)[0]))


def is_runnable(target: Any) -> bool:
    cls = type(target)
    return cls is not FunctionType and hasattr(cls, "invoke") and hasattr(cls, "ainvoke")


def runnable_parts(runnable: Any) -> list[Any]:
    """What a LangChain sequence, parallel or binding is made of."""
    fields = getattr(runnable, "__dict__", {})
    if "bound" in fields:
        return [fields["bound"]]
    if "steps__" in fields:
        return list(fields["steps__"].values())
    return list(runnable.steps) if {"first", "last"} <= fields.keys() else []


def _awaits_natively(runnable: Any) -> bool:
    """Whether `ainvoke` can be cancelled, rather than waiting for `invoke` on a thread."""
    if parts := runnable_parts(runnable):
        return all(map(_awaits_natively, parts))
    if type(runnable).__name__ == "RunnableLambda":
        return hasattr(runnable, "afunc")
    return bool(type(runnable).ainvoke.__qualname__ != "Runnable.ainvoke")


def name_of(target: Any) -> str:
    """The name that a node or router gets when none is given."""
    if type(target) is FunctionType:
        return target.__name__
    if is_runnable(target) or hasattr(type(target), "as_node"):
        name = target.get_name() if hasattr(target, "get_name") else getattr(target, "name", None)
    else:
        name = getattr(target, "__name__", None)
    return name if isinstance(name, str) else type(target).__name__


def _call_with_keys(function: Callable[..., Any], keys: tuple[str, ...], state: Any) -> Any:
    if isinstance(state, dict):
        return function({key: state[key] for key in keys if key in state})
    return function({key: getattr(state, key) for key in keys if hasattr(state, key)})


def _drain(generator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A generator's result is its chunks added up, or the last one if they do not add, as dicts do not."""
    return reduce(_add_chunk, generator(*args, **kwargs), None)


async def _adrain(generator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return reduce(_add_chunk, [chunk async for chunk in generator(*args, **kwargs)], None)


def _add_chunk(total: Any, chunk: Any) -> Any:
    try:
        return total + chunk
    except TypeError:
        return chunk


def _literal_values(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) is Literal else ()


def _layers(target: Any) -> Iterator[Any]:
    """`target`, then what calling it calls, down to a plain function."""
    yield target
    if isinstance(target, partial):
        yield from _layers(target.func)
    elif isinstance(target, MethodType):
        yield from _layers(target.__func__)
    elif isinstance(call := type(target).__call__, FunctionType):
        yield call


def _code_flags(target: Any) -> int:
    if type(target) is FunctionType and not target.__dict__:
        return target.__code__.co_flags
    from inspect import iscoroutinefunction

    layers = list(_layers(target))
    if any(map(iscoroutinefunction, layers)):
        return _CO_COROUTINE
    return layers[-1].__code__.co_flags if isinstance(layers[-1], FunctionType) else 0


def _parameters(target: Any) -> tuple[str | None, dict[str, Any]]:
    """The first parameter's name, and the others' names, with the annotations of those that have defaults."""
    if type(target) is FunctionType and not (target.__dict__ or target.__defaults__ or target.__kwdefaults__):
        code = target.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return (names[0] if names else None), dict.fromkeys(names[1:])
    from inspect import signature

    try:
        first, *others = signature(target).parameters.values()
    except ValueError:  # No parameters, or a built-in that does not tell.
        return None, {}
    return first.name, {
        p.name: None if p.default is p.empty or p.annotation is p.empty else p.annotation
        for p in others
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }


def _is_ours(name: str, annotation: Any) -> bool:
    """Whether to fill a parameter: `store: VectorIndex = index` is the function's own affair."""
    return annotation is None or any(word in str(annotation) for word in _OUR_TYPES.get(name, [""]))


def _is_resolved(hint: Any) -> bool:
    """Whether the slow `get_type_hints` would tell nothing more than `hint` does as it is written."""
    if isinstance(hint, type) or (origin := get_origin(hint)) is Literal:
        return True
    return origin in (Command, dict, list) and all(map(_is_resolved, get_args(hint)))


def _type_hints(target: Any) -> dict[str, Any]:
    if not isinstance(target, FunctionType | MethodType):
        target = target.__call__ if callable(target) and not isinstance(target, type) else None
    written: dict[str, Any] = getattr(target, "__annotations__", {})
    if not written or all(map(_is_resolved, written.values())):
        return written
    try:
        return get_type_hints(target)
    except (NameError, TypeError):  # Names that exist only for a type checker.
        return {}
