"""The `config` dict: how the layers of a call add up to one, and what a node is shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from weakref import ref

from wireloop.graph.interop import callbacks_for, merge_callbacks

if TYPE_CHECKING:
    from wireloop.graph.task import StepTask
    from wireloop.kernel.task import Task

Config = dict[str, Any]

DEFAULT_RECURSION_LIMIT = 10_007

TASK_KEY = "__wireloop_task"
"""In a node's `configurable`: a weak reference to its task, for a graph that is handed that config."""

_PLACE_KEYS = frozenset({"checkpoint_id", "checkpoint_ns", "checkpoint_map", TASK_KEY})
_SETTINGS = frozenset({"recursion_limit", "max_concurrency", "run_name", "run_id"})
_SHOWN_IN_METADATA = (
    "thread_id",
    "checkpoint_id",
    "checkpoint_ns",
    "task_id",
    "run_id",
    "assistant_id",
    "graph_id",
)


def merge_configs(base: Mapping[str, Any], given: Mapping[str, Any]) -> Config:
    """`given` over `base`, sharing no container with either. Unknown keys move into `configurable`."""
    if not hasattr(given, "items"):
        raise TypeError(
            f"A config is a dict such as {{'configurable': {{'thread_id': '1'}}}}, not {given!r:.80}."
        )
    merged = {**base}
    configurable = merged["configurable"] = {**base.get("configurable", {})}
    for key, value in given.items():
        if value is None:
            continue
        if key == "configurable":
            configurable.update(value)
        elif key in _SETTINGS:
            merged[key] = value
        elif key == "metadata":
            merged[key] = {**base.get(key, {}), **value}
        elif key == "tags":
            known = base.get(key, ())
            merged[key] = [*known, *(tag for tag in value if tag not in known)]
        elif key == "callbacks":
            merged[key] = merge_callbacks(base.get(key), value)
        else:
            configurable[key] = value
    return merged


def inherited_config(parent: Task | None) -> Config:
    """What a run starts from: the config of the `StateGraph` task around it, or the defaults."""
    while parent is not None and not hasattr(parent, "read_state"):
        parent = parent.run.parent
    if parent is None:
        limit = DEFAULT_RECURSION_LIMIT
        return {"tags": [], "metadata": {}, "callbacks": None, "recursion_limit": limit, "configurable": {}}
    return without_place(parent.config)  # type: ignore[attr-defined]


def without_place(config: Mapping[str, Any]) -> Config:
    """A task's config without what says which task it is."""
    configurable = config.get("configurable", {})
    return {
        **config,
        "configurable": {key: configurable[key] for key in configurable if key not in _PLACE_KEYS},
    }


def shared_by_tasks(config: Config) -> Config:
    """The part of a task's config that is the same for every task of the run."""
    shared = {key: config[key] for key in config if key not in ("run_name", "run_id")}
    configurable = config["configurable"]
    shown = {key: configurable[key] for key in _SHOWN_IN_METADATA if configurable.get(key)}
    shared["metadata"] = shown | config["metadata"]
    return shared


def task_config(task: StepTask) -> Config:
    run = task.run
    config, namespace = run.task_config.copy(), "|".join(task.namespace)
    config["tags"] = [*config["tags"]]
    config["callbacks"] = callbacks_for(task, config["callbacks"])
    config["metadata"] = task_metadata(task, namespace)
    config["configurable"] = place = config["configurable"].copy()
    place["checkpoint_ns"], place["checkpoint_id"] = namespace, None
    place["checkpoint_map"] = {**(run.journal.parents if run.journal else {}), run.ns: task.checkpoint_id}
    place[TASK_KEY] = ref(task)
    return config


def task_metadata(task: StepTask, namespace: str) -> dict[str, Any]:
    node = task.invoker
    metadata: dict[str, Any] = task.run.task_config["metadata"].copy()
    metadata["langgraph_step"] = task.step
    metadata["langgraph_node"] = node.name
    metadata["langgraph_triggers"] = task.triggers
    metadata["langgraph_path"] = task.path
    metadata["langgraph_checkpoint_ns"] = namespace
    if node.spec.metadata:
        metadata.update(node.spec.metadata)
    return metadata


def checkpoint_metadata(config: Config) -> dict[str, Any]:
    """The caller's own scalar entries, which each checkpoint of the call keeps; but never a model's key."""
    if len(config["configurable"]) == 1 and "thread_id" in config["configurable"] and not config["metadata"]:
        return {}
    return {
        key: value
        for part in (config["configurable"], config["metadata"])
        for key, value in part.items()
        if type(value) in (str, int, float, bool)
        and not (key in _PLACE_KEYS or key in ("thread_id", "source", "step"))
        and not str(key).startswith(("__", "langgraph_"))
        and not str(key).lower().endswith(("api_key", "apikey"))
    }


def checkpoint_config(
    thread_id: str, ns: str, checkpoint_id: str, parents: Mapping[str, str] | None
) -> Config:
    """The config that names one checkpoint."""
    place: dict[str, Any] = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    if parents:
        place["checkpoint_map"] = {**parents, ns: checkpoint_id}
    return {"configurable": place}


def thread_of(config: Mapping[str, Any]) -> str:
    thread_id = config["configurable"].get("thread_id")
    if thread_id is None:
        raise ValueError(
            "A graph with a checkpointer needs a thread_id: pass config={'configurable': {'thread_id': ...}}."
        )
    return str(thread_id)


def namespace_of(ns: str) -> tuple[str, ...]:
    """The inverse of `Run.ns`."""
    return tuple(ns.split("|")) if ns else ()


def rank_part(rank: int) -> str:
    """What a stateful subgraph's namespace gains under a node's second, third, ... task of a step."""
    return f".{rank}"


def without_task_ids(namespace: tuple[str, ...]) -> tuple[str, ...]:
    """Where a subgraph keeps the state that carries over from call to call."""
    return tuple(part.partition(":")[0] for part in namespace)
