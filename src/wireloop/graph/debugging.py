"""What `debug=True` and `print_mode` show."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wireloop.graph.chunks import Chunks, modes_in
from wireloop.graph.task import StepTask
from wireloop.kernel.caching import Unkeyable, fingerprint

if TYPE_CHECKING:
    from wireloop.graph.run import StepRun
    from wireloop.kernel.events import RunEvent


def show(run: StepRun, options: Mapping[str, Any], *, debug: bool) -> None:
    Printer(run, modes_in(("updates", "values") if debug else options["print_mode"]), options)
    if debug:
        run.listen(InPlaceChanges())


class Printer(Chunks):
    def put(self, run: Any, mode: str, data: Any, event: Any = None, interrupts: Any = None) -> None:
        where = f" [graph={run.namespace}]" if run.namespace else ""
        print(f"[{mode}]{where} {data!r}")


class InPlaceChanges:
    """Warns of a node that changes a value of its input in place, and does not return it."""

    kinds = ("node_start", "task_end")

    def __init__(self) -> None:
        self._before: dict[StepTask, dict[str, tuple[Any, bytes | None]]] = {}
        self._warned: set[tuple[str, str]] = set()

    def __call__(self, event: RunEvent) -> None:
        task = event.task
        if not isinstance(task, StepTask):
            return
        if event.kind == "node_start":
            self._before[task] = {key: (value, _content(value)) for key, value in event.inputs.items()}
            return
        written = {"value"} if task.writes and task.invoker.reducers.layout.root else dict(task.writes)
        for key, (value, content) in self._before.pop(task, {}).items():
            if key not in written and content != _content(value) and (task.name, key) not in self._warned:
                self._warned.add((task.name, key))
                warnings.warn(
                    f"Node '{task.name}' changed {key!r} in place and did not return it, so the change is "
                    "not a write and may not be saved. Return the new value.",
                    stacklevel=1,
                )


def _content(value: Any) -> bytes | None:
    try:
        return fingerprint((value,), {})
    except Unkeyable:
        return None
