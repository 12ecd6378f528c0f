"""What every kind of target offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from wireloop.errors import BadInputError, Issue
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import quoted

if TYPE_CHECKING:
    from threading import Event

    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.kernel.events import OnEvent
    from wireloop.kernel.hooks import Hook
    from wireloop.kernel.interrupts import Interrupt


@dataclass
class RunRequest:
    """The options of `Target.run`. With `resume`, the thread goes on from its head, or from `from_step`."""

    resume: bool = False
    answer: Any = None
    from_step: int | None = None
    saver: BaseCheckpointSaver | None = None
    """Replaces the graph's own, so None means that nothing is journaled."""
    thread_id: str | None = None
    on_event: OnEvent | None = None
    hooks: Sequence[Hook] = ()
    step_budget: int | None = None
    stop_event: Event | None = None


@dataclass
class RunReport:
    """How a run ended: done, error, stopped or interrupted; or a topology's step_limit or barrier_stalled."""

    status: str
    outputs: dict[str, Any] = field(default_factory=dict)
    steps: int = 0
    metrics: Any = None
    usage: Mapping[str, int] = field(default_factory=dict)
    trace: list[str] | None = None
    warnings: Sequence[Issue] = ()
    interrupts: Sequence[Interrupt] = ()
    error: str | None = None
    exception: BaseException | None = None
    """The node's own exception, if one ended the run."""


class Target(ABC):
    kind: ClassVar[str]

    def __init__(self, graph: Any, source: Path | None = None) -> None:
        self.graph, self.source = graph, source

    @property
    def name(self) -> str:
        return str(self.graph.name)

    @property
    @abstractmethod
    def input_names(self) -> Collection[str] | None:
        """None if any name will do."""

    @property
    @abstractmethod
    def node_names(self) -> Collection[str]: ...

    @abstractmethod
    def check(self) -> list[Issue]:
        """Raise `BadInputError` with every problem, or return the warnings."""

    @abstractmethod
    def mermaid(self) -> str: ...

    def run(self, inputs: Mapping[str, Any] | None = None, **options: Any) -> RunReport:
        """Run with the options of `RunRequest`, and any more that a dataflow graph takes.

        A run that fails is reported, not raised. What is raised kept the run from starting.
        """
        request = RunRequest(**{name: options.pop(name) for name in _REQUEST_FIELDS & options.keys()})
        if inputs and (known := self.input_names) is not None:
            for name in inputs.keys() - known:
                advice = did_you_mean(name, known)
                raise BadInputError(f"The graph has no input {name!r}.{advice} It takes {quoted(known)}.")
        return self._run(dict(inputs or {}), request, **options)

    @abstractmethod
    def _run(self, inputs: dict[str, Any], request: RunRequest) -> RunReport: ...


_REQUEST_FIELDS = RunRequest.__dataclass_fields__.keys()
