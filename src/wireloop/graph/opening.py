"""Where a call with a saver begins: a new run, the open step, or an old checkpoint."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from wireloop.checkpoint.errors import ThreadBusyError, UnknownThreadError
from wireloop.checkpoint.layout import checkpoint_id
from wireloop.checkpoint.records import PRIVATE
from wireloop.constants import START
from wireloop.errors import BadInputError, EmptyInputError
from wireloop.graph import stored
from wireloop.graph.answers import (
    Answers,
    inherited_answers,
    match_answers,
    match_old_answers,
    record_answers,
)
from wireloop.graph.configs import checkpoint_metadata, namespace_of
from wireloop.graph.journaling import StepJournal
from wireloop.graph.layout import Values
from wireloop.graph.node import in_write_order
from wireloop.graph.results import check_command, read_result
from wireloop.graph.run import StepRun
from wireloop.graph.task import StepTask
from wireloop.kernel.interrupts import forbid_caching
from wireloop.types import Command

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.checkpoint.writer import Writer

Mode = Literal["resume", "again", "replay"]

_ONE_WRITE = nullcontext()
_streams: WeakValueDictionary[tuple[int, str | None], StepRun] = WeakValueDictionary()
"""The last stream to have claimed each thread of each saver."""


class Reentry(NamedTuple):
    """How a call came back to a step. The subgraphs of that step come back in the same way.

    To "resume" goes on with what is recorded. "again" answers anew at a checkpoint that the thread has moved
    on from. To "replay" runs the step afresh, usually from a copy, so its tasks have new ids.
    """

    mode: Mode
    namespace: tuple[str, ...]
    checkpoint_id: str
    """With `namespace`, where the step first ran."""


class Rewind(NamedTuple):
    """In a replay, each stateful subgraph is first entered with the state that it had `before` that id."""

    before: str
    entered: set[str]


async def open_thread(run: StepRun, input: Any) -> None:
    """Claim the thread, and bring `run` to the step that the call starts with."""
    if isinstance(input, Command):
        check_command(input)
    if run.saver.blocking:
        await run.off_loop()
    claim_thread(run, run.name, answering=isinstance(input, Command) and input.resume is not None)
    start = attach(run, run.claim.writer("", run.addressed.get("")), checkpoint_metadata(run.config), {})
    if start is None or not (input is None or isinstance(input, Command)):
        return begin(run, input, start)
    answered = input is not None and input.resume is not None
    mode: Mode = "replay" if "" in run.addressed and not answered else "resume"
    if mode == "replay":
        run.rewind = Rewind(_original(run, start).id, set())
    return go_on(run, input, start, mode)


def claim_thread(run: StepRun, graph: str, *, answering: bool = False) -> None:
    """Become the thread's writer, even in mid-step if it is held by a stream that nobody is reading."""
    try:
        run.claim = run.saver.claim(run.thread_id, run.durability, graph=graph, kind="stategraph")
    except ThreadBusyError:
        rival = _streams.get((id(run.saver), run.thread_id))
        if not (rival and (held := rival.claim) and rival.stream and rival.stream.outbox.is_unread):
            raise
        if answering and rival.answers is not None:  # Its node has an answer already, and must run once.
            raise
        held.park()
        run.claim = run.saver.claim(run.thread_id, run.durability, graph=graph, kind="stategraph")
    if run.stream is not None:
        _streams[id(run.saver), run.thread_id] = run


def attach(
    run: StepRun, writer: Writer, metadata: Mapping[str, Any], parents: Mapping[str, str]
) -> Checkpoint | None:
    """Have `run` write with `writer`, and return the checkpoint that it was opened on."""
    journal, start = StepJournal(run, writer, metadata, parents), writer.start
    if start is not None:
        journal.open_on(start)
        journal.inherit_metadata(start)
    return start


def _original(run: StepRun, checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint that this one is an edit or a copy of."""
    while checkpoint.source in ("update", "fork") and checkpoint.parent_id is not None:
        checkpoint = run.saver.load(run.thread_id, checkpoint.ns, checkpoint.parent_id)
    return checkpoint


def begin(run: StepRun, input: Any, start: Checkpoint | None) -> None:
    """Start a new run on the values of `start`."""
    if start is None and isinstance(input, Command) and input.resume is not None:
        raise UnknownThreadError(
            f"Thread {run.thread_id!r} has no checkpoint, so there is nothing to resume. Check the thread_id."
        )
    if input is None and run.parent is None:
        raise EmptyInputError(
            f"Received no input, and thread {run.thread_id!r} has no checkpoint to continue."
        )
    run.input = save_input(run, input, start)
    run.stop = run.step + run.recursion_limit + 1


def save_input(run: StepRun, input: Any, start: Checkpoint | None) -> Any:
    """Abandon the open step for a checkpoint that holds `input` unapplied. Returns it as it is held."""
    assert run.journal is not None
    input, changes = stored.dump_input(run, input)
    expired: frozenset[str] = frozenset()
    if start is not None:
        stored.restore(run, start)
        run.step += 1
        if start.next:
            expired = run.executor.reducers.transient
            run.values = run.executor.reducers.applied(run.values, {})
    run.ready, run.sends = run.executor.start.alone, ()
    if run.joins is not None:
        run.joins.use_up()
        run.joins.forget_missing(run.executor.nodes)
    changes |= unstored(run, start)
    # With no router at the start, the input shares the transaction of the step that applies it.
    is_unseen = run.executor.start.is_bare and not run.wanted
    run.journal.commit(run, changes, "input", (), expired, is_unseen)
    if is_unseen and run.executor.reducers.are_ours:
        run.writer.trust_input()
    return input


def unstored(run: StepRun, start: Checkpoint | None) -> Values:
    """The starting values of the keys that are new to the thread."""
    if start is None:
        return run.values.copy()
    known = start.values
    if run.values.keys() <= known.keys():
        return {}
    return {key: value for key, value in run.values.items() if key not in known}


def go_on(run: StepRun, command: Any, start: Checkpoint, mode: Mode) -> None:
    """Continue the step that follows `start`. All that can be refused is, before anything is written."""
    journal = run.journal
    assert journal is not None
    forbid_caching(run.parent)  # Answers and edits may have shaped what a subgraph goes on from.
    ns = start.ns
    elsewhere = ns != run.writer.ns
    if mode == "resume" and not start.is_head:
        mode = "again"
    forks = elsewhere or (mode == "replay" and not _is_untouched_branch(start))
    recorded = {} if forks or mode == "again" else start.tasks
    stored.restore(run, start)
    _check_graph_fits(run, start, recorded)
    changes = unstored(run, start)
    if command is not None and (command.goto or command.update is not None):
        changes |= _apply_command(run, command)
    run.answers = Answers(recorded)
    given = _match(run, command and command.resume, start, recorded, mode)
    amends = bool(changes or (command is not None and command.goto))
    with run.writer.batch() if forks or amends or len(given) > 1 else _ONE_WRITE:
        if forks:
            run.step += 1
            held = {key: value for key, value in start.values.items() if key.startswith(PRIVATE)}
            journal.open_on(start)
            journal.commit(run, {**(run.values if elsewhere else {}), **held, **changes}, "fork")
        elif amends:
            journal.amend(run, changes)
        record_answers(run, given, recorded)
    journal.recorded = recorded
    run.reentry = Reentry(mode, namespace_of(ns), checkpoint_id(start.stored.time, start.number))
    run.stop = start.step + run.recursion_limit + 2
    run.has_output = True
    if run.executor.start in run.ready:
        run.input = stored.load_input(run, start.values)


def _is_untouched_branch(checkpoint: Checkpoint) -> bool:
    """Whether a replay can go on from this very checkpoint, with no old answer or result in its way."""
    if not (checkpoint.is_head and checkpoint.source in ("update", "fork")):
        return False
    kept = (checkpoint.frontier or {}).get("kept", ())
    return not any(
        state.answers or (state.result is not None and key not in kept)
        for key, state in checkpoint.tasks.items()
    )


def _check_graph_fits(run: StepRun, start: Checkpoint, recorded: Mapping[str, Any]) -> None:
    """Refuse to go on if work that waits on the thread belongs to a node or a barrier that has gone."""
    nodes, frontier = run.executor.nodes, start.frontier or {}
    waiting = [*start.next, *frontier.get("held", {}).values()] if frontier else [*start.next]
    for state in recorded.values():
        if state.result:
            waiting += stored.targets_of(state.result)
    missing = []
    for name in dict.fromkeys(waiting):
        if name not in nodes:
            missing.append(f"the node '{name}'")
    if start.next and (start.barriers or "held" in frontier):
        joins = {name for node in nodes.values() for name in node.joins}
        missing += [f"the join '{name}'" for name in start.barriers if name not in joins]
        if run.joins is None and not missing:
            missing = [f"'{name}' as a deferred node" for name in frontier["held"].values()]
    if missing:
        raise BadInputError(
            f"Thread {run.thread_id!r} waits on {' and '.join(missing)}, which this graph does not have. "
            "Finish the thread with the graph that started it, or give it new input."
        )


def _apply_command(run: StepRun, command: Command[Any]) -> Values:
    """Apply a command's update, which fires no edge, and add its gotos to the open step."""
    reducers = run.executor.reducers
    task = StepTask(run, run.executor.nodes[START], command, run.step + 1)
    task.goto = ()
    read_result(task, command)
    changes = reducers.fold(run, (task.writes,))
    run.values = reducers.ordered(run.values | changes)
    if reducers.model is not None:
        reducers.validate(run, changes)
    waits = run.joins is not None and (run.ready or run.sends)
    triggered = run.joins.hold_back(task.goto) if run.joins and waits else task.goto
    run.ready = in_write_order((*run.ready, *triggered))
    run.sends = [*run.sends, *task.sends]
    return changes


def _match(run: StepRun, resume: Any, start: Checkpoint, recorded: Mapping[str, Any], mode: Mode) -> Values:
    if resume is None:
        return {} if run.parent is None else inherited_answers(run, recorded)
    if mode == "again":
        match_old_answers(run, resume, start.tasks)
        return {}
    given = match_answers(run, resume, recorded)
    if not (run.ready or run.sends):
        warnings.warn(f"Thread {run.thread_id!r} has finished, so the answer went unused.", stacklevel=1)
    return given
