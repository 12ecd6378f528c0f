"""A graph as a LangChain `Runnable`. Imported only when a program composes one with LangChain."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from functools import cached_property
from typing import Any, get_type_hints

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.utils.pydantic import create_model_v2
from pydantic import BaseModel

from wireloop.graph.calls import set_up
from wireloop.graph.langchain_events import ChunkEvents
from wireloop.graph.layout import View
from wireloop.graph.run import StepRun
from wireloop.graph.scheduler import run_streamed
from wireloop.kernel.driver import call_async


class GraphRunnable(Runnable[Any, Any]):
    """Hands every call to `graph`, a compiled graph."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.name = graph.name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return self.graph.invoke(input, config, **options)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await self.graph.ainvoke(input, config, **options)

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        yield from self.graph.stream(input, config, **options)

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        async with aclosing(self.graph.astream(input, config, **options)) as chunks:
            async for chunk in chunks:
                yield chunk

    def events(self, input: Any, config: Any, **options: Any) -> AsyncIterator[Any]:
        source = _EventSource(self.graph, "recursion_limit" in (config or {}))
        return source.astream_events(input, config, **options)  # type: ignore[no-any-return]

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._input_model

    @cached_property  # A tool asks for it at every call.
    def _input_model(self) -> Any:
        view = self.graph.spec.input
        return super().get_input_schema() if view.root else self._model(view, "Input")

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        view = self.graph.spec.output
        return super().get_output_schema() if view.root else self._model(view, "Output")

    def _model(self, view: View, side: str) -> Any:
        if isinstance(view.schema, type) and issubclass(view.schema, BaseModel):
            return view.schema
        hints = get_type_hints(view.schema)
        required = getattr(self.graph, f"get_{side.lower()}_jsonschema")().get("required", ())
        fields = {key: (hints[key], ... if key in required else None) for key in view.keys}
        return create_model_v2(f"{self.name}{side}", field_definitions=fields)


class _EventSource(GraphRunnable):
    """Serves one call of `astream_events`, which is the only reader of its `astream`."""

    def __init__(self, graph: Any, has_limit: bool) -> None:
        super().__init__(graph)
        self._has_limit = has_limit

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        if not self._has_limit:  # LangChain has slipped in its own, of 25.
            config = {key: value for key, value in config.items() if key != "recursion_limit"}
        if (outbox := ChunkEvents.for_config(config)) is None:
            async with aclosing(self.graph.astream(input, config, **options)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        graph = self.graph
        run = StepRun(graph.executor, graph._output_keys)
        run.use_async()
        set_up(run, graph, config, options, graph._modes(config, options))
        assert run.stream is not None
        run.stream.outbox = outbox
        await call_async(run_streamed(run, input), run)
