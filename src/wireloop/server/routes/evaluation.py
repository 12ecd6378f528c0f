"""One evaluation at a time. Its episodes run in worker processes."""

import asyncio
from typing import Annotated, Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from wireloop.batch import EvalError, Evaluation, GraphSource
from wireloop.server.feed import Feed, Frame
from wireloop.server.library import Library
from wireloop.server.operations import Operations
from wireloop.server.routes.fields import Budget, GraphName
from wireloop.server.service import EvaluationJob, Service

route = Operations()


@route("POST", "/eval/v2/start")
async def start_evaluation(
    service: Service,
    graph_name: GraphName = None,
    env_nodeset: Annotated[str | None, "The node set whose panel starts each episode."] = None,
    selectors: Annotated[dict[str, Any] | None, "Given to the panel before each episode."] = None,
    dataset: Annotated[str | None, "Short for the selector `dataset`."] = None,
    split: Annotated[str | None, "Short for the selector `split`."] = None,
    episode_indices: Annotated[list[int] | None, "The episodes to run, in place of a range."] = None,
    start_episode_index: Annotated[int, "The first episode of the range.", {"minimum": 0}] = 0,
    episode_count: Annotated[int, "The length of the range; -1 for all.", {"minimum": -1}] = -1,
    episode_selectors: Annotated[list[Any] | None, "One object an episode, laid over `selectors`."] = None,
    episodes: Annotated[
        list[Any] | None, "One object of inputs an episode, for a graph with no panel."
    ] = None,
    worker_count: Annotated[int, "Worker processes.", {"minimum": 1, "maximum": 256}] = 1,
    step_budget: Budget = None,
    per_step_budget_sec: Annotated[
        float | None, "An episode may take this long for each budgeted step."
    ] = None,
) -> dict[str, Any]:
    """Start an evaluation of a served graph.

    `run_id` and `status` (pending). 400 for a bad config; 409 if a run or an evaluation is going.
    """
    is_range = episode_indices is None and episodes is None
    name, graph = await run_in_threadpool(_for_workers, service.library, graph_name)
    evaluation = Evaluation(
        graph,
        env_nodeset=env_nodeset or None,
        selectors=selectors,
        dataset=dataset,
        split=split,
        episode_indices=episode_indices,
        start_index=start_episode_index if is_range else None,
        episodes=episode_count if is_range else episodes,
        episode_selectors=episode_selectors,
        worker_count=worker_count,
        step_budget=step_budget,
        per_step_budget_sec=per_step_budget_sec,
        global_hooks=service.runs.hooks,
    )
    service.require_idle()
    name = graph_name or name
    task = asyncio.create_task(_evaluate(evaluation, name, service.runs.feed))
    service.job = EvaluationJob(evaluation, name, task)
    return {"run_id": evaluation.run_id, "status": "pending"}


def _for_workers(library: Library, name: str | None) -> tuple[str, Any]:
    served = library.find(name)
    target = served.target()
    source = served.spec and GraphSource(served.spec, library.nodes, library.allow_hooks)
    return served.name, source or target.graph


async def _evaluate(evaluation: Evaluation, graph_name: str, feed: Feed) -> None:
    def send(type: str, data: dict[str, Any]) -> None:
        feed.publish(Frame(type, data, evaluation.run_id, "eval").encoded())

    try:
        await evaluation.arun(
            on_progress=lambda summary: send("eval_progress", {**summary, "graph_name": graph_name}),
            on_episode=lambda episode: send("eval_episode_done", episode),
        )
    except EvalError:
        pass  # The summary says what it was.
    finally:
        send("eval_complete", {**evaluation.summary(), "graph_name": graph_name})


@route("POST", "/eval/v2/stop")
async def stop_evaluation(service: Service) -> dict[str, Any]:
    """Start no more episodes.

    `run_id` and `status` (stopping). 404 if no evaluation is going.
    """
    if service.job is None or service.mode()[0] != "eval":
        raise HTTPException(404, "No evaluation is going.")
    service.job.evaluation.stop()
    return {"run_id": service.job.evaluation.run_id, "status": "stopping"}


@route("GET", "/eval/v2/status")
async def evaluation_status(service: Service) -> dict[str, Any]:
    """Where the latest evaluation stands.

    `status` and `run`, its summary; "none" and null if there has been no evaluation.
    """
    if service.job is None:
        return {"status": "none", "run": None}
    summary = {**service.job.evaluation.summary(), "graph_name": service.job.graph_name}
    return {"status": summary["status"], "run": summary}


@route("GET", "/eval/v2/episodes")
async def list_episodes(service: Service) -> dict[str, Any]:
    """The latest evaluation's finished episodes.

    `episodes`, by index.
    """
    return {"episodes": [] if service.job is None else list(service.job.evaluation.episodes())}
