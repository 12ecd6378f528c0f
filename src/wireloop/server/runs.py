"""All the runs of one server. They are started and stopped from its event loop only."""

import asyncio
from collections.abc import Sequence
from secrets import token_hex
from typing import Any

from starlette.exceptions import HTTPException

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.kernel.hooks import Hook
from wireloop.server.board import Board
from wireloop.server.feed import Feed, Frame
from wireloop.server.frames import Narrator
from wireloop.server.live import Launch, LiveRun

MAX_LIVE_RUNS = 1000
ENDED_RUNS_KEPT = 100

NAVIGATE_STATUS = {"waiting": "paused", "stopped": "idle"}


class Runs:
    def __init__(self, saver: BaseCheckpointSaver, hooks: Sequence[Hook]) -> None:
        self.saver, self.hooks = saver, hooks
        self.by_thread: dict[str, LiveRun] = {}
        """Those that are live, and the last few that have ended. The journal has the rest."""
        self.current: LiveRun | None = None
        """The one that the navigate routes steer."""
        self.feed = Feed()
        self.thread_feed = Feed()

    async def start(self, launch: Launch, board: Board, execution_id: str | None = None) -> LiveRun:
        """Start a run on a thread that has none. With an `execution_id`, it becomes the current run."""
        earlier, earlier_current = self.by_thread.get(launch.thread_id), self.current
        if earlier is not None and earlier.is_live:
            raise HTTPException(409, f"Thread {launch.thread_id!r} is running. Stop it, or use another id.")
        self._make_room()
        run = LiveRun(launch, board, self._announce)
        self.by_thread.pop(launch.thread_id, None)
        self.by_thread[launch.thread_id] = run
        if execution_id is not None:
            run.narrator, board.keeps_reel, self.current = Narrator(self.feed, execution_id), True, run
            run.steering.watch()
        try:
            await run.start(self.saver, self.hooks)
        except Exception:
            self._put_back(run, earlier, earlier_current)
            raise
        if self.current is run and earlier_current is not None and earlier_current.board is not board:
            earlier_current.board.drop_reel()
        return run

    def _put_back(self, refused: LiveRun, earlier: LiveRun | None, earlier_current: LiveRun | None) -> None:
        if self.current is refused:
            self.current = earlier_current
        self.by_thread.pop(refused.launch.thread_id, None)
        if earlier is not None and not earlier.is_superseded:
            self.by_thread[refused.launch.thread_id] = earlier
        self.thread_feed.bell.ring()

    def _make_room(self) -> None:
        ended = [id for id, run in self.by_thread.items() if not run.is_live and run is not self.current]
        if len(self.by_thread) - len(ended) >= MAX_LIVE_RUNS:
            raise HTTPException(
                429, f"{MAX_LIVE_RUNS} runs are going, which is the limit. Stop one, or wait."
            )
        for thread_id in ended[:-ENDED_RUNS_KEPT]:
            del self.by_thread[thread_id]

    async def has_thread(self, thread_id: str) -> bool:
        return (
            thread_id in self.by_thread or await asyncio.to_thread(self.saver.thread, thread_id) is not None
        )

    async def require_unused(self, thread_id: str) -> None:
        if await self.has_thread(thread_id):
            raise HTTPException(
                409, f"There is a thread {thread_id!r} already. Resume it, or use another id."
            )

    def dismiss(self, run: LiveRun) -> None:
        """Leave no current run, unless another has taken the place of `run`."""
        if self.current is run:
            self.current = None
            run.board.drop_reel()
            if run.narrator is not None and run.status != "stopped":
                run.narrator.send("nav_status", {"status": "idle", "step": 0})

    def note_refusal(self, thread_id: str, error: Exception) -> None:
        """The journal has met a value that it cannot store, and the run goes on unrecorded."""
        if run := self.by_thread.get(thread_id):
            run.unresumable = str(error)

    async def close(self) -> None:
        """End every run where it is, so that another server can go on with it."""
        await asyncio.gather(*(run.cancel() for run in self.by_thread.values() if run.is_live))

    # Frames

    def _announce(self, run: LiveRun) -> None:
        if run.narrator is not None and run.status in ("done", "stopped"):
            run.narrator.send("nav_complete", {"step": run.step, "metrics": run.metrics})
        if run.narrator is not None and run.status != "done":
            run.narrator.send("nav_status", _nav_status(run))
        self.thread_feed.publish(_thread_status(run).encoded())

    def present_frames(self) -> list[Frame]:
        """What a client of `/ws` who has just come, or has missed frames, needs to know."""
        run = self.current
        if run is None or run.narrator is None or not run.has_begun or run.status == "stopped":
            return []
        status = Frame("nav_status", _nav_status(run), run.narrator.execution_id)
        return [*run.narrator.latest.values(), status] if run.is_live else [status]

    def present_thread_frames(self) -> list[Frame]:
        return [_thread_status(run) for run in self.by_thread.values() if run.has_begun]


def new_id() -> str:
    return token_hex(6)


def navigate_status(run: LiveRun) -> str:
    return NAVIGATE_STATUS.get(run.status, run.status)


def _nav_status(run: LiveRun) -> dict[str, Any]:
    if run.status == "error":
        return {"status": "error", "error": run.report.error}
    return {"status": navigate_status(run), "step": 0 if run.status == "stopped" else run.step}


def _thread_status(run: LiveRun) -> Frame:
    thread_id, report = run.launch.thread_id, run.report
    data = {"thread_id": thread_id, "status": run.status, "step": run.step, "error": report.error}
    return Frame("thread_status", {**data, "outputs": run.json_outputs}, thread_id)
