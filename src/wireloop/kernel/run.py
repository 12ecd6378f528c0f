"""What every run has, whichever scheduler plans it: a place to run, listeners, and a way to be cancelled."""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol
from weakref import ref

from wireloop.errors import GraphRecursionError, Issue, RunCancelled
from wireloop.kernel.driver import SWITCH, running_loop, signal
from wireloop.kernel.events import Listener, OnEvent, RunEvent, kinds_of, logger
from wireloop.kernel.waiting import LoopWaiter, ThreadWaiter, Waiter
from wireloop.lazy import on_first_use

if TYPE_CHECKING:
    import asyncio

    from wireloop.cache.base import BaseCache
    from wireloop.kernel.hooks import Hook
    from wireloop.kernel.loops import LentLoop
    from wireloop.kernel.task import Task

NOT_RECORDED: Any = object()
MAX_DEPTH = 50
"""Of graphs that run inside each other. Each level takes over a dozen of Python's 1,000 frames."""
MAX_DEEP_RUNS, SHALLOW_DEPTH = 10_000, 4
"""A graph that calls itself from a fan-out fills memory long before it is `MAX_DEPTH` deep."""
_tallying = allocate_lock()
_unawaited = attrgetter("unawaited")


class Recorder(Protocol):
    """A scheduler's link to the journal, used at the kernel's one record-and-replay point.

    Its tasks are of that scheduler's own class.
    """

    @property
    def blocking(self) -> bool:
        """Whether `record` may wait on storage, and so must not run on the event loop."""

    def replay(self, task: Any) -> Any:
        """Return the task's recorded result; or give it its answers so far and return `NOT_RECORDED`."""

    def record(self, task: Any, result: Any, error: Exception | None) -> None:
        """Store how the task ended: its result, its error, or (a `GraphInterrupt`) its questions."""


class Run:
    """One call of a graph. Schedulers subclass it.

    Every field has its default on the class, so a run that uses no feature costs one allocation.
    """

    plain = True
    """Nothing watches, records or has cancelled this sync run, so a plain node may be called directly."""
    is_async = False
    step = 0
    parent: Task | None = None
    depth = 0
    outermost: Run | None = None
    runaway = ""
    """On the outermost run: the limit on nesting that has been passed."""
    place_in_parent: tuple[str, ...] = ()
    thread_id: str | None = None
    saver: Any = None
    claim: Any = None
    """The outermost run's hold on the thread, which nested runs share."""
    writer: Any = None
    """This run's own writer to the journal."""
    durability = "async"
    recorder: Recorder | None = None
    cache: BaseCache[Any] | None = None
    hooks: Sequence[Hook] = ()
    listeners: Sequence[Listener] = ()
    wanted: Collection[str] = frozenset()
    """The kinds of event that somebody listens to. Build no other."""
    usage: Mapping[str, int] = {}
    cancelled = False
    abandoned = False
    """The caller has left a blocking node behind: drop its result."""
    loop: asyncio.AbstractEventLoop | None = None
    lent_loop: LentLoop | None = None

    def nest_in(self, parent: Task) -> None:
        """Make this run a part of `parent`: same thread, journal, hooks, listeners and cancellation."""
        outer = parent.run
        self.go_below(parent)
        self.parent, self.place_in_parent = parent, parent.place_of_child()
        self.thread_id, self.saver, self.durability = outer.thread_id, outer.saver, outer.durability
        self.claim = outer.claim
        self.hooks = outer.hooks
        if outer.listeners:
            self.listeners = [listener for listener in outer.listeners if listener.nested]
            heard = {kind for listener in self.listeners for kind in listener.kinds}
            self.wanted = heard.intersection(outer.wanted)
        children = outer._shared("_children", set)
        children.add(ref(self, children.discard))
        self.cancelled = outer.cancelled
        self.plain = self.plain and not (self.hooks or self.listeners or self.cancelled)

    def go_below(self, parent: Task) -> None:
        """Count this run as one level deeper than `parent`'s, or refuse it."""
        top = self.outermost = parent.run.outermost or parent.run
        self.depth = parent.run.depth + 1
        if self.depth <= SHALLOW_DEPTH:
            return
        deep = top._shared("_deep_runs", set)
        deep.add(ref(self, deep.discard))
        if self.depth > MAX_DEPTH:
            top.runaway = f"Subgraphs are nested more than {MAX_DEPTH} deep"
        elif len(deep) > MAX_DEEP_RUNS:
            top.runaway = f"Over {MAX_DEEP_RUNS:,} subgraphs run at once, more than {SHALLOW_DEPTH} deep"
        if top.runaway:  # The other branches end too, rather than each going to the limit in turn.
            raise GraphRecursionError(
                f"{top.runaway}, at node '{parent.name}'. "
                "A graph that calls itself needs a condition that stops it."
            )

    def come_up(self) -> None:
        """A nested run that has ended counts towards no limit, though a result or an error may keep it."""
        if self.depth > SHALLOW_DEPTH and self.outermost is not None:
            self.outermost._shared("_deep_runs", set).discard(ref(self))

    @on_first_use
    def namespace(self) -> tuple[str, ...]:
        """The tasks that this run is inside. Their ids take a hash each, which a plain run never needs."""
        return () if self.parent is None else (*self.parent.namespace, *self.place_in_parent)

    @property
    def ns(self) -> str:
        """The namespace as the journal and a config spell it."""
        return "|".join(self.namespace)

    def use_async(self) -> None:
        self.is_async, self.plain = True, False

    def use_recorder(self, recorder: Recorder) -> None:
        self.recorder, self.plain = recorder, False

    def use_hooks(self, hooks: Sequence[Hook]) -> None:
        """Add hooks that apply to every node of this run, before the graph's own."""
        if hooks:
            self.hooks, self.plain = (*self.hooks, *hooks), False

    def take_answer(self, task: Task, interrupt_id: str) -> Any:
        """An answer, given with this call, for a question that `task.answers` lacks; else None."""
        return None if self.parent is None else self.parent.run.take_answer(task, interrupt_id)

    def stored_values(self) -> Mapping[str, Any]:
        """Its state, if the journal has that under the same keys."""
        return {}

    def release(self) -> None:
        """Free the journal's thread now. Called from another thread when the run is abandoned."""
        if self.parent is None and self.claim is not None:
            self.claim.close("cancelled", check=False)

    def end_if_abandoned(self) -> None:
        """For a run that has waited for its claim: by now a later call may have had the thread."""
        if self.abandoned:
            self.release()
            raise RunCancelled

    def _shared(self, name: str, make: Callable[[], Any]) -> Any:
        """A collection that few runs need, made on first use by whichever thread comes first."""
        try:
            return getattr(self, name)
        except AttributeError:
            return vars(self).setdefault(name, make())

    def _members(self, name: str) -> Collection[Any]:
        """A shared set as it is now. Without the GIL, only `copy` is safe while another thread adds to it."""
        members = getattr(self, name, None)
        return members.copy() if members else ()

    # Events

    def listen(self, callback: OnEvent, kinds: Collection[str] | None = None, nested: bool = True) -> None:
        """Send `callback` this run's events and its `nested` runs': of `kinds`, or of `callback.kinds`."""
        kinds = kinds_of(callback) if kinds is None else kinds
        self.listeners = (*self.listeners, Listener(callback, kinds, self, nested))
        self.wanted = {*self.wanted, *kinds}
        self.plain = False

    def emit(self, kind: str, **fields: Any) -> None:
        if kind in self.wanted:
            about = {"kind": kind, "step": self.step, "namespace": self.namespace, "run": self, **fields}
            self.publish(RunEvent(about))

    def publish(self, event: RunEvent) -> None:
        for listener in self.listeners:
            if event.kind in listener.kinds:
                listener.hear(event)

    def events_delivered(self) -> bool:
        return not any(map(_unawaited, self.listeners))

    async def deliver_events(self) -> None:
        """Wait until async callbacks have dealt with the events so far."""
        if self.loop is not None and not self.events_delivered():
            await self.wait(lambda: self.events_delivered() or self.cancelled)
            # A caller that has gone may close its loop, and nothing tells of that.
            while not (self.events_delivered() or self.loop.is_closed()):
                await self.wait(self.events_delivered, 0.05, cancellable=False)

    @property
    def warnings(self) -> list[Issue]:
        return list(getattr(self, "_warned", ()))

    def warn(self, code: str, message: str, node_id: str | None = None) -> None:
        """Log a warning and keep it for the result, once; every occurrence is an event."""
        issue = Issue(code, message, node_id)
        warned = self._shared("_warned", dict)
        if issue not in warned:
            warned[issue] = None
            logger().warning("%s", message)
        self.emit("warning", node_id=node_id, data=issue)

    def add_usage(self, counts: Mapping[str, int]) -> None:
        """Add a model call's token counts to this run and to those around it."""
        with _tallying:
            self.usage = {**self.usage, **{key: self.usage.get(key, 0) + n for key, n in counts.items()}}
        if self.parent is not None:
            self.parent.run.add_usage(counts)

    # Where the scheduler's coroutine runs; see `driver`.

    def is_on_loop(self) -> bool:
        return self.loop is not None and self.loop is running_loop()

    def event_loop(self) -> asyncio.AbstractEventLoop:
        """The caller's loop, or one lent to this sync run until it ends."""
        if self.loop is not None:
            return self.loop
        from wireloop.kernel.loops import lend_loop

        return lend_loop(self)

    async def on_loop(self) -> None:
        """Go on inside an asyncio Task, where the user's coroutines can be awaited."""
        while not self.is_on_loop():
            if self.abandoned:
                raise RunCancelled
            await signal(SWITCH)

    async def off_loop(self) -> None:
        """Go on where blocking does no harm."""
        while self.is_on_loop():  # After Ctrl-C the driver may not know which move was asked for.
            await signal(SWITCH)

    # Waiting and cancelling

    async def wait(
        self, ready: Callable[[], object], timeout: float | None = None, *, cancellable: bool = True
    ) -> bool:
        """Wait, on the loop or off it, until `ready()` after a `wake`. False if the time ran out."""
        if ready():
            return True
        deadline = None if timeout is None else monotonic() + timeout
        waiters: set[Waiter] = self._shared("_waiters", set)
        while True:
            waiter = LoopWaiter(self.event_loop()) if self.is_on_loop() else ThreadWaiter()
            waiters.add(waiter)  # Before the checks, so that no wake-up is lost.
            try:
                if ready():
                    return True
                if cancellable and self.cancelled:
                    raise RunCancelled
                left = None if deadline is None else deadline - monotonic()
                if left is not None and left <= 0:
                    return False
                await waiter.wait(left)
            finally:
                waiters.discard(waiter)

    async def sleep(self, seconds: float) -> None:
        await self.wait(bool, seconds)

    def wake(self) -> None:
        """Have every `wait` of this run and its nested runs look again. Safe from any thread."""
        for waiter in self._members("_waiters"):
            waiter.wake()
        for child in self._nested_runs():
            child.wake()

    def cancel(self) -> None:
        """Start no further node, end the waits, and cancel async work. Safe from any thread."""
        if self.cancelled:
            return
        self.cancelled, self.plain = True, False
        for strand in self._members("_strands"):
            strand.get_loop().call_soon_threadsafe(strand.cancel)
        for child in self._nested_runs():
            child.cancel()
        self.wake()

    @contextmanager
    def cancelling(self, strand: asyncio.Task[Any] | None) -> Iterator[None]:
        """While inside, `cancel` reaches this asyncio Task, which no async caller could cancel."""
        strands = self._shared("_strands", set)
        strands.add(strand)
        try:
            yield
        finally:
            strands.discard(strand)

    def _nested_runs(self) -> list[Run]:
        return [run for child in self._members("_children") if (run := child())]
