"""Runs independent nodes ahead of their turn, and hands each result to the scheduler when its turn comes.

The scheduler's order, and so every result and event, is what it would be without this module. As with a
fan-out, quick nodes are not worth a thread: the lookahead dozes until a firing holds the queue up, and
meanwhile the scheduler knows nothing of it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Coroutine
from itertools import chain
from sys import maxsize
from threading import RLock
from time import monotonic
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.control import GraphIn, NullSource
from wireloop.dataflow.firing import Firing
from wireloop.dataflow.forecast import Forecast, final_at_the_front
from wireloop.kernel import monitor
from wireloop.kernel.ctrl_c import ctrl_c_deferred
from wireloop.kernel.driver import relay, signal
from wireloop.kernel.hooks import hooks_for_node
from wireloop.kernel.overlap import MAX_THREADS, Overlap

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.plan import PlannedNode
    from wireloop.dataflow.run import FlowRun
    from wireloop.kernel.events import RunEvent

_WAITS_FOR_TURN = object()
_LIVE_EVENTS = frozenset({"node_ahead", "token", "model_start", "model_end", "tool_start", "tool_end"})
"""They are about the clock, not the order, and so are not held back."""
_CREDIT_PER_FIRING = 32
"""How many nodes may be looked at, on average, for each firing. It keeps the time of a run linear."""
_ALERT_SECONDS = 0.02
"""How long the lookahead stays awake after a slow firing."""


class EarlyFiring(Firing):
    """A firing that another thread or task begins. Its events are held back until its turn."""

    is_early = True
    is_dropped = False
    """The run has been aborted, so its turn will never come."""
    done = False
    result: Values | None = None
    error: BaseException | None = None
    rest: Coroutine[Any, Any, Values] | None = None
    """What is left of it, if it has got to something that must wait for its turn."""
    is_usable = False
    """It succeeded before its turn, and is in the journal, so others may build on it."""

    def __init__(self, run: FlowRun, node: PlannedNode, inputs: Values) -> None:
        super().__init__(run, node, inputs)
        self._held: list[RunEvent] | None = []
        self._holding = RLock()

    def publish(self, event: RunEvent) -> None:
        with self._holding:
            if self._held is None or event.kind in _LIVE_EVENTS:
                self.run.publish(event)
            else:
                self._held.append(event)

    def release_events(self) -> None:
        with self._holding:
            held, self._held = self._held or [], None
            for event in held:
                self.run.publish(event)

    async def wait_to_retry(self, seconds: float) -> bool:
        return not await self.run.wait(lambda: self.is_dropped, seconds)

    async def wait_for_turn(self) -> None:
        if self.rest is None:
            await signal(_WAITS_FOR_TURN)


class Lookahead:
    def __init__(self, run: FlowRun) -> None:
        self._run = run
        self._limit = run.options.get("max_concurrency")
        self._overlap = Overlap(run, self._work, self._limit)
        self._nested_threads: set[EarlyFiring] = (
            set() if run.outermost is None else run.outermost._shared("_nested_threads", set)
        )
        """The sync firings that nested runs have under way. Their widths multiply: one bound for all."""
        self._lock = RLock()
        """Guards all below. The scheduler and each firing that finishes move the forecast on."""
        self._early: dict[PlannedNode, deque[EarlyFiring]] = {}
        """Each node's next firings that have been started, in order."""
        self._forecast: Forecast | None = None
        self._routed: dict[PlannedNode, list[Values]] = {}
        """The results that the scheduler has had since the forecast was made."""
        self._is_stale = True
        self._credit = self._most_credit = _CREDIT_PER_FIRING * len(run.plan.nodes)
        self._current: PlannedNode | None = None
        self._current_result: Values = {}
        self._is_closed = self._is_cancelled = False
        self._fatal: BaseException | None = None
        """Such as SystemExit, which must not be lost for want of a turn."""
        self._began_unseen = False
        """The current firing began before the lookahead woke, and so is the scheduler's own."""
        self._advanced_at = self._held_up_at = 0.0
        monitor.watch(self)
        if run.plan.overlaps_async:  # A Task is cheap, so wake as soon as the loop has time to spare.
            run.event_loop().call_soon_threadsafe(self._use_idle_loop)

    # The monitor's side

    @property
    def waiting(self) -> range:
        """Shrinks by one with each firing."""
        return range(self._run.firings, maxsize)

    def widen(self) -> None:
        """The queue is held up: start what can run beside the present firing, and beside those to come."""
        if not self._lock.acquire(blocking=False):
            return  # The monitor serves all runs, so it waits for none. It will call again.
        try:
            run = self._run
            if self._is_closed or run.has_ended or (run.outermost or run).runaway:
                monitor.unwatch(self)
            elif self._current is None and not self._lacks_threads():
                self._advanced_at = self._held_up_at = monotonic()
                # In this order: if a node is still being called, the scheduler will come to `fired` next.
                run.lookahead, run.attended = self, True
                if (node := run.calling) is not None:
                    self._join(node)
        finally:
            self._lock.release()

    def _lacks_threads(self) -> bool:
        """A run then starts none of its nodes rather than some, as they may wait for each other."""
        return len(self._nested_threads) >= MAX_THREADS and (
            self._run.is_recursive or self._run.plan.overlaps_sync
        )

    def _use_idle_loop(self) -> None:
        if self._run.is_yielding and not self._is_closed:
            self._run.event_loop().call_soon(self._use_idle_loop)
        else:
            self.widen()

    def _join(self, node: PlannedNode) -> None:
        monitor.unwatch(self)
        self._current, self._began_unseen = node, True
        if self._limit and node.independent:
            self._overlap.set_limit(self._limit - 1)
        self._look_beyond(node)

    # The scheduler's side

    def advance(self, node: PlannedNode) -> None:
        """It is the turn of `node`. Start all that can run beside it."""
        with self._lock:
            previous, self._current = self._current, node
            if previous is None:
                monitor.unwatch(self)
            else:
                self._take_in(previous, self._current_result)
            self._run.direct = self._run.place = None  # The node may have been started early.
            if not (node.is_control or self._dozes_off()):
                self._look_beyond(node)

    def fired(self, result: Values) -> None:
        """Nothing may build on it before the next `advance`, by when the journal has it."""
        with self._lock:
            self._current_result = result
            if self._began_unseen:
                self._began_unseen = False
                self._overlap.set_limit(self._limit, on_loop=self._run.is_on_loop())

    def claim(self, node: PlannedNode) -> EarlyFiring | None:
        """The firing whose turn it is, if it was started early."""
        with self._lock:
            if node not in self._early:
                return None
            task = self._early[node][0]
            task.is_early = False
            return task

    async def finish(self, task: EarlyFiring) -> Values:
        task.release_events()
        if not task.done:
            await self._run.wait(lambda: task.done)
        if task.rest is not None:
            return await relay(task.rest)  # type: ignore[no-any-return]
        await self._run.deliver_events()
        if task.error is not None:
            raise task.error
        assert task.result is not None
        return task.result

    async def close(self, *, cancel: bool) -> None:
        """Start nothing more, and wait for what runs; with `cancel`, async nodes are cancelled first."""
        with self._lock:
            self._is_closed, self._is_cancelled = True, cancel
            self._run.lookahead = None
            monitor.unwatch(self)
            for task in chain.from_iterable(self._early.values()):
                task.is_dropped = cancel
        if cancel:
            self._run.wake()
            self._overlap.cancel()
        await self._run.wait(lambda: not self._overlap.lanes, cancellable=not cancel)
        for task in chain.from_iterable(self._early.values()):
            self._nested_threads.discard(task)
            if task.rest is not None:
                task.rest.close()
        self._early.clear()
        self._run.lookout = None
        fatal, self._fatal = self._fatal, None
        if fatal is not None:
            raise fatal

    # The forecast

    def _dozes_off(self) -> bool:
        before, now = self._advanced_at, monotonic()
        self._advanced_at = now
        if now - before > monitor.TICK_SECONDS:
            self._held_up_at = now
        if self._early or (now - self._held_up_at < _ALERT_SECONDS and not self._lacks_threads()):
            return False
        self._current, self._is_stale, self._forecast = None, True, None
        self._run.lookahead = None
        self._run.update_attended()
        self._run.update_direct()
        monitor.watch(self)
        return True

    @property
    def _counts_current(self) -> bool:
        """Whether the current firing is started like an early one, to count towards a limit."""
        return self._limit is not None and not self._began_unseen

    def _look_beyond(self, node: PlannedNode) -> None:
        flow = self._run.flow
        if self._counts_current and node not in self._early and (flow.queue or self._early):
            self._start_front([node])
        if self._is_stale and flow.queue and self._credit > 0:
            self._make_forecast([*flow.passed_over, node, *flow.queue])

    def _make_forecast(self, queue: list[PlannedNode]) -> None:
        self._forecast = forecast = Forecast(self._run.plan, self._run.flow, queue)
        self._routed, self._is_stale = {}, False
        self._credit -= len(forecast) + len(queue)
        self._start_front(queue)
        self._follow(list(forecast.turns))

    def _start_front(self, queue: list[PlannedNode]) -> None:
        for node, inputs in final_at_the_front(self._run.flow, queue):
            if node not in self._early and (node is not self._current or self._counts_current):
                self._start(node, inputs)

    def _take_in(self, node: PlannedNode, result: Values) -> None:
        if (tasks := self._early.get(node)) is not None:
            tasks.popleft()
            if not tasks:
                del self._early[node]
        self._credit = min(self._credit + _CREDIT_PER_FIRING, self._most_credit)
        if self._forecast is None:
            return
        results = self._routed.setdefault(node, [])
        results.append(result)
        if len(results) <= len(self._forecast.turns.get(node, ())):
            self._follow([node])
        elif node in self._run.plan.before_independents:
            self._is_stale = True
        if self._is_stale and not self._early:
            self._forecast = None

    def _follow(self, nodes: list[PlannedNode]) -> None:
        """Start the next turn of each of `nodes`, and go on downstream from those that are finished."""
        forecast = self._forecast
        for node in nodes:
            while forecast is not None and (turn := forecast.next_turn(node)) is not None:
                routed, early = self._routed.get(node, []), self._early.get(node, ())
                place = turn.number - len(routed)
                if place < 0:
                    result = routed[turn.number]
                elif place < len(early) and early[place].is_usable:
                    result = early[place].result or {}
                elif node.cls in (GraphIn, NullSource) and not self._is_hooked(node):
                    result = turn.inputs if node.cls is GraphIn else {"value": None}
                else:
                    if place == len(early) and self._is_free(node):
                        self._start(node, turn.inputs)
                    break
                nodes += forecast.learn(turn, result)

    def _is_free(self, node: PlannedNode) -> bool:
        """Whether the node may begin its next firing, which would change its state."""
        if node not in self._early:
            return node.independent and node is not self._current
        return self._run.journal is None or self._early[node][-1].is_durable

    def _is_hooked(self, node: PlannedNode) -> bool:
        return bool(node.invoker.hooks or hooks_for_node(self._run.hooks, node.flat.type, node.id))

    # The early firings

    def _start(self, node: PlannedNode, inputs: Values) -> None:
        run = self._run
        if self._is_hooked(node):
            return
        if not self._may_start():
            self._is_stale = True
            return
        task, on_loop = EarlyFiring(run, node, inputs), node.invoker.wants_loop(run.is_async)
        with ctrl_c_deferred():
            if run.outermost is not None and (run.is_recursive or not on_loop):
                self._nested_threads.add(task)
            tasks = self._early.setdefault(node, deque())
            if run.journal is not None:
                run.journal.name(task, after=tasks[-1] if tasks else None)
            tasks.append(task)
            self._overlap.start(task, on_loop=on_loop)

    def _may_start(self) -> bool:
        controls, outermost = self._run.controls, self._run.outermost
        if self._is_closed or self._run.cancelled or (outermost is not None and outermost.runaway):
            return False
        return controls is None or not (
            controls.must_hold() or controls.is_stopping or controls.steps_by_firing
        )

    async def _work(self, task: EarlyFiring) -> None:
        with self._lock:
            if task.is_early and not self._may_start():  # The limit held it back until now.
                self._withdraw(task)
                return
        task.emit("node_ahead")
        steps = task.invoker.invoke(task)
        try:
            outcome = await relay(steps, until=(_WAITS_FOR_TURN,))
        except BaseException as error:
            task.error = error
            if not (isinstance(error, Exception) or self._run.cancelled or self._is_cancelled):
                self._fatal = error
        else:
            if outcome is _WAITS_FOR_TURN:
                task.rest = steps
            else:
                task.result = outcome
        with self._lock:
            task.done = True
            self._nested_threads.discard(task)
            if task.is_early and task.result is not None and task.error_in(task.result) is None:
                task.is_usable = True
                self._follow([task.node])
            elif not task.is_early:
                self._run.wake()

    def _withdraw(self, task: EarlyFiring) -> None:
        tasks = self._early[task.node]
        tasks.remove(task)
        self._nested_threads.discard(task)
        if not tasks:
            del self._early[task.node]
        self._is_stale = True
