"""How a run's frontier and its tasks' results are spelt in the journal.

A checkpoint's `next` names the nodes of its Sends, in order, and then its other nodes. Sends, unapplied input
and arrivals at barriers are private keys of the state. Its frontier, if it needs one, is a dict:

    ran         the latest nodes to have run by an edge; without a frontier, the checkpoint's trace
    held, due   as in `Joins`
    caller      the key of the task that runs a stateful subgraph
    kept        the tasks that stayed finished through an update

A Send is `[node, arg, repeated?, *limits]`: the `repeated` keys of its arg are as in the Send before it. A
result with commands for the parent graph has `{"parent": [[update, goto], ...]}` as its extra part, and the
keys of the Nth update, if that is a dict, as the writes `~parentN:KEY`.
Its goto, if that has a Send, is the write `~gotoN`.
"""

from __future__ import annotations

import builtins
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import SCALARS
from wireloop.checkpoint.records import INPUT, PRIVATE, Question, Result, TaskResult
from wireloop.graph.layout import ROOT, Values
from wireloop.graph.node import MissingNode, StepNode, Targets, in_write_order
from wireloop.graph.reducing import Write
from wireloop.graph.results import known_writes
from wireloop.kernel.interrupts import Interrupt
from wireloop.kernel.policies import TimeoutPolicy
from wireloop.types import Command, Send

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.graph.run import StepRun
    from wireloop.graph.task import StepTask

SENDS = f"{PRIVATE}sends"
COMMAND = f"{PRIVATE}command"
PARENT = f"{PRIVATE}parent"
GOTO = f"{PRIVATE}goto"


def restore(run: StepRun, checkpoint: Checkpoint) -> None:
    """Put `run` where `checkpoint` was. A node that the graph has lost becomes a `MissingNode`."""
    executor, stored = run.executor, checkpoint.values
    channels = executor.layout.channels
    values = executor.layout.initial()
    values.update(
        stored if stored.keys() <= channels.keys() else {k: stored[k] for k in stored if k in channels}
    )
    run.values, run.step = executor.reducers.ordered(values), checkpoint.step
    run.sends = _load_sends(run, stored[SENDS]) if SENDS in stored else ()
    names = checkpoint.next[len(run.sends) :]
    if len(names) > 1:
        run.ready = in_write_order([_node(run, name) for name in names])
    else:
        run.ready = _node(run, names[0]).alone if names else ()
    if run.joins is not None:
        frontier = checkpoint.frontier or {}
        run.joins.arrived = {name: dict.fromkeys(sources) for name, sources in checkpoint.barriers.items()}
        run.joins.held = {cause: _node(run, name) for cause, name in frontier.get("held", {}).items()}
        run.joins.due = {cause: _node(run, name) for cause, name in frontier.get("due", {}).items()}


def _node(run: StepRun, name: str) -> StepNode:
    return run.executor.nodes.get(name) or MissingNode(name)


def dump_input(run: StepRun, given: Any) -> tuple[Any, Values]:
    """The input with ids on its messages, and the private keys that hold it until it is applied."""
    start, layout, untracked = run.executor.start, run.executor.layout, run.executor.reducers.untracked
    if isinstance(given, Command):
        writes = known_writes(start, layout.writes(given.update))
        goto = given.goto if isinstance(given.goto, list | tuple) else [given.goto]
        routes = [route if isinstance(route, Send) else str.__str__(route) for route in goto if route]
        stored = [[[*write] for write in writes if write[0] not in untracked], routes]
        return _command(run, writes, routes), {COMMAND: stored}
    writes = known_writes(start, start.accepts.writes(given))
    private = {INPUT + key: write for key, write in writes if key not in untracked}
    if start.accepts.root:
        return writes[0][1] if writes else None, private
    return {**given, **dict(writes)} if isinstance(given, dict) else dict(writes), private


def load_input(run: StepRun, stored: Values) -> Any:
    if COMMAND in stored:
        writes, routes = stored[COMMAND]
        return _command(run, [(key, write) for key, write in writes], routes)
    given = {key.removeprefix(INPUT): write for key, write in stored.items() if key.startswith(INPUT)}
    return given.get(ROOT) if run.executor.start.accepts.root else given


def _command(run: StepRun, writes: list[Write], routes: list[Any]) -> Command[Any]:
    return Command(update=dict(writes).get(ROOT) if run.executor.layout.root else writes, goto=routes)


def dump_sends(sends: Iterable[Send], untracked: frozenset[str]) -> list[list[Any]]:
    rows = []
    previous: Any = None
    for send in sends:
        arg = send.arg
        if untracked and isinstance(arg, dict):
            arg = {key: value for key, value in arg.items() if key not in untracked}
        row = [send.node if type(send.node) is str else str.__str__(send.node), arg]
        repeated = _repeated(arg, previous) if type(arg) is type(previous) is dict else []
        if repeated or send.timeout is not None:
            row[1:] = arg | dict.fromkeys(repeated) if repeated else arg, repeated
        if (limits := send.timeout) is not None:
            row += limits.run_timeout, limits.idle_timeout, limits.refresh_on
        rows.append(row)
        previous = arg
    return rows


def _repeated(arg: dict[Any, Any], previous: dict[Any, Any]) -> list[Any]:
    """The keys that hold the very objects that the Send before has, as when each is given the state."""
    keys = []
    for key, value in arg.items():
        if type(value) not in SCALARS and value is previous.get(key) and type(key) is str:
            keys.append(key)
    return keys


def _load_sends(run: StepRun, rows: Iterable[Sequence[Any]]) -> list[Send]:
    sends: list[Send] = []
    for node, arg, *more in rows:
        timeout = None
        if more and more[0]:
            arg = arg | {key: sends[-1].arg[key] for key in more[0]}
        if limits := more[1:]:
            names = ("run_timeout", "idle_timeout", "refresh_on")
            timeout = TimeoutPolicy(**dict(zip(names, limits, strict=True)))
            run.attend()  # Only the invoker keeps time.
        sends.append(Send(node, arg, timeout=timeout))
    return sends


def dump_result(task: StepTask, key: str) -> Result:
    """Its extra part has its commands for the parent, or its targets where its edges do not say them."""
    node, writes = task.invoker, task.writes
    if task.sends or node.reducers.untracked:
        writes = dump_writes(writes, task.sends, node.reducers.untracked)
    extra: Any = None
    if task.for_parent:
        writes, extra = _dump_for_parent(task.for_parent)
    elif task.goto is not node.successors:
        extra = dump_targets(task.goto)
    return key, node.name, writes, extra, task.duration_ms / 1000, task.attempt


def _dump_for_parent(commands: Sequence[Command[Any]]) -> tuple[list[Write], Any]:
    """An update's values and any Sends go among the writes, which cost only what the state lacks."""
    writes: list[Write] = []
    rows = []
    for number, command in enumerate(commands):
        update = command.update
        if type(update) is dict and all(type(key) is str for key in update):
            writes += [(f"{PARENT}{number}:{key}", value) for key, value in update.items()]
            update = {}
        goto = command.goto
        if any(isinstance(route, Send) for route in (goto if isinstance(goto, list | tuple) else [goto])):
            writes.append((f"{GOTO}{number}", goto))
            goto = None
        rows.append([update, goto])
    return writes, {"parent": rows}


def _load_for_parent(result: TaskResult) -> tuple[Command[Any], ...]:
    moved: dict[str, Values] = {}
    for name, value in result.writes:
        owner, _, key = name.partition(":")
        moved.setdefault(owner, {})[key] = value
    written = dict(result.writes)
    return tuple(
        Command(
            graph=Command.PARENT,
            update=moved.get(f"{PARENT}{number}", update),
            goto=written.get(f"{GOTO}{number}", goto),
        )
        for number, (update, goto) in enumerate(result.extra["parent"])
    )


def dump_writes(writes: Collection[Write], sends: Sequence[Send], untracked: frozenset[str]) -> list[Write]:
    kept = [write for write in writes if write[0] not in untracked]
    return [*kept, (SENDS, dump_sends(sends, untracked))] if sends else kept


def dump_targets(goto: Targets) -> str | list[str]:
    return goto[0].name if len(goto) == 1 else [target.name for target in goto]


def _load_targets(extra: Any) -> Sequence[str]:
    return (extra,) if isinstance(extra, str) else extra if isinstance(extra, list) else ()


def load_result(task: StepTask, result: TaskResult) -> None:
    run, channels = task.run, task.invoker.reducers.channels
    task.writes = [write for write in result.writes if write[0] in channels]
    task.sends = [send for key, rows in result.writes if key == SENDS for send in _load_sends(run, rows)]
    if isinstance(result.extra, dict):
        task.for_parent = _load_for_parent(result)
        run.halted = True
    else:
        targets = [_node(run, name) for name in _load_targets(result.extra)]
        task.goto = in_write_order([*task.invoker.successors, *targets])


def targets_of(result: TaskResult) -> list[str]:
    """The nodes that a recorded result triggers or sends to."""
    sent = [row[0] for key, rows in result.writes if key == SENDS for row in rows]
    return [*_load_targets(result.extra), *sent]


def load_questions(questions: Iterable[Question]) -> tuple[Interrupt, ...]:
    return tuple(Interrupt(asked.value, asked.id, response_schema=asked.schema) for asked in questions)


def dump_failure(error: BaseException) -> list[str]:
    """What an error handler that runs in a later call is told: the nearest built-in class, and the text."""
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return [kind.__name__, str(error) if kind is type(error) else repr(error)]


def load_failure(stored: Sequence[str]) -> BaseException:
    kind = getattr(builtins, stored[0], None)
    # The Unicode errors and exception groups cannot be made from a text alone.
    if not isinstance(kind, type) or issubclass(kind, UnicodeError | ExceptionGroup):
        return Exception(stored[1])
    return kind(stored[1]) if issubclass(kind, Exception) else Exception(stored[1])
