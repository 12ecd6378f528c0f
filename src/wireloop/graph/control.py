"""The `runtime.control` of a call that was given none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import ref

from wireloop.runtime import RunControl

if TYPE_CHECKING:
    from wireloop.kernel.run import Run


class _OwnControl(RunControl):
    """The runs hear of it only once it is used, so until then it costs their steps nothing."""

    def __init__(self, root: Run) -> None:
        self._root = ref(root)

    def request_drain(self, reason: str = "shutdown") -> None:
        super().request_drain(reason)
        runs: list[Any] = [root] if (root := self._root()) else []
        for run in runs:
            if getattr(run, "control", self) is None:  # A dataflow run has none.
                run.control = self
                run.attend()
            runs += run._nested_runs()


def own_control(run: Run) -> RunControl:
    while run.parent is not None:
        run = run.parent.run
    control: RunControl = run._shared("_own_control", lambda: _OwnControl(run))
    return control
