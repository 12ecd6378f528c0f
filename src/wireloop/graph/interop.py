"""Where a graph meets LangChain. Nothing here imports it unless the program has, or asks for it by name."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextvars import Token
from functools import cache
from typing import TYPE_CHECKING, Any

from wireloop.kernel.task import current_task
from wireloop.unsupported import refuse

if TYPE_CHECKING:
    from wireloop.graph.langchain_runnable import GraphRunnable
    from wireloop.graph.watch import Watch

_loaded = sys.modules.get
_CONFIG_MODULE = "langchain_core.runnables.config"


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
    """The config of whichever task is asking. LangChain is given this once, in place of a dict for each node."""

    def _config(self) -> Mapping[str, Any]:
        from wireloop.config import get_config

        return {} if current_task() is None else get_config()

    def __getitem__(self, key: str) -> Any:
        return self._config()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._config())

    def __len__(self) -> int:
        return len(self._config())

    def items(self) -> Any:
        return self._config().items()


_TASK_CONFIG = _TaskConfig()


def outer_config() -> dict[str, Any] | None:
    """The config of the LangChain runnable or tool that is calling, if one is."""
    module = _loaded(_CONFIG_MODULE)
    config = module and module.var_child_runnable_config.get()
    return None if config is _TASK_CONFIG else config


def enter() -> Token[Any] | None:
    """Have LangChain calls in this context pick up the config of the task that makes them."""
    module = _loaded(_CONFIG_MODULE)
    if module is None:
        return None
    let_tools_return_commands()
    return module.var_child_runnable_config.set(_TASK_CONFIG)  # type: ignore[no-any-return]


def leave(token: Token[Any] | None) -> None:
    if token is not None:
        token.var.reset(token)


@cache
def let_tools_return_commands() -> None:
    """LangChain turns what a tool returns into text, unless it is a `ToolOutputMixin`."""
    from langchain_core.messages.tool import ToolOutputMixin

    from wireloop.types import Command

    if not issubclass(Command, ToolOutputMixin):
        Command.__bases__ = (*Command.__bases__, ToolOutputMixin)


def merge_callbacks(first: Any, second: Any) -> Any:
    """Join two values of a config's "callbacks", each None, a list of handlers or a manager."""
    if not first or not second:
        return first or second
    if isinstance(first, list) and isinstance(second, list):
        return [*first, *(handler for handler in second if handler not in first)]
    if not isinstance(first, list) and not isinstance(second, list):
        return first.merge(second)
    manager, handlers = (second.copy(), first) if isinstance(first, list) else (first.copy(), second)
    for handler in handlers:
        manager.add_handler(handler, inherit=True)
    return manager


def watch(config: Mapping[str, Any], *, messages: bool, on_loop: bool) -> Watch | None:
    """What reports this run to LangChain's callbacks and the `messages` stream, if either wants it."""
    reported = bool(config.get("callbacks")) or is_traced()
    if not (messages or reported):
        return None
    from wireloop.graph.watch import Watch

    return Watch(reported=reported, messages=messages, on_loop=on_loop)


def is_traced() -> bool:
    """Whether LangChain would add a tracer of its own accord."""
    if _loaded(_CONFIG_MODULE) is None:
        return False
    tracers = _loaded("langchain_core.tracers.context")
    if tracers and (tracers.tracing_v2_callback_var.get() or tracers.run_collector_var.get()):
        return True
    return _environment_turns_tracing_on()


@cache  # LangSmith, too, reads these only once.
def _environment_turns_tracing_on() -> bool:
    from os import environ

    names = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")
    return any(environ.get(name) == "true" for name in names)


class RunnableMethods:
    """Gives an object with `name`, `invoke` and `ainvoke` the ways in which LangChain composes a Runnable."""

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

    def as_tool(self, *schema: Any, **options: Any) -> Any:
        return self.as_runnable().as_tool(*schema, **options)

    def with_retry(self, **options: Any) -> Any:
        return self.as_runnable().with_retry(**options)

    def with_fallbacks(self, fallbacks: Any, **options: Any) -> Any:
        others = [other.as_runnable() if isinstance(other, RunnableMethods) else other for other in fallbacks]
        return self.as_runnable().with_fallbacks(others, **options)

    def pipe(self, *others: Any, name: str | None = None) -> Any:
        return self.as_runnable().pipe(*others, name=name)

    def __or__(self, other: Any) -> Any:
        return self.as_runnable() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.as_runnable()

    def __call__(self, input: Any, config: Any = None) -> Any:
        """Serves `runnable | graph`, where LangChain accepts only a function, and runs a Runnable it returns.

        Returning one, and not the output, keeps async calls async and streams streaming.
        """
        if config is None or outer_config() is None:
            raise TypeError(f"A {type(self).__name__} is not called directly. Use its invoke() or stream().")
        return self.as_runnable()
