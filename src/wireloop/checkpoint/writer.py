"""Writing one log: checkpoints, and what happens to the tasks between them."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint import layout
from wireloop.checkpoint.changes import DELETE, SET, UNCHANGED, diff
from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.layout import CHECKPOINT, LINE, METADATA, RECORD_COST, RESULT, STEP, TIME, Record
from wireloop.checkpoint.log import State
from wireloop.checkpoint.packing import pack
from wireloop.checkpoint.records import PRIVATE, Question, TaskResult
from wireloop.checkpoint.storage import Anchor
from wireloop.checkpoint.tracker import StepResults, Tracker

if TYPE_CHECKING:
    from wireloop.checkpoint.claim import Claim
    from wireloop.checkpoint.view import Checkpoint

Barriers = Mapping[str, Collection[str]]


class Writer:
    """Appends to one namespace of a claimed thread. Safe from any thread; get one from `Claim.writer`.

    Each method stores all that it was given or raises having stored nothing. After a refused value the
    writer can still be used.
    """

    _tracker: Tracker

    def __init__(
        self, claim: Claim, ns: str, checkpoint_id: str | None, parent: Writer | None, fresh: bool
    ) -> None:
        self.ns = ns
        self._claim = claim
        self._lock, self._guard = claim.lock, claim.guard
        self._at_exit = claim.durability == "exit"
        self._batching = False
        self._anchor: Anchor | None = (parent.ns, parent._tracker.state.number) if parent else None
        # Until the call ends, an "exit" run has stored no checkpoint for a child's values to lean on.
        self._enclosing = parent._tracker.shared_trees() if parent and not self._at_exit else {}
        self.start = self._open(checkpoint_id, fresh)
        """The checkpoint that the writer was opened on; `None` in a new namespace."""

    def _open(self, checkpoint_id: str | None, fresh: bool) -> Checkpoint | None:
        reader, thread = self._claim.reader, self._claim.thread_id
        if fresh:
            log, start = reader.log(thread, self.ns, importing=True), None
        elif self._claim.lease.is_empty and not (self.ns or checkpoint_id):
            log = start = None
            if self._claim.lease.may_be_foreign:
                reader.storage.refuse_foreign(thread)
        else:
            log, start = reader.open(thread, self.ns, checkpoint_id, live=True)
        self._log_id = log.info.id if log else 0
        self._prunings = log.info.prunings if log else 0
        self._stored = self._last = log.info.last if log else 0
        """The numbers of the last record in storage, and of the last one made."""
        self._rows: list[bytes] = []
        self._unsaved: Record | None = None
        self._recorded: dict[str, tuple[int, Record, int]] = {}
        """The open step's results: their record numbers, stored forms and costs."""
        self._step_has_records = self._has_unstored_changes = False
        self._origin = start.stored if start else State()
        self._parent = (0, 0)
        self._tracker = Tracker(self._origin, {} if log else self._enclosing, not self._at_exit)
        self.step = start.step if start else None
        self._line = 0
        if log and log.info.last:
            with log.checked:
                self._claim.move_clock_past(log.record(log.head())[TIME])
                if start:
                    self._go_on_from(start)
        return start

    def _go_on_from(self, start: Checkpoint) -> None:
        self._line = start.line
        self._parent = layout.parse_checkpoint_id(start.parent_id or "")
        self._tracker.load_amendments(start.amended)
        for number, record in start.step_records if start.is_head else ():
            if record[layout.TYPE] == RESULT:
                result = [*record[2]]
                # The tracker of a log that is opened again does not know the enclosing state.
                result[layout.WRITES] = [
                    [key, start.log.ordinary(patch, start.number)] for key, patch in result[layout.WRITES]
                ]
                self._recorded[result[layout.TASK]] = (number, result, RECORD_COST)
            elif record[layout.TYPE] in (layout.ERROR, layout.INTERRUPTS):
                self._recorded.pop(record[2][layout.TASK], None)

    @property
    def checkpoint_id(self) -> str | None:
        """Of the open checkpoint: the last one committed, or else the one that was loaded."""
        state = self._tracker.state
        return layout.checkpoint_id(state.time, state.number) if state.number else None

    @property
    def parent_id(self) -> str | None:
        return layout.checkpoint_id(*self._parent) if self._parent[1] else None

    @property
    def created_at(self) -> str:
        return layout.iso_time(self._tracker.state.time)

    def commit(
        self,
        values: Mapping[str, Any],
        *,
        step: int,
        source: str = "loop",
        results: Sequence[TaskResult] = (),
        appended: Collection[str] = (),
        merged: Mapping[str, Iterable[Any]] | None = None,
        removed: Iterable[str] = (),
        next: Sequence[str] = (),
        barriers: Barriers | None = None,
        frontier: Any = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """End the open step with a new checkpoint.

        `values` has the new value of each key that the step wrote. The cost is that of the write for a list
        in `appended`, which only grew at its end, and for a dict in `merged`, where only the given keys were
        set. `results` are all the step's results in write order; those not yet recorded go in the same
        transaction. `metadata` is the parent's unless given.
        """
        with self._lock, self._guard:
            tracker = self._tracker
            parent = tracker.state.number
            number = (self._stored if self._at_exit else self._last) + 1
            stored_results, step_results, cost = self._encode(results, number)
            changes, patches = tracker.changes(values, appended, merged, removed, step_results)
            record: Record = [
                CHECKPOINT,
                parent and number - parent,
                self._line if self._line and step >= (self.step or 0) else number,
                self._claim.tick(),
                step,
                source,
                changes,
                stored_results,
                [*next],
                _plain_barriers(barriers) if barriers else None,
                None if frontier is None else freeze(frontier, "frontier"),
                None if metadata is None else freeze(dict(metadata), "metadata"),
                None,
            ]
            # Nothing from here on can refuse a value, so the tracker never gets ahead of the log.
            self._open_step(number, record)
            tracker.advance(number, record[TIME], values, patches)
            if self._at_exit:
                record[layout.RESULTS] = [layout.outline(result) for _, result in step_results]
                self._unsaved, self._rows = record, []
            else:
                self._rows.append(self._checkpoint_row(record, cost))
                if not self._batching:
                    self._flush()

    def _encode(self, results: Sequence[TaskResult], number: int) -> tuple[list[Any], StepResults, int]:
        """The results as checkpoint `number` holds them and as the tracker needs them, and their cost."""
        stored: list[Any] = []
        step_results: list[tuple[TaskResult | None, Record]] = []
        cost = 0
        for result in results:
            if result.task in self._recorded:
                recorded_at, encoded, size = self._recorded[result.task]
                stored.append(number - recorded_at)
                step_results.append((None, encoded))
                cost += size
            else:
                encoded = self._tracker.encode(result)
                stored.append(encoded)
                step_results.append((result, encoded))
        return stored, step_results, cost

    def _open_step(self, number: int, checkpoint: Record) -> None:
        state = self._tracker.state
        if self._unsaved is None:
            self._parent = (state.time, state.number)
        if checkpoint[METADATA] is not None:
            state.metadata = checkpoint[METADATA]
        self._last, self._line, self.step = number, checkpoint[LINE], checkpoint[STEP]
        self._step_has_records = self._has_unstored_changes = False
        if self._recorded:
            self._recorded = {}

    def _checkpoint_row(self, record: Record, results_cost: int) -> bytes:
        state = self._tracker.state
        row = pack(record)
        state.cost += len(row) + RECORD_COST + results_cost
        snapshot = self._tracker.snapshot()
        if snapshot is None:
            return row
        record[METADATA], record[layout.SNAPSHOT] = state.metadata, snapshot
        return pack(record)

    def record(self, result: TaskResult) -> None:
        """Store the result of a task whose step goes on."""
        with self._lock, self._guard:
            encoded = self._tracker.encode(result)
            size = self._add(RESULT, encoded)
            self._recorded[result.task] = (self._last, encoded, size + RECORD_COST)

    def record_error(
        self, task: str, node: str, error: str, attempts: int = 1, duration: float = 0.0, extra: Any = None
    ) -> None:
        """Store a task's failure. Any result that it had no longer counts."""
        with self._lock, self._guard:
            self._add(layout.ERROR, [task, node, error, freeze(extra, "error", node), duration, attempts])
            self._recorded.pop(task, None)

    def record_interrupts(self, task: str, node: str, questions: Iterable[Question]) -> None:
        """Store a task's open questions in place of its earlier ones. One asked again loses its answer."""
        with self._lock, self._guard:
            stored = [
                [id, freeze(value, "interrupt", node), freeze(schema, "response_schema", node)]
                for id, value, schema in questions
            ]
            self._add(layout.INTERRUPTS, [task, node, stored])
            self._recorded.pop(task, None)

    def record_answers(self, task: str, node: str, answers: Mapping[str, Any]) -> None:
        """Store answers by interrupt id, which closes those questions."""
        with self._lock, self._guard:
            stored = [[id, freeze(answer, "answer")] for id, answer in answers.items()]
            self._add(layout.ANSWERS, [task, node, stored])

    def stop(self, phase: str, nodes: Iterable[str], barriers: Barriers | None = None) -> None:
        """Store why the run stops at the open checkpoint, and which nodes a resume will enter."""
        with self._lock, self._guard:
            self._add(layout.STOP, phase, list(nodes), _plain_barriers(barriers) if barriers else None)

    def amend(
        self,
        values: Mapping[str, Any],
        *,
        removed: Iterable[str] = (),
        next: Sequence[str] = (),
        barriers: Barriers | None = None,
        frontier: Any = None,
    ) -> None:
        """Change the open checkpoint's values, and replace its plan, without making a new checkpoint."""
        with self._lock, self._guard:
            plan = [list(next), _plain_barriers(barriers) if barriers else None, freeze(frontier, "frontier")]
            self._tracker.amend(values, removed)
            self._add(layout.AMENDMENT, True, self._tracker.amendments(), plan)

    @property
    def written(self) -> Mapping[str, Any]:
        """The very objects that this call has stored, by key."""
        return self._tracker.live

    def recheck(self, keys: Iterable[str]) -> list[str]:
        """Which of `keys` have changed in place since `written`. The next commit or `close` stores them."""
        with self._lock:
            changed, refusal = self._tracker.changed_in_place(keys)
            self._has_unstored_changes |= bool(changed)
        if refusal and not self._step_has_records:
            warnings.warn(f"A change made in place was not stored. {refusal}", stacklevel=2)
        return changed

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Store all that is written inside the block in one transaction, or none of it."""
        with self._lock:
            if self._batching or self._at_exit:
                yield
                return
            opened_on = self.checkpoint_id
            self._batching = True
            try:
                yield
            except BaseException:
                if self._rows:
                    self._open(opened_on, fresh=opened_on is None)
                raise
            finally:
                self._batching = False
            with self._lock, self._guard:
                self._flush()

    def close(self, check: bool = True) -> None:
        """End the call. With `check`, values that it wrote and then changed in place are stored again."""
        with self._lock:
            if not self._claim.forget(self):
                return
            try:
                if not self._claim.failure:
                    with self._lock, self._guard:
                        self._finish(check)
            finally:
                self._tracker.live = {}

    def _finish(self, check: bool) -> None:
        tracker = self._tracker
        if check:
            # Input and Sends are the scheduler's, and a resume must find them as they were given.
            self.recheck([key for key in tracker.live if not key.startswith(PRIVATE)])
        if self._has_unstored_changes:
            # If the step had begun, the change may be its own, and history must not show it.
            self._add(layout.AMENDMENT, not self._step_has_records, tracker.amendments(), None)
        if self._unsaved:
            self._rows.insert(0, self._merge_unsaved(self._unsaved))
        self._flush()
        if self._log_id and not self._claim.note:
            self._claim.reader.remember(
                (self._claim.thread_id, self.ns), (self._log_id, self._prunings), tracker.state
            )

    def _merge_unsaved(self, record: Record) -> bytes:
        """One checkpoint for all the steps of an "exit" run."""
        origin, state = self._origin, self._tracker.state
        changes = {key: [DELETE] for key in origin.trees.keys() - state.trees.keys()}
        state.homes = {key: home for key, home in origin.homes.items() if key not in changes}
        for key, tree in state.trees.items():
            patch = diff(origin.trees[key], tree) if key in origin.trees else [SET, tree]
            if patch is not UNCHANGED:
                changes[key] = patch
                state.homes.pop(key, None)
        record[layout.BACK] = origin.number and state.number - origin.number
        record[layout.CHANGES], record[METADATA] = changes, state.metadata
        return self._checkpoint_row(record, 0)

    def _add(self, record_type: int, *fields: Any) -> int:
        open_checkpoint = self._tracker.state.number
        if not open_checkpoint:
            raise RuntimeError("A task's record needs a checkpoint to belong to; commit one first.")
        row = pack([record_type, self._last + 1 - open_checkpoint, *fields])
        self._rows.append(row)
        self._last += 1
        self._step_has_records = True
        if not (self._batching or self._at_exit):
            self._flush()
        return len(row)

    def _flush(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            self._log_id = self._claim.append(self._log_id, self.ns, self._anchor, self._stored + 1, rows)
            self._stored = self._last


def _plain_barriers(barriers: Barriers) -> dict[str, list[str]]:
    return {name: sorted(arrived) for name, arrived in barriers.items()}
