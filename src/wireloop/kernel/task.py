"""One firing of one node, and how code under that node finds it."""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any

from wireloop.kernel.events import RunEvent, TaskEvent

if TYPE_CHECKING:
    from hashlib import blake2b

    from wireloop.kernel.invoker import Invoker
    from wireloop.kernel.policies import RetryPolicy, TimeoutPolicy
    from wireloop.kernel.run import Run

Ticket = list[Any]
"""Stands for a task that nobody has asked for yet. Its first item is the run, which can `redeem` it."""

_current: ContextVar[Task | Ticket | None] = ContextVar("wireloop_task", default=None)
set_current = _current.set
_branch: ContextVar[tuple[Task, int, Iterator[int]] | None] = ContextVar("wireloop_branch", default=None)
_numbering = allocate_lock()


def current_task() -> Task | None:
    """The task whose node is running this code, or None."""
    found = _current.get()
    return found[0].redeem(found) if type(found) is list else found  # type: ignore[return-value]


def digest(*parts: object) -> str:
    """32 hex digits that depend on `parts` alone."""
    hasher = _blank_hasher().copy()  # Quicker than a new one.
    hasher.update(ascii(parts).encode())
    return hasher.hexdigest()


@cache
def _blank_hasher() -> blake2b:
    from hashlib import blake2b  # It loads OpenSSL, which a run that needs no id can do without.

    return blake2b(digest_size=16)


def task_id(checkpoint_id: object, namespace: tuple[str, ...], path: object) -> str:
    return id_of(ascii((checkpoint_id, namespace, path)))


def id_of(text: str) -> str:
    """Shaped like a UUID, and the same in every process."""
    hasher = _blank_hasher().copy()
    hasher.update(text.encode("utf-8", "surrogatepass"))
    bits = hasher.digest()
    return f"{bits[:4].hex()}-{bits[4:10].hex('-', 2)}-{bits[10:].hex()}"


class Task:
    """Schedulers subclass this, and override the methods under "A scheduler's part".

    As on `Run`, defaults live on the class, and ids are computed when somebody asks.
    """

    parent_node_id: str | None = None
    retry: Sequence[RetryPolicy] | None = None
    timeout: TimeoutPolicy | None = None
    """Like `retry`, replaces the node's own for this task."""
    attempt = 1
    started_at: float | None = None
    """When the first attempt began, in Unix time; None for a plain call."""
    began = 0.0
    """The same by `perf_counter`, if the scheduler has made the first attempt."""
    raised: BaseException | None = None
    """What that attempt has raised, until the invoker takes it."""
    returned: tuple[Any] | None = None
    """Likewise what it has returned, if the invoker is to conclude and record it."""
    duration_ms = 0.0
    replayed = False
    blocked = False
    cached = False
    cache_key: str | None = None
    cached_value: Any = None
    log: list[dict[str, Any]] | None = None
    answers: Sequence[tuple[Any, Any]] = ()
    """Each question that has been answered, as (payload, answer)."""
    taken = 0
    """How many of the first `answers` this attempt has used."""
    taken_early: frozenset[int] = frozenset()
    """The positions of the later ones that it has used, where questions race."""
    used_answer = False
    """This task, or a graph nested in it, has used an answer, so its result must not be cached."""
    reopened: Any = None
    """The `Interrupt` whose answer failed validation. It stays open although the task failed."""
    left_open: tuple[Any, ...] = ()
    """The questions that a nested graph still had open when it failed."""
    on_enter: Callable[[], object] | None = None
    """A listener may set this at `node_start`, to set context variables for each attempt."""
    strand: object = None
    children = 0
    active_at = 0.0
    expired = False
    _id: str | None = None

    def __init__(self, run: Run, invoker: Invoker, input: Any, step: int) -> None:
        self.run = run
        self.invoker = invoker
        self.input = input
        self.step = step

    def enter(self) -> Context:
        """A copy of the caller's context variables in which this is the current task.

        A plain node's whole invocation is `task.enter().run(function, input)`. Keep the context out
        of the task: the cycle would hold the run's values until the next garbage collection.
        """
        context = copy_context()
        context.run(set_current, self)
        return context

    @property
    def name(self) -> str:
        return self.invoker.name

    @property
    def id(self) -> str:
        if self._id is None:
            self._id = self.make_id()
        return self._id

    @property
    def idempotency_key(self) -> str:
        """The same on every retry and resume of this task, and different for every other task."""
        return digest(self.run.thread_id, self.id)

    @property
    def namespace(self) -> tuple[str, ...]:
        return (*self.run.namespace, f"{self.invoker.name}:{self.id}")

    def place_of_child(self) -> tuple[str, ...]:
        """What the namespace of the next graph run by this task has after the task's own."""
        branch = _branch.get()
        if branch is not None and branch[0] is self:
            number, earlier = branch[1], next(branch[2])
        else:
            number, earlier = self.reserve_children(1), 0
        if earlier:
            return (f"{number}.{earlier}",)
        return (str(number),) if number else ()

    def reserve_children(self, how_many: int) -> int:
        """Set aside that many numbers for nested graphs, and return the first."""
        with _numbering:
            first = self.children
            self.children += how_many
        return first

    @contextmanager
    def branch(self, number: int) -> Iterator[None]:
        """Inside, graphs take the reserved `number`, so that racing branches cannot swap checkpoints."""
        token = _branch.set((self, number, count()))
        try:
            yield
        finally:
            _branch.reset(token)

    def heartbeat(self) -> None:
        """Restart the idle clock of this task and of those that it runs inside."""
        self.active_at = monotonic()
        if self.run.parent is not None:
            self.run.parent.heartbeat()

    def note_activity(self) -> None:
        """As `heartbeat`, for the tasks whose timeout counts output as a sign of life."""
        policy = self.timeout or self.invoker.timeout
        if policy is not None and policy.refresh_on == "auto":
            self.active_at = monotonic()
        if self.run.parent is not None:
            self.run.parent.note_activity()

    def write(self, kind: str, data: Any) -> None:
        """Emit output from inside the node. That of an attempt which has timed out is dropped."""
        if not (self.expired or self.run.abandoned):
            self.note_activity()
            self.emit(kind, data=data)

    def emit(self, kind: str, **fields: Any) -> None:
        if kind in self.run.wanted:
            fields["kind"], fields["task"], fields["attempt"] = kind, self, self.attempt
            self.publish(TaskEvent(fields))

    def blame(self, error: BaseException) -> None:
        """Say in the traceback where `error` came from."""
        note = f"Raised by node '{self.name}' in step {self.step}."
        if note not in getattr(error, "__notes__", ()):  # A broken pool gives all its tasks one error.
            error.add_note(note)

    # A scheduler's part

    def make_id(self) -> str:
        """An id that a resumed run computes again; see `task_id`."""
        return task_id(self.step, self.run.namespace, self.name)

    def publish(self, event: RunEvent) -> None:
        self.run.publish(event)

    def shown_inputs(self) -> Any:
        """The input as hooks and events see it."""
        return self.input

    def modify_inputs(self, changes: Mapping[str, Any]) -> None:
        self.input = {**self.input, **changes}

    def shown_outputs(self, value: Any) -> Any:
        """What the node returned, as hooks and events see it."""
        return {} if value is None else value

    def error_in(self, value: Any) -> str | None:
        """The failure that the node reported by returning `value`, if it did."""
        return None

    async def wind_up(self, error: BaseException) -> None:
        """Wait for what the scheduler's own attempt had started, before its `error` is raised again."""

    def backoff(self, policy: RetryPolicy) -> float:
        """Seconds to wait after the attempt that has just failed."""
        return policy.delay(self.attempt)

    async def wait_to_retry(self, seconds: float) -> bool:
        """Wait out the backoff, and say whether the next attempt is still wanted."""
        await self.run.sleep(seconds)
        return True

    def before_blocking_record(self) -> Awaitable[None]:
        """See to it that recording its result does not block the event loop."""
        return self.run.off_loop()

    async def conclude(self, value: Any) -> Any:
        """The rest of an attempt: turn what the node returned into the result that is recorded."""
        return value
