"""One evaluation from start to finish."""

from __future__ import annotations

import asyncio
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Any, Unpack

from wireloop.batch.dispatch import Dispatcher
from wireloop.batch.episodes import Episode, EpisodeList, has_rows
from wireloop.batch.errors import EvalError
from wireloop.batch.folder import Folder, Record, Results
from wireloop.batch.job import Description, Job, Outcome, journal_path
from wireloop.batch.options import EvalOptions, checked, selectors_of
from wireloop.batch.pool import LocalPool, Pool
from wireloop.batch.progress import progress_bar
from wireloop.batch.result import EvalResult, publish
from wireloop.batch.source import Shipment
from wireloop.batch.statistics import Tally
from wireloop.kernel.jsonable import summarise

_DEFAULTS: Record = {
    "scene_id": "",
    "instruction": "",
    "status": "completed",
    "metrics": {},
    "outputs": {},
    "step_count": 0,
    "cause": None,
    "error": None,
    "traceback": None,
    "journal": None,
}


def evaluate(graph: Any, **options: Unpack[EvalOptions]) -> EvalResult:
    """Run `graph`, of either kind or a `GraphSource`, over a list of episodes in worker processes.

    Episodes that fail are in the result. `EvalError` is for an evaluation that cannot start or go on.
    """
    return Evaluation(graph, **options).run()


class Evaluation:
    """An evaluation that can be watched and stopped. It runs once."""

    def __init__(self, graph: Any, **options: Unpack[EvalOptions]) -> None:
        self._options = options = checked(options)
        hooks = options.get("global_hooks") or ()
        self._shipment = Shipment(graph, hooks, options.get("llm"), is_remote="scheduler" in options)
        self.run_id = options.get("run_id") or uuid.uuid4().hex[:12]
        self.status = "pending"
        self.error: str | None = None
        self.tally = Tally()
        self.total = self.resumed = 0
        """How many episodes there are, and how many of them the folder already held. Known once running."""
        self.folder = Path(options.get("out") or self._temporary_folder())
        self._manifest: dict[str, Any] = {"created_at": _now()}
        self._results: Results | None = None
        self._comparison: dict[str, Any] | None = None
        self._is_stopping = False
        self._began: float | None = None
        self._elapsed = 0.0
        self._finished_at: str | None = None

    def _temporary_folder(self) -> str:
        path = tempfile.mkdtemp(prefix="wireloop-eval-")
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return path

    def stop(self) -> None:
        """Start no more episodes, and end as `cancelled` once those that are running have. For any thread."""
        self._is_stopping = True

    def episodes(self) -> Iterator[Record]:
        """The records of the episodes finished so far, by index."""
        return iter(self._results or ())

    def summary(self) -> dict[str, Any]:
        """Where the evaluation stands, as JSON data. `completed_count` includes the failed episodes."""
        selectors, tally = summarise(selectors_of(self._options)), self.tally
        tasks = list(tally.by_task.items())
        running = 0 if self._began is None or self._finished_at else monotonic() - self._began
        return {
            "run_id": self.run_id,
            "graph_name": self._manifest.get("graph_name", ""),
            "env_nodeset": self._manifest.get("env_nodeset", self._options.get("env_nodeset")),
            "status": self.status,
            "selectors": selectors,
            "dataset": selectors.get("dataset"),
            "split": selectors.get("split"),
            "episode_count": self.total,
            "total_episodes": self.total,
            "completed_count": tally.overall.count,
            "error_count": tally.overall.failed,
            "errors_by_cause": dict(tally.causes),
            "resumed_count": self.resumed,
            "elapsed_sec": round(self._elapsed + running, 3),
            "aggregate_metrics": tally.overall.means(),
            "aggregate_by_task": {task: group.means() for task, group in tasks},
            "errors_by_task": {task: group.failed for task, group in tasks},
            "statistics": tally.overall.describe(),
            "comparison": self._comparison,
            "error": self.error,
            "created_at": self._manifest["created_at"],
            "finished_at": self._finished_at,
        }

    def run(self, *, on_progress: Watcher | None = None, on_episode: Watcher | None = None) -> EvalResult:
        """`arun`, blocking. It works also where an event loop is running, as in a notebook."""
        work = self.arun(on_progress=on_progress, on_episode=on_episode)
        if asyncio._get_running_loop() is None:
            return asyncio.run(work)
        loop = asyncio.new_event_loop()
        task = loop.create_task(work)
        with closing(loop), ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)  # If the wait was interrupted.

    async def arun(
        self, *, on_progress: Watcher | None = None, on_episode: Watcher | None = None
    ) -> EvalResult:
        """Run the episodes that the folder lacks, and write its summary, table and report.

        `on_episode` gets each record once it is stored; `on_progress` gets the summary at the start and after
        each record. Cancelling ends the workers at once, and keeps what had finished.
        """
        if self._began is not None:
            raise EvalError(
                "This evaluation has been run already. Make another with the same folder to go on."
            )
        self._began = monotonic()
        self._on_progress, self._on_episode = on_progress or _ignore, on_episode or _ignore
        self._is_watched = on_progress is not None
        try:
            async with AsyncExitStack() as self._held:
                try:
                    await self._dispatch()
                except Exception as error:
                    self.error = str(error)
                    raise
                finally:
                    await self._conclude()
        except OSError as error:  # A full disk, most likely.
            self.status = "error"
            self.error = f"The evaluation in {self.folder} cannot go on: {error}. Run it again to finish."
            raise EvalError(self.error) from error
        return EvalResult(self.summary(), self.folder, self.episodes)

    async def _dispatch(self) -> None:
        against = self._options.get("against")
        self._against = None if against is None else Results(Path(against))
        self._folder = self._held.enter_context(closing(Folder(self.folder)))
        if self._options.get("progress"):
            self._held.enter_context(progress_bar(self))
        pool = await self._connect()
        self._held.push_async_callback(pool.close)
        await Dispatcher(
            pool,
            self._job(),
            retries=self._options.get("retries") or 0,
            stopping=lambda: self._is_stopping,
            plan=self._plan,
            finish=self._finish,
        ).run()

    async def _connect(self) -> Pool:
        workers, scheduler = self._options.get("worker_count"), self._options.get("scheduler")
        if scheduler is None:
            return LocalPool(workers or 1)
        from wireloop.batch.dask_pool import DaskPool

        return await DaskPool.connect(scheduler, workers)

    def _job(self) -> Job:
        options = self._options
        slots = options.get("concurrency") or 1
        return Job(
            graph=self._shipment,
            slots=slots,
            is_alone=slots == 1 and options.get("worker_count", None if "scheduler" in options else 1) == 1,
            uses_panel=bool(options.get("env_nodeset")) or not has_rows(options),
            env_nodeset=options.get("env_nodeset"),
            selectors=selectors_of(options),
            timeout=options.get("timeout"),
            per_step_budget_sec=options.get("per_step_budget_sec"),
            step_budget=options.get("step_budget"),
            record_in=self.folder.resolve() if options.get("record") else None,
        )

    def _plan(self, graph: Description) -> Iterator[Episode]:
        """The episodes that are still to run, now that a worker has said what the graph is."""
        episodes = self._held.enter_context(closing(EpisodeList(self._options, graph)))
        self._results = results = self._folder.open(
            {
                "run_id": self.run_id,
                "created_at": self._manifest["created_at"],
                "graph_name": graph["name"],
                "graph_digest": graph["digest"],
                "env_nodeset": graph["env_nodeset"],
                "episodes_digest": episodes.digest,
                "total_episodes": episodes.count,
                "settings": {
                    "step_budget": self._options.get("step_budget"),
                    "hooks": self._shipment.hook_settings,
                },
            }
        )
        self._manifest, self.run_id = results.manifest, results.manifest["run_id"]
        self.tally = Tally(results)
        self.total, self.resumed, self.status = episodes.count, len(results), "running"
        self._on_progress(self.summary())
        return (episode for episode in episodes if episode.position not in results)

    def _finish(self, episode: Episode, outcome: Outcome) -> None:
        record = {"run_id": self.run_id, **episode.known, **_DEFAULTS, **outcome}
        if self._options.get("record") and (journal := journal_path(self.folder, episode.position)).exists():
            record["journal"] = journal.relative_to(self.folder).as_posix()
        self._folder.append(record)
        self.tally.add(record)
        self._on_episode(record)
        if self._is_watched:
            self._on_progress(self.summary())

    async def _conclude(self) -> None:
        assert self._began is not None
        self._elapsed, self._finished_at = monotonic() - self._began, _now()
        is_whole = self._results is not None and self.tally.overall.count == self.total
        status = "error" if self.error is not None else "completed" if is_whole else "cancelled"
        try:
            if self._results is not None:
                summary = await asyncio.to_thread(self._publish, self._results, status)
                self._comparison = summary["comparison"]
        finally:
            self.status = status

    def _publish(self, results: Results, status: str) -> dict[str, Any]:
        self.tally = Tally(results)  # In list order, so that not even the last digit depends on timing.
        return publish(self._folder, {**self.summary(), "status": status}, self.tally, self._against)


Watcher = Callable[[dict[str, Any]], object]


def _ignore(data: dict[str, Any]) -> None:
    pass


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
