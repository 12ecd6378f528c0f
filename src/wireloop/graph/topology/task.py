"""One firing of a topology's node, and what it may return."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from wireloop.errors import InvalidUpdateError, NodeCancelledError
from wireloop.graph.topology.channels import Write
from wireloop.kernel.interrupts import interrupt_id
from wireloop.kernel.invoker import Invoker, cancelled_itself
from wireloop.kernel.task import Task, task_id
from wireloop.types import Command, Send

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from wireloop.graph.callee import Callee
    from wireloop.graph.topology.registry import State
    from wireloop.graph.topology.run import TopologyRun

SENT = "[send]"
"""Follows the name of a Send's node in the trace."""


class TopologyNode(Invoker):
    callee: Callee
    """What the node's type made. A subgraph has none."""
    body: Callable[[State], Any] | None = None
    """The node as a function of the state alone, if it is sync and runs here. It gets no `resume_value`."""

    @classmethod
    def of(cls, name: str, callee: Callee, pool: Executor | None, **settings: Any) -> TopologyNode:
        function = callee.function and _on_task(callee.function, callee)
        if function is not None and pool is not None:
            from wireloop.graph.pooling import call_on

            function = partial(call_on, pool, function)
        node = cls(name, function, callee.coroutine and _on_task(callee.coroutine, callee), **settings)
        node.callee = callee
        if callee.function is not None and callee.coroutine is None and pool is None:
            wanted = "resume_value" in callee.wants
            node.body = partial(callee.function, resume_value=None) if wanted else callee.function
        return node

    def body_for(self, task: TopologyTask) -> Callable[[State], Any]:
        """The node as a function of the state alone, to send to another process."""
        wanted = "resume_value" in self.callee.wants
        return partial(self.callee.target, resume_value=task.resume_value) if wanted else self.callee.target


def _on_task(function: Callable[..., Any], callee: Callee) -> Callable[[TopologyTask], Any]:
    if "resume_value" in callee.wants:
        return lambda task: function(task.input, resume_value=task.resume_value)
    return lambda task: function(task.input)


class TopologyTask(Task):
    run: TopologyRun
    invoker: TopologyNode
    fans_out = False
    resume_value: Any = None
    given: dict[str, Any] | None = None
    """This call's answers by id, for the graphs that the node runs. None if no question of its is known."""
    first_attempt = 1
    """Above 1 when attempts were used up in an earlier call."""
    writes: Collection[Write] = ()
    goto = ""
    sends: Sequence[tuple[str, Mapping[str, Any]]] = ()
    error: Exception | None = None
    rejection: Exception | None = None
    """Why its result could not be applied. It then runs again on resuming, so that it can be mended."""
    finished = False
    recorded = False

    def __init__(
        self, run: TopologyRun, invoker: TopologyNode, state: State, position: int, label: str
    ) -> None:
        self.run, self.invoker, self.input, self.step = run, invoker, state, run.step + 1
        self.position = position
        """Its place in the step: the ready nodes, then the Sends."""
        self.label = label
        """Its entry in the trace."""

    @property
    def key(self) -> str:
        return str(self.position)

    def call(self) -> None:
        """Do a plain node's whole task, as its invoker would."""
        began = perf_counter()
        try:
            value = self.enter().run(self.invoker.function, self)  # type: ignore[arg-type]
        except BaseException as error:
            self.end_call(began, None, error)
        else:
            self.end_call(began, value)

    def end_call(self, began: float, value: Any, raised: BaseException | None = None) -> TopologyTask:
        """Take and record what a direct call has returned or `raised`."""
        self.duration_ms = (perf_counter() - began) * 1000
        if raised is not None and cancelled_itself(self, raised):
            cause, raised = raised, NodeCancelledError(self.name)
            raised.__cause__ = cause
        elif isinstance(raised, StopIteration):  # Python would do this later, and drop the node's name.
            cause, raised = raised, RuntimeError("coroutine raised StopIteration")
            raised.__cause__ = cause
        if raised is not None and not isinstance(raised, Exception):
            raise raised
        self.error = raised
        try:
            if raised is None:
                self.accept(value)
        except Exception as error:
            self.error = error
        try:
            if self.run.journal is not None and not self.run.abandoned:
                self.run.journal.record(self, None, self.error)
        except Exception as error:
            self.error = error
        return self

    def give(self, answered: Mapping[str, tuple[Any, Any]]) -> None:
        """Take questions with their answers, by id. The node's own stay tied to what it asked."""
        own = interrupt_id(self, len(self.answers))
        if own in answered:
            self.answers = [*self.answers, answered[own]]
        self.given = {id: answer for id, (_, answer) in answered.items() if id != own}

    def take_answer(self, id: str) -> Any:
        if self.given is not None:
            return self.given.pop(id, None)
        answer, self.resume_value = self.resume_value, None
        return answer

    def make_id(self) -> str:
        return task_id(self.run.checkpoint_id(), self.run.namespace, (self.step, self.position))

    def shown_outputs(self, value: Any) -> Any:
        return value if isinstance(value, dict) else dict(self.parts_of(value)[0])

    async def conclude(self, value: Any) -> None:
        self.accept(value)

    def accept(self, value: Any) -> None:
        """Take what the node returned as the task's result."""
        if type(value) is dict:
            self.writes = value.copy().items()
        else:
            self.writes, self.goto, self.sends = self.parts_of(value)
        self.finished = True

    def parts_of(self, value: Any) -> tuple[list[Write], str, list[tuple[str, Mapping[str, Any]]]]:
        writes: list[Write] = []
        updates: list[Write] = []
        sends: list[tuple[str, Mapping[str, Any]]] = []
        goto = ""
        for part in value if isinstance(value, list | tuple) else (value,):
            if isinstance(part, dict):
                writes += part.items()
            elif isinstance(part, Send) and isinstance(part.arg, dict | None):
                sends.append((part.node, part.arg or {}))
            elif isinstance(part, Command) and isinstance(part.goto or "", str) and part.graph is None:
                updates += part.update.items() if isinstance(part.update, dict) else part.update or ()
                goto = str(part.goto or goto)
            elif part is not None:
                raise InvalidUpdateError(
                    f"Node {self.name!r} returned {part!r:.200}. A topology's node returns a dict of writes, "
                    "Command(goto=one_name, update=...), Send(node, dict), None, or a list of these."
                )
        return writes + updates, goto, sends
