"""A view of the event stream: one JSON line for each firing."""

import json
import os
from datetime import UTC, datetime
from typing import Self

from wireloop.kernel.events import RunEvent
from wireloop.kernel.jsonable import summarise

_STATUS = {"node_finish": "done", "node_error": "error", "node_interrupt": "interrupted"}


class ExecutionLog:
    """Pass it as `on_event`. Each line is appended as its firing ends, so a killed run loses none."""

    kinds = frozenset(_STATUS)

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = open(path, "a", encoding="utf-8", buffering=1)  # noqa: SIM115

    def __call__(self, event: RunEvent) -> None:
        if event.kind not in _STATUS:
            return
        line = {
            "time": datetime.now(UTC).isoformat(),
            "step": event.step,
            "namespace": event.namespace,
            "node_id": event.node_id,
            "node_type": event.node_type,
            "node_label": event.node_label,
            "parent_node_id": event.parent_node_id,
            "status": _STATUS[event.kind],
            "attempts": event.attempt,
            "duration_ms": event.duration_ms,
            "inputs": summarise(event.inputs),
            "outputs": summarise(event.outputs),
            "error": event.error,
            "log": [summarise(entry) for entry in event.log or ()],
        }
        self._file.write(json.dumps(line) + "\n")

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
