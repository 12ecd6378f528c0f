"""Hands episodes to workers, and decides what becomes of those that fail, hang or lose their worker.

The driver sends pickled tuples: the `Job`, then `("run", episodes)`, `("recall", count)` and
`("stop", position)`. A worker answers in lines of JSON, which `_Worker.hear` lists. An episode is with one
worker at a time, and is handed on only after that worker's last word, so it ends exactly once.
"""

from __future__ import annotations

import asyncio
import json
import pickle
import sys
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from wireloop.batch.episodes import Episode
from wireloop.batch.errors import EvalError
from wireloop.batch.job import Description, Job, Outcome, failure
from wireloop.batch.pool import HostGone, Link, Pool, WorkerGone
from wireloop.kernel.events import logger

TICK_SECONDS = 0.05
RESIZE_SECONDS = 1.0
GRACE_SECONDS = 1.0
"""How long an episode that is past its limit has to stop by itself, before its worker is killed."""

AHEAD_SECONDS, MAX_AHEAD = 0.25, 256
"""Short episodes wait at their worker, so that it never waits for the driver. An idle worker recalls them."""

MAX_FALSE_STARTS = 3
MAX_LOSSES = 3
"""An episode that is running each time a host is lost is taken to be the cause, as Dask itself reasons."""


@dataclass(slots=True)
class _Task:
    """An episode that has not ended yet."""

    episode: Episode
    failures: int = 0
    losses: int = 0
    company: int = sys.maxsize
    """The most episodes that its worker may hold. A suspect gets fewer and fewer, until it stands alone."""
    started: float = 0.0
    limit: float = 0.0
    stop_sent: float | None = None
    stack: str | None = None
    """Where it was when told to stop. None if the worker was too far gone to say."""


class Dispatcher:
    """Keeps a pool's workers busy until every episode has ended or `stopping` is set."""

    def __init__(
        self,
        pool: Pool,
        job: Job,
        *,
        retries: int,
        stopping: Callable[[], bool],
        plan: Callable[[Description], Iterator[Episode]],
        finish: Callable[[Episode, Outcome], None],
    ) -> None:
        self.pool, self.job, self.retries = pool, job, retries
        self.stopping, self._plan, self._finish = stopping, plan, finish
        self._description: Description | None = None
        self._fresh: Iterator[Episode] = iter(())
        self._waiting: deque[_Task] = deque()
        self._held = 0
        self._workers: set[_Worker] = set()
        self._keepers: dict[int, asyncio.Task[None]] = {}
        self._unready: set[int] = set()
        self._begun = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        chores = [self._spawn(self._resize()), self._spawn(self._tick())]
        try:
            await self._ended
        finally:
            tasks = [*chores, *self._keepers.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def pass_on_error(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._ended.done():
                self._ended.set_exception(error)

        task = asyncio.create_task(work)
        task.add_done_callback(pass_on_error)
        return task

    async def _resize(self) -> None:
        while True:
            for number in range(len(self._keepers), await self.pool.size()):
                self._unready.add(number)
                self._keepers[number] = self._spawn(self._keep(number))
            await asyncio.sleep(RESIZE_SECONDS)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            now = monotonic()
            for worker in self._workers:
                worker.enforce_limits(now)
            self.feed_all()

    async def _keep(self, number: int) -> None:
        """Keep worker `number` going by replacing it whenever it dies, unless it cannot be started."""
        false_starts = 0
        while false_starts < (MAX_FALSE_STARTS if self._begun else 1):
            try:
                worker = _Worker(self, number, await self.pool.start())
                gone = await self._employ(worker)
            except HostGone as no_host:
                gone = no_host
            if isinstance(gone, HostGone):
                self._unready.discard(number)
            else:
                false_starts = 0 if worker.description else false_starts + 1
        reason = worker.refusal or f"Worker {number} {gone} while starting."
        if not self._begun or sum(not keeper.done() for keeper in self._keepers.values()) == 1:
            raise EvalError(reason)
        logger().warning("Going on without worker %d, which cannot be started: %s", number, reason)

    async def _employ(self, worker: _Worker) -> WorkerGone:
        try:
            gone = await worker.converse()
            self._workers.discard(worker)
            self._inherit(worker, gone)
            return gone
        finally:
            await _despite_cancellation(worker.link.close())

    def welcome(self, worker: _Worker, description: Description) -> None:
        if self._description is None:
            self._description = description
            self._fresh = self._plan(description)
        elif description["digest"] != self._description["digest"]:
            raise EvalError(f"Worker {worker.number} loaded another version of the graph than the first did.")
        self._workers.add(worker)
        self._unready.discard(worker.number)
        self.feed_all()

    def feed_all(self) -> None:
        # Nothing runs until every worker has its environment, so that a broken factory spoils no results.
        self._begun = self._begun or (bool(self._workers) and not self._unready)
        for worker in sorted(self._workers, key=lambda worker: len(worker.tasks)):
            self.feed(worker)
        if self.stopping() or (
            self._next() is None and any(worker.has_free_slot for worker in self._workers)
        ):
            for worker in self._workers:
                worker.recall(everything=self.stopping())
        self._check_end()

    def feed(self, worker: _Worker) -> None:
        if not self._begun or self.stopping():
            return
        room, handed = worker.room(), list[_Task]()
        while (task := self._next()) and len(worker.tasks) + len(handed) < (room := min(room, task.company)):
            handed.append(self._waiting.popleft())
        if handed:
            self._held += len(handed)
            worker.hand(handed)
        elif not self._held:
            self._check_end()

    def _next(self) -> _Task | None:
        if not self._waiting and (episode := next(self._fresh, None)):
            self._waiting.append(_Task(episode))
        return self._waiting[0] if self._waiting else None

    def _check_end(self) -> None:
        if (
            not self._held
            and not self._ended.done()
            and (self.stopping() or (self._begun and not self._next()))
        ):
            self._ended.set_result(None)

    def requeue(self, task: _Task) -> None:
        self._held -= 1
        self._waiting.appendleft(task)

    def conclude(self, task: _Task, worker: _Worker, outcome: Outcome) -> None:
        """Take the outcome of one attempt: try again, or end the episode."""
        if "cause" in outcome and task.failures < self.retries:
            task.failures += 1
            self.requeue(task)
            return
        self._held -= 1
        outcome["worker_id"] = worker.number
        outcome["attempts"] = task.failures + 1
        self._finish(task.episode, outcome)

    def _inherit(self, worker: _Worker, gone: WorkerGone) -> None:
        """Blame a dead worker's episodes only on evidence; the others go back without spending a retry."""
        running, now = worker.running, monotonic()
        is_explained = worker.was_killed and any(task.stack is not None for task in running.values())
        for position, task in reversed(worker.tasks.items()):
            is_alone = len(running) == 1
            if position not in running:
                blame = None
            elif isinstance(gone, HostGone):
                task.losses += 1
                blame = failure("crash", f"Its worker {gone}.") if task.losses >= MAX_LOSSES else None
            elif worker.was_killed and task.stop_sent and (task.stack is not None or is_alone):
                blame = failure(
                    "timeout", f"No result after {task.limit:g} s; its worker was killed.", task.stack
                )
            elif is_alone and not worker.was_killed:
                blame = failure("crash", f"Its worker {gone}.")
            else:
                blame = None
                if not is_explained:
                    task.company = max(1, len(running) // 2)
            if blame is None:
                self.requeue(task)
            else:
                blame["elapsed_sec"] = round(now - task.started, 6)
                self.conclude(task, worker, blame)
        self.feed_all()


class _Worker:
    """The driver's view of one worker process."""

    def __init__(self, dispatcher: Dispatcher, number: int, link: Link) -> None:
        self._dispatcher, self.number, self.link = dispatcher, number, link
        self._slots = dispatcher.job.slots
        self.tasks: dict[int, _Task] = {}
        self.running: dict[int, _Task] = {}
        self._suspects: dict[int, int] = {}
        self._pace: float | None = None
        self._is_recalling = self.was_killed = False
        self.description: Description | None = None
        self.refusal: str | None = None

    @property
    def has_free_slot(self) -> bool:
        return len(self.tasks) < self._slots and not self.was_killed

    async def converse(self) -> WorkerGone:
        self._say(replace(self._dispatcher.job, worker=self.number))
        unread = bytearray()
        try:
            while True:
                data = await self.link.receive()
                unread += data
                if b"\n" in data:
                    *lines, unread = unread.split(b"\n")
                    for message in json.loads(b"[%b]" % b",".join(lines)):
                        self.hear(message)
                    self._dispatcher.feed(self)
        except WorkerGone as gone:
            return gone

    def hear(self, message: list[Any]) -> None:
        match message:
            case "started", position, limit:
                task = self.running[position] = self.tasks[position]
                task.started, task.limit, task.stop_sent, task.stack = monotonic(), limit, None, None
            case "ended", position, outcome:
                elapsed = outcome["elapsed_sec"]
                self._pace = elapsed if self._pace is None else 0.8 * self._pace + 0.2 * elapsed
                del self.running[position]
                self._dispatcher.conclude(self._take_back(position), self, outcome)
            case "limited", position, limit:
                self.running[position].limit = limit
            case "stopping", position, stack:
                if position in self.running:
                    self.running[position].stack = stack
            case "returned", positions:
                self._is_recalling = False
                for position in positions:
                    self._dispatcher.requeue(self._take_back(position))
                self._dispatcher.feed_all()
            case "ready", description:
                self.description = description
                self._dispatcher.welcome(self, description)
            case "refused", reason:
                self.refusal = reason

    def room(self) -> int:
        """How many episodes it should hold now."""
        if self.was_killed:
            return 0
        ahead = 0
        if self._pace is not None:
            ahead = min(MAX_AHEAD, int(AHEAD_SECONDS * self._slots / max(self._pace, 1e-6)))
        if len(self.tasks) > self._slots + ahead // 2:
            return 0  # Fewer and larger messages.
        return min([self._slots + ahead, *self._suspects.values()])

    def hand(self, tasks: list[_Task]) -> None:
        for task in tasks:
            self.tasks[task.episode.position] = task
            if task.company < sys.maxsize:
                self._suspects[task.episode.position] = task.company
        self._say(("run", [(task.episode.position, task.episode.payload) for task in tasks]))

    def recall(self, *, everything: bool) -> None:
        """Ask for the episodes that wait here: all, or half of them to share with an idle worker."""
        queued = len(self.tasks) - self._slots
        if queued > 0 and not self._is_recalling:
            self._is_recalling = True
            self._say(("recall", len(self.tasks) if everything else (queued + 1) // 2))

    def enforce_limits(self, now: float) -> None:
        for position, task in self.running.items():
            if task.stop_sent is None:
                if now > task.started + task.limit:
                    task.stop_sent = now
                    self._say(("stop", position))
            elif now > task.stop_sent + GRACE_SECONDS and not self.was_killed:
                self.was_killed = True
                self.link.kill()

    def _take_back(self, position: int) -> _Task:
        self._suspects.pop(position, None)
        return self.tasks.pop(position)

    def _say(self, message: object) -> None:
        self.link.send(pickle.dumps(message))


async def _despite_cancellation(work: Coroutine[Any, Any, None]) -> None:
    """Finish `work` even if this task is cancelled meanwhile; a second cancellation does end it."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
