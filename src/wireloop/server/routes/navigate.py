"""Steering the one current run."""

from typing import Annotated, Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from wireloop.server.board import Board
from wireloop.server.live import Launch
from wireloop.server.operations import Operations
from wireloop.server.routes.fields import Definition, Delay, GraphName, Inputs
from wireloop.server.runs import navigate_status, new_id
from wireloop.server.service import Service

route = Operations()
OK = {"ok": True}


@route("POST", "/navigate/run")
async def start_run(
    service: Service,
    loop_definition: Definition = None,
    execution_id: Annotated[
        str | None, "Names the run in frames, and names its thread if that is free."
    ] = None,
    step_delay_ms: Delay = 200,
    graph: GraphName = None,
    inputs: Inputs = None,
) -> dict[str, Any]:
    """Start the current run.

    `ok` and `execution_id`, at once. 400 if the graph is invalid; 409 if a run or an evaluation is going.
    """
    execution_id = execution_id or new_id()
    name, target = await service.library.choose(graph, loop_definition)
    is_taken = await service.runs.has_thread(execution_id)
    thread_id = f"{execution_id}-{new_id()}" if is_taken else execution_id
    service.require_idle()
    launch = Launch(target, thread_id, name, inputs, step_delay_ms=step_delay_ms, definition=loop_definition)
    await service.runs.start(launch, Board(), execution_id)
    return {**OK, "execution_id": execution_id}


@route("POST", "/navigate/run/pause")
async def pause_run(service: Service) -> dict[str, Any]:
    """Hold the current run before its next firing.

    `ok`, also if there was nothing to do.
    """
    return _let_go(service, steps=0)


@route("POST", "/navigate/run/resume")
async def resume_run(service: Service) -> dict[str, Any]:
    """Let the current run go on.

    `ok`, also if there was nothing to do.
    """
    return _let_go(service, steps=None)


@route("POST", "/navigate/run/step")
async def step_run(service: Service) -> dict[str, Any]:
    """Let the current run take one step and pause.

    `ok`, also if there was nothing to do.
    """
    return _let_go(service, steps=1)


def _let_go(service: Service, steps: int | None) -> dict[str, Any]:
    if run := service.runs.current:
        run.steering.go(steps)
    return OK


@route("POST", "/navigate/run/stop")
async def stop_run(service: Service) -> dict[str, Any]:
    """Stop the current run, and cancel it if that takes five seconds.

    `ok`, once the run has ended.
    """
    if run := service.runs.current:
        await run.stop()
        service.runs.dismiss(run)
    return OK


@route("GET", "/navigate/run/status")
async def run_status(service: Service) -> dict[str, Any]:
    """Where the current run stands.

    `status` (idle, running, paused, done or error), `step`, `metrics` and `execution_id`.
    """
    run = service.runs.current
    if run is None or run.narrator is None or (status := navigate_status(run)) == "idle":
        return {"status": "idle", "step": 0, "metrics": None, "execution_id": None}
    return {
        "status": status,
        "step": run.step,
        "metrics": run.metrics,
        "execution_id": run.narrator.execution_id,
    }


@route("GET", "/navigate/run/checkpoints")
async def list_checkpoints(service: Service) -> dict[str, Any]:
    """The steps to which the current run's containers can be restored.

    `steps`, ascending.
    """
    executor = service.runs.current and service.runs.current.steering.executor
    return {"steps": executor.get_checkpoints() if executor else []}


@route("POST", "/navigate/run/restore/{step}")
async def restore_checkpoint(service: Service, step: int) -> dict[str, Any]:
    """Put the current run's containers and step count back, and nothing else.

    `ok` and `restored_to`. 400 unless the run is paused, done or failed; 404 without that checkpoint.
    """
    run = service.runs.current
    status = "idle" if run is None else navigate_status(run)
    if run is None or status not in ("paused", "done", "error"):
        raise HTTPException(400, f"A run must be paused or over to be restored, but the status is {status}.")
    executor = run.steering.executor
    if executor is None or not await run_in_threadpool(executor.restore_step, step):
        raise HTTPException(404, f"There is no checkpoint at step {step}; GET /run/checkpoints lists them.")
    run.step = step
    run.bell.ring()
    return {**OK, "restored_to": step}


@route("GET", "/navigate/execution-mode")
async def execution_mode(service: Service) -> dict[str, Any]:
    """Whether a current run or an evaluation is going.

    `mode` (idle, canvas or eval) and `holder`, the id of what is going.
    """
    mode, holder = service.mode()
    return {"mode": mode, "holder": holder}
