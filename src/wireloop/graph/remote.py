"""One attempt of a node in another process: the request that goes there, and the outcome that comes back."""

from __future__ import annotations

import os
import pickle
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from weakref import ref

import cloudpickle

from wireloop.errors import GraphBubbleUp, ParentCommand, reduce_without_init
from wireloop.graph import interop
from wireloop.graph.callee import Callee
from wireloop.graph.configs import TASK_KEY
from wireloop.graph.node import bodies, commands_in
from wireloop.graph.task import StepTask
from wireloop.kernel.interrupts import current_strand, forbid_caching
from wireloop.kernel.invoker import Invoker
from wireloop.kernel.run import Run
from wireloop.kernel.task import Task
from wireloop.runtime import ExecutionInfo, Runtime

if TYPE_CHECKING:
    from wireloop.graph.pooling import PooledTask

_OUTPUT_KINDS = ("custom", "token", "model_start", "model_end")


class _Request(NamedTuple):
    name: str
    function: Any
    input: Any
    config: dict[str, Any]
    context: Any
    answers: list[tuple[Any, Any]]
    info: ExecutionInfo
    step: int
    namespace: tuple[str, ...]
    kinds: list[str]
    has_store: bool
    has_saver: bool
    nonce: bytes
    """Dask takes equal requests for one, and would give a retry the first attempt's outcome."""


class _Outcome(NamedTuple):
    value: Any
    error: Exception | None
    traceback: str
    output: list[tuple[str, Any]]
    usage: dict[str, int]
    used_answer: bool
    rejected: tuple[Any, int] | None
    """The question whose answer failed validation, and how many answers still stand."""


class RemoteTraceback(Exception):
    """The cause of an error that was raised in another process; its text is the traceback there."""


def request_for(task: PooledTask) -> bytes:
    run = task.run
    if isinstance(task, StepTask):
        callee, runtime = task.invoker.spec.callee, task.runtime()
        assert callee is not None
        place = {key: value for key, value in task.config["configurable"].items() if key != TASK_KEY}
        function, config = callee.target, {**task.config, "configurable": place, "callbacks": None}
    else:
        function, config = task.invoker.body_for(task), {"configurable": {}}
        runtime = Runtime(execution_info=ExecutionInfo("", "", task.id, run.thread_id, None, task.attempt))
    assert runtime.execution_info is not None
    request = _Request(
        task.name,
        function,
        task.input,
        config,
        runtime.context,
        list(task.answers),
        runtime.execution_info,
        task.step,
        run.namespace,
        [kind for kind in _OUTPUT_KINDS if kind in run.wanted],
        runtime.store is not None,
        run.saver is not None,
        os.urandom(16),
    )
    return _pickled(request, f"Node '{task.name}' cannot be sent to the executor's process")


def receive(task: PooledTask, reply: bytes) -> Any:
    """Make what happened in the other process happen to `task`."""
    outcome: _Outcome = pickle.loads(reply)
    for kind, data in outcome.output:
        task.write(kind, data)
    if outcome.usage:
        task.run.add_usage(outcome.usage)
    if outcome.used_answer:
        forbid_caching(task)
    if outcome.rejected is not None:
        task.reopened, task.answers = outcome.rejected[0], task.answers[: outcome.rejected[1]]
    if outcome.error is not None:
        raise outcome.error from RemoteTraceback(outcome.traceback)
    return outcome.value


class RemoteAttempt:
    def __init__(self, request: bytes) -> None:
        self.request = request

    def __call__(self) -> bytes:
        task = _RemoteTask(pickle.loads(self.request))
        value, error, trace = None, None, ""
        context = task.enter()
        interop.enter(context)
        try:
            value = context.run(bodies(Callee(task.request.function, task.name), task.name)[0], task.input)
        except ParentCommand as signal:
            value = commands_in(signal)
        except Exception as raised:
            error = _portable(raised)
            trace = "" if isinstance(raised, GraphBubbleUp) else f"\n{traceback.format_exc()}"
        rejected = task.reopened and (task.reopened, len(task.answers))
        outcome = _Outcome(value, error, trace, task.output, {**task.run.usage}, task.used_answer, rejected)
        return _pickled(outcome, f"Node '{task.name}' cannot answer from the executor's process")


class _LeftBehind:
    """Stands for what cannot cross to another process, and refuses any use."""

    def __init__(self, node: str, what: str) -> None:
        self._message = (
            f"Node '{node}' runs in another process, and {what} cannot follow it there. "
            "Do this outside the fan-out, or use a thread executor."
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError(self._message)


class _RemoteRun(Run):
    store: Any = None


class _RemoteTask(Task):
    """What `interrupt`, `get_config` and the like find in the other process."""

    run: _RemoteRun
    previous = None

    def __init__(self, request: _Request) -> None:
        super().__init__(run := _RemoteRun(), Invoker(request.name), request.input, request.step)
        self.request, self.answers, self.strand = request, request.answers, current_strand()
        self._id, self.attempt = request.info.task_id, request.info.node_attempt
        self.config = request.config
        self.config["configurable"][TASK_KEY] = ref(self)
        self.output: list[tuple[str, Any]] = []
        run.thread_id, run.namespace, run.wanted = request.info.thread_id, request.namespace, request.kinds
        if request.has_store:
            run.store = _LeftBehind(request.name, "the store")
        if request.has_saver:
            run.saver = run.claim = _LeftBehind(request.name, "the journal that its subgraph needs")

    def publish(self, event: Any) -> None:
        self.output.append((event.kind, event.data))

    def runtime(self) -> Runtime[Any]:
        return Runtime(
            context=self.request.context,
            store=self.run.store,
            stream_writer=lambda chunk: self.write("custom", chunk),
            execution_info=self.request.info,
        )

    def read_state(self) -> Any:
        return _LeftBehind(self.name, "the graph's state").values


def _pickled(message: _Request | _Outcome, refusal: str) -> bytes:
    try:
        return bytes(cloudpickle.dumps(message))
    except Exception as error:
        culprit = next((name for name, part in message._asdict().items() if not _crosses(part)), "data")
        raise TypeError(f"{refusal}: its {culprit} cannot be pickled ({error}).") from error


def _crosses(value: Any) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True


class _Rebuilt(NamedTuple):
    """Unpickles as `error` without calling its `__init__`."""

    error: Exception

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_without_init(self.error)


def _portable(error: Exception) -> Any:
    """`error` in a form that crosses with its class, which the retry policy goes by, if at all possible."""
    return next(filter(_crosses, (error, _Rebuilt(error))), RuntimeError(repr(error)))
