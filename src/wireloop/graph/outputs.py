"""What `invoke` returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wireloop.graph.layout import ROOT, Values
from wireloop.types import GraphOutput

if TYPE_CHECKING:
    from wireloop.graph.layout import View
    from wireloop.graph.run import StepRun

INTERRUPT = "__interrupt__"


def output_of(run: StepRun, view: View, options: Mapping[str, Any]) -> Any:
    """The state when an output key was last written, or None if none was, and any open questions."""
    values = run.values if run.last_output is None else run.last_output
    keys = options.get("output_keys") if options else None
    if not run.has_output:
        output = None
    elif keys is not None:
        output = picked(values, keys)
    else:
        output = values if view.read is dict.copy else view.pick(values)
    if options and options.get("version") == "v2":
        return GraphOutput(
            view.coerce(output) if keys is None and output is not None else output, run.interrupts
        )
    return with_interrupts(output, [*run.interrupts]) if run.interrupts else output


def last_output(run: StepRun) -> Any:
    """The output as LangChain's callbacks get it: with no `__interrupt__`, and never as an object."""
    values = run.values if run.last_output is None else run.last_output
    return picked(
        values, ROOT if ROOT in run.output_keys else [key for key in values if key in run.output_keys]
    )


def picked(values: Values, keys: Any) -> Any:
    """All of the state, the value of one key, or a dict of several."""
    if keys is None:
        return values.copy()
    return values.get(keys) if isinstance(keys, str) else {key: values[key] for key in keys if key in values}


def with_interrupts(output: Any, interrupts: Any) -> dict[str, Any]:
    return {**output, INTERRUPT: interrupts} if isinstance(output, dict) else {INTERRUPT: interrupts}
