"""The asyncio side of the driver: async callers, and a loop for async nodes under a sync caller."""

from __future__ import annotations

import asyncio
import weakref
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread, local
from typing import TYPE_CHECKING, Any, TypeVar

from wireloop import workers
from wireloop.errors import RunCancelled
from wireloop.forking import after_fork
from wireloop.kernel.ctrl_c import ctrl_c_deferred
from wireloop.kernel.driver import STOPS, SWITCH, Steps, advance, relay
from wireloop.kernel.trips import Trip, departures_to
from wireloop.kernel.waiting import ThreadWaiter, outlast, settle
from wireloop.workers import Outcome

if TYPE_CHECKING:
    from wireloop.kernel.run import Run

T = TypeVar("T")

# How long a cancelled call waits for its thread before it takes the node there to be blocking.
GRACE_SECONDS = 0.05


async def drive_async(
    steps: Steps[T],
    run: Run,
    *,
    pinned: bool = False,
    lane: bool = False,
    worker: workers.Worker | None = None,
    threads: asyncio.Semaphore | None = None,
) -> T:
    """Run `steps` to its end for an async caller.

    With `pinned`, every stay off the loop is on one `worker`, and a cancelled call waits for it.
    A `lane` is one strand of a run: cancelling it leaves the run going. Lanes that share `threads` wait for
    one of those before they leave the loop.
    """
    loop = run.loop = asyncio.get_running_loop()
    cancelled = untold = queue = None
    try:
        while (result := await relay(steps, None, untold, STOPS)) is SWITCH:
            if threads is not None:
                try:
                    await threads.acquire()
                except asyncio.CancelledError as error:
                    cancelled = untold = error
                    continue
            trip, untold = Trip(loop, partial(copy_context().run, advance, steps)), None
            if queue is None and not pinned and run.saver is not None and run.saver.blocking:
                queue = departures_to(run.saver, loop)
            if queue is None:
                borrowed, worker = worker or workers.borrow(), None
                borrowed.submit(trip.job, trip.end, keep=pinned)
            else:
                queue.add(trip)
            try:
                await trip.back
            except asyncio.CancelledError as error:
                is_unopened = cancelled is None and run.saver is not None and run.claim is None
                # A pinned run that knows already is shutting its nodes down, and is left to finish.
                cancelled, untold = error, None if pinned and run.cancelled else error
                if queue is not None:
                    if not lane:
                        run.cancel()
                    if is_unopened and queue.withdraw(trip):  # It has nothing to store or to free.
                        continue
                    queue.hurry(trip)
                await (
                    _wait_for_pinned(trip, steps, run, borrowed) if pinned else _wind_down(trip, run, lane)
                )
            finally:
                if threads is not None:
                    threads.release()
                if queue is not None:
                    queue.remove(trip)
            worker = borrowed if pinned else None
            assert trip.outcome is not None
            if untold is not None and trip.outcome.value is not SWITCH:
                raise untold
            if (result := trip.outcome.unwrap()) is not SWITCH:
                break
        if pinned and cancelled is not None:
            raise cancelled
        return result  # type: ignore[no-any-return]
    except RunCancelled:
        raise cancelled or asyncio.CancelledError from None
    finally:
        if worker is not None:
            worker.release()


async def _wait_for_pinned(trip: Trip, steps: Steps[Any], run: Run, worker: workers.Worker) -> None:
    """A caller that is cancelled again, as in an anyio scope, may go: the run then winds down alone."""

    def carry_on(_: Outcome) -> None:
        loop = run.event_loop()
        if trip.outcome and trip.outcome.value is SWITCH and not loop.is_closed():
            asyncio.run_coroutine_threadsafe(drive_async(steps, run, pinned=True, worker=worker), loop)
        else:
            worker.release()

    run.cancel()
    try:
        await trip.ends_within(None)
    except asyncio.CancelledError:
        worker.submit(bool, carry_on, keep=True)  # An empty job, which the worker gets to after the trip.
        raise


async def _wind_down(trip: Trip, run: Run, lane: bool) -> None:
    """After a cancellation, wait for the thread, or leave a blocking node behind and raise."""
    if not lane:
        run.cancel()
    loop = run.event_loop()
    while trip.outcome is None:
        await outlast(loop.create_task(trip.ends_within(GRACE_SECONDS)))
        if run.cancelled and trip.outcome is None:
            run.abandoned = True
            if not lane:
                await outlast(loop.run_in_executor(None, run.release))
            raise asyncio.CancelledError


class LentLoop:
    """An event loop on a thread of its own, for the sync runs of one calling thread.

    It lasts as long as that thread, so an async client made in one run is still usable in the next.
    """

    def __init__(self, home: list[LentLoop]) -> None:
        started: SimpleQueue[asyncio.Future[None]] = SimpleQueue()

        async def serve() -> None:
            started.put(retired := asyncio.get_running_loop().create_future())
            await retired

        self._thread = Thread(target=asyncio.run, args=(serve(),), name="wireloop-loop", daemon=True)
        self._thread.start()
        retired = started.get()
        self.loop = retired.get_loop()
        self._home = weakref.ref(home)
        self._retire = weakref.finalize(self, settle, retired)
        self._retire.atexit = False

    def give_back(self, *, retire: bool) -> None:
        if retire:
            self._retire()
            self._thread.join()
        elif (home := self._home()) is not None:
            home.append(self)


class _IdleLoops(list[LentLoop]):
    """A plain list cannot be referred to weakly."""


_of_this_thread = local()
_lending = Lock()
after_fork(lambda: vars(_of_this_thread).clear())


def lend_loop(run: Run) -> asyncio.AbstractEventLoop:
    with ctrl_c_deferred(), _lending:
        if run.loop is None:
            idle = vars(_of_this_thread).setdefault("idle", _IdleLoops())
            run.lent_loop = idle.pop() if idle else LentLoop(idle)
            run.loop = run.lent_loop.loop
        return run.loop


class _Visit:
    """A coroutine's stay on the loop. Wherever Ctrl-C strikes `outcome`, calling it again is safe."""

    def __init__(self, steps: Steps[Any], run: Run) -> None:
        self._steps, self._run = steps, run
        self._has_begun = False
        self._outcome: Outcome | None = None
        self._waiter = ThreadWaiter()

    def outcome(self) -> Outcome:
        self._run.event_loop().call_soon_threadsafe(self._begin)
        while self._outcome is None:
            # A signal that lands just before a wait does not end it, so no wait is long.
            self._waiter.block(GRACE_SECONDS)
        return self._outcome

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._task = asyncio.create_task(self._stay())  # The loop itself holds a task only weakly.

    async def _stay(self) -> None:
        try:
            with self._run.cancelling(asyncio.current_task()):
                self._outcome = Outcome(await relay(self._steps, until=STOPS))
        except BaseException as error:
            self._outcome = Outcome(error=error)
        del self._task
        self._waiter.wake()


def visit_loop(steps: Steps[Any], run: Run) -> Any:
    """Finish `steps`, which wants the loop, for a sync caller: this thread waits while it is away."""
    pressed: KeyboardInterrupt | None = None
    try:
        while True:
            visit = _Visit(steps, run)
            try:
                outcome = visit.outcome()
            except KeyboardInterrupt as error:
                pressed = error
                run.cancel()
                outcome = visit.outcome()
            if (result := outcome.unwrap()) is not SWITCH or (result := advance(steps)) is not SWITCH:
                return result
    finally:
        if pressed is not None:
            raise pressed from None
