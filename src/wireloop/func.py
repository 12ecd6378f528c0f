"""Workflows as plain functions: an `@entrypoint` that calls `@task`s, saved and resumed like any graph."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from functools import partial, update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Never,
    ParamSpec,
    TypedDict,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from wireloop.constants import START
from wireloop.graph.call_task import TaskNode
from wireloop.graph.callee import Callee, name_of
from wireloop.graph.compiled import CompiledStateGraph
from wireloop.graph.layout import View
from wireloop.graph.spec import Final, GraphSpec, spec_of
from wireloop.graph.state import StateGraph
from wireloop.graph.subtasks import Calls
from wireloop.graph.task import StepTask
from wireloop.graph.task_future import TaskFuture
from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy
from wireloop.kernel.task import current_task
from wireloop.typing import ContextT, Subscriptable
from wireloop.unsupported import refuse_keywords

if TYPE_CHECKING:
    from datetime import timedelta

    from wireloop.cache.base import BaseCache
    from wireloop.store.base import BaseStore
    from wireloop.types import Checkpointer

__all__ = ["entrypoint", "task"]

P = ParamSpec("P")
T = TypeVar("T")
Input = TypeVar("Input")


class TaskFunction(Generic[P, T]):
    """What `@task` makes of a function. Calling it starts the function and returns a future."""

    def __init__(self, function: Callable[P, Any], name: str | None, **policies: Any) -> None:
        update_wrapper(self, function)
        self.func = function
        self.__name__ = name or name_of(function.func if isinstance(function, partial) else function)
        self._node = TaskNode(self.__name__, Callee(function, "A @task"), **policies)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        caller = current_task()
        if not isinstance(caller, StepTask):
            raise RuntimeError(
                f"The task {self.__name__!r} was called outside of an entrypoint, a task or a StateGraph's "
                f"node in this process. To call the plain function, use {self.__name__}.func(...)."
            )
        calls = caller.calls or Calls.of(caller)
        return calls.start(caller, self._node, (args, kwargs))  # type: ignore[no-any-return]

    def clear_cache(self, cache: BaseCache[Any]) -> None:
        if self._node.cache is not None:
            cache.clear([self._node.cache.namespace])

    async def aclear_cache(self, cache: BaseCache[Any]) -> None:
        self.clear_cache(cache)


class _TaskDecorator:
    def __init__(self, name: str | None, **policies: Any) -> None:
        self._name, self._policies = name, policies

    @overload
    def __call__(self, function: Callable[P, Awaitable[T]]) -> TaskFunction[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T]) -> TaskFunction[P, T]: ...
    def __call__(self, function: Callable[P, Any]) -> TaskFunction[P, Any]:
        return TaskFunction(function, self._name, **self._policies)


@overload
def task(function: Callable[P, Awaitable[T]], /, *, name: str | None = None) -> TaskFunction[P, T]: ...
@overload
def task(function: Callable[P, T], /, *, name: str | None = None) -> TaskFunction[P, T]: ...
@overload
def task(
    *,
    name: str | None = None,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
    cache_policy: CachePolicy | None = None,
    timeout: float | timedelta | TimeoutPolicy | None = None,
) -> _TaskDecorator: ...
def task(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
    cache_policy: CachePolicy | None = None,
    timeout: float | timedelta | TimeoutPolicy | None = None,
    **unsupported: Any,
) -> Any:
    """Make a function a unit of work for an entrypoint, another task or a graph's node.

    A call starts at once and returns a future. With a checkpointer its result is saved, and when the caller
    runs again, after a pause or a failure, the same call returns that result without running.
    """
    refuse_keywords("task", unsupported)
    decorate = _TaskDecorator(
        name, retry=retry_policy, cache=cache_policy, timeout=TimeoutPolicy.coerce(timeout)
    )
    return decorate if function is None else decorate(function)


class entrypoint(Subscriptable, Generic[ContextT]):
    """Make a function of one input a graph, whose output is the function's result.

    The function may also take `config`, `runtime`, `writer`, `store` and `previous`: what it returned on the
    thread's last run, or the `save` of the `entrypoint.final` that it returned. Its tasks share its
    `retry_policy` unless they have their own.
    """

    final = Final

    def __init__(
        self,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        context_schema: type[ContextT] | None = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        **unsupported: Never,
    ) -> None:
        refuse_keywords("entrypoint", unsupported)
        if inspect.isfunction(checkpointer):
            raise TypeError("Write @entrypoint(), with parentheses.")
        self.checkpointer, self.store, self.cache = checkpointer, store, cache
        self.context_schema = context_schema
        self._policies: dict[str, Any] = {
            "cache_policy": cache_policy,
            "retry_policy": retry_policy,
            "timeout": TimeoutPolicy.coerce(timeout),
        }

    def __call__(
        self, function: Callable[Concatenate[Input, ...], Any]
    ) -> CompiledStateGraph[Any, ContextT, Input, Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise NotImplementedError(
                "Generators are not supported as entrypoints. To stream, take a `writer` and call it."
            )
        spec = self._describe(function)
        return CompiledStateGraph(spec, checkpointer=self.checkpointer, store=self.store, cache=self.cache)

    def _describe(self, function: Callable[..., Any]) -> GraphSpec:
        """A graph of one node, whose state is its result, with `previous` kept beside that."""
        name, (input_type, output_type) = name_of(function), _declared_types(function)
        builder: StateGraph = StateGraph(Any, self.context_schema)
        builder.schema_of(_Saved)
        builder.add_node(name, function, input_schema=builder.state_schema, destinations=(), **self._policies)
        spec = spec_of(builder.add_edge(START, name))
        spec.layout.root = spec.nodes[name].is_entry = True
        return spec._replace(input=_typed(spec.input, input_type), output=_typed(spec.output, output_type))


class _Saved(TypedDict):
    __previous__: Any


def _typed(view: View, annotation: Any) -> View:
    typed = copy(view)
    typed.schema = annotation
    return typed


def _declared_types(function: Callable[..., Any]) -> tuple[Any, Any]:
    """The annotations of the function's input and of what its caller gets."""
    first = next(iter(inspect.signature(function).parameters), None)
    if first is None:
        raise ValueError("Entrypoint function must have at least one parameter, which gets the run's input.")
    try:
        hints = get_type_hints(function)
    except (NameError, TypeError):  # Names that exist only for a type checker.
        hints = {}
    returned = hints.get("return", Any)
    if get_origin(returned) is Final:
        returned = get_args(returned)[0]
    return hints.get(first, Any), Any if returned is Final else returned
