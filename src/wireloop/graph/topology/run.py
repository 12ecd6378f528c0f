"""One call of a topology: NeoGraph's step loop."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from wireloop.constants import START
from wireloop.errors import GraphInterrupt, InvalidUpdateError, JournalError
from wireloop.graph.topology import resuming
from wireloop.graph.topology.channels import Write
from wireloop.graph.topology.direct import take_lone_steps
from wireloop.graph.topology.journaling import OpenStep, TopologyJournal
from wireloop.graph.topology.registry import State
from wireloop.graph.topology.routing import Signals, no_such_node
from wireloop.graph.topology.task import SENT, TopologyNode, TopologyTask
from wireloop.kernel.interrupts import Interrupt
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.policies import RetryLookup, retry_policies
from wireloop.kernel.run import Run
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.task import Task, Ticket
from wireloop.kernel.wording import message_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from wireloop.graph.topology.plan import Plan

Status = Literal["completed", "interrupted", "step_limit", "barrier_stalled"]
MAX_STEPS = 50
_THREAD_STATUS = {
    "completed": "done",
    "interrupted": "interrupted",
    "step_limit": "paused",
    "barrier_stalled": "stalled",
}
_EVENT_STATUS = {"completed": "done", "interrupted": "interrupted"}


class TopologyResult(NamedTuple):
    values: State
    """Every channel, without the writes of a step that did not commit."""
    trace: list[str]
    """The tasks that this call committed, in order."""
    status: Status
    interrupt_node: str | None = None
    interrupts: tuple[Interrupt, ...] = ()
    """What the paused nodes asked. A resume answers the first, or those whose ids it names."""


Steps = Coroutine[Any, Any, TopologyResult]


class TopologyRun(Run):
    executor: Executor | None = None
    max_concurrency: int | None = None
    given: Mapping[int, dict[str, tuple[Any, Any]]] = {}
    """By task and id, each question that this call answers, and its answer."""
    by_id = False

    def __init__(self, plan: Plan, max_steps: int) -> None:
        self.plan, self.max_steps = plan, max_steps
        self.values = plan.channels.initial()
        self.ready: Sequence[str] = plan.routes.first
        self.signals: Signals = {}
        self.trace: list[str] = []

        # Each step reads these, and an instance's own attributes are quicker to read.
        self.step, self.plain, self.loop = 0, True, None
        self.journal: TopologyJournal | None = None
        self.open: OpenStep | None = None
        self.writes: list[Write] | None = None
        """For a subgraph, all that its nodes have written."""
        self.retry_policy_for: RetryLookup | None = None

    def checkpoint_id(self) -> str | None:
        return self.journal.writer.checkpoint_id if self.journal else None

    def stored_values(self) -> State:
        return self.values

    def redeem(self, ticket: Ticket) -> TopologyTask:
        """The task of a lone node's direct call."""
        if len(ticket) == 4:
            _, name, state, step = ticket
            ticket.append(TopologyTask(self, self.plan.invokers[name], state, 0, name))
            ticket[4].step = step
        task: TopologyTask = ticket[4]
        return task

    def take_answer(self, task: Task, interrupt_id: str) -> Any:
        while task.run is not self and task.run.parent is not None:  # Asked inside a graph that a node calls.
            task = task.run.parent
        assert isinstance(task, TopologyTask)
        return task.take_answer(interrupt_id)

    def call(self, begin: Callable[..., Steps], *arguments: Any) -> Steps:
        """The whole call. `begin` is `start` or `resume`, and is called once the thread is held."""
        if self.hooks or self.listeners:
            begin = partial(self._announced, begin)
        steps = begin(*arguments) if self.saver is None else self._holding_thread(begin, arguments)
        return self._coming_up(steps) if self.depth else steps

    async def _coming_up(self, steps: Steps) -> TopologyResult:
        try:
            return await steps
        finally:
            self.come_up()

    async def _holding_thread(
        self, begin: Callable[..., Steps], arguments: tuple[Any, ...]
    ) -> TopologyResult:
        if self.saver.blocking:
            await self.off_loop()
        outer = None if self.parent is None else self.parent.run
        if not outer:
            self.claim = self.saver.claim(self.thread_id, graph=self.plan.name, kind="topology")
        status = "cancelled"
        try:
            self.end_if_abandoned()
            self.writer = self.claim.writer(self.ns, parent=outer.writer if outer else None)
            self.journal = self.recorder = TopologyJournal(self.writer, self.plan, self.saver.blocking)
            self.step = self.journal.head.step if self.journal.head else 0
            result = await begin(*arguments)
            status = _THREAD_STATUS[result.status]
            return result
        except Exception:
            status = "failed"
            raise
        finally:
            if self.saver.blocking:
                await self.off_loop()
            if not outer:
                self.claim.close(status)
            elif self.writer is not None:
                self.writer.close()

    async def _announced(self, begin: Callable[..., Steps], *arguments: Any) -> TopologyResult:
        from wireloop.kernel.hooks import announce

        name = self.plan.name
        await announce(self, "graph_start", graph_name=name, node_count=len(self.plan.invokers))
        try:
            result = await begin(*arguments)
        except BaseException as error:
            status = "error" if isinstance(error, Exception) else "cancelled"
            await announce(
                self, "graph_error", graph_name=name, status=status, error=message_of(error), exception=error
            )
            raise
        status = _EVENT_STATUS.get(result.status, "stopped")
        await announce(self, "graph_complete", graph_name=name, status=status, outputs=result.values)
        return result

    def start(self, given: Mapping[str, Any], keep_values: bool = False) -> Steps:
        channels, journal = self.plan.channels, self.journal
        if journal and journal.head:
            journal.check_kind()
            self.step += 1
            if keep_values:
                journal.restore_values(self.values)
                channels.apply(self.values, journal.restore_open_step().turns, "", {})
        writes: Iterable[Write] = given.items()
        if not given.keys() <= channels.rules.keys():
            writes = channels.declared(given)
            for name in sorted(given.keys() - channels.rules.keys(), key=str) if self.parent is None else ():
                advice = did_you_mean(name, channels.rules)
                warnings.warn(f"The input {name!r} is no channel, and is ignored.{advice}", stacklevel=1)
        channels.apply(self.values, writes, START, {})
        if journal:
            journal.begin(self, given)
        return self._steps()

    def resume(self, value: Any) -> Steps:
        resuming.restore(self, value)
        return self._steps()

    async def _steps(self) -> TopologyResult:
        before, after, lone = self.plan.interrupt_before, self.plan.interrupt_after, self.plan.lone
        until = self.step + self.max_steps
        is_unwatched = not (self.hooks or self.listeners or self.retry_policy_for)
        while self.ready and self.step < until:
            if before and (name := self._stop_before(before)) is not None:
                return await self._stop("before", name)
            tasks: list[TopologyTask] = []
            try:
                if is_unwatched and self.open is None and len(self.ready) == 1 and self.ready[0] in lone:
                    if self.loop is not None:
                        await self.off_loop()
                    began_at = self.step
                    take_lone_steps(self, until, tasks)
                    if self.step > began_at and not tasks:
                        continue
                ready = self.ready
                await self._step(tasks)
            except GraphInterrupt as pause:
                name = next(task.name for task in tasks if task.error)
                return await self._stop("node_interrupt", name, tasks, pause.interrupts)
            except Exception as error:
                if not isinstance(error, JournalError):
                    await self._stop("failed", None, tasks)
                raise
            if "step_end" in self.wanted:
                self.emit("step_end", data={"trace": [task.label for task in tasks]})
                await self.deliver_events()
            if after and not after.isdisjoint(ready):
                return await self._stop("after", next(name for name in ready if name in after))
        status: Status = "step_limit" if self.ready else "barrier_stalled" if self.signals else "completed"
        return TopologyResult(self.values, self.trace, status)

    def _stop_before(self, before: frozenset[str]) -> str | None:
        """The node to stop for. Each ready node of `before` has a stop of its own."""
        if before.isdisjoint(self.ready):
            return None
        step = self.open = self.open or OpenStep()
        if not step.phase:
            step.phase = "before"
            step.waiting = sorted(map(self.ready.index, before.intersection(self.ready)))
        return self.ready[step.waiting[0]] if step.phase == "before" and step.waiting else None

    async def _step(self, tasks: list[TopologyTask]) -> None:
        """Run the ready nodes, unless `tasks` has them, then their Sends, and commit.

        After an exception, `tasks` has those begun.
        """
        plan, values = self.plan, self.values.copy()
        for name in () if tasks else self.ready:
            tasks.append(self._task(name, values.copy(), len(tasks), name))
        if len(tasks) > 1 or not tasks[0].finished or tasks[0].error:
            await self._dispatch(tasks)
        grew: dict[str, bool] = {}
        sends = False
        for task in tasks:
            try:
                plan.channels.apply(values, task.writes, task.label, grew)
            except Exception as error:
                task.rejection = error
                raise
            if task.sends:
                sends = True
        if sends:
            await self._run_sends(tasks, values, grew)
        self.ready, self.signals = plan.routes.after(tasks, values, self.signals)
        self.values = values
        self.step += 1
        for task in tasks:
            self.trace.append(task.label)
            if self.writes is not None:
                self.writes += task.writes
        if self.journal is not None:
            if self.loop is not None and self.journal.blocking:
                await self.off_loop()
            self.journal.commit(self, self.journal.results_of(tasks), grew)
        if self.open is not None:
            self.open, self.given = None, {}

    async def _run_sends(self, tasks: list[TopologyTask], values: State, grew: dict[str, bool]) -> None:
        channels, invokers = self.plan.channels, self.plan.invokers
        sent: list[TopologyTask] = []
        for sender in tasks:
            try:
                for name, given in sender.sends:
                    if name not in invokers:
                        raise no_such_node(f"Node {sender.name!r} returned a Send to", name, invokers)
                    private = values.copy()
                    channels.apply(private, channels.declared(given), sender.name, {})
                    sent.append(self._task(name, private, len(tasks) + len(sent), name + SENT))
            except Exception as error:
                sender.rejection = error
                raise
        tasks += sent
        await self._dispatch(sent)
        grew_later: dict[str, bool] = {}
        for task in sent:
            try:
                if task.sends:
                    raise InvalidUpdateError(
                        f"Node {task.name!r} was started by a Send and returned Sends, which a topology does "
                        "not allow. Write the items to a channel, and send them from the next node."
                    )
                channels.apply(values, task.writes, task.name, grew_later)
            except Exception as error:
                task.rejection = error
                raise
        grew.update({name: only and grew.get(name, True) for name, only in grew_later.items()})

    def _task(self, name: str, state: State, position: int, label: str) -> TopologyTask:
        invokers = self.plan.invokers
        task = TopologyTask(
            self, invokers[name] if name in invokers else self._missing(name), state, position, label
        )
        if self.retry_policy_for and (policy := self.retry_policy_for(name)) is not None:
            task.retry = retry_policies(policy)
        if (step := self.open) is not None:
            task.resume_value = step.resume_values.get(self._place_in_line(task))
            task.answers = step.answers.get(position, ())
            task.attempt = task.first_attempt = step.failures.get(position, 0) + 1
            if position in self.given:
                task.give(self.given[position])
            if task.resume_value is not None:
                task.cache_key = ""  # What depends on an answer is neither looked up nor stored.
        return task

    def _place_in_line(self, task: TopologyTask) -> int:
        """Its entry in `OpenStep.waiting`. A node that is ready twice waits, and is served, once."""
        return self.ready.index(task.name) if task.position < len(self.ready) else task.position

    def _missing(self, name: str) -> TopologyNode:
        """Stands in for a node that a lenient topology lacks, and fails once its siblings have run."""

        def fail(task: Task) -> None:
            raise no_such_node("The run has reached", name, self.plan.invokers)

        return TopologyNode(name, fail)

    async def _dispatch(self, tasks: list[TopologyTask]) -> None:
        """Run all of `tasks` to their end, then raise the first error, or else their interrupts."""
        if len(tasks) == 1:
            await self._perform(tasks[0])
        else:
            await self._overlap(tasks)
        for task in tasks:
            if task.error is not None:
                raise self._unfinished(tasks)

    async def _overlap(self, tasks: list[TopologyTask]) -> None:
        for task in tasks:
            task.fans_out = True
            if self.cache is not None:
                task.invoker.look_up(task)
        on_loop = any(task.invoker.wants_loop(self.is_async) for task in tasks)
        overlap = Overlap(self, self._perform, self.max_concurrency)
        await overlap.run_all(tasks, on_loop=on_loop, inline=self.executor is None)

    async def _perform(self, task: TopologyTask) -> None:
        if task.error is not None:
            return
        # An open step may have results and answers to replay.
        if self.plain and task.invoker.plain and task.retry is None and self.loop is None and not self.open:
            task.call()
            return
        try:
            await task.invoker.invoke(task)
        except Exception as error:
            task.error = error

    def _unfinished(self, tasks: list[TopologyTask]) -> Exception:
        step = self.open = self.open or OpenStep()
        paused: list[TopologyTask] = []
        interrupts: list[Interrupt] = []
        failure = None
        for task in tasks:
            if isinstance(task.error, GraphInterrupt):
                paused.append(task)
                interrupts += task.error.interrupts
                step.failures[task.position] = task.attempt - 1
            elif task.error is not None:
                step.failures[task.position] = task.attempt
                if failure is None:
                    failure = task.error
                    task.blame(failure)
        step.phase, step.resume_values = "node_interrupt", {}
        step.waiting = sorted(set(map(self._place_in_line, paused)))
        step.answers.update({task.position: list(task.answers) for task in paused if task.answers})
        return failure or GraphInterrupt(interrupts)

    async def _stop(
        self,
        phase: str,
        node: str | None,
        tasks: Sequence[TopologyTask] = (),
        interrupts: tuple[Interrupt, ...] = (),
    ) -> TopologyResult:
        if self.journal:
            await self.off_loop()
            self.journal.stop(self, phase, tasks)
        return TopologyResult(self.values, self.trace, "interrupted", node, interrupts)
