"""Writing one log: checkpoints, and what happens to the tasks between them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from wireloop.checkpoint import layout
from wireloop.checkpoint.changes import Patch
from wireloop.checkpoint.codec import ATOMS, freeze
from wireloop.checkpoint.errors import NONSENSE, UnstorableValueError
from wireloop.checkpoint.layout import CHECKPOINT, METADATA, RECORD_COST, RESULT, TIME, Record
from wireloop.checkpoint.loans import borrowing
from wireloop.checkpoint.log import State
from wireloop.checkpoint.packing import pack
from wireloop.checkpoint.records import PRIVATE, Question, Result
from wireloop.checkpoint.storage import Anchor
from wireloop.checkpoint.tracker import CHEAP_REPLAY, CHEAP_SMALL_REPLAY, Tracker
from wireloop.errors import JournalError

if TYPE_CHECKING:
    from wireloop.checkpoint.claim import Claim
    from wireloop.checkpoint.view import Checkpoint

Barriers = Mapping[str, Collection[str]]

_NOTHING = State(0, 0, {}, {})


class HeldBack(Protocol):
    """The values that the open step's tasks have changed in place. Each method gives those to store."""

    def with_result(self, task: str) -> Mapping[str, Any]: ...

    def with_step(self) -> Mapping[str, Any]: ...

    def at_rest(self, live: Mapping[str, Any]) -> Mapping[str, Any]:
        """When the call ends with the step open: without the changes that a resume will make again."""


class Writer:
    """Appends to one namespace of a claimed thread. Safe from any thread; get one from `Claim.writer`.

    Each method stores all that it was given or raises having stored nothing. After a refused value the
    writer can still be used. What is written with `hold` waits for the next write without it, or for `close`,
    and shares that transaction: it is for a caller that runs no node and tells nobody in between.
    """

    __slots__ = (
        *("_anchor", "_at_exit", "_batching", "_cheap_replay", "_claim", "_enclosing", "_last", "_line"),
        *("_log_id", "_opened_at", "_origin", "_parent", "_prunings", "_recorded"),
        *("_base", "_call", "_held_back", "_rows"),
        *("_stored", "_tracker", "_unsaved", "_unsaved_results", "blocks", "lock", "ns", "start", "step"),
    )

    _tracker: Tracker
    _stored: int

    def __init__(
        self,
        claim: Claim,
        ns: str,
        checkpoint_id: str | None,
        parent: Writer | None,
        fresh: bool,
        is_new: bool,
    ) -> None:
        self.ns = ns
        self._claim = claim
        self.lock = claim.lock
        self._at_exit = self._batching = claim.durability == "exit"
        self.blocks = claim.storage.blocking and not (self._at_exit and not ns)
        """Whether a write may wait for storage: its own, or that of a nested graph, which has the lock."""
        # In a database a replay costs more, and a snapshot adds little to a write.
        self._cheap_replay = 0 if claim.storage.blocking else CHEAP_SMALL_REPLAY
        """It rises once the state is found not to be small."""
        self._anchor: Anchor | None = (parent.ns, parent._tracker.state.number) if parent else None
        # A child's values lean only on a stored checkpoint, not on one that is held or waits for exit.
        leans = parent and not self._at_exit and parent._tracker.state.number <= parent._stored
        self._enclosing = parent._tracker.shared_trees() if parent and leans else {}
        self.start = self._open(checkpoint_id, fresh, is_new)
        """The checkpoint that the writer was opened on; `None` in a new namespace."""

    def _open(self, checkpoint_id: str | None, fresh: bool, is_new: bool = False) -> Checkpoint | None:
        claim = self._claim
        reader, thread = claim.reader, claim.thread_id
        if is_new or (claim.lease.is_empty and not checkpoint_id):
            log = start = None
            if claim.lease.may_be_foreign and not (self.ns or fresh):
                reader.storage.refuse_foreign(thread)
        elif fresh:
            log, start = reader.log_to_import_into(thread, self.ns), None
        else:
            log, start = reader.open(thread, self.ns, checkpoint_id, live=True)
        self._log_id = self._prunings = self._line = self._call = self._base = 0
        self._stored = self._last = 0
        """The numbers of the last record in storage, and of the last one made."""
        self._rows: list[bytes] = []
        self._unsaved: Record | None = None
        self._recorded: dict[str, tuple[int, Record, int]] = {}
        """The open step's results: their record numbers, stored forms and costs."""
        self._held_back: HeldBack | None = None
        self._origin = start.stored if start else _NOTHING
        self._parent: tuple[int, int] | None = None
        """The time and number of the open checkpoint's parent, once that is not `start`'s."""
        self._tracker = Tracker(self._origin, {} if log else self._enclosing, not self._at_exit)
        self.step = start.step if start else None
        if log is not None:
            self._log_id, _, self._last, self._prunings, _ = log.info
            self._stored = self._last
            try:
                claim.move_clock_past(log.record(log.head())[TIME])
                if start:
                    self._go_on_from(start)
            except NONSENSE as error:
                log.blame(error)
        self._opened_at = self._last
        """The number of the last record that was made before the open step began, or this call."""
        return start

    def _go_on_from(self, start: Checkpoint) -> None:
        self._line, self._call, self._base = start.line, start.record[layout.CALL], start.base
        if start.amended:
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
        if self._parent is None:
            return self.start.parent_id if self.start else None
        return layout.checkpoint_id(*self._parent) if self._parent[1] else None

    @property
    def created_at(self) -> str:
        return layout.iso_time(self._tracker.state.time)

    def commit(
        self,
        values: Mapping[str, Any] | None,
        step: int,
        results: Sequence[Any] = (),
        next: Sequence[str] = (),
        appended: Collection[str] = (),
        merged: Mapping[str, Iterable[Any]] | None = None,
        removed: Iterable[str] = (),
        hold: bool = False,
        source: str = "loop",
        patches: Mapping[str, Patch] | None = None,
        frontier: Any = None,
        metadata: Mapping[str, Any] | None = None,
        barriers: Barriers | bool | None = None,
    ) -> None:
        """End the open step with a new checkpoint.

        `values` has the new value of each key that the step wrote. The cost is that of the write for a list
        in `appended`, which only grew at its end, and for a dict in `merged`, where only the given keys were
        set. `results` are all the step's results in write order; those not yet recorded go in the same
        transaction. `metadata` is the parent's unless given. `frontier` is a plain tree, and `patches` are
        ready changes to further keys; the caller changes neither afterwards. `barriers` is True if the state
        holds them. If `values` is None, `patches` are all the changes, and `results` are in stored form.
        """
        claim = self._claim
        with self.lock:
            if claim.is_barred:
                raise claim.refusal()
            try:
                tracker, recorded = self._tracker, self._recorded
                if (held := self._held_back) is not None:
                    self._held_back = None
                    tracker.take_in(held.with_step())
                state = tracker.state
                parent = state.number
                number = (self._stored if self._at_exit else self._last) + 1
                if metadata is not None:
                    metadata = freeze(dict(metadata), "metadata")
                cost = RECORD_COST
                if values is None:
                    changes, held_results = patches or {}, results
                    tracker.apply(number, changes, results)
                else:
                    held_results, step_results = [], []
                    for result in results:
                        if result[0] in recorded:
                            recorded_at, encoded, size = recorded[result[0]]
                            held_results.append(number - recorded_at)
                            step_results.append((None, encoded))
                            cost += size
                        else:
                            held_results.append(encoded := tracker.encode(result))
                            step_results.append((result[2], encoded))
                    changes = tracker.advance(
                        number, values, step_results, appended, merged, removed, patches
                    )

                # Nothing from here on can refuse a value, so the tracker never gets ahead of the log.
                if self._unsaved is None:
                    self._parent = (state.time, parent)
                if metadata is not None:
                    state.metadata, self._call = metadata, number
                if not self._line or step < (self.step or 0):
                    self._line, self._call, metadata = number, number, state.metadata
                if recorded:
                    self._recorded = {}
                self._last = self._opened_at = number
                self.step = step
                before, time = state.time, claim.tick()
                state.time = time
                record: Record = [
                    CHECKPOINT,
                    parent and number - parent,
                    self._line,
                    time,
                    step,
                    source,
                    changes,
                    held_results,
                    [*next],
                    _plain_barriers(barriers) if barriers else None,
                    frontier,
                    metadata,
                    self._base,
                    parent and time - before,
                    self._call,
                ]
                if self._at_exit:
                    self._unsaved, self._rows = record, []
                    self._unsaved_results = results if values is None else [it for _, it in step_results]
                    return
                if (state.cost >= self._cheap_replay or not next) and self._add_snapshot(
                    record, not next and bool(results)
                ):
                    row = pack(record)
                else:
                    state.cost += len(row := pack(record)) + cost
                self._rows.append(row)
                if not (hold or self._batching):
                    self._flush()
            except BaseException as error:
                if not claim.excuses(error):
                    raise

    def _add_snapshot(self, record: Record, rests: bool) -> bool:
        """Put the whole state in the newest checkpoint, if that is worth the space."""
        tracker, state, blocking = self._tracker, self._tracker.state, self._claim.storage.blocking
        # Where a run comes to rest, other processes will load it, and its sync to disk dwarfs the cost.
        rests = rests and blocking and not self.ns
        is_worth_a_look = rests or state.cost >= self._cheap_replay
        if state.cost < state.snapshot_due or not (is_worth_a_look and record[layout.BACK]):
            return False
        homes: dict[str, int] | None = {}
        if not tracker.takes_small_snapshot():
            self._cheap_replay = CHEAP_REPLAY // 3 if blocking else CHEAP_REPLAY
            homes = tracker.snapshot() if rests or state.cost >= self._cheap_replay else None
        if homes is None:
            return False
        layout.add_snapshot(record, state.trees, state.metadata, homes)
        self._base = state.number
        return True

    def record(self, result: Result, hold: bool = False) -> None:
        """Store the result of a task whose step goes on."""
        claim = self._claim
        with self.lock:
            if claim.is_barred:
                raise claim.refusal()
            try:
                encoded = self._tracker.encode(result)
                if self._held_back and self._tracker.take_in(self._held_back.with_result(result[0])):
                    self._add([layout.AMENDMENT, 0, False, self._tracker.amendments(), None], True)
                size = self._add([RESULT, 0, encoded], hold)
                self._recorded[result[0]] = (self._last, encoded, size + RECORD_COST)
            except BaseException as error:
                if not claim.excuses(error):
                    raise

    def record_error(
        self,
        task: str,
        node: str,
        error: str,
        attempts: int = 1,
        duration: float = 0.0,
        extra: Any = None,
        hold: bool = False,
    ) -> None:
        """Store a task's failure. Any result that it had no longer counts."""
        with self.lock, self._claim:
            fields = [task, node, error, freeze(extra, "error", node), duration, attempts]
            self._add([layout.ERROR, 0, fields], hold)
            self._recorded.pop(task, None)

    def record_interrupts(
        self, task: str, node: str, questions: Iterable[Question], hold: bool = False
    ) -> None:
        """Store a task's open questions in place of its earlier ones. One asked again loses its answer."""
        with self.lock, self._claim:
            trees = self._tracker.state.trees
            stored = [
                [id, borrowing(trees, value, "interrupt", node), freeze(schema, "response_schema", node)]
                for id, value, schema in questions
            ]
            self._add([layout.INTERRUPTS, 0, [task, node, stored]], hold)
            self._recorded.pop(task, None)

    def record_answers(self, task: str, node: str, answers: Mapping[str, Any], hold: bool = False) -> None:
        """Store answers by interrupt id, which closes those questions."""
        with self.lock, self._claim:
            trees = self._tracker.state.trees
            stored = [[id, borrowing(trees, answer, "answer", None)] for id, answer in answers.items()]
            self._add([layout.ANSWERS, 0, [task, node, stored]], hold)

    def stop(
        self, phase: str, nodes: Iterable[str], barriers: Barriers | None = None, hold: bool = False
    ) -> None:
        """Store why the run stops at the open checkpoint, and which nodes a resume will enter."""
        with self.lock, self._claim:
            self._add(
                [layout.STOP, 0, phase, [*nodes], _plain_barriers(barriers) if barriers else None], hold
            )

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
        with self.lock, self._claim:
            plan = [list(next), _plain_barriers(barriers) if barriers else None, frontier]
            self._tracker.amend(values, removed)
            self._add([layout.AMENDMENT, 0, True, self._tracker.amendments(), plan], False)

    def hold_back(self, make: Callable[[Mapping[str, Any]], HeldBack], values: Mapping[str, Any]) -> Any:
        """The open step's `HeldBack`, made from the stored ones of `values`. Have the lock to use it."""
        if self._held_back is None:
            trees = self._tracker.state.trees
            self._held_back = make({key: value for key, value in values.items() if key in trees})
        return self._held_back

    def trees(self) -> dict[str, Any]:
        """The open checkpoint's state, as it is stored."""
        with self.lock:
            return self._tracker.shared_trees()

    def trust_input(self) -> None:
        """Promise that none of the user's code runs before the input that was just committed is applied."""
        self._tracker.untouched = self._tracker.state.number

    def flush(self) -> None:
        """Store what is held."""
        with self.lock, self._claim:
            if not self._batching:
                self._flush()

    @property
    def patch_for(self) -> Callable[[str, Any, str | None], Patch]:
        """Gives the patch that stores a key's new value, or refuses it in the name of a node."""
        return self._tracker.ordinary_patch

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Store all that is written inside the block in one transaction, or none of it."""
        with self.lock:
            if self._batching:
                yield
                return
            with self._claim:
                self._flush()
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
            with self._claim:
                self._flush()

    def close(self, check: bool = True) -> None:
        """End the call. With `check`, values that it wrote and then changed in place are stored again."""
        with self.lock:
            if self._claim.forget(self):
                self.finish(check)

    def finish(self, check: bool) -> None:
        """`close`, for the claim, which has the lock and has forgotten this writer."""
        try:
            if not self._claim.is_barred:
                self._store_the_rest(check)
        except BaseException as error:
            if not self._claim.excuses(error):
                raise
        finally:
            self._tracker.live, self._held_back = {}, None

    def _store_the_rest(self, check: bool) -> None:
        tracker, claim = self._tracker, self._claim
        if self._held_back:
            tracker.live |= self._held_back.at_rest(tracker.live)
        keys = []
        for key, value in tracker.live.items() if check else ():
            # Input and Sends are the scheduler's, and a resume must find them as they were given.
            if type(value) not in ATOMS and not key.startswith(PRIVATE):
                keys.append(key)
        has_changed, refusal = tracker.changed_in_place(keys) if keys else (False, None)
        between_steps = self._last == self._opened_at
        if has_changed:
            # If the step had begun, the change may be its own, and history must not show it.
            self._add([layout.AMENDMENT, 0, between_steps, tracker.amendments(), None], True)
        if self._unsaved:
            self._rows.insert(0, self._merge_unsaved(self._unsaved))
        if self._rows and not (
            self._log_id and claim.append_last(self._log_id, self._stored + 1, self._rows)
        ):
            self._flush()
        self._rows = []
        # Nobody goes on from a child that has run to its end, and it would push out those that count.
        if self._log_id and not (claim.note or (self._anchor and self._last == self._opened_at)):
            claim.reader.remember((claim.thread_id, self.ns), (self._log_id, self._prunings), tracker.state)
        if refusal and between_steps:  # Last, since a filter may turn the warning into an error.
            _warn_of(refusal)

    def _merge_unsaved(self, record: Record) -> bytes:
        """One checkpoint for all the steps of an "exit" run."""
        origin, state = self._origin, self._tracker.state
        record[layout.BACK] = origin.number and state.number - origin.number
        record[layout.AGE] = origin.number and state.time - origin.time
        record[layout.CHANGES], record[METADATA] = self._tracker.changes_since(origin), state.metadata
        record[layout.RESULTS] = [layout.outline(result) for result in self._unsaved_results]
        self._unsaved_results = []
        if self._add_snapshot(record, True):
            return pack(record)
        state.cost += len(row := pack(record)) + RECORD_COST
        return row

    def _add(self, record: Record, hold: bool) -> int:
        """Add a record to the open step, filling in its way back to the checkpoint. Returns its size."""
        open_checkpoint = self._tracker.state.number
        if not open_checkpoint:
            raise RuntimeError("A task's record needs a checkpoint to belong to; commit one first.")
        record[layout.BACK] = self._last + 1 - open_checkpoint
        self._rows.append(row := pack(record))
        self._last += 1
        if not (hold or self._batching):
            self._flush()
        return len(row)

    def _flush(self) -> None:
        claim = self._claim
        rows, self._rows = self._rows, []
        if rows and not claim.note:
            try:
                if self._log_id:
                    claim.storage.append(claim.lease, self._log_id, self._stored + 1, rows, claim.syncs)
                else:
                    self._log_id = claim.storage.start_log(
                        claim.lease, self.ns, self._anchor, rows, claim.syncs
                    )
            except JournalError as error:
                claim.fail(error)
                raise
        self._stored = self._last


def _warn_of(refusal: UnstorableValueError) -> None:
    warnings.warn(f"A change made in place was not stored. {refusal}", stacklevel=3)


def _plain_barriers(barriers: Barriers | bool) -> dict[str, list[str]] | bool:
    if isinstance(barriers, bool):
        return barriers
    return {name: sorted(arrived) for name, arrived in barriers.items()}
