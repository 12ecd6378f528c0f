"""What the routes share."""

import asyncio
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from wireloop.batch import Evaluation
from wireloop.server.board import Board
from wireloop.server.library import Library
from wireloop.server.live import Launch, LiveRun
from wireloop.server.runs import Runs


@dataclass
class EvaluationJob:
    evaluation: Evaluation
    graph_name: str
    task: asyncio.Task[None]


@dataclass
class Service:
    library: Library
    runs: Runs
    job: EvaluationJob | None = None
    """The latest evaluation."""

    def mode(self) -> tuple[str, str | None]:
        """Whether a current run or an evaluation is going, and its id. At most one of them is."""
        current = self.runs.current
        if current is not None and current.is_live and current.narrator is not None:
            return "canvas", current.narrator.execution_id
        if self.job is not None and not self.job.task.done():
            return "eval", self.job.evaluation.run_id
        return "idle", None

    def require_idle(self) -> None:
        mode, holder = self.mode()
        if mode != "idle":
            what = "run" if mode == "canvas" else "evaluation"
            raise HTTPException(409, f"The {what} {holder!r} is going. Stop it, or wait for it to end.")

    async def start(self, launch: Launch, board: Board, as_current: bool) -> LiveRun:
        """Start a run. If it is to be the current one but that place is taken, it runs beside it."""
        execution_id = launch.thread_id if as_current and self.mode()[0] == "idle" else None
        return await self.runs.start(launch, board, execution_id)

    async def close(self) -> None:
        if self.job is not None:
            self.job.task.cancel()
            await asyncio.wait([self.job.task])
        await self.runs.close()
