"""Going on with a thread: in place if its run is live and unchanged, and else anew from the journal."""

from dataclasses import replace
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from wireloop.dataflow.definition import without_positions
from wireloop.errors import BadInputError
from wireloop.server.board import Board
from wireloop.server.history import StoredThread
from wireloop.server.live import Launch, LiveRun
from wireloop.server.service import Service
from wireloop.targets import Target


async def plan_resume(
    service: Service, thread_id: str, graph: str | None, definition: dict[str, Any] | None, **options: Any
) -> Launch:
    """A launch that continues the thread with the graph that is asked for, or else with its own."""
    library, run = service.library, service.runs.by_thread.get(thread_id)
    if run is not None and graph is None and definition is None:
        graph, target, definition = run.launch.graph, run.launch.target, run.launch.definition
    else:
        if run is None:
            stored = await run_in_threadpool(StoredThread, service.runs.saver, thread_id)
            if graph is None and definition is None:
                definition = await run_in_threadpool(stored.posted_definition)
            graph = graph or library.name_for(stored.info.graph)
            if graph is None and definition is None:
                raise BadInputError(
                    f"Thread {thread_id!r} is of {stored.info.graph!r}; give `graph` or `definition`."
                )
        graph, target = await library.choose(graph, definition)
    budget = run.launch.step_budget if run else None
    return Launch(target, thread_id, graph, resume=True, step_budget=budget, definition=definition, **options)


async def resume(service: Service, launch: Launch, as_current: bool) -> LiveRun:
    run = service.runs.by_thread.get(launch.thread_id)
    if run and run.is_live and launch.from_step is None and _is_same(run.launch.target, launch.target):
        if launch.answer is not None:
            raise HTTPException(409, f"Thread {launch.thread_id!r} has been answered, and is running.")
        run.steering.go(launch.steps, launch.step_delay_ms)
        return run
    board = await _board_for(service, launch)
    if service.runs.by_thread.get(launch.thread_id) is not run:
        raise HTTPException(409, f"Another request has just resumed thread {launch.thread_id!r}.")
    await _supersede(run)
    return await service.start(launch, board, as_current or (run is not None and run is service.runs.current))


async def fork(service: Service, launch: Launch, new_id: str, as_current: bool) -> LiveRun:
    """The original keeps its history. If it is the current run, and the fork is to be, it is ended."""
    runs = service.runs
    await runs.require_unused(new_id)
    board = await _board_for(service, launch)
    await run_in_threadpool(runs.saver.copy_thread, launch.thread_id, new_id)
    original = runs.by_thread.get(launch.thread_id)
    if as_current and original is not None and original is runs.current:
        await original.cancel()
    return await service.start(replace(launch, thread_id=new_id), board, as_current)


def _is_same(running: Target, wanted: Target) -> bool:
    if running is wanted or not running.kind == wanted.kind == "dataflow":
        return running is wanted
    return without_positions(running.graph.to_dict()) == without_positions(wanted.graph.to_dict())


async def _board_for(service: Service, launch: Launch) -> Board:
    """The board as it was where the launch begins. This raises if the thread cannot go on from there."""
    run, step = service.runs.by_thread.get(launch.thread_id), launch.from_step

    def refuse(reason: str | None) -> None:
        if reason:
            raise BadInputError(f"Thread {launch.thread_id!r} cannot be resumed. {reason}")

    def recall() -> Board:
        stored = StoredThread(service.runs.saver, launch.thread_id)
        refuse(stored.info.note)
        return Board(stored.recall(step), run.board.shots_until(step) if run and step is not None else ())

    refuse(run.unresumable if run else None)
    return run.board if run and step is None else await run_in_threadpool(recall)


async def _supersede(run: LiveRun | None) -> None:
    if run is not None and run.is_live:
        run.is_superseded = True
        await run.cancel()
