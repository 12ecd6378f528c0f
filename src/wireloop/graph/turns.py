"""The tasks of one node share the state of a stateful subgraph, so they use it in turn, in write order."""

from __future__ import annotations

from _thread import allocate_lock
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from wireloop.errors import GraphDrained, GraphInterrupt
from wireloop.graph.siblings import Siblings

if TYPE_CHECKING:
    from wireloop.graph.run import StepRun
    from wireloop.graph.task import StepTask


async def take_turn(subgraph: StepRun) -> None:
    """Return once each task around `subgraph` is the first unfinished one of its node or `@task`."""
    task: Any = subgraph.parent
    while task is not None:
        if (caller := getattr(task, "caller", None)) is not None:
            await caller.calls.wait_for_earlier(task, subgraph)
        elif getattr(task, "index", None) is not None and task.run.journal is not None:
            await Turns.of(task.run).wait(task, subgraph)
        task = caller or task.run.parent


def kept_waiting_by(task: Any) -> Iterator[StepRun]:
    """The subgraphs that wait while it is the turn of `task`, or of a task around it."""
    while task is not None:
        caller = getattr(task, "caller", None)
        if caller is None and (turns := getattr(task.run.recorder, "turns", None)) is not None:
            yield from turns.waiting_for(task)
        task = caller or task.run.parent


class Turns:
    """The queues of one step."""

    def __init__(self, run: StepRun) -> None:
        self._run, self._step = run, run.step
        self._queues: dict[str, deque[int]] = {}
        """By node, the places in `run.tasks` of its tasks that are not known to have finished."""
        self._lock = allocate_lock()
        self._waiting: dict[StepRun, int] = {}
        for place, name in enumerate(
            [*(node.name for node in run.ready), *(send.node for send in run.sends)]
        ):
            self._queues.setdefault(name, deque()).append(place)

    @classmethod
    def of(cls, run: StepRun) -> Turns:
        assert run.journal is not None
        with run.claim.lock:
            if run.journal.turns is None or run.journal.turns._step != run.step:
                run.journal.turns = cls(run)
            return run.journal.turns

    async def wait(self, task: StepTask, subgraph: StepRun) -> None:
        """Hold `subgraph` until it is the turn of `task`, or pause it if an earlier task cannot finish."""
        run, node = self._run, _node_of(task)
        assert task.index is not None
        place = len(run.ready) + task.index

        def may_go_on() -> bool:
            return self._first(node, place) >= place or is_stuck()

        def is_stuck() -> bool:
            first = self._first(node, place)
            return first < place and (self._signal(first) is not None or run.failing)

        if (
            subgraph.is_async or not run.is_on_loop()
        ):  # A blocking call on the event loop would wait for ever.
            self._waiting[subgraph] = place
            try:
                await subgraph.wait(may_go_on)
            finally:
                del self._waiting[subgraph]
        if is_stuck():
            signal = self._signal(self._first(node, place))
            raise GraphDrained(signal.reason) if isinstance(signal, GraphDrained) else GraphInterrupt()

    def waiting_for(self, task: StepTask) -> Iterable[StepRun]:
        is_first = self._step == self._run.step and self._task(self._first(_node_of(task), 0)) is task
        return self._waiting.copy() if is_first else ()

    def pass_on(self, task: StepTask) -> None:
        """Wake those for whom it matters that `task` has finished or halted."""
        if self._step == self._run.step and self._waiting:
            first = self._first(_node_of(task), -1)
            has_halted = self._signal(first) is not None
            for subgraph, place in self._waiting.copy().items():
                if has_halted or place == first:
                    subgraph.wake()

    def _first(self, node: str, default: int) -> int:
        queue = self._queues[node]
        with self._lock:
            while queue and (task := self._task(queue[0])) is not None and task.finished:
                queue.popleft()
            return queue[0] if queue else default

    def _signal(self, place: int) -> Exception | None:
        return None if (task := self._task(place)) is None else task.signal

    def _task(self, place: int) -> StepTask | None:
        tasks = self._run.tasks
        return None if isinstance(tasks, Siblings) and tasks.is_untouched(place) else tasks[place]


def _node_of(task: StepTask) -> str:
    return task.handles.node if task.handles else task.name
