"""Any number of runs at once, each on a thread of the journal."""

from typing import Annotated, Any

from starlette.exceptions import HTTPException

from wireloop.errors import BadInputError
from wireloop.kernel.suggest import did_you_mean
from wireloop.off_loop import off_loop
from wireloop.server import resuming
from wireloop.server.board import Board
from wireloop.server.history import StoredThread
from wireloop.server.live import Launch, LiveRun
from wireloop.server.operations import Operations
from wireloop.server.routes.fields import Budget, Definition, Delay, GraphName, Inputs, Step, Steps
from wireloop.server.runs import new_id
from wireloop.server.service import Service
from wireloop.server.watching import board_of, describe_run, describe_step, describe_thread, thread_entry

route = Operations()

THREAD = "/threads/{thread_id:path}"

NewId = Annotated[str | None, "By default, a random one."]
FromStep = Annotated[int | None, "Go back to the end of this step first; 0 is the start.", {"minimum": 0}]
Current = Annotated[bool, "Also make it the run that the navigate routes steer, unless one is going."]
Wait = Annotated[bool, "Answer only once the run has ended, paused or asked a question."]


@route("GET", "/threads")
def list_threads(
    service: Service,
    limit: Annotated[int, "The most threads to list.", {"minimum": 0, "maximum": 10_000}] = 100,
    offset: Annotated[int, "How many to skip.", {"minimum": 0}] = 0,
) -> dict[str, Any]:
    """List the journal's threads, the last written first.

    `threads`, each with `thread_id`, `graph`, `status`, `step` and `updated_at`.
    """
    listed = service.runs.saver.threads(limit=limit, offset=offset)
    return {"threads": [thread_entry(service, info) for info in listed]}


@route("POST", "/threads")
async def start_thread(
    service: Service,
    graph: GraphName = None,
    definition: Definition = None,
    inputs: Inputs = None,
    thread_id: Annotated[
        str | None, "By default, a random one. A state graph's thread may be used again."
    ] = None,
    steps: Steps = None,
    step_delay_ms: Delay = 0,
    step_budget: Budget = None,
    current: Current = False,
    wait: Wait = False,
) -> dict[str, Any]:
    """Start a run.

    The thread. 400 if the graph or an input is invalid; 409 if the thread is running.
    """
    name, target = await service.library.choose(graph, definition)
    if thread_id and target.kind == "dataflow":
        await service.runs.require_unused(thread_id)
    thread_id = thread_id or new_id()
    launch = Launch(
        target,
        thread_id,
        name,
        inputs,
        steps=steps,
        step_delay_ms=step_delay_ms,
        step_budget=step_budget,
        definition=definition,
    )
    return await _reply(service, await service.start(launch, Board(), current), wait)


@route("POST", f"{THREAD}/resume")
async def resume_thread(
    service: Service,
    thread_id: str,
    graph: GraphName = None,
    definition: Definition = None,
    from_step: FromStep = None,
    steps: Steps = None,
    step_delay_ms: Delay = 0,
    current: Current = False,
    wait: Wait = False,
) -> dict[str, Any]:
    """Go on with a thread, from where it is or from an earlier step, and with a changed graph if given.

    The thread.
    """
    options = {"from_step": from_step, "steps": steps, "step_delay_ms": step_delay_ms}
    launch = await resuming.plan_resume(service, thread_id, graph, definition, **options)
    return await _reply(service, await resuming.resume(service, launch, current), wait)


@route("POST", f"{THREAD}/answer")
async def answer_thread(
    service: Service,
    thread_id: str,
    answer: Annotated[Any, "What `interrupt()` is to return: any JSON value but null."],
    interrupt_id: Annotated[str | None, "Which question. It may be left out if only one is open."] = None,
    graph: GraphName = None,
    definition: Definition = None,
    step_delay_ms: Delay = 0,
    current: Current = False,
    wait: Wait = False,
) -> dict[str, Any]:
    """Answer an open question, and go on.

    The thread. 409 if that question is not open: an answer is accepted once.
    """
    if answer is None:
        raise BadInputError("null cannot be told from no answer. Answer false, or an empty text or object.")
    kind, open_ids = await off_loop(_open_questions, service, thread_id)
    if interrupt_id is None and len(open_ids) > 1:
        raise BadInputError(f"{len(open_ids)} questions are open; say which with `interrupt_id`.")
    if not open_ids or interrupt_id not in (None, *open_ids):
        raise HTTPException(
            409, f"Thread {thread_id!r} has no such question open. It may have been answered."
        )
    if kind != "topology":  # Which asks one question at a time, and takes the bare answer.
        answer = {interrupt_id or open_ids[0]: answer}
    options = {"answer": answer, "step_delay_ms": step_delay_ms}
    launch = await resuming.plan_resume(service, thread_id, graph, definition, **options)
    return await _reply(service, await resuming.resume(service, launch, current), wait)


@route("POST", f"{THREAD}/fork")
async def fork_thread(
    service: Service,
    thread_id: str,
    from_step: Step,
    new_thread_id: NewId = None,
    graph: GraphName = None,
    definition: Definition = None,
    steps: Steps = None,
    step_delay_ms: Delay = 0,
    current: Current = False,
    wait: Wait = False,
) -> dict[str, Any]:
    """Copy a thread, and go on with the copy from one of its steps.

    The new thread.
    """
    options = {"from_step": from_step, "steps": steps, "step_delay_ms": step_delay_ms}
    launch = await resuming.plan_resume(service, thread_id, graph, definition, **options)
    return await _reply(
        service, await resuming.fork(service, launch, new_thread_id or new_id(), current), wait
    )


@route("POST", f"{THREAD}/pause")
async def pause_thread(service: Service, thread_id: str) -> dict[str, Any]:
    """Hold a run before its next firing, or a state graph before its next step.

    The thread, also if there was nothing to do.
    """
    if run := service.runs.by_thread.get(thread_id):
        run.steering.go(steps=0)
    return await off_loop(read_thread, service, thread_id)


@route("POST", f"{THREAD}/stop")
async def stop_thread(service: Service, thread_id: str) -> dict[str, Any]:
    """Stop a run, and cancel it if that takes five seconds. It can be resumed.

    The thread, once its run has ended.
    """
    if run := service.runs.by_thread.get(thread_id):
        await run.stop()
    return await off_loop(read_thread, service, thread_id)


@route("GET", f"{THREAD}/history")
def read_history(
    service: Service,
    thread_id: str,
    until: Annotated[int | None, "The last step to list; by default the latest.", {"minimum": 0}] = None,
    limit: Annotated[int, "The most checkpoints to read.", {"minimum": 1, "maximum": 100_000}] = 1000,
) -> dict[str, Any]:
    """A thread's steps, oldest first.

    `steps`, each with the keys that it `changed` and the `tasks` that ran in it.
    """
    return {"steps": StoredThread(service.runs.saver, thread_id).steps(until, limit)}


@route("GET", THREAD + "/steps/{step}")
def read_step(service: Service, thread_id: str, step: Step) -> dict[str, Any]:
    """One step, with values cut to a size fit for display.

    Each node's last firing in it (`firings`), what `viewers` showed, and the `state` with changes marked.
    """
    return describe_step(service, thread_id, step)


@route("GET", THREAD + "/nodes/{node_id:path}")
def read_node(service: Service, thread_id: str, node_id: str) -> dict[str, Any]:
    """A node's latest firing, with values cut to a size fit for display.

    Its `state`, `inputs`, `outputs`, `duration_ms`, `attempt`, `error` and streamed `tokens`.
    """
    nodes = board_of(service, thread_id).nodes
    if node_id not in nodes:
        raise HTTPException(404, f"No node {node_id!r} has fired.{did_you_mean(node_id, list(nodes))}")
    return nodes[node_id].detail()


@route("GET", THREAD)
def read_thread(service: Service, thread_id: str) -> dict[str, Any]:
    """Where a thread stands.

    `status`, `step`, `outputs`, `error`, open `interrupts`, the ports that nodes are `waiting` for, and
    `unresumable`: why the run is not recorded, if it is not.
    """
    return describe_thread(service, thread_id)


def _open_questions(service: Service, thread_id: str) -> tuple[str, list[str]]:
    """The thread's kind of graph, and their ids."""
    stored = StoredThread(service.runs.saver, thread_id)
    return stored.info.kind, [question["id"] for question in stored.interrupts]


async def _reply(service: Service, run: LiveRun, wait: bool) -> dict[str, Any]:
    if wait:
        await run.until(lambda: run.status != "running")
    if run.status == "done":
        return describe_run(service, run)
    return await off_loop(read_thread, service, run.launch.thread_id)
