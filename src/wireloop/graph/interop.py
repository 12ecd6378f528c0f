"""Where a graph meets LangChain. Nothing here imports it unless the program has, or asks for it by name."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextvars import Context, ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from wireloop.config import state_graph_task
from wireloop.unsupported import refuse

if TYPE_CHECKING:
    from wireloop.graph.langchain_runnable import GraphRunnable
    from wireloop.kernel.task import Task

Reporter = Callable[..., Coroutine[Any, Any, Any]]

_modules = sys.modules
_HEARD = frozenset({"message", "token", "model_start", "model_end"})


def uses_langchain() -> bool:
    return _modules.get("langchain_core") is not None


def require_langchain(feature: str) -> None:
    try:
        import langchain_core  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"{feature} needs langchain-core. Install it with `pip install langchain-core`.", name=error.name
        ) from error


def from_provider(module: str, factory: str, name: str) -> Any:
    """The model that a text such as "openai:gpt-4o" names, made by the `langchain` package."""
    from importlib import import_module

    try:
        make = getattr(import_module(f"langchain.{module}"), factory)
    except ImportError as error:
        raise ImportError(
            f"Naming a model, as {name!r} does, needs `pip install langchain`. Or pass the model itself."
        ) from error
    return make(name)


class _TaskConfig(Mapping[str, Any]):
    """The config of whichever task is asking: set once for a run, so that no node pays for it."""

    def _config(self) -> Mapping[str, Any]:
        task = state_graph_task()
        return {} if task is None else task.config

    def __getitem__(self, key: str) -> Any:
        return self._config()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._config())

    def __len__(self) -> int:
        return len(self._config())

    def __bool__(self) -> bool:
        return True  # LangChain asks before each reading, and an empty config reads as none does.

    def items(self) -> Any:
        if (task := state_graph_task()) is None:
            return ()
        config = task.config
        return (config if config.get("callbacks") else {**config, "callbacks": _silent_callbacks()}).items()


@cache
def _silent_callbacks() -> Any:
    """Callbacks with no handler, as if of a run: outside of one, `dispatch_custom_event` raises."""
    from uuid import uuid4

    from langchain_core.callbacks import CallbackManager

    return CallbackManager([], parent_run_id=uuid4())


_TASK_CONFIG = _TaskConfig()


def enter(context: Context) -> dict[str, Any] | None:
    """Have LangChain's calls in `context` pick up the config of the task that makes them.

    Returns what the run inherits from LangChain: the config of a calling runnable or tool, or a tracer.
    """
    if "langchain_core" not in _modules:
        return None
    if "langchain_core.runnables.config" not in _modules and not _may_be_traced():
        return None
    variable, is_traced = _meet_langchain()
    outer: dict[str, Any] | None = context.get(variable)
    if outer is _TASK_CONFIG:  # type: ignore[comparison-overlap]
        return None
    context.run(variable.set, _TASK_CONFIG)
    if outer is None and is_traced():
        from langchain_core.callbacks import CallbackManager

        return {"callbacks": CallbackManager.configure()}
    return outer


def _may_be_traced() -> bool:
    """Debugging and tracers can be turned on without loading the rest of LangChain."""
    debugs = getattr(_modules.get("langchain_core.globals"), "_debug", False)
    return debugs or "langchain_core.tracers.context" in _modules


@cache  # LangSmith, too, reads the environment only once.
def _meet_langchain() -> tuple[ContextVar[Any], Callable[[], Any]]:
    """LangChain's variable for the current config, and a quick test for a tracer that no config names."""
    from os import environ

    from langchain_core.callbacks import BaseCallbackManager
    from langchain_core.globals import get_debug
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.utils.env import env_var_is_set

    let_tools_return_commands()
    names = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")
    environment_traces = any(environ.get(name) == "true" for name in names)

    def is_traced() -> Any:
        if tracers := _modules.get("langchain_core.tracers.context"):
            for variable, _, _, switch in tracers._configure_hooks:
                if variable.get() is not None or (switch and env_var_is_set(switch)):
                    return True
        # The public `get_tracing_context` would cost a fifth of a small graph's run.
        langsmith = _modules.get("langsmith._internal._context")
        return (
            environment_traces
            or get_debug()
            or (tracers and tracers.tracing_v2_callback_var.get())
            or (langsmith and (langsmith._TRACING_ENABLED.get() or langsmith._GLOBAL_TRACING_ENABLED))
            # Instrumenting libraries wrap this, to put their handler into every manager.
            or hasattr(BaseCallbackManager.__init__, "__wrapped__")
        )

    return var_child_runnable_config, is_traced


def let_tools_return_commands() -> None:
    """LangChain turns what a tool returns into text, unless it is a `ToolOutputMixin`."""
    from langchain_core.messages.tool import ToolOutputMixin

    from wireloop.types import Command

    if not issubclass(Command, ToolOutputMixin):
        Command.__bases__ = (*Command.__bases__, ToolOutputMixin)


def merge_callbacks(first: Any, second: Any) -> Any:
    """Join two values of a config's "callbacks", each None, a list of handlers or a manager."""
    if not first or not second:
        return first or second or None
    if isinstance(first, list) and isinstance(second, list):
        return [*first, *(handler for handler in second if handler not in first)]
    if not isinstance(first, list) and not isinstance(second, list):
        return first.merge(second)
    manager, handlers = (second.copy(), first) if isinstance(first, list) else (first.copy(), second)
    for handler in handlers:
        manager.add_handler(handler, inherit=True)
    return manager


def callbacks_for(task: Task, inherited: Any) -> Any:
    """The "callbacks" of a task's config: with a handler of its own, if its model calls matter to anyone."""
    if not uses_langchain() or not (_HEARD.intersection(task.run.wanted) or _has_timeout(task)):
        return inherited
    from wireloop.graph.langchain_taps import with_tap

    return with_tap(inherited or _silent_callbacks(), task)


def _has_timeout(task: Task | None) -> bool:
    return task is not None and bool(task.timeout or task.invoker.timeout or _has_timeout(task.run.parent))


def reporter(callbacks: Any) -> Reporter | None:
    """What reports a run to `callbacks`; None if they hold no handler of the user's."""
    handlers = getattr(callbacks, "handlers", callbacks)
    if not handlers or all(hasattr(handler, "is_tap") for handler in handlers):
        return None
    from wireloop.graph.langchain_runs import report

    return report


def _lent(name: str) -> Callable[..., Any]:
    """The method `name` of LangChain's `Runnable`."""
    return lambda self, *arguments, **options: getattr(self.as_runnable(), name)(*arguments, **options)


class RunnableMethods:
    """Gives an object with `name`, `invoke` and `ainvoke` the ways in which LangChain composes a Runnable."""

    name: str

    def as_runnable(self) -> GraphRunnable:
        """This object as a true LangChain `Runnable`."""
        require_langchain(f"Using a {type(self).__name__} as a Runnable")
        from wireloop.graph.langchain_runnable import GraphRunnable

        return GraphRunnable(self)

    def astream_events(
        self, input: Any, config: Any = None, *, version: str = "v2", **options: Any
    ) -> AsyncIterator[Any]:
        """LangChain's events for the graph, its nodes, and the models and tools that they call."""
        if version in ("v1", "v3"):
            refuse(f"version={version!r}")
        return self.as_runnable().events(input, config, version=version, **options)

    def stream_events(self, *_: Any, **__: Any) -> Any:
        refuse("stream_events()")

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        return f"{name or self.name}{suffix or ''}"

    abatch_as_completed = _lent("abatch_as_completed")
    as_tool = _lent("as_tool")
    assign = _lent("assign")
    atransform = _lent("atransform")
    batch_as_completed = _lent("batch_as_completed")
    bind = _lent("bind")
    get_input_schema = _lent("get_input_schema")
    get_output_schema = _lent("get_output_schema")
    map = _lent("map")
    pick = _lent("pick")
    pipe = _lent("pipe")
    transform = _lent("transform")
    with_alisteners = _lent("with_alisteners")
    with_listeners = _lent("with_listeners")
    with_retry = _lent("with_retry")
    with_types = _lent("with_types")

    def with_fallbacks(self, fallbacks: Any, **options: Any) -> Any:
        others = [other.as_runnable() if isinstance(other, RunnableMethods) else other for other in fallbacks]
        return self.as_runnable().with_fallbacks(others, **options)

    def __or__(self, other: Any) -> Any:
        return self.as_runnable() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.as_runnable()

    def __call__(self, input: Any, config: Any = None) -> Any:
        """Serves `runnable | graph`, where LangChain accepts only a function, and runs a Runnable it returns.

        Returning one, and not the output, keeps async calls async and streams streaming.
        """
        called_by_langchain = config and uses_langchain() and type(_meet_langchain()[0].get()) is dict
        if not called_by_langchain:
            raise TypeError(f"A {type(self).__name__} is not called directly. Use its invoke() or stream().")
        return self.as_runnable()
