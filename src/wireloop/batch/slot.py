"""A slot: one set of environments and resources, on which episodes run one after another."""

from __future__ import annotations

import pickle
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from time import perf_counter
from typing import Any

from wireloop.batch.errors import EvalError
from wireloop.batch.fingerprint import is_users
from wireloop.batch.job import RECORDED_LEVELS, THREAD_ID, Description, Job, Outcome, failure, journal_path
from wireloop.batch.metrics import gather
from wireloop.dataflow.nodeset import EnvPanel, NodeSet
from wireloop.dataflow.registry import find_nodeset
from wireloop.errors import WireloopError
from wireloop.kernel.driver import run_sync
from wireloop.kernel.events import logger
from wireloop.kernel.jsonable import is_a, summarise
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import headline, quoted
from wireloop.targets import RunReport, Target, as_target

DEFAULT_STEP_BUDGET = 1000
MAX_ERROR_CHARACTERS = 8000


class Subject:
    """The graph under evaluation, loaded once for all of a worker's slots."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.target, self.llm, self.digest = job.graph.load()
        self.target.check()
        self.is_dataflow = self.target.kind == "dataflow"
        graph = self.target.graph
        self.nodesets: dict[str, NodeSet] = graph.node_sets() if self.is_dataflow else {}
        self.needs_metrics = self.is_dataflow and graph.flat.eval_graph
        self.step_budget = graph.flat.step_budget if self.is_dataflow else DEFAULT_STEP_BUDGET
        self.env = self._environment() if job.uses_panel else None
        paces = [
            nodeset.per_step_budget_sec for nodeset in ([self.env] if self.env else self.nodesets.values())
        ]
        self.step_seconds = job.per_step_budget_sec or max(paces, default=NodeSet.per_step_budget_sec)
        if job.record_in is not None and not job.record_in.is_dir():
            raise EvalError(f"Recording needs the folder {job.record_in} on every worker's machine.")

    def fresh_target(self) -> Target:
        """The graph as it was loaded: an in-memory store carries nothing from one episode to the next."""
        graph = self.target.graph
        store: Any = getattr(graph, "store", None)
        if is_a(store, "wireloop.store.memory", "InMemoryStore"):
            # Only its items are copied, not the embedding model behind its index.
            shared = {id(part): part for name, part in vars(store).items() if "index" in name}
            return as_target(graph.copy({"store": deepcopy(store, shared)}))
        return self.target

    def _environment(self) -> NodeSet | None:
        """The node set whose panel starts each episode."""
        if name := self.job.env_nodeset:
            if (named := find_nodeset(name)) is None:
                raise EvalError(f"There is no node set {name!r}.{did_you_mean(name, self.nodesets)}")
            return self.nodesets.setdefault(name, named)
        sets = self.nodesets.values()
        found = [each for each in sets if each.panel] or [each for each in sets if each.for_worker]
        if len(found) > 1:
            raise EvalError(f"Set env_nodeset to the environment: one of {[each.name for each in found]}.")
        return found[0] if found else None


class Slot:
    def __init__(self, subject: Subject, number: int) -> None:
        self._subject, self._job, self._number = subject, subject.job, number
        self._held = ExitStack()
        self._panel: EnvPanel | None = None
        self._options: dict[str, Any] = {}

    def open(self) -> Description:
        """Build everything that is costly now, so that no episode's time limit pays for it."""
        subject = self._subject
        if subject.is_dataflow:
            self._options = {"llm": subject.llm, "resources": self._resources(), **self._overrides()}
        if env := subject.env:
            self._panel = self._options["env_panel_overrides"].get(env.name, env.panel)
            if self._panel is env.panel is not None and self._job.slots > 1:
                raise EvalError(
                    f"Episodes that run at once would share the one panel of {env.name!r}. "
                    "Give that node set a for_worker factory, or use workers in place of concurrency."
                )
        inputs, panel = subject.target.input_names, self._panel
        return {
            "name": subject.target.name,
            "digest": subject.digest,
            "inputs": None if inputs is None else list(inputs),
            "env_nodeset": env.name if env and panel else None,
            "episode_count": run_sync(_count_episodes(panel, self._job.selectors)) if panel else None,
        }

    def _resources(self) -> dict[str, Any]:
        resources = {}
        for name, nodeset in self._subject.nodesets.items():
            if nodeset.resource is not None:
                resources[name] = nodeset.resource()
                self._close_later(getattr(resources[name], "close", None))
        return resources

    def _overrides(self) -> dict[str, dict[str, Any]]:
        panels, urls = {}, {}
        for name, nodeset in self._subject.nodesets.items():
            if nodeset.for_worker is not None and not self._job.is_alone:
                own = nodeset.for_worker(self._number)
                self._close_later(own.close)
                if own.panel is not None:
                    panels[name] = own.panel
                if own.server_url is not None:
                    urls[name] = own.server_url
        return {"env_panel_overrides": panels, "server_url_overrides": urls}

    def _close_later(self, close: Callable[[], Any] | None) -> None:
        def close_now(close: Callable[[], Any]) -> None:
            if hasattr(closing := close(), "__await__"):
                run_sync(closing)

        if close is not None:
            self._held.callback(close_now, close)

    def close(self) -> None:
        self._held.close()

    def time_limit(self, step_budget: int | None = None) -> float:
        steps = self._job.step_budget or step_budget or self._subject.step_budget
        return self._job.timeout or max(1.0, steps * self._subject.step_seconds)

    def run(
        self, position: int, payload: bytes, stop: threading.Event, relimit: Callable[[float], None]
    ) -> Outcome:
        """Run one episode on a fresh executor. Whatever goes wrong is in the outcome."""
        began, limit, budget = perf_counter(), self.time_limit(), self._job.step_budget
        outcome: Outcome = {}
        try:
            index, inputs, selectors = pickle.loads(payload)
            if self._panel is not None:
                outcome, offered = run_sync(_start_episode(self._panel, selectors, index))
                budget = budget or offered
                relimit(limit := self.time_limit(budget))
            outcome |= self._judge(self._run_graph(position, inputs, budget, stop), inputs)
        except BaseException as error:  # Also a node's sys.exit(), which need not cost a worker.
            outcome |= _raised(headline(error), error)
        outcome["elapsed_sec"] = round(elapsed := perf_counter() - began, 6)
        if elapsed > limit or stop.is_set():
            outcome |= failure("timeout", f"No result after {limit:g} s.")
        return outcome

    def _run_graph(self, position: int, inputs: Any, budget: int | None, stop: threading.Event) -> RunReport:
        options = {"hooks": self._job.graph.hooks, "step_budget": budget, "stop_event": stop, **self._options}
        target = self._subject.fresh_target()
        if self._job.record_in is None:
            return target.run(inputs, **options)
        from wireloop.checkpoint import open_saver

        path = journal_path(self._job.record_in, position)
        path.parent.mkdir(exist_ok=True)
        for suffix in ("", "-wal", "-shm"):  # An earlier attempt's.
            path.with_name(path.name + suffix).unlink(missing_ok=True)
        with open_saver(str(path), create=True) as saver:
            # Recording must not change a score, so an unstorable value only cuts the journal short.
            saver.on_refusal = lambda _, error: logger().warning("A journal is incomplete: %s", error)
            return target.run(inputs, saver=saver, thread_id=THREAD_ID, **options)

    def _judge(self, report: RunReport, inputs: Mapping[str, Any]) -> Outcome:
        metrics = gather(report.outputs, report.metrics)
        others = {name: value for name, value in report.outputs.items() if metrics.get(name) is None}
        outcome = {
            "metrics": metrics,
            "outputs": summarise(others, RECORDED_LEVELS),
            "step_count": report.steps,
        }
        if report.status == "interrupted":
            return outcome | failure(
                "interrupt", "The run waits on an interrupt, which nobody is there to answer."
            )
        if report.status != "done":
            return outcome | _raised(report.error or f"The run ended as {report.status}.", report.exception)
        if inputs and not (report.outputs or metrics) and self._subject.is_dataflow:
            lacking = [name for name in self._subject.target.input_names or () if name not in inputs]
            if lacking:
                reason = f"The run gave no output, and the episode lacks {quoted(lacking)}."
                return outcome | failure("no_metrics", reason)
        if self._subject.needs_metrics and not metrics:
            return outcome | failure(
                "no_metrics", "The run gave no output that is a number, a boolean or metrics."
            )
        return outcome


async def _count_episodes(panel: EnvPanel, selectors: Mapping[str, Any]) -> int | None:
    for name, value in selectors.items():
        await panel.on_field_change(name, value)
    count = (await panel.on_load() or {}).get("episode_count")
    return None if count is None else int(count)


async def _start_episode(
    panel: EnvPanel, selectors: Mapping[str, Any], index: int
) -> tuple[Outcome, int | None]:
    """Have the environment begin an episode. Return what it says of it, and its step budget."""
    for name, value in (*selectors.items(), ("episode_index", index)):
        await panel.on_field_change(name, value)
    answer = await panel.on_action("play", {})
    if not (answer and answer.get("ok")):
        raise RuntimeError(f"The environment's panel did not start episode {index}: it answered {answer!r}.")
    state = await panel.on_load() or {}
    episode, budget = state.get("current_episode") or {}, int(state.get("step_budget") or 0)
    names = [name for name in ("episode_id", "scene_id", "instruction") if episode.get(name) is not None]
    return {name: str(episode[name]) for name in names}, budget if budget > 0 else None


def _raised(message: str, error: BaseException | None) -> Outcome:
    trace = error and _trace(error)
    return failure("exception", message[:MAX_ERROR_CHARACTERS], trace or None)


def _trace(error: BaseException) -> str:
    """The traceback from where the user's code begins, if it is in there."""
    frames = error.__traceback__
    while frames and not is_users(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames or error.__traceback__)
    return "".join(lines)[-MAX_ERROR_CHARACTERS:].strip()


def explain(error: BaseException) -> str:
    """Our own refusals explain themselves; for an error in the user's code, the traceback does."""
    return str(error) if isinstance(error, WireloopError) else _trace(error)
