"""A worker process: its slots, and its half of the conversation that `dispatch` describes."""

from __future__ import annotations

import faulthandler
import itertools
import json
import os
import pickle
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from typing import Any, BinaryIO

from wireloop.batch.job import Description, Job
from wireloop.batch.lifetime import end_with_driver
from wireloop.batch.slot import Slot, Subject, explain
from wireloop.kernel.events import logger

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def main() -> None:
    end_with_driver()
    orders, answers = _take_standard_streams()
    faulthandler.enable()
    logger().addFilter(lambda record: next(_tally(record.getMessage())) == 0)
    try:
        job = pickle.load(orders)
    except EOFError:
        return
    _Worker(job, orders, answers).run()


@lru_cache(maxsize=256)
def _tally(message: str) -> Iterator[int]:
    """Counts a warning's repeats. What every episode causes is logged once, not a thousand times."""
    return itertools.count()


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes to the driver to ourselves: what a node prints goes to standard error."""
    orders, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return orders, answers


class _Worker:
    def __init__(self, job: Job, orders: BinaryIO, answers: BinaryIO) -> None:
        self._job, self._orders, self._answers = job, orders, answers
        self._answering = threading.Lock()
        self._changed = threading.Condition()
        self._queue: deque[tuple[int, bytes]] = deque()
        self._running: dict[int, tuple[threading.Event, int]] = {}
        self._descriptions: list[Description] = []
        self._is_ending = False

    def run(self) -> None:
        try:
            subject = Subject(self._job)
        except BaseException as error:
            self._refuse(explain(error))
            return
        threading.Thread(target=self._listen, daemon=True).start()
        others = [threading.Thread(target=self._serve, args=(subject, n)) for n in range(1, self._job.slots)]
        for thread in others:
            thread.start()
        self._serve(subject, 0)  # On the main thread, which some simulators insist on.
        for thread in others:
            thread.join()

    def _serve(self, subject: Subject, number: int) -> None:
        """One slot's whole life, on one thread: build its resources, run episodes, close them."""
        try:
            with closing(Slot(subject, self._job.worker * self._job.slots + number)) as slot:
                self._report_ready(slot.open())
                self._run_episodes(slot)
        except BaseException as error:
            if self._is_ending:
                raise
            self._refuse(f"Worker {self._job.worker} cannot set up its environment. {explain(error)}")

    def _report_ready(self, description: Description) -> None:
        with self._changed:
            self._descriptions.append(description)
            if len(self._descriptions) == self._job.slots:
                self._say(("ready", description))

    def _run_episodes(self, slot: Slot) -> None:
        ended: list[tuple[Any, ...]] = []
        stop, thread = threading.Event(), threading.get_ident()
        while True:
            with self._changed:
                if ended and not self._queue and not self._is_ending:
                    self._say(ended.pop())
                while not self._queue and not self._is_ending:
                    self._changed.wait()
                if self._is_ending:
                    return
                position, payload = self._queue.popleft()
                stop.clear()
                self._running[position] = stop, thread
                # Said before it runs, so that the driver knows whom to suspect if this process dies.
                self._say(*ended, ("started", position, slot.time_limit()))
            outcome = slot.run(position, payload, stop, lambda limit: self._say(("limited", position, limit)))  # noqa: B023
            ended = [("ended", position, outcome)]
            del self._running[position]

    def _listen(self) -> None:
        while True:
            try:
                order = pickle.load(self._orders)
            except (EOFError, pickle.UnpicklingError):
                self._end()
                return
            with self._changed:
                self._obey(order)

    def _obey(self, order: tuple[Any, ...]) -> None:
        match order:
            case "run", episodes:
                self._queue.extend(episodes)
                self._changed.notify(len(episodes))
            case "recall", count:
                self._say(("returned", [self._queue.pop()[0] for _ in range(min(count, len(self._queue)))]))
            case "stop", position if running := self._running.get(position):
                stop, thread = running
                stack = traceback.format_stack(sys._current_frames()[thread], limit=8)
                self._say(("stopping", position, "It was here when its time ran out:\n" + "".join(stack)))
                stop.set()

    def _refuse(self, reason: str) -> None:
        self._say(("refused", reason))
        self._end()

    def _end(self) -> None:
        with self._changed:
            self._is_ending = True
            for stop, _ in list(self._running.values()):
                stop.set()
            self._changed.notify_all()

    def _say(self, *messages: tuple[Any, ...]) -> None:
        data = "".join([_encode(message) + "\n" for message in messages]).encode()
        with self._answering:
            try:
                self._answers.write(data)
                self._answers.flush()
            except BrokenPipeError:
                pass  # The driver has gone, as `_listen` is about to find.
