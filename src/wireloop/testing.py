"""Checks that a graph of yours survives a crash at any point."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.codec import freeze, thaw, to_json
from wireloop.checkpoint.memory import MemoryStorage
from wireloop.checkpoint.models import all_fields
from wireloop.checkpoint.packing import same
from wireloop.checkpoint.storage import Lease
from wireloop.errors import BadInputError, JournalError, WireloopError
from wireloop.kernel.events import OnEvent, RunEvent
from wireloop.targets import RunReport, as_target

__all__ = ["Crash", "CrashReport", "crash_test", "run_to_end"]

Answer = Callable[[Any], Any]

_MOST_PAUSES = 1000
_PROBLEMS_SHOWN = 10


@dataclass
class Crash:
    """One crash, and how the run ended after it was resumed."""

    write: int
    """Which journal write it came at, counting from 1."""
    landed: bool
    """Whether it came just after that write, or just before."""
    difference: str | None
    """How the result differs from that of an unbroken run, if it does."""
    ran_twice: list[str]
    """The nodes that ran more often than in an unbroken run. A nested graph's are named `outer/inner`."""

    def __str__(self) -> str:
        moment = f"{'after' if self.landed else 'before'} write {self.write}"
        repeated = f" ({', '.join(self.ran_twice)} ran twice)" if self.ran_twice else ""
        return f"A crash {moment}{repeated}: {self.difference or 'the same result'}"


@dataclass
class CrashReport:
    """True if every crash ended as the unbroken run did. Printing it gives a summary."""

    outputs: dict[str, Any]
    """Of the unbroken run."""
    writes: int
    crashes: list[Crash] = field(repr=False)

    @property
    def differences(self) -> list[Crash]:
        return [crash for crash in self.crashes if crash.difference]

    @property
    def ran_twice(self) -> list[str]:
        """The nodes whose side effects must be safe to repeat."""
        return sorted({node for crash in self.crashes for node in crash.ran_twice})

    def __bool__(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        lines = [f"{len(self.differences)} of {len(self.crashes)} crashes changed the result."]
        lines += map(str, self.differences[:_PROBLEMS_SHOWN])
        return "\n".join([*lines, f"Ran twice after some crash: {', '.join(self.ran_twice) or 'no node'}."])

    __repr__ = __str__


def crash_test(
    graph: Any,
    inputs: Mapping[str, Any] | None = None,
    *,
    answer: Answer | None = None,
    result: Callable[[dict[str, Any]], Any] | None = None,
    reset: Callable[[], object] | None = None,
) -> CrashReport:
    """Run `graph` unbroken; then crash it just before and just after each journal write, and resume it.

    `graph` is a compiled `StateGraph`, a dataflow `Graph` or a topology; its own checkpointer is not used.
    `answer` gives the answer to an interrupt's value; without it a run ends at its first question. `result`
    picks what to compare from the outputs, and may look at outside effects too, which `reset` undoes before
    each trial. Messages are compared without their ids, which are random.
    """

    def trial(storage: _CrashingStorage) -> tuple[RunReport, Any, Counter[str]]:
        if reset:
            reset()
        starts = _Starts(storage)

        def run() -> RunReport:
            # Inputs of its own, since nodes may change them, and a saver that remembers nothing.
            return run_to_end(
                graph, thaw(given), BaseCheckpointSaver(storage), answer=answer, on_event=starts
            )

        try:
            report = run()
        except (_Died, JournalError):  # The latter is what a node beside the one that died is told.
            if not storage.is_dead:
                raise
        if storage.is_dead:
            storage.is_dead = False
            report = run()
        return report, _outcome(report, result), Counter(starts.nodes)

    given = freeze(dict(inputs or {}), "inputs")
    unbroken = _CrashingStorage(0, False)
    report, expected, usual_starts = trial(unbroken)
    if report.status == "error":
        raise report.exception or WireloopError(report.error)
    crashes = []
    for write in range(1, unbroken.writes + 1):
        for landed in (False, True):
            _, found, starts = trial(_CrashingStorage(write, landed))
            crashes.append(Crash(write, landed, _difference(expected, found), sorted(starts - usual_starts)))
    return CrashReport(report.outputs, unbroken.writes, crashes)


def run_to_end(
    graph: Any,
    inputs: Mapping[str, Any] | None,
    saver: BaseCheckpointSaver,
    thread_id: str = "crash-test",
    *,
    answer: Answer | None = None,
    on_event: OnEvent | None = None,
) -> RunReport:
    """Start the thread, or go on from wherever it is, passing breakpoints and answering questions."""
    target = as_target(graph)
    options: dict[str, Any] = {"saver": saver, "thread_id": thread_id, "on_event": on_event}
    report = target.run(inputs, resume=saver.load(thread_id) is not None, **options)
    for _ in range(_MOST_PAUSES):
        questions = report.interrupts
        if report.status != "interrupted" or (questions and answer is None):
            return report
        reply = None
        if answer and questions:
            # A topology takes one bare answer at a time.
            by_id = target.kind != "topology"
            reply = (
                {asked.id: answer(asked.value) for asked in questions}
                if by_id
                else answer(questions[0].value)
            )
        report = target.run(resume=True, answer=reply, **options)
    raise BadInputError(
        f"The run is still pausing after {_MOST_PAUSES} answers. Check what `answer` returns."
    )


class _Died(BaseException):
    """Not an `Exception`, so that no retry or handler makes the crash gentler than a real one."""


class _CrashingStorage(MemoryStorage):
    """Takes no write from the fatal one for as long as it `is_dead`."""

    def __init__(self, fatal_write: int, landed: bool) -> None:
        super().__init__()
        self._fatal_write, self._landed = fatal_write, landed
        self.writes = 0
        self.is_dead = False

    def append(self, lease: Lease, log: int, first: int, rows: Sequence[bytes], sync: bool) -> None:
        with self._lock:
            if not self.is_dead:
                self.writes += 1
                self.is_dead = self.writes == self._fatal_write
                if self._landed or not self.is_dead:
                    super().append(lease, log, first, rows, sync)
            if self.is_dead:
                raise _Died


class _Starts:
    kinds = frozenset({"node_start"})

    def __init__(self, storage: _CrashingStorage) -> None:
        self._storage = storage
        self.nodes: list[str] = []

    def __call__(self, event: RunEvent) -> None:
        if not self._storage.is_dead and event.node_id != "__start__":
            callers = [
                part.partition(":")[0] for part in event.namespace if not part[0].isdigit() or ":" in part
            ]
            self.nodes.append("/".join([*callers, str(event.node_id)]))


def _outcome(report: RunReport, result: Callable[[dict[str, Any]], Any] | None) -> Any:
    if report.status == "error":
        return {"error": report.error}
    chosen = result(report.outputs) if result else dict(sorted(report.outputs.items()))
    questions = sorted(repr(question.value) for question in report.interrupts)
    return {"status": report.status, "questions": questions, "result": _without_ids(freeze(chosen, "result"))}


def _without_ids(tree: Any) -> Any:
    if type(tree) is list:
        return [_without_ids(item) for item in tree]
    if type(tree) is not dict:
        return tree
    tag = tree.get("$", "")
    if tag.startswith("langchain_core.messages.") or tag == "!message":
        return {**tree, "v": {key: item for key, item in all_fields(tree["v"]).items() if key != "id"}}
    return {key: _without_ids(item) for key, item in tree.items()}


def _difference(expected: Any, found: Any) -> str | None:
    if "error" in found:
        return f"the resumed run failed. {found['error']}"
    return next(
        filter(None, (_first_difference(expected[part], found[part], part) for part in expected)), None
    )


def _first_difference(expected: Any, found: Any, path: str) -> str | None:
    if same(expected, found):
        return None
    places: Any = ()
    if type(expected) is type(found) is dict and expected.keys() == found.keys() and "$" not in expected:
        places = expected
    elif type(expected) is type(found) is list and len(expected) == len(found):
        places = range(len(expected))
    for place in places:
        if inner := _first_difference(expected[place], found[place], f"{path}[{place!r}]"):
            return inner
    return f"{path} is {to_json(found)!r:.200}, not {to_json(expected)!r:.200}"
