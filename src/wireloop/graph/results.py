"""Reads what a node or a router returned, as writes and routes."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from enum import Enum
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from wireloop.constants import END, START
from wireloop.errors import EmptyInputError, GraphBubbleUp, GraphInterrupt, InvalidUpdateError, ParentCommand
from wireloop.graph.node import FromSubgraph, HandedUp, StartNode, StepNode, StepRouter, in_write_order
from wireloop.graph.reducing import Write
from wireloop.graph.schema import ROOT
from wireloop.graph.spec import PREVIOUS, Final
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import quoted
from wireloop.types import Command, Send
from wireloop.unsupported import refuse_foreign

if TYPE_CHECKING:
    from wireloop.graph.task import StepTask


def read_result(task: StepTask, value: Any) -> None:
    """Give `task` the writes, gotos and Sends that its node's return `value` holds."""
    node = task.invoker
    if node.spec.is_entry:
        final = value if isinstance(value, Final) else Final(value=value, save=value)
        task.writes = [(ROOT, final.value), (PREVIOUS, final.save)]
        return
    if isinstance(value, Command):
        if value.graph is None and type(value.update) is dict and node.spec.callee is not None:
            task.accept(value.update)
            return go_to(task, value.goto)
        parts: Iterable[Any] = (value,)
    elif isinstance(value, Send):
        parts = (Command(goto=value),)
    elif isinstance(value, list | tuple) and any(isinstance(part, Command | Send) for part in value):
        parts = [Command(goto=part) if isinstance(part, Send) else part for part in value]
    else:
        task.writes = _writes_in(task, value)
        return
    writes: list[Write] = []
    task.writes = writes
    for part in parts:
        if not isinstance(part, Command):
            writes += _writes_in(task, part)
        elif part.graph == Command.PARENT:
            task.for_parent = (*task.for_parent, part)
        elif part.graph is not None:
            raise InvalidUpdateError(
                f"Node '{node.name}' returned a Command for the graph {part.graph!r}. "
                "Leave `graph` out, or use Command.PARENT."
            )
        else:
            writes += known_writes(node, node.reducers.layout.writes(part.update))
            go_to(task, part.goto)
    if task.for_parent:
        task.writes, task.goto, task.sends = (), (), ()
        task.run.halted = True


def halt_of(tasks: Sequence[StepTask]) -> BaseException:
    """What keeps a step from committing: a refused answer, interrupts, a drain, or parent commands."""
    signals = [task.signal for task in tasks if task.signal is not None]
    for signal in signals:
        if not isinstance(signal, GraphBubbleUp):
            return signal
    if pauses := [signal for signal in signals if isinstance(signal, GraphInterrupt)]:
        return GraphInterrupt([question for pause in pauses for question in pause.interrupts])
    return signals[0] if signals else _hand_up(tasks)


def _hand_up(tasks: Sequence[StepTask]) -> ParentCommand:
    commands = [command for task in tasks for command in task.for_parent]
    if tasks[0].run.parent is None:
        signal = ParentCommand(commands[0])
        signal.add_note("A node returned a Command for the parent graph, but this graph has no parent.")
        return signal
    signal = HandedUp(commands[0])
    signal.commands = FromSubgraph(Command(update=command.update, goto=command.goto) for command in commands)
    return signal


def check_command(command: Command[Any]) -> None:
    """Refuse a command that cannot be the input of a call."""
    if command.graph is not None:
        raise InvalidUpdateError("There is no parent graph for a Command that is given as input.")
    if command.resume is None and not command.goto and command.update is None:
        raise EmptyInputError("Received empty Command input. None is no answer: resume with another value.")


def _writes_in(task: StepTask, update: Any) -> list[Write]:
    node = task.invoker
    layout = node.reducers.layout
    if isinstance(node, StartNode):
        return known_writes(node, node.accepts.writes(update))
    if isinstance(update, list | tuple) and not layout.root:
        for part in update:
            refuse_foreign(part, f"An item of the result of node '{node.name}'")
        raise InvalidUpdateError(
            f"Expected dict, got {update!r:.200} from node '{node.name}'. A node may return a list only "
            "if it holds a Command."
        )
    if isinstance(update, CoroutineType):
        update.close()
        raise InvalidUpdateError(
            f"Expected dict, got a coroutine from node '{node.name}'. Make the node `async def`, and await "
            f"{update.__qualname__}() in it."
        )
    return known_writes(node, layout.writes(update))


def known_writes(node: StepNode, writes: list[Write]) -> list[Write]:
    """`writes` without the keys that are in no schema, and with ids on its messages."""
    reducers = node.reducers
    for key, _ in writes:
        if key not in reducers.channels or key in reducers.conversations:
            break
    else:
        return writes
    known = []
    for key, write in writes:
        if key in reducers.channels:
            known.append((key, reducers.stamped(key, write) if key in reducers.conversations else write))
        elif not (key in node.warned or key in reducers.layout.managed or node.is_graph):
            node.warned.add(key)
            warnings.warn(
                f"Node '{node.name}' wrote the key {key!r}, which is in none of the graph's schemas, so the "
                f"write is dropped.{did_you_mean(key, reducers.channels)}",
                stacklevel=1,
            )
    return known


def go_to(task: StepTask, goto: Any) -> None:
    """Add a command's `goto` to the task's routes."""
    if type(goto) is str and not task.goto and goto in (targets := task.invoker.targets):
        task.goto = targets[goto]
    elif goto is not None:
        _add_routes(task, goto if isinstance(goto, list | tuple | set | frozenset) else (goto,), None)


def follow(task: StepTask, router: StepRouter, labels: Any) -> None:
    """Add what `router` returned to the task's routes."""
    if type(labels) is str and not task.goto and labels in router.routes:
        task.goto = router.routes[labels]
    else:
        _add_routes(task, labels if isinstance(labels, list | tuple) else (labels,), router)


def _add_routes(task: StepTask, labels: Iterable[Any], router: StepRouter | None) -> None:
    nodes = task.run.executor.nodes
    path_map = None if router is None else router.spec.path_map
    targets, sends = [], []
    for label in labels:
        if isinstance(label, Send):
            if label.node not in nodes or label.node == START or label.timeout is not None:
                _check_send(task, label, router)
            sends.append(label)
            continue
        if type(label) is not str:
            refuse_foreign(label, f"The destination given by the {_source(task, router)}")
        name = label if path_map is None else _mapped(task, router, path_map, label)
        if router is not None and (name is None or name == START):
            raise ValueError(
                f"Branch did not return a valid destination: {_source(task, router)} returned {name!r}. "
                "Return a node's name, END or a Send."
            )
        if name != END:
            targets.append(_node_named(task, name, router))
    if sends:
        task.sends = [*task.sends, *sends]
    if targets:
        lone = len(targets) == 1 and not task.goto
        task.goto = targets[0].alone if lone else in_write_order((*task.goto, *targets))


def _mapped(task: StepTask, router: StepRouter | None, path_map: dict[Any, str], label: Any) -> str:
    try:
        return path_map[label]
    except (KeyError, TypeError) as error:
        error.add_note(
            f"The {_source(task, router)} returned {label!r}, but its path map has only "
            f"{quoted(path_map)}.{did_you_mean(label, map(str, path_map))}"
        )
        raise


def _check_send(task: StepTask, send: Send, router: StepRouter | None) -> None:
    if send.node == END:
        raise InvalidUpdateError(
            f"Cannot send a packet to the END node, as the {_source(task, router)} does. Return END itself."
        )
    callee = _node_named(task, send.node, router).spec.callee
    if send.timeout is not None and callee is not None:
        callee.check_can_time_out(send.node)
        task.run.attend()  # Only the invoker keeps time.


def _node_named(task: StepTask, name: Any, router: StepRouter | None) -> StepNode:
    nodes = task.run.executor.nodes
    if isinstance(name, str) and name in nodes and name != START:
        return nodes[name]
    shown = name.value if isinstance(name, Enum) and isinstance(name, str) else name
    advice = did_you_mean(shown, nodes)
    if isinstance(name, dict | Command):
        advice = " A router only names nodes. To write and route at once, return a Command from a node."
    elif not advice and task.run.parent is not None:
        advice = " To go to a node of the graph around it, return a Command with graph=Command.PARENT."
    raise InvalidUpdateError(
        f"The {_source(task, router)} goes to {shown!r:.200}, which is not a node of the graph.{advice}"
    )


def _source(task: StepTask, router: StepRouter | None) -> str:
    return f"node '{task.name}'" if router is None else f"router '{router.spec.name}' of '{task.name}'"
