"""Removing old threads and old history, but never what a resume needs."""

from __future__ import annotations

import time
from collections.abc import Iterable
from datetime import timedelta
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from wireloop.checkpoint import layout
from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.changes import UNCHANGED
from wireloop.checkpoint.claim import Claim
from wireloop.checkpoint.errors import ThreadBusyError, UnknownThreadError
from wireloop.checkpoint.layout import BACK, HOMES, TIME
from wireloop.checkpoint.log import Log
from wireloop.checkpoint.packing import pack
from wireloop.checkpoint.records import PRIVATE
from wireloop.checkpoint.storage import ThreadRow
from wireloop.errors import BadInputError


class Pruned(NamedTuple):
    threads: int
    """How many threads were deleted."""
    checkpoints: int
    """How many checkpoints were cut from the threads that remain."""
    busy: list[str]
    """The threads that were left alone because a run was writing to them."""


def prune(
    saver: BaseCheckpointSaver,
    *,
    older_than: timedelta | None = None,
    keep_last: int | None = None,
    thread_ids: Iterable[object] | None = None,
    unfinished: bool = False,
) -> Pruned:
    """Delete finished threads not written for `older_than`, and cut the others to `keep_last` steps.

    A thread that waits, failed or crashed is deleted only if `unfinished` is set.
    """
    if older_than is None and keep_last is None:
        raise BadInputError("Say what to prune: older_than, keep_last or both.")
    if (keep_last is not None and keep_last < 1) or (older_than is not None and older_than < timedelta()):
        raise BadInputError("keep_last must be at least 1, and older_than cannot be negative.")
    cutoff = 0 if older_than is None else (time.time() - older_than.total_seconds()) * 1e6

    def is_expired(row: ThreadRow | None) -> bool:
        if row is None or row.updated >= cutoff:
            return False
        return row.status in ("done", "unrecorded") or (unfinished and _last_commit(saver, row) < cutoff)

    threads = checkpoints = 0
    busy = []
    for row in list(saver.storage.threads() if thread_ids is None else _named(saver, thread_ids)):
        if keep_last is None and not is_expired(row):
            continue
        try:
            claim = saver.claim(row.name)
        except ThreadBusyError:
            busy.append(row.name)
            continue
        try:
            if is_expired(saver.storage.thread(row.name)):  # Again, now that nobody else can write to it.
                saver.storage.drop_logs(claim.lease, [log.id for log in saver.storage.logs(row.name)])
                threads += 1
            elif keep_last is not None:
                checkpoints += _cut_thread(saver, claim, keep_last)
        finally:
            claim.close("pruned")
    saver.reader.forget()
    saver.storage.tidy()
    return Pruned(threads, checkpoints, busy)


def _last_commit(saver: BaseCheckpointSaver, row: ThreadRow) -> int:
    """A run that crashed has not brought the time in its thread's listing up to date."""
    log = saver.reader.log(row.name, "")
    if log is None or not log.info.last:
        return 0
    with log.checked:
        return int(log.record(next(log.checkpoints()))[TIME])


def _named(saver: BaseCheckpointSaver, thread_ids: Iterable[object]) -> Iterable[ThreadRow]:
    for thread_id in [thread_ids] if isinstance(thread_ids, str) else thread_ids:
        row = saver.storage.thread(str(thread_id))
        if row is None:
            raise UnknownThreadError(f"There is no thread {thread_id!r}; `wireloop threads` lists them.")
        yield row


def _cut_thread(saver: BaseCheckpointSaver, claim: Claim, keep_last: int) -> int:
    storage, thread = saver.storage, claim.thread_id
    logs = {info.ns: Log(storage, thread, info, {}) for info in storage.logs(thread) if info.last}
    cuts: dict[str, int] = {}
    anchors: dict[str, set[int]] = {}
    dropped: dict[str, Log] = {}
    for ns in sorted(logs, key=len):  # A graph comes before those that it called.
        log = logs[ns]
        with log.checked:
            parent, anchor = log.info.anchor or (None, 0)
            if parent is not None and parent in logs:
                if parent in dropped or (
                    parent in cuts and not _is_needed(log, logs[parent], anchor, cuts[parent])
                ):
                    dropped[ns] = log
                    continue
                anchors.setdefault(parent, set()).add(anchor)
            cuts[ns] = 1 if _may_go_back(log) else min(log.head(), _oldest_kept(log, keep_last))
    removed = sum(1 for log in dropped.values() for _ in log.checkpoints())
    if dropped:
        storage.drop_logs(claim.lease, [log.info.id for log in dropped.values()])
    for ns, cut in reversed(cuts.items()):
        log = logs[ns]
        with log.checked:
            earlier = set(log.checkpoints(cut))
            spared = earlier & anchors.get(ns, set())
            if earlier != spared:
                storage.prune_log(claim.lease, log.info.id, cut, _standing_alone(log, cut, spared))
                removed += len(earlier - spared)
    return removed


def _oldest_kept(log: Log, keep_last: int) -> int:
    """The first checkpoint of the oldest step that is kept. In a dataflow run each firing has one."""
    steps = groupby(log.checkpoints(), key=lambda number: log.record(number)[layout.STEP])
    return min(min(numbers) for _, numbers in islice(steps, keep_last))


def _may_go_back(log: Log) -> bool:
    """Whether an unfinished run names an earlier checkpoint, from which it can remake a transient value."""
    return bool(log.record(log.head())[layout.NEXT]) and any(
        key.startswith(PRIVATE) and type(tree) is str and layout.parse_checkpoint_id(tree)[1]
        for key, tree in log.state(log.head()).trees.items()
    )


def _is_needed(child: Log, parent: Log, anchor: int, cut: int) -> bool:
    """Whether a child graph belongs to a step that is kept, or to a task that has yet to end."""
    if anchor >= cut or child.record(next(child.checkpoints()))[TIME] >= parent.record(cut)[TIME]:
        return True
    # The task may have outlasted its step: a fork copies the open step, and dataflow nodes run ahead.
    node = child.info.ns.removeprefix(parent.info.ns).lstrip("|").rpartition(":")[0]
    waiting = set(parent.record(parent.head())[layout.NEXT])
    for _, record in parent.step_records(parent.head(), parent.info.last):
        waiting.update(record[3] if record[layout.TYPE] == layout.STOP else ())
    return node in waiting and bool(child.record(child.head())[layout.NEXT])


def _standing_alone(log: Log, cut: int, spared: set[int]) -> dict[int, bytes]:
    """The checkpoints that lean on records below `cut`, each rewritten as a snapshot that does not."""
    rows = {}
    new_homes: dict[tuple[str, int], int] = {}
    for number in sorted([*spared, *takewhile(cut.__le__, log.checkpoints())]):
        record = list(log.find(number, forward=True) or log.record(number))
        homes = [number - back for back in record.pop().values()] if len(record) > HOMES else []
        if number in spared or (record[BACK] and number - record[BACK] < cut):
            record[BACK] = 0
            record[layout.CHANGES] = dict.fromkeys(record[layout.CHANGES], UNCHANGED)
            record[layout.RESULTS] = [layout.outline(result) for result in log.results(number)]
        elif min(homes, default=cut) >= cut:
            continue
        state = log.state(number)
        pointers = {}
        for key, old_home in state.homes.items():
            if (home := new_homes.setdefault((key, old_home), number)) != number:
                pointers[key] = number - home
        layout.add_snapshot(record, state.trees, state.metadata, pointers)
        rows[number] = pack(record)
    return rows
