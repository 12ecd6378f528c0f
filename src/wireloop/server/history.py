"""A thread as the journal has it, in the same terms for every kind of graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, TypeVar

from wireloop.checkpoint import timeline
from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.claim import Claim
from wireloop.checkpoint.errors import UnknownCheckpointError, UnknownThreadError, UnreadableValueError
from wireloop.checkpoint.records import TaskResult, TaskState, ThreadInfo, public
from wireloop.checkpoint.view import Checkpoint
from wireloop.constants import START
from wireloop.dataflow.history import read_step
from wireloop.dataflow.keys import by_section
from wireloop.server.board import Activity

T = TypeVar("T")

CHECKPOINTS_RECALLED = 1000
POSTED_NAMESPACE = "~posted"

STATUS_OF_THREAD = {"interrupted": "waiting", "failed": "error", "paused": "stopped", "cancelled": "stopped"}


def keep_definition(claim: Claim, definition: dict[str, Any] | None) -> None:
    """A posted graph is in no file, so its thread holds it. None records that a served graph runs instead."""
    writer = claim.writer(POSTED_NAMESPACE)
    if definition is not None or writer.checkpoint_id:
        writer.commit({"definition": definition}, step=0)


@dataclass
class StoredStep:
    state: dict[str, Any] = field(default_factory=dict)
    """A dataflow run's keys are `container.state`."""
    firings: list[TaskResult] = field(default_factory=list)


class StoredThread:
    def __init__(self, saver: BaseCheckpointSaver, thread_id: str, info: ThreadInfo | None = None) -> None:
        info = info or saver.thread(thread_id)
        if info is None:
            raise UnknownThreadError(f"There is no thread {thread_id!r}.")
        self.saver, self.id, self.info = saver, thread_id, info
        self.status = STATUS_OF_THREAD.get(info.status, info.status)
        self.is_dataflow = info.kind == "dataflow"
        self.is_done = info.status == "done" and info.step is not None

    @cached_property
    def head(self) -> Checkpoint | None:
        return self.saver.load(self.id, plain=True)

    @property
    def is_empty(self) -> bool:
        return not self.is_done and self.head is None

    @property
    def open_tasks(self) -> Iterable[TaskState]:
        return () if self.is_done or self.head is None else self.head.tasks.values()

    @property
    def step(self) -> int:
        """How many steps are finished. A dataflow run's newest checkpoint may lie within the next."""
        if self.is_done or (self.status == "waiting" and not self.is_dataflow):
            # The listing has it, so no log is read. A dataflow run's ending is stored as one more step.
            return max((self.info.step or 0) - self.is_dataflow, 0)
        if self.head is None:
            return 0
        return int(self.head.frontier["step"]) if self.is_dataflow else max(self.head.step, 0)

    @property
    def interrupts(self) -> list[dict[str, Any]]:
        return [
            {"id": question.id, "node_id": task.node, "value": question.value}
            for task in self.open_tasks
            for question in task.interrupts
        ]

    @property
    def error(self) -> str | None:
        return "; ".join(f"{task.node}: {task.error}" for task in self.open_tasks if task.error) or None

    def posted_definition(self) -> dict[str, Any] | None:
        """The graph that last ran on this thread, unless that was a served one."""
        posted = self.saver.load(self.id, POSTED_NAMESPACE)
        return None if posted is None else posted.values["definition"]

    def outputs(self) -> dict[str, Any]:
        return {} if self.is_empty else self._decoded(self._outputs)

    def _outputs(self, plain: bool) -> dict[str, Any]:
        if self.is_dataflow:
            return read_step(self.saver, self.id, plain=plain).outputs
        return public(self._load(None, plain).values)

    def read(self, step: int) -> StoredStep:
        """What follows a dataflow run's last iteration counts as part of it."""
        stored = self._decoded(lambda plain: self._read(step, plain))
        if not self.is_dataflow:
            stored.firings = [_result_of(task) for entry in self.steps(step, 1) for task in entry["tasks"]]
        elif self.is_done and step == self.step:
            tail = self._decoded(lambda plain: self._read(step + 1, plain))
            return StoredStep(tail.state, stored.firings + tail.firings)
        return stored

    def state_before(self, step: int) -> dict[str, Any]:
        try:
            return self._decoded(lambda plain: self._read(step - 1, plain)).state if step else {}
        except UnknownCheckpointError:  # It has been pruned.
            return {}

    def _read(self, step: int, plain: bool) -> StoredStep:
        if not self.is_dataflow:
            return StoredStep(public(self._load(step, plain).values))
        stored = read_step(self.saver, self.id, step, plain=plain)
        containers = stored.containers.items()
        state = {f"{id}.{name}": value for id, states in containers for name, value in states.items()}
        return StoredStep(dict(sorted(state.items())), stored.firings)

    def _load(self, step: int | None, plain: bool) -> Checkpoint:
        checkpoint_id = None if step is None else self.saver.find_step(self.id, step)
        checkpoint = self.saver.load(self.id, checkpoint_id=checkpoint_id, plain=plain)
        assert checkpoint is not None
        return checkpoint

    @staticmethod
    def _decoded(read: Callable[[bool], T]) -> T:
        """Exact values, so that images are images; their plain views if a class is not loaded here."""
        try:
            return read(False)
        except UnreadableValueError:
            return read(True)

    def steps(self, until: int | None, limit: int) -> list[dict[str, Any]]:
        """The steps of the last `limit` checkpoints up to step `until`: what ran, and what changed."""
        if self.is_empty:
            return []
        checkpoints = timeline(self.saver, self.id, step=until, limit=limit + 1)["steps"]
        # A checkpoint's tasks lead to the next one.
        arrivals = [(later, earlier["tasks"]) for earlier, later in pairwise(checkpoints)]
        if checkpoints[0]["parent_id"] is None:
            arrivals.insert(0, (checkpoints[0], []))
        grouped = groupby(arrivals, lambda arrival: max(arrival[0]["step"], 0))
        return [_step_entry(step, list(group)) for step, group in grouped]

    def recall(self, step: int | None = None) -> list[Activity]:
        """What each node had last done by the end of `step`, or by now."""
        if self.is_empty:
            return []
        nodes: dict[str, Activity] = {}
        for entry in self.steps(step, CHECKPOINTS_RECALLED):
            for task in entry["tasks"]:
                earlier = nodes.get(task["node"])
                nodes[task["node"]] = activity_of(_result_of(task), earlier.firings + 1 if earlier else 1)
        if self.is_dataflow:
            self._decoded(lambda plain: _add_totals(nodes, self._load(step, plain)))
        for task in self.open_tasks if step is None else ():
            if task.error or task.interrupts:
                activity = nodes.setdefault(task.node, Activity(task.node, firings=1))
                activity.state, activity.error = "error" if task.error else "waiting", task.error
        return list(nodes.values())


def activity_of(result: TaskResult, firings: int) -> Activity:
    outputs = public(dict(result.writes))
    return Activity(
        result.node, "done", firings, max(result.attempts, 1), 1000 * result.duration, outputs=outputs
    )


def _result_of(task: dict[str, Any]) -> TaskResult:
    return TaskResult(task["task"], task["node"], task["writes"], None, task["duration"], task["attempts"])


def _step_entry(step: int, arrivals: list[tuple[dict[str, Any], list[dict[str, Any]]]]) -> dict[str, Any]:
    last = arrivals[-1][0]
    return {
        "step": step,
        "checkpoint_id": last["checkpoint_id"],
        "created_at": last["created_at"],
        "changed": list(dict.fromkeys(key for checkpoint, _ in arrivals for key in checkpoint["changed"])),
        "tasks": [
            task
            for _, tasks in arrivals
            for task in tasks
            if task["node"] != START and task["status"] == "done"
        ],
    }


def _add_totals(nodes: dict[str, Activity], checkpoint: Checkpoint) -> None:
    """A dataflow checkpoint knows each node's count and last outputs, however long ago it fired."""
    sections = by_section(checkpoint.values)
    for (node_id,), count in sections.get("~fired", ()):
        activity = nodes.setdefault(node_id, Activity(node_id, "done"))
        activity.firings, activity.outputs = count, {}
    for (node_id, port), value in sections.get("out", ()):
        nodes[node_id].outputs[port] = value
