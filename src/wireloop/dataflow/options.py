"""The options of `Graph.run`, and how they are checked and given to a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from wireloop.errors import BadInputError, GraphValidationError, Issue
from wireloop.kernel.hooks import Hook, parse_hooks
from wireloop.kernel.suggest import did_you_mean
from wireloop.typing import DURABILITIES, Durability

if TYPE_CHECKING:
    from wireloop.cache.base import BaseCache
    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.dataflow.nodeset import EnvPanel
    from wireloop.dataflow.run import FlowRun
    from wireloop.dataflow.steering import Flag
    from wireloop.kernel.events import OnEvent


class RunOptions(TypedDict, total=False):
    """Giving None is the same as leaving an option out."""

    on_event: OnEvent | None
    step_budget_override: int | None
    step_delay_ms: float
    global_hooks: Sequence[Hook | Mapping[str, Any]]
    strict: bool
    """Abort at the first node failure."""
    stop_event: Flag | None
    """Set it to stop the run."""
    pause_event: Flag | None
    """The run is paused while this is clear."""
    llm: Callable[..., Awaitable[list[str]]] | None
    resources: Mapping[str, Any] | None
    """By node set. The run uses them and leaves them open."""
    env_panel_overrides: Mapping[str, EnvPanel] | None
    server_url_overrides: Mapping[str, str] | None
    cache: BaseCache[Any] | None
    max_concurrency: int | None
    """How many independent nodes may run at once."""
    checkpointer: BaseCheckpointSaver | None
    thread_id: str | None
    durability: Durability
    resume: Any
    """The answer to the thread's open question, or a dict of answers by interrupt id."""
    from_step: int | None
    """Go back to the end of that step, and go on from there on a new branch."""
    from_thread: str | None
    """Start `thread_id` as a copy of this other thread."""


_READ_WHEN_USED = frozenset(
    {"strict", "llm", "resources", "env_panel_overrides", "server_url_overrides", "max_concurrency"}
)
_JOURNAL_OPTIONS = ("resume", "from_step", "from_thread")


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 1


_EVENT = (lambda value: hasattr(value, "is_set"), "a threading.Event or an asyncio.Event")
_BY_NODE_SET = (lambda value: isinstance(value, (dict, Mapping)), "a dict by node set")
_EXPECTED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "on_event": (lambda value: callable(value), "a function"),
    "llm": (lambda value: callable(value), "an async function"),
    "step_budget_override": (_is_count, "an integer of at least 1"),
    "max_concurrency": (_is_count, "an integer of at least 1"),
    "from_step": (lambda value: type(value) is int and value >= 0, "an integer of at least 0"),
    "step_delay_ms": (lambda value: isinstance(value, int | float) and value >= 0, "a number of at least 0"),
    "stop_event": _EVENT,
    "pause_event": _EVENT,
    "resources": _BY_NODE_SET,
    "env_panel_overrides": _BY_NODE_SET,
    "server_url_overrides": _BY_NODE_SET,
    "cache": (lambda value: hasattr(value, "aclear"), "a cache, such as InMemoryCache()"),
    "checkpointer": (lambda value: hasattr(value, "claim"), "a saver, such as SqliteSaver(path)"),
    "durability": (lambda value: value in DURABILITIES, "'async', 'sync' or 'exit'"),
}


def configure(run: FlowRun, options: RunOptions) -> None:
    for name, value in options.items():
        _check(name, value)
    if _READ_WHEN_USED.issuperset(options):
        return
    run.is_bare = False
    run.cache = options.get("cache")
    if delay_ms := options.get("step_delay_ms"):
        run.step_delay, run.attended = delay_ms / 1000, True
    if (on_event := options.get("on_event")) is not None:
        run.listen(on_event)
    if hooks := options.get("global_hooks"):
        run.use_hooks(parse_hooks(hooks))
    if budget := options.get("step_budget_override"):
        run.budgets, run.firing_limit = run.plan.limits(budget)
    if options.get("stop_event") is not None or options.get("pause_event") is not None:
        controls = run.steer()
        controls.stop_event, controls.pause_event = options.get("stop_event"), options.get("pause_event")
    _configure_journal(run, options)


def _check(name: str, value: Any) -> None:
    if name not in RunOptions.__optional_keys__:
        raise TypeError(f"A run has no option {name!r}.{did_you_mean(name, RunOptions.__optional_keys__)}")
    if value is not None and name in _EXPECTED and not _EXPECTED[name][0](value):
        problem = f"{name!r} is {value!r:.40}; expected {_EXPECTED[name][1]}."
        if name == "step_budget_override":
            raise GraphValidationError([Issue("bad_budget", problem)])
        raise BadInputError(problem)


def _configure_journal(run: FlowRun, options: RunOptions) -> None:
    saver, thread_id = options.get("checkpointer"), options.get("thread_id")
    if saver is None:
        for name in _JOURNAL_OPTIONS:
            if options.get(name) is not None:
                raise BadInputError(
                    f"{name!r} continues a stored run, so give a checkpointer and a thread_id."
                )
        run.thread_id = thread_id
    elif thread_id is None:
        raise BadInputError("A run with a checkpointer needs a thread_id, under which it can be resumed.")
    else:
        run.saver, run.thread_id = saver, str(thread_id)
        run.durability = options.get("durability") or run.durability
