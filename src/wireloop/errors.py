"""Every exception that wireloop raises on purpose.

    WireloopError
        BadInputError (ValueError)       a file, target or option that cannot be used
            GraphValidationError         a dataflow graph breaks the rules; lists every issue
        RunError                         a dataflow run ended with status "error"
        MissingExtraError (ImportError)  names the command that installs what a feature needs
        JournalError                     storage refused a value, a writer or a file
        InvalidUpdateError, EmptyInputError, UnknownInterruptError, GraphRecursionError
        NodeTimeoutError, NodeCancelledError
    GraphBubbleUp                        control flow: never retried, cached or handled
        GraphInterrupt > NodeInterrupt, ParentCommand, GraphDrained, StopExecution
    RunCancelled (BaseException)         unwinds a run whose caller has gone

All of them survive pickling, so they can come back from a worker process.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from wireloop.values import Value

if TYPE_CHECKING:
    from wireloop.dataflow import RunResult
    from wireloop.kernel.interrupts import Interrupt
    from wireloop.types import Command


def reduce_without_init(error: Exception) -> tuple[Any, ...]:
    """A `__reduce__` for any exception. The default passes `args` to an `__init__` that may want others."""
    return _blank, (type(error),), {**vars(error), "args": error.args}


def _blank(cls: type[Exception]) -> Exception:
    return cls.__new__(cls)


class _KeepsItsFacts(Exception):
    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_without_init(self)


class WireloopError(_KeepsItsFacts):
    """The base of wireloop's own errors."""


class BadInputError(WireloopError, ValueError):
    """A file, target or option cannot be used. The command line exits with status 2."""


class MissingExtraError(WireloopError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the {extra} extra: pip install "wireloop[{extra}]"')


class JournalError(WireloopError):
    """The journal could not store or read something."""


class Issue(Value):
    """One problem or warning, with the node or edge that it concerns."""

    _fields = ("code", "message", "node_id", "edge_id")

    def __init__(
        self, code: str, message: str, node_id: str | None = None, edge_id: str | None = None
    ) -> None:
        self.code, self.message, self.node_id, self.edge_id = code, message, node_id, edge_id

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


class GraphValidationError(BadInputError):
    """A graph cannot run. `issues` has every problem found, and `source` names its file."""

    def __init__(self, issues: Sequence[Issue], source: str | None = None) -> None:
        self.issues, self.source = list(issues), source
        count = f"{len(issues)} problem{'' if len(issues) == 1 else 's'}"
        lines = [f"  [{issue.code}] {issue.message}" for issue in issues]
        super().__init__("\n".join([f"{source or 'The graph'} has {count}:", *lines]))


class RunError(WireloopError):
    """A dataflow run failed. `result` has all that it produced, and the cause is the node's exception."""

    def __init__(self, message: str, kind: str, result: RunResult) -> None:
        super().__init__(message)
        self.kind, self.result = kind, result


class InvalidUpdateError(WireloopError):
    """A node's result or a state update cannot be applied."""


class EmptyInputError(WireloopError):
    """A call has no input and nothing to continue."""


class UnknownInterruptError(WireloopError, ValueError):
    """An answer names no question that is open."""


class GraphRecursionError(WireloopError, RecursionError):
    """A call used up its `recursion_limit`, or subgraphs nest too deep. The thread can be continued."""


class NodeTimeoutError(WireloopError):
    """One attempt of a node ran, or was silent, for too long. Retried by default."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["run", "idle"],
        run_timeout: float | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.run_timeout, self.idle_timeout = run_timeout, idle_timeout
        self.timeout = run_timeout if kind == "run" else idle_timeout
        super().__init__(
            f"Node '{node}' exceeded its {kind} timeout of {self.timeout} s (elapsed: {elapsed:.3f} s)."
        )


class NodeCancelledError(WireloopError):
    """A node raised `asyncio.CancelledError` although nobody had cancelled the run."""

    def __init__(self, node: str) -> None:
        self.node = node
        super().__init__(f"Node '{node}' raised asyncio.CancelledError, but the run was not cancelled.")


class NodeError(Value):
    """What an error handler is told: which node failed, and with what."""

    _fields = ("node", "error")

    def __init__(self, node: str, error: BaseException) -> None:
        self.node, self.error = node, error


class GraphBubbleUp(_KeepsItsFacts):
    """Control flow that passes through retries, error handlers and tool nodes. Do not swallow it."""


class GraphInterrupt(GraphBubbleUp):
    """Pauses the task with the given questions."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(tuple(interrupts))

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        return tuple(self.args[0])


class NodeInterrupt(GraphInterrupt):
    """Pauses the task without asking for an answer: the node must find a changed state next time."""

    def __init__(self, value: Any) -> None:
        from wireloop.kernel.interrupts import unanswerable

        super().__init__([unanswerable(value)])


class ParentCommand(GraphBubbleUp):
    """Carries a `Command(graph=Command.PARENT)` out of the graph whose node returned it."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)


class GraphDrained(GraphBubbleUp):
    """The run stopped between two steps on request. The thread can be continued."""

    def __init__(self, reason: str = "shutdown") -> None:
        self.reason = reason
        super().__init__(f"Graph drained: {reason}")


class StopExecution(GraphBubbleUp):
    """Raised by a dataflow node to end the run as done."""

    def __init__(self, reason: str = "done") -> None:
        self.reason = reason
        super().__init__(reason)


class RunCancelled(BaseException):
    """Unwinds a run whose caller has gone. Not an `Exception`, so that no node swallows it."""
