"""A dataflow run's link to the journal.

Each firing's result and all that it changed are committed together before any more of the user's code
runs, so every checkpoint is a whole state between two firings. Pivots and graph boundaries only move
values, and share the next commit. A commit belongs to the step in progress, so the newest checkpoint of
step N is the end of the primary loop's Nth iteration. After a failure or a stop nothing more is
committed, which leaves the thread just before it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from threading import RLock
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.records import TaskResult, questions_of
from wireloop.constants import START
from wireloop.dataflow.children import Children
from wireloop.dataflow.keys import VERSION, Sections, key
from wireloop.dataflow.ledger import Changes, Ledger, holds_lost
from wireloop.dataflow.loading import Loader
from wireloop.dataflow.opening import Opening
from wireloop.dataflow.walk import reach
from wireloop.errors import JournalError
from wireloop.kernel.interrupts import Interrupt, interrupt_id, rejects_answer
from wireloop.kernel.run import NOT_RECORDED

if TYPE_CHECKING:
    from wireloop.dataflow.firing import Firing
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun

_NEXT_SHOWN = 8
_STILL_IN_USE = ("~in/", "~last/", "~latched/", "ctx/", "containers/", "outputs/")
_THREAD_STATUS = {"error": "failed"}


class FlowJournal:
    """The run's `Recorder`. Only `record` of an early firing is called from other threads."""

    def __init__(self, run: FlowRun) -> None:
        self._run = run
        self.blocking: bool = run.saver.blocking
        self._ledger = Ledger(run)
        self._makers = {maker for makers in run.plan.transient_places.values() for maker in makers}
        self._after_transients = reach(self._makers, lambda node: () if node.is_control else node.targets())
        self._lock = RLock()
        self._name = ""
        """Tells this run's firings from those of the thread's other runs and branches."""
        self._answers: dict[str, list[Any]] = {}
        self._loose_answers: list[Any] = []
        """One for whichever question comes first."""
        self._early: dict[tuple[str, int], Values] = {}
        self.children = Children({})
        self._results: list[TaskResult] = []
        self._used_ports: list[str] = []
        self._has_news = False
        """Something is uncommitted that a resume could not simply do again."""
        self._position: dict[str, Any] = {}
        self._task: Firing | None = None
        self._is_frozen = False
        self._halt: tuple[PlannedNode | None, Firing | None, str] | None = None
        """The node that a resume will begin with, its firing if it had one, and its error."""

    # Opening

    def open(self) -> bool:
        """Claim the thread, and load the run if it goes on from stored state. Say whether it does."""
        run = self._run
        opening = Opening(run)
        try:
            sections = opening.find_start()
            if sections is None:
                self._begin(opening.leftover_keys)
            else:
                self._continue(opening, sections)
        except BaseException:
            self.release("failed")
            raise
        run.journal = run.recorder = self
        run.attended, run.direct = True, False
        return sections is not None

    def _begin(self, leftover_keys: Iterable[str]) -> None:
        run, changes = self._run, self._ledger.changes
        self._rename()
        changes.removed += leftover_keys
        stored = run.plan.storable_inputs(run.inputs)
        writes = [(key("inputs", name), value) for name, value in stored.items()]
        changes.values.update(writes)
        self._results.append(TaskResult("0", START, writes))
        for node in run.flow.pending:
            self._ledger.note_ports(node, ["value"])
        self._commit(None, step=0, source="input")

    def _continue(self, opening: Opening, sections: Sections) -> None:
        run, start = self._run, self._run.writer.start
        Loader(run, self._ledger, sections).load(start.frontier)
        if run.checkpoints is not None:
            run.checkpoints.continue_from(run.step, opening.containers_loader())
        self._name = dict(sections["~run"])[()][1]
        self._answers = {asked: pair for (asked,), pair in sections.get("~answer", ())}
        self._early = {(node_id, int(nth)): result for (node_id, nth), result in sections.get("~early", ())}
        self.children = Children(sections)
        self._position = {"step": start.step, "next": start.next, "frontier": start.frontier}
        self._is_frozen = "done" in start.frontier and not opening.is_rewind
        self._loose_answers = opening.loose_answers
        self._store_answers(self._ledger.changes, opening.answers)
        if opening.is_rewind:
            self._rename()
            self._drop_children()
        if opening.answers or opening.is_rewind or not start.is_head:
            self._commit(None, step=start.step, source="fork" if opening.is_rewind else "resume")

    def _drop_children(self) -> None:
        for node_id in [*self.children.stored]:
            self._ledger.changes.removed += self.children.drop(node_id)

    def _rename(self) -> None:
        self._name = os.urandom(8).hex()
        self._ledger.changes.values["~run"] = [VERSION, self._name]

    # The kernel's record-and-replay point

    def name(self, task: Firing, after: Firing | None = None) -> None:
        """Name the node's next firing, or the one `after` a firing that is yet to have its turn."""
        number = after.path[2] + 1 if after and after.path else self._ledger.fired.get(task.node, 0)
        task.path = self._name, task.name, number
        # Nothing may be stored that builds on a result which cannot be.
        task.is_durable = not (self._is_frozen or task.node in self._after_transients)

    def replay(self, task: Any) -> Any:
        if task.node.is_control:
            return NOT_RECORDED
        if task.path is None:
            self.name(task)
        if self._early and (result := self._early.get(task.path[1:])) is not None:
            # It finished ahead of a turn that never came, so nobody has heard of it yet.
            task.emit("node_start", inputs=task.input)
            task.emit("node_finish", inputs=task.input, outputs=result, duration_ms=0.0, cached=True)
            return result
        if self._makers:
            self._refuse_lost(task.input.values())
        self.give_answers(task)
        return NOT_RECORDED

    def record(self, task: Any, result: Any, error: Exception | None) -> None:
        """A result is stored now if its turn has not come; otherwise with its effects, by `commit`."""
        if task.is_early and task.is_durable and error is None and task.error_in(result) is None:
            self._commit_early(task, result)

    def give_answers(self, task: Firing) -> None:
        while self._answers and (pair := self._answers.get(interrupt_id(task, len(task.answers)))):
            task.answers = [*task.answers, (pair[0], pair[1])]

    def answer_to(self, task: Firing, asked: str) -> Any:
        if asked in self._answers:
            return self._answers[asked][1]
        parent = self._run.parent
        if self._loose_answers and not getattr(task, "is_early", False):
            return self._loose_answers.pop()
        return None if parent is None else parent.run.take_answer(task, asked)

    def resource_log(self, nodeset: str) -> list[Any]:
        return self._ledger.resource_logs.setdefault(nodeset, [])

    # What the scheduler has done

    def began(self, task: Firing) -> None:
        """It is this firing's turn."""
        self._task = task

    def fired(self, node: PlannedNode, result: Values) -> None:
        task, self._task = self._task, None
        ledger, changes = self._ledger, self._ledger.changes
        if self._is_frozen:
            ledger.fired[node] = ledger.fired.get(node, 0) + 1
            return
        number = ledger.fired.get(node, 0)
        ledger.note_firing(node)
        recorded = TaskResult(str(len(self._results)), node.id, ())
        self._results.append(recorded)
        self._has_news |= not (node.is_echoed and self._run.plain)
        if self.children.stored:
            changes.removed += self.children.drop(node.id)
        if node in self._makers:
            changes.values[key("~made", node.id)] = self._run.writer.checkpoint_id
        if task is None or node.is_control:
            return
        stored = ledger.storable(node, result)
        writes = [(key("out", node.id, str(port)), value) for port, value in stored.items()]
        self._results[-1] = TaskResult(
            recorded.task, node.id, writes, None, task.duration_ms / 1000, task.attempt
        )
        changes.values.update(writes)
        self._used_ports += [
            key("~in", node.id, port) for port in node.flat.inputs if port not in node.gathers
        ]
        if self._early.pop((node.id, number), None) is None:
            ledger.save_state(changes, node)
        else:
            changes.removed.append(key("~early", node.id, str(number)))

    def _recheck_inputs(self) -> None:
        """If a node changed an input in place, so has everything else that holds that object."""
        writer, ports, self._used_ports = self._run.writer, self._used_ports, []
        if changed := {id(writer.written[port]) for port in writer.recheck(ports)}:
            holders = [name for name, value in writer.written.items() if id(value) in changed]
            writer.recheck(name for name in holders if name.startswith(_STILL_IN_USE))

    def _recheck_results(self) -> None:
        """Find what finished nodes changed in place. A node that is halting must leave no trace."""
        ledger, writer = self._ledger, self._run.writer
        in_doubt = {f"containers/{ledger.partition_keys.get(address)}" for address in ledger.partitions}
        with self._lock:
            names = [name for name in writer.written if name.startswith(("containers/", "outputs/"))]
            writer.recheck(name for name in names if self._halt is None or name not in in_doubt)

    def sent_to_back(self, pivot: PlannedNode) -> None:
        if not self._is_frozen:
            self._ledger.dequeued(pivot)

    def loop_ended(self, loop: PlannedLoop, dropped: Iterable[PlannedNode]) -> None:
        if not self._is_frozen:
            self._ledger.note_end(loop, dropped)

    def restored(self, loop: PlannedLoop) -> None:
        self._ledger.note_boundary(loop)
        self._has_news = True

    def failed(self, node: PlannedNode, message: str) -> None:
        self._freeze(node, message)

    async def step_ended(self, loop: PlannedLoop) -> None:
        if not self._is_frozen:
            self._ledger.note_boundary(loop)
            await self._leave_loop()
            self._commit(None, step=self._run.step + (not loop.is_primary))

    async def aborted(self, cause: str | None) -> None:
        """`cause` is None for `StopExecution`, which is part of the run and so is stored."""
        if cause == "stalled":
            await self.commit(None)
        if cause is not None:
            self._freeze(None, "")
        else:
            for node in list(self._ledger.tickets):
                self._ledger.dequeued(node)
            self._drop_children()
            self._ledger.changes.removed += [key("~early", node_id, str(nth)) for node_id, nth in self._early]
        self._early.clear()

    # Commits

    def is_due_before(self, node: PlannedNode) -> bool:
        run = self._run
        is_unseen = node.is_echoed and run.plain and run.lookahead is None
        return self._has_news and not (is_unseen and run.firings < run.firing_limit)

    async def commit(self, head: PlannedNode | None) -> None:
        """Store all that has happened. `head` has left the queue, and has not fired."""
        if not self._is_frozen and (self._results or self._has_news or self._ledger.partitions):
            await self._leave_loop()
            self._commit(head, step=self._run.step + 1)

    async def ended(self) -> None:
        run = self._run
        if run.interrupts:
            self._freeze(None, "")
            return
        if self._makers and not (run.failures or run.aborts):
            self._refuse_lost(value for node, value in run.flow.taken.items() if node.output_name)
        if not self._is_frozen:
            await self._leave_loop()
            self._recheck_results()
            self._commit(None, step=run.step + 1, is_done=True)

    def _commit(
        self, head: PlannedNode | None, step: int, source: str = "loop", is_done: bool = False
    ) -> None:
        run, flow = self._run, self._run.flow
        frontier: dict[str, Any] = {"step": run.step, "firings": run.firings}
        facts = (("terminated", run.terminated), ("winding_down", run.winding_down), ("done", is_done))
        frontier.update((name, value) for name, value in facts if value)
        if run.usage:
            frontier["usage"] = dict(run.usage)
        if flow.closing is not None:
            frontier["closing"] = flow.closing[0].id
        coming = islice(chain([head] if head else (), flow.passed_over, flow.queue), _NEXT_SHOWN)
        position = {"step": step, "next": [node.id for node in coming], "frontier": frontier}
        results, self._results, self._has_news = self._results, [], False
        with self._lock:
            self._recheck_inputs()
            self._write(self._ledger.collect(head), results=results, source=source, **position)
            self._position = position

    def _commit_early(self, task: Firing, result: Values) -> None:
        assert task.path is not None
        changes = Changes({key("~early", task.name, str(task.path[2])): result})
        with self._lock:
            self._ledger.save_state(changes, task.node)
            self._write(changes, source="ahead", **self._position | {"step": task.step + 1})
            self._early[task.path[1:]] = result

    async def commit_child(self, parent: Firing, position: int, signed: str, result: Values) -> None:
        """Store the result of a `FireList`'s child. One that cannot be stored is made again by a resume."""
        if self._is_frozen or not parent.is_durable or parent.node in self._makers:
            return
        try:
            freeze(result)  # A refusal from the writer itself could leave the whole run unrecorded.
        except UnstorableValueError:
            return
        await self._leave_loop()
        changes = Changes({self.children.add(parent.name, position): [signed, result]})
        with self._lock:
            self._write(changes, source="ahead", **self._position | {"step": parent.step + 1})

    @contextmanager
    def watching_shared_state(self) -> Iterator[Callable[[], bool]]:
        """Gives a test of whether a container has been used inside the block, or a resource log has grown."""
        ledger = self._ledger

        def logged() -> int:
            return sum(map(len, tuple(ledger.resource_logs.values())))

        before, used = logged(), set(ledger.partitions)
        ledger.partitions.clear()
        try:
            yield lambda: bool(ledger.partitions) or logged() != before
        finally:
            ledger.partitions |= used

    def _write(self, changes: Changes, **details: Any) -> None:
        self._run.writer.commit(changes.values, removed=changes.removed, appended=changes.appended, **details)

    async def _leave_loop(self) -> None:
        if self.blocking:
            await self._run.off_loop()

    def _refuse_lost(self, values: Iterable[Any]) -> None:
        for value in values:
            if lost := holds_lost(value):
                raise JournalError(
                    f"Thread {self._run.thread_id!r} cannot go on from here: it needs {lost}, which was not "
                    "stored. Resume it with from_step set to a step before the value was made."
                )

    # The end

    def _freeze(self, node: PlannedNode | None, error: str) -> None:
        if not self._is_frozen:
            task = self._task
            self._is_frozen, self._halt = True, (task.node if task else node, task, error)
            self._recheck_results()

    async def close(self, status: str, error: BaseException | None) -> None:
        """Store why the run stops short, if it does, and free the thread."""
        if error is not None and rejects_answer(error):
            self._freeze(None, repr(error))
        await self._leave_loop()
        try:
            if self._halt is not None and self._run.writer.checkpoint_id and not self._run.claim.failure:
                with self._run.writer.batch():
                    self._record_halt(_THREAD_STATUS.get(status, status), *self._halt)
        finally:
            self.release(_THREAD_STATUS.get(status, status))

    def _record_halt(self, phase: str, node: PlannedNode | None, task: Firing | None, error: str) -> None:
        run, writer = self._run, self._run.writer
        questions: tuple[Interrupt, ...] = ()
        if task is not None and node is not None:
            questions = (
                (task.reopened,) if task.reopened else task.left_open or (() if error else run.interrupts)
            )
            self._settle_answers(task, questions)
            if questions:
                writer.record_interrupts("halted", node.id, questions_of(questions))
        if error and node is not None:
            details = (task.attempt, task.duration_ms / 1000) if task else ()
            writer.record_error("halted", node.id, error, *details)
            if run.parent is not None:
                run.parent.left_open = questions
        waiting = [queued.id for queued in self._ledger.tickets]
        writer.stop(phase, dict.fromkeys([node.id, *waiting]) if node else waiting)

    def _settle_answers(self, task: Firing, still_open: Iterable[Interrupt]) -> None:
        """Keep the answers that the task came by on its way, and forget those that it refused."""
        changes = Changes(removed=[key("~answer", q.id) for q in still_open if q.id in self._answers])
        held = {interrupt_id(task, position): list(pair) for position, pair in enumerate(task.answers)}
        self._store_answers(
            changes, {asked: pair for asked, pair in held.items() if asked not in self._answers}
        )
        if changes.values or changes.removed:
            self._write(changes, source="resume", **self._position)

    def _store_answers(self, changes: Changes, answers: Mapping[str, list[Any]]) -> None:
        self._answers.update(answers)
        changes.values.update({key("~answer", asked): pair for asked, pair in answers.items()})

    def release(self, status: str) -> None:
        run = self._run
        if run.parent is None and run.claim is not None:
            run.claim.close(status, check=False)
        elif run.writer is not None:
            run.writer.close(check=False)
