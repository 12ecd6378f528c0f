"""`batch`: many calls of one graph, overlapped as the tasks of a step are."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.kernel.overlap import Overlap
from wireloop.kernel.run import Run

if TYPE_CHECKING:
    from wireloop.graph.compiled import CompiledStateGraph


def call_each(
    graph: CompiledStateGraph,
    inputs: Sequence[Any],
    config: Any,
    return_exceptions: bool,
    options: Mapping[str, Any],
) -> tuple[Coroutine[Any, Any, list[Any]], Run]:
    configs = [*config] if isinstance(config, Sequence) else [config] * len(inputs)
    if len(configs) != len(inputs):
        raise ValueError(
            f"batch got {len(inputs)} inputs but {len(configs)} configs. Give one, or one for each."
        )
    run = Run()
    outputs: list[Any] = [None] * len(inputs)

    async def call(position: int) -> None:
        try:
            if run.is_async:
                outputs[position] = await graph.ainvoke(inputs[position], configs[position], **options)
            else:
                outputs[position] = graph.invoke(inputs[position], configs[position], **options)
        except Exception as error:
            if not return_exceptions:
                raise
            outputs[position] = error

    async def call_all() -> list[Any]:
        if inputs:
            limit = {**(graph.config or {}), **(configs[0] or {})}.get("max_concurrency")
            await Overlap(run, call, limit).run_all([*range(len(inputs))], on_loop=run.is_async)
        return outputs

    return call_all(), run
