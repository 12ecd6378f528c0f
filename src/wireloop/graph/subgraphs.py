"""Where a subgraph with a saver begins: afresh, where its caller left it, or at a checkpoint of the past."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, Any

from wireloop.graph.configs import checkpoint_metadata, rank_part
from wireloop.graph.journaling import StepJournal
from wireloop.graph.opening import Reentry, attach, begin, go_on
from wireloop.graph.results import check_command
from wireloop.graph.run import StepRun
from wireloop.graph.task import StepTask, step_task_id
from wireloop.kernel.task import Task
from wireloop.types import Command

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.kernel.run import Run


async def open_subgraph(run: StepRun, input: Any) -> None:
    """Bring `run` to the step that it starts with. If its caller has run it before, `input` is ignored."""
    assert run.parent is not None
    if isinstance(input, Command):
        check_command(input)
    if run.stateful:
        run.namespace = _lasting_namespace(run)
        await _take_turn(run)
    if run.saver.blocking:
        await run.off_loop()
    outer, ns = run.parent.run, run.ns
    if isinstance(outer, StepRun):
        reentry, run.addressed = outer.reentry, outer.addressed
    else:  # Another kind of graph does not say whether it has come back to its task.
        reentry = Reentry("resume", outer.namespace, "")
    rewind = run.rewind if run.stateful and run.rewind and ns not in run.rewind.entered else None
    if rewind is not None:
        rewind.entered.add(ns)

    if reentry is not None and run.addressed and (former := _former_ns(run, reentry)) in run.addressed:
        start = _open(run, run.addressed[ns]) if former == ns else _open(run, fresh=True)
        start = start or run.saver.load(run.thread_id, former, run.addressed[former])
        go_on(run, None, start, "replay" if reentry.mode == "replay" else "resume")
    elif reentry is not None and reentry.mode == "resume" and not run.stateful:
        if (head := _open(run)) is None:
            begin(run, input, None)
        else:
            go_on(run, None, head, "resume")
    elif reentry is not None and reentry.mode != "replay" and (left := _where_left(run, ns, reentry)):
        go_on(run, None, _open(run, left.id) or left, "resume")
    elif rewind is not None:
        then = next(run.saver.history(run.thread_id, ns, before=rewind.before, limit=1), None)
        begin(run, input, _open(run, then and then.id, fresh=then is None))
    elif (head := _open(run, fresh=not run.stateful)) is not None and isinstance(input, Command):
        go_on(run, input, head, "resume")
    else:
        begin(run, input, head)


async def _take_turn(run: StepRun) -> None:
    """The calls of one `@task` function share a stateful subgraph, and use it in the order of the calls."""
    task: Any = run.parent
    while task is not None:
        if (caller := getattr(task, "caller", None)) is not None:
            await caller.calls.wait_for_earlier(task, run)
        task = caller or task.run.parent


def _lasting_namespace(run: Run) -> tuple[str, ...]:
    """Where a stateful subgraph keeps its state.

    Tasks of one node that run side by side would race for it, so each after the first has a place of its own.
    Taking turns could deadlock, since a later one may hold a lock or a thread that an earlier one needs.
    """
    namespace = [*run.namespace]
    while (task := run.parent) is not None:
        run = task.run
        if isinstance(run, StepRun):
            if rank := _rank(run, task):
                namespace.insert(len(run.namespace) + 1, rank_part(rank))
            if run.stateful:  # Its namespace has the ranks of the tasks around it.
                break
    return tuple(namespace)


def _rank(run: StepRun, task: Any) -> int:
    """How many tasks of the same node come before this one in its step, and may run beside it."""
    while task.caller is not None:
        task = task.caller
    if task.index is None or run.max_concurrency == 1:
        return 0
    assert run.journal is not None
    if (ranks := run.journal.ranks)[0] != run.step:
        counts = defaultdict(count, {node.name: count(1) for node in run.ready})
        ranks = run.journal.ranks = run.step, [next(counts[send.node]) for send in run.sends]
    return ranks[1][task.index]  # type: ignore[no-any-return]


def _open(run: StepRun, checkpoint_id: str | None = None, *, fresh: bool = False) -> Checkpoint | None:
    assert run.parent is not None
    outer = run.parent.run
    around = outer.recorder if isinstance(outer.recorder, StepJournal) else None
    # A namespace is new if it is named after a checkpoint of this call; but a retry may repeat a `@task`.
    is_by_node = isinstance(task := run.parent, StepTask) and task.caller is None and task.run.reentry is None
    is_new = fresh and is_by_node and not run.stateful
    writer = run.claim.writer(run.ns, checkpoint_id, None if run.stateful else outer.writer, fresh, is_new)
    metadata = around.own_metadata if around and not run.has_config else checkpoint_metadata(run.config)
    parents = {**(around.parents if around else {}), outer.ns: outer.writer.checkpoint_id}
    start = attach(run, writer, metadata, parents)
    if run.stateful and run.journal is not None:
        run.journal.caller = _key_of(run.parent)
    return start


def _key_of(caller: Task) -> str | None:
    return caller.key if isinstance(caller, StepTask) else None


def _former_ns(run: StepRun, reentry: Reentry) -> str:
    """The namespace that this subgraph had when its parent's step first ran."""
    task = run.parent
    if run.stateful or not isinstance(task, StepTask):
        return run.ns
    own = f"{task.name}:{step_task_id(reentry.checkpoint_id, '|'.join(reentry.namespace), task.path)}"
    return "|".join((*reentry.namespace, own, *run.namespace[len(task.run.namespace) + 1 :]))


def _where_left(run: StepRun, ns: str, reentry: Reentry) -> Checkpoint | None:
    """Where the calling task left this subgraph: to answer "again", at its last pause."""
    history: Iterator[Checkpoint] = run.saver.history(run.thread_id, ns)
    if run.stateful and run.parent is not None:
        history = _made_for(run.parent, history)
    newest = next(history, None)
    if reentry.mode == "resume" or newest is None or newest.stop is not None:
        return newest
    return next((checkpoint for checkpoint in history if checkpoint.stop is not None), newest)


def _made_for(caller: Task, history: Iterator[Checkpoint]) -> Iterator[Checkpoint]:
    """The checkpoints of a stateful subgraph that belong to this task, and not to an earlier call."""
    outer = caller.run
    ns, step_id = outer.ns, outer.writer.checkpoint_id
    # An update gives the parent's step a new id, but leaves the subgraph paused where it was.
    edited = outer.writer.start is not None and outer.writer.start.source == "update"
    for checkpoint in history:
        of_this_step = checkpoint.metadata["parents"].get(ns) == step_id
        still_open = edited and checkpoint.is_head and checkpoint.next
        if (of_this_step or still_open) and (checkpoint.frontier or {}).get("caller") == _key_of(caller):
            yield checkpoint
        if checkpoint.id < step_id:
            return
