"""A dataflow run's link to the journal.

Each firing's result and all that it changed are committed together before any more of the user's code
runs, so every checkpoint is a whole state between two firings. Pivots, graph boundaries and unwatched
viewers run none, and share the next commit. A commit belongs to the step in progress, so the newest
checkpoint of step N is the end of the primary loop's Nth iteration. After a failure or a stop nothing more
is committed, which leaves the thread just before it.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from threading import RLock
from time import perf_counter
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import SET
from wireloop.checkpoint.codec import freeze, thaw
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.layout import NODE
from wireloop.constants import START
from wireloop.dataflow.answers import Answers
from wireloop.dataflow.changes import Changes, FirstValues, Position
from wireloop.dataflow.children import Children
from wireloop.dataflow.firing import Firing
from wireloop.dataflow.halting import Halt
from wireloop.dataflow.keys import VERSION, Sections, key
from wireloop.dataflow.ledger import Ledger
from wireloop.dataflow.loading import Loader
from wireloop.dataflow.opening import Opening
from wireloop.dataflow.transient import refuse_lost
from wireloop.kernel.interrupts import current_strand, rejects_answer
from wireloop.kernel.run import NOT_RECORDED
from wireloop.kernel.task import set_current

if TYPE_CHECKING:
    from contextvars import Context

    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun
    from wireloop.kernel.task import Ticket

_THREAD_STATUS = {"error": "failed"}


class FlowJournal:
    """The run's `Recorder`. Only `record` of an early firing is called from other threads."""

    def __init__(self, run: FlowRun) -> None:
        self._run = run
        self.blocking: bool = run.saver.blocking
        self._ledger = Ledger(run)
        self._makers = run.plan.footprints.makers
        self._may_hold_lost = False
        self._lock = RLock()
        self._name = ""
        """Tells this run's firings from those of the thread's other runs and branches."""
        self.answers = Answers()
        self.early: dict[tuple[str, int], Values] = {}
        """The stored results of firings whose turn has not come."""
        self.children = Children()
        self.has_news = False
        """Something is uncommitted that a resume could not simply do again."""
        self._position: Position = 0, (), None
        """Of the newest checkpoint."""
        self._ticket: Ticket | None = None
        """Of the present firing, unless that is a direct pass or skip. Its third item is the task."""
        self._called_at = 0.0
        """When a direct call began; 0 if the invoker has timed the firing."""
        self._is_frozen = False
        self._patch_for: FirstValues | None = None
        self._halt: Halt | None = None
        self._detour = ""
        """Names what the run goes on to do after its halt."""

    @property
    def must_leave_loop(self) -> bool:
        """Before a commit."""
        return self.blocking and self._run.loop is not None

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
        run.update_direct()
        return sections is not None

    def _begin(self, leftover_keys: Iterable[str]) -> None:
        run, changes = self._run, self._ledger.changes
        changes.remove(leftover_keys)
        self._rename()
        writes: list[Any] = []
        for name, value in run.plan.storable_inputs(run.inputs).items():
            self._ledger.note_output(key("inputs", name), value, writes)
        changes.results.append(["0", START, writes, None, 0.0, 1])
        for node in run.flow.pending:
            self._ledger.ports |= run.plan.footprints.nodes[node].own_ports
        if (given := self._ledger.given) is not None:
            given.begin(changes)
        self._commit(None, step=0, source="input")
        if given is not None:
            given.note_stored(run.writer.trees())

    def _continue(self, opening: Opening, sections: Sections) -> None:
        run, start = self._run, self._run.writer.start
        Loader(run, self._ledger, start, sections).load()
        if run.checkpoints is not None:
            run.checkpoints.continue_from(run.step, opening.containers_loader())
        if run.parent is not None:
            self._patch_for = FirstValues(run.writer, start.trees())
        self._may_hold_lost = bool(self._makers)
        self._name = start.trees()["~run"][1]
        for (asked,), pair in sections.get("~answer", ()):
            self.answers[asked] = thaw(pair, "answer")
        for (node_id, nth), result in sections.get("~early", ()):
            self.early[node_id, int(nth)] = thaw(result, key("~early", node_id, nth))
        self.children.load(sections)
        self._position = start.step, start.next, start.frontier
        self._is_frozen = "done" in start.frontier and not opening.is_rewind
        self.answers.loose = opening.loose_answer
        self.answers.store(self._ledger.changes, opening.answers)
        if opening.is_rewind:
            self._rename()
            self._drop_children()
        if opening.answers or opening.is_rewind or not start.is_head:
            self._commit(None, step=start.step, source="fork" if opening.is_rewind else "resume")

    def _drop_children(self) -> None:
        for node_id in [*self.children.stored]:
            self._ledger.changes.remove(self.children.drop(node_id))

    def _rename(self) -> None:
        self._name = os.urandom(8).hex()
        self._ledger.changes.patches["~run"] = [SET, [VERSION, self._name]]

    # The kernel's record-and-replay point

    def name(self, task: Firing, after: Firing | None = None) -> None:
        """Name the node's next firing, or the one `after` a firing that is yet to have its turn."""
        number = after.path[2] + 1 if after and after.path else self._ledger.fired.get(task.node, 0)
        task.path = self._name, task.name, number
        task.detour = self._detour
        task.is_durable = self._can_be_stored(task.node)

    def _can_be_stored(self, node: PlannedNode) -> bool:
        """Before its firing is committed. Nothing may be stored that builds on a result which cannot be."""
        return not (self._is_frozen or node in self._run.plan.footprints.after_transients)

    def replay(self, task: Any) -> Any:
        if task.node.is_control:
            return NOT_RECORDED
        if task.path is None:
            self.name(task)
        if self.early and (result := self.early.get(task.path[1:])) is not None:
            # It finished ahead of a turn that never came, so nobody has heard of it yet.
            task.emit("node_start", inputs=task.input)
            task.emit("node_finish", inputs=task.input, outputs=result, duration_ms=0.0, cached=True)
            return result
        if self._may_hold_lost:
            refuse_lost(self._run.thread_id, task.input.values())
        self.answers.give(task)
        return NOT_RECORDED

    def record(self, task: Any, result: Any, error: Exception | None) -> None:
        """A result is stored now if its turn has not come; otherwise with its effects, by `commit`."""
        if task.is_early and task.is_durable and error is None and task.error_in(result) is None:
            self._commit_early(task, result)

    def resource_log(self, nodeset: str) -> list[Any]:
        return self._ledger.resource_logs.setdefault(nodeset, [])

    # What the scheduler has done

    def began(self, task: Firing) -> None:
        """It is this firing's turn."""
        self._ticket, self._called_at = [self._run, None, task], 0.0
        if self._ledger.sharing.parts and not task.node.is_control:
            self._note_inputs(task.node, task.input)

    def _note_inputs(self, node: PlannedNode, inputs: Values) -> None:
        if not self._is_frozen:
            with self._lock:
                self._ledger.note_inputs(node, inputs)

    def enter(self, node: PlannedNode, inputs: Values, context: Context) -> None:
        """Name and time a direct call, which is about to run in `context`."""
        run, ledger = self._run, self._ledger
        path = self._name, node.id, ledger.fired.get(node, 0)
        self._ticket = ticket = [run, (node, path, self._detour)]
        context.run(set_current, ticket)
        if self._may_hold_lost:
            refuse_lost(run.thread_id, inputs.values())
        if self.answers:
            self.answers.give(task := self.task())
            task.strand = current_strand()
        if ledger.sharing.parts:
            self._note_inputs(node, inputs)
        self._called_at = perf_counter()

    def task(self) -> Any:
        """That of the present firing."""
        return self._ticket and self._run.redeem(self._ticket)

    def fired(self, node: PlannedNode, result: Values) -> None:
        ticket, ledger = self._ticket, self._ledger
        self._ticket = None
        if self._is_frozen:
            ledger.fired[node] = ledger.fired.get(node, 0) + 1
            return
        if self._makers and node in self._makers:
            ledger.changes.patches[key("~made", node.id)] = [SET, self._run.writer.checkpoint_id]
        if ticket is None or ((node.is_echoed or node.is_skipped) and self._is_idle(node)):
            # No code has run, so a resume can do as much again.
            ledger.note_turn(node, None if node.is_control else result, 0.0, 1)
            return
        self.has_news = True
        if node.is_control:
            ledger.note_turn(node, None, 0.0, 1)
            return
        task = ticket[2] if len(ticket) > 2 else None
        if task is None or self._called_at:
            ledger.note_turn(node, result, perf_counter() - self._called_at, 1)
        else:
            ledger.note_turn(node, result, task.duration_ms / 1000, task.attempt)
        if self.children.stored:
            ledger.changes.remove(self.children.drop(node.id))
        # With transient values, a resume may go back to the firing and need its answers again.
        if task and self.answers and task.used_answer and not self._makers:
            self.answers.forget(ledger.changes)
        if self.early and self.early.pop((node.id, number := ledger.fired[node] - 1), None) is not None:
            ledger.changes.remove([key("~early", node.id, str(number))])
            self._run.update_direct()
        elif (ctx := self._run.contexts.get(node)) is not None and (ctx.__dict__ or node in ledger.names):
            ledger.stateful = node

    def sent_to_back(self, pivot: PlannedNode) -> None:
        if not self._is_frozen:
            self._ledger.dequeued(pivot)

    def loop_ended(self, loop: PlannedLoop, dropped: Iterable[PlannedNode]) -> None:
        if not self._is_frozen:
            self._ledger.note_end(loop, dropped)

    def restored(self, loop: PlannedLoop) -> None:
        self._ledger.note_boundary(loop)
        self.has_news = True

    def failed(self, node: PlannedNode, message: str) -> None:
        self._freeze(node, message)

    def step_ended(self, loop: PlannedLoop, head: PlannedNode | None) -> None:
        """`head` comes next, although it is not in the queue."""
        if not self._is_frozen:
            self._ledger.note_boundary(loop)
            self._commit(head, self._run.step + (not loop.is_primary))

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
            self._ledger.changes.remove([key("~early", node_id, str(nth)) for node_id, nth in self.early])
        self.early.clear()

    # Commits

    def is_due_before(self, node: PlannedNode) -> bool:
        """Whether the news must be committed before `node` fires."""
        run = self._run
        is_idle = (node.is_echoed or node.is_skipped) and (
            run.plain or (self._is_idle(node) and not run.cancelled)
        )
        return not (is_idle and run.lookahead is None and run.firings < run.firing_limit)

    def _is_idle(self, node: PlannedNode) -> bool:
        """Whether a pivot, graph boundary or viewer has no effect in this run, beyond its events."""
        return not (self._run.hooks or (node.is_skipped and "viewer_data" in self._run.wanted))

    async def commit(self, head: PlannedNode | None) -> None:
        """Store all that has happened. `head` has left the queue, and has not fired."""
        if self._ledger.changes.results or self.has_news or self._ledger.partitions:
            await self._leave_loop()
            self.commit_before(head)

    def commit_before(self, head: PlannedNode | None) -> None:
        """`commit`, for one who knows that there is news, and has heeded `must_leave_loop`."""
        if not self._is_frozen:
            self._commit(head, self._run.step + 1)

    async def ended(self) -> None:
        run = self._run
        if run.interrupts:
            self._freeze(None, "")
            return
        if self._may_hold_lost and not (run.failures or run.aborts):
            refuse_lost(run.thread_id, [value for node, value in run.flow.taken.items() if node.output_name])
        if not self._is_frozen:
            await self._leave_loop()
            if self._ledger.sharing.parts:
                self._ledger.suspect_results()
            self._commit(None, step=run.step + 1, is_done=True)

    def _commit(
        self, head: PlannedNode | None, step: int, source: str = "loop", is_done: bool = False
    ) -> None:
        run, ledger, self.has_news = self._run, self._ledger, False
        position = step, ledger.coming(head), ledger.frontier(is_done)
        with self._lock:
            hold = is_done and run.plain  # It goes with the release of the thread.
            changes = ledger.collect(head)
            if run.claim.note:  # The run goes on unrecorded, so a patch may not fit what is stored.
                changes.clear()
            changes.commit(run.writer, position, source, hold, self._patch_for)
            self._position = position

    def _commit_early(self, task: Firing, result: Values) -> None:
        assert task.path is not None
        changes = Changes()
        changes.values[key("~early", task.name, str(task.path[2]))] = result
        with self._lock:
            if task.node in self._run.contexts:
                self._ledger.save_state(changes, task.node, is_early=True)
            self._write_aside(changes, "ahead", task.step + 1)
            self.early[task.path[1:]] = result

    async def commit_child(self, parent: Firing, position: int, signed: str, result: Values) -> None:
        """Store the result of a `FireList`'s child. One that cannot be stored is made again by a resume."""
        if not self._can_be_stored(parent.node):
            return
        try:
            freeze(result)  # A refusal from the writer itself could leave the whole run unrecorded.
        except UnstorableValueError:
            return
        await self._leave_loop()
        changes = Changes()
        changes.values[self.children.add(parent.name, position)] = [signed, result]
        with self._lock:
            self._write_aside(changes, "ahead", parent.step + 1)

    def watching_shared_state(self) -> AbstractContextManager[Callable[[], bool]]:
        return self._ledger.watching_shared_state()

    def _write_aside(self, changes: Changes, source: str, step: int, hold: bool = False) -> None:
        """Commit `changes` alone, with the run where the last commit left it."""
        changes.commit(self._run.writer, (step, *self._position[1:]), source, hold, self._patch_for)

    async def _leave_loop(self) -> None:
        if self.blocking:
            await self._run.off_loop()

    # The end

    def _freeze(self, node: PlannedNode | None, error: str) -> None:
        if not self._is_frozen:
            if (task := self.task()) is not None and self._called_at:
                task.duration_ms = 1000 * (perf_counter() - self._called_at)
            passed = [result[NODE] for result in self._ledger.changes.results]
            self._is_frozen, self._halt = True, Halt(task.node if task else node, task, error, passed)
            self._detour, self.has_news = os.urandom(8).hex(), False
            if self._ledger.sharing.parts and self._run.writer.checkpoint_id and not self._run.claim.failure:
                self._store_unseen_changes()

    def _store_unseen_changes(self) -> None:
        """Now, as the run may go on to change more. It waits for the release of the thread."""
        ledger = self._ledger
        halting = [node for node in (ledger.stateful, self._halt and self._halt.node) if node]
        with self._lock:
            try:
                if changes := ledger.collect_at_halt(halting):
                    self._write_aside(changes, "loop", self._position[0], hold=True)
            except UnstorableValueError as refusal:
                warnings.warn(f"A change made in place was not stored. {refusal}", stacklevel=1)

    async def close(self, status: str, error: BaseException | None) -> None:
        """Store why the run stops short, if it does, and free the thread."""
        if error is not None and rejects_answer(error):
            self._freeze(None, repr(error))
        await self._leave_loop()
        try:
            if self._halt is not None and self._run.writer.checkpoint_id and not self._run.claim.failure:
                self._record_halt(_THREAD_STATUS.get(status, status), self._halt)
            if self._ledger.given is not None:
                self._ledger.given.hand_back(has_halted=status != "done")
        finally:
            self.release(_THREAD_STATUS.get(status, status))

    def _record_halt(self, phase: str, halt: Halt) -> None:
        if halt.task is not None:
            self.answers.settle(changes := Changes(), halt.task, halt.questions(self._run))
            if changes:
                self._write_aside(changes, "resume", self._position[0], hold=True)
        stored = [queued.id for queued in self._ledger.tickets] or self._position[1]
        halt.record(self._run, phase, [node_id for node_id in stored if node_id not in halt.passed])

    def release(self, status: str) -> None:
        run = self._run
        self._ledger.sharing.let_go()
        if run.parent is None and run.claim is not None:
            run.claim.close(status, check=False)
        elif run.writer is not None:
            run.writer.close(check=False)
