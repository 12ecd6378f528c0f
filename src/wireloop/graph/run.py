"""The state of one call of a `StateGraph`, and how it moves from one step to the next."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import copy_context
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from wireloop.graph.configs import DEFAULT_RECURSION_LIMIT, Config, inherited_config, shared_by_tasks
from wireloop.graph.joins import Joins
from wireloop.graph.layout import Values
from wireloop.graph.node import StepNode, Targets, in_write_order
from wireloop.graph.reducing import Write
from wireloop.graph.results import halt_of
from wireloop.graph.task import StepTask
from wireloop.kernel.driver import signal
from wireloop.kernel.run import Run
from wireloop.kernel.task import Task, Ticket
from wireloop.lazy import on_first_use

if TYPE_CHECKING:
    from wireloop.graph.answers import Answers
    from wireloop.graph.executor import NodeExecutor
    from wireloop.graph.interop import Reporter
    from wireloop.graph.journaling import StepJournal
    from wireloop.graph.opening import Reentry, Rewind
    from wireloop.graph.streams import StreamView
    from wireloop.kernel.hooks import Hook
    from wireloop.runtime import RunControl
    from wireloop.store.base import BaseStore
    from wireloop.types import Interrupt, Send

RUN, NODE, INPUT, STEP, INDEX, BEGAN, UPDATE, TASK = range(8)
"""Places in a ticket. TASK is added when it is redeemed."""

# Async nodes that never wait would otherwise keep the event loop from every other task.
STEPS_PER_TURN = 64

_node_of, _name_of, _invoker_of = attrgetter("node"), attrgetter("name"), attrgetter("invoker")


class StepRun(Run):
    """Between steps a run is its `values` and its frontier: `ready`, `sends` and `joins`."""

    # What every call touches has a slot. The rest, as in the base, has its default on the class.
    __slots__ = (
        *("attended", "cache", "claim", "control", "executor", "halted", "has_output", "input", "interrupts"),
        *("is_async", "joins", "journal", "last_output", "lent_loop", "loop", "name", "output_keys", "plain"),
        *("ready", "saver", "sends", "step", "stop", "store", "tasks", "values", "variables", "watch"),
    )

    rejected: tuple[Exception, str, Any] | None = None
    """What a reducer or the state's model raised, and the key and the write that it refused."""

    failing = False
    """A task of the open step has failed for good."""
    begun = False
    """Listeners and hooks have heard of its start."""
    direct = False
    """Only the scheduler listens to this run, so it may call a plain node itself, as in a plain run."""
    shows: StreamView | None = None
    """Its stream, if nothing else listens and a plain call's result may be shown to it without an event."""
    phase = "node_interrupt"
    """Where it paused, as the journal names it."""

    # What the call asked for

    recursion_limit = DEFAULT_RECURSION_LIMIT
    max_concurrency: int | None = None
    step_timeout: float | None = None
    interrupt_before: Collection[str] = ()
    interrupt_after: Collection[str] = ()
    graph_hooks: Sequence[Hook] = ()
    context: Any = None
    stream: StreamView | None = None
    has_config = False
    """The call, the graph or LangChain gave it a config of its own."""
    _config: Config | None = None

    # With a saver

    stateful = False
    """It is a subgraph whose state carries over from call to call."""
    addressed: Mapping[str, str] = {}
    """The checkpoint that the call names, for each namespace."""
    answers: Answers | None = None
    reentry: Reentry | None = None
    rewind: Rewind | None = None

    def __init__(self, executor: NodeExecutor, output_keys: frozenset[str] = frozenset()) -> None:
        self.executor = executor
        self.name = ""
        self.input: Any = None
        self.store: BaseStore | None = None
        self.cache = self.saver = self.claim = self.loop = self.lent_loop = None
        self.is_async = False
        self.journal: StepJournal | None = None
        self.control: RunControl | None = None
        self.watch: Reporter | None = None
        """Reports to LangChain's callbacks, if there are any."""
        self.tasks: Sequence[StepTask] = ()
        """The open step's tasks, in write order, once it has begun."""
        self.variables = copy_context()
        """What each task gets a copy of."""
        self.values = executor.layout.initial()
        self.ready: Targets = executor.start.alone
        self.sends: Sequence[Send] = ()
        self.joins = Joins() if executor.has_joins else None
        self.step = -1
        """The number of the last checkpoint, stored or not."""
        self.stop = DEFAULT_RECURSION_LIMIT
        """The last step that this call may commit."""
        self.output_keys = output_keys
        self.has_output = False
        self.last_output: Values | None = None
        """The values when an output key was last written, if some have expired since."""
        self.interrupts: tuple[Interrupt, ...] = ()
        self.halted = False
        """A task of the open step has paused, or has a command for the parent graph."""
        self.plain = True
        self.attended = False
        """More than the journal has a part in its steps: they go through `open_step` and `close_step`."""

    def attend(self) -> None:
        """Have the steps from now on look at what has changed."""
        self.attended, self.plain = True, False

    def cancel(self) -> None:
        self.attend()
        super().cancel()

    def use_async(self) -> None:
        self.is_async = True

    def is_due_to_yield(self) -> bool:
        return self.step % STEPS_PER_TURN == STEPS_PER_TURN - 2

    async def let_others_run(self) -> None:
        if self.is_on_loop():
            await signal(None)

    def tickets(self) -> list[Ticket]:
        """One for each task of the open step, in write order."""
        step, values = self.step + 1, self.values
        tickets: list[Ticket] = []
        for node in self.ready:
            read = node.read
            input = read(values) if read else node.input_for(self)
            tickets.append([self, node, input, step, None, None, None])
        if self.sends:
            nodes = self.executor.nodes
            for index, send in enumerate(self.sends):
                tickets.append([self, nodes[send.node], send.arg, step, index, None, None])
        return tickets

    def stored_values(self) -> Values:
        return self.values

    def redeem(self, ticket: Ticket) -> StepTask:
        """The ticket's task. Threads that race for it all get the first one made."""
        if len(ticket) == TASK:
            task = StepTask(self, ticket[NODE], ticket[INPUT], ticket[STEP], ticket[INDEX])
            if ticket[BEGAN] is not None:
                task.strand, task.started_at, task.began = ticket[BEGAN]
            ticket.append(task)
        return ticket[TASK]  # type: ignore[no-any-return]

    def plan(self) -> list[StepTask]:
        """The open step's tasks, in write order."""
        if len(self.ready) == 1 and not self.sends and (read := self.ready[0].read) is not None:
            return [StepTask(self, self.ready[0], read(self.values), self.step + 1)]
        tasks = []
        for _, node, input, step, index, _, _ in self.tickets():
            tasks.append(task := StepTask(self, node, input, step, index))
            if index is not None and (timeout := self.sends[index].timeout) is not None:
                task.timeout = timeout
        return tasks

    def commit(self, tasks: Sequence[StepTask]) -> Values:
        """Apply the results of `tasks`, all or none, and move the frontier. Returns the keys that changed."""
        if self.halted:
            raise halt_of(tasks)
        if len(tasks) != 1:
            return self._gather(tasks)
        task = tasks[0]
        changes = task.changes
        if changes is None:
            changes = self.executor.reducers.fold(self, (task.writes,))
        self.sends = task.sends
        self.advance(changes, task.invoker.alone, task.goto)
        return changes

    def _gather(self, tasks: Sequence[StepTask]) -> Values:
        writes: list[Collection[Write]] = []
        sends: list[Send] = []
        routes: list[Targets] = [()]
        for task in tasks:
            writes.append(task.writes)
            if task.goto != routes[-1]:
                routes.append(task.goto)
            if task.sends:
                sends += task.sends
        return self.commit_all(writes, routes, sends, map(_invoker_of, tasks))

    def commit_all(
        self,
        writes: Iterable[Iterable[Write]],
        routes: list[Targets],
        sends: Sequence[Send],
        ran: Iterable[StepNode],
    ) -> Values:
        """`commit`, given what the tasks left. The first of the `routes` is empty."""
        changes = self.executor.reducers.fold(self, writes)
        self.sends = sends
        self.advance(changes, ran, routes[-1] if len(routes) < 3 else in_write_order(chain(*routes)))
        return changes

    def advance(self, changes: Values, ran: Iterable[StepNode], ready: Targets) -> None:
        """End the step in which nodes `ran`, made `changes` and triggered `ready`."""
        if self.executor.has_expiry:
            self._apply_with_expiry(changes)
        else:
            values = self.values
            size = len(values)
            values |= changes
            if len(values) != size and len(values) > 1:
                self.values = self.executor.reducers.ordered(values)
        if not self.has_output:
            self.has_output = not self.output_keys.isdisjoint(changes)
        if self.joins is not None:
            if self.joins.due:
                self.joins.use_up()
            ready = self.joins.advance(ready, ran, self.executor.nodes)
        self.ready = ready
        self.step += 1

    def _apply_with_expiry(self, changes: Values) -> None:
        if not self.output_keys.isdisjoint(changes):
            self.last_output = None
        elif self.last_output is None:
            self.last_output = self.values
        self.values = self.executor.reducers.applied(self.values, changes)

    def previewed(self, writes: Sequence[Write]) -> Values | None:
        """The state with the writes of an open step's finished tasks; None if they do not apply together."""
        reducers = self.executor.reducers
        try:
            changes = reducers.fold(self, (writes,), preview=True)
        except Exception:  # The commit reports it, once the step gets that far.
            return None
        return reducers.applied(self.values, changes)

    def next_names(self) -> list[str]:
        """The nodes of the open step's tasks, those of Sends first."""
        if len(self.ready) == 1 and not self.sends:
            return [self.ready[0].name]
        return [*map(_node_of, self.sends), *map(_name_of, self.ready)]

    def merger(self, key: str) -> Callable[..., tuple[list[Any], int]]:
        mergers = self._shared("_mergers", dict)
        if key not in mergers:
            mergers[key] = self.executor.reducers.conversations[key].merger()
        return mergers[key]  # type: ignore[no-any-return]

    # What tasks ask of their run

    @property
    def config(self) -> Config:
        if self._config is None:
            self._config = inherited_config(self.parent) | {"recursion_limit": self.recursion_limit}
        return self._config

    @config.setter
    def config(self, config: Config) -> None:
        self._config = config

    @on_first_use
    def task_config(self) -> Config:
        return shared_by_tasks(self.config)

    @on_first_use
    def _id_stem(self) -> str:
        """A subgraph's follows from its parent's id, so that its questions keep theirs across a resume."""
        if self.parent is not None:
            return self.parent.id[:24]
        digits = os.urandom(10).hex()
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:]}-"

    def checkpoint_id(self, step: int) -> str:
        """The id of the checkpoint that `step` starts from, which is made up if there is no saver."""
        if self.writer is not None:
            return self.writer.checkpoint_id  # type: ignore[no-any-return]
        return f"{self._id_stem}{step:012x}"

    def take_answer(self, task: Task, interrupt_id: str) -> Any:
        answer = None if self.answers is None else self.answers.take(task, interrupt_id)
        return super().take_answer(task, interrupt_id) if answer is None else answer

    def use_up_answer(self, interrupt_id: str) -> None:
        """Note that a task has the answer from its own record, so that it is not handed out again."""
        for answers in self.answers_around():
            answers.use_up(interrupt_id)

    def answers_around(self) -> Iterator[Answers]:
        """This run's answers, and those of the runs that it is nested in."""
        run: Run | None = self
        while run is not None:
            if isinstance(run, StepRun) and run.answers is not None:
                yield run.answers
            run = None if run.parent is None else run.parent.run
