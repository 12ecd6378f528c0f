"""What a checkpoint written by LangGraph says about the step that follows it.

LangGraph keeps its plan in channels beside the state: `branch:to:<node>` is a trigger,
`join:<a>+<b>:<node>` holds a barrier's arrivals, and `__pregel_tasks` holds the Sends. A deferred node's
channel has a second part, which says whether it has been released.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, combinations, islice
from typing import Any

from wireloop import types
from wireloop.constants import START
from wireloop.errors import JournalError

TRIGGER, JOIN, SENDS = "branch:to:", "join:", "__pregel_tasks"
_ROOT = "__root__"

TaskName = tuple[str, int | None]
"""A task's node, and its index if it came from a Send."""


class CannotImport(JournalError):
    """A thread holds something that has no exact counterpart here."""


def is_state_key(channel: str) -> bool:
    return channel == _ROOT or not channel.startswith(("__", "branch:", "start:", JOIN))


def carried_over(value: Any) -> Any:
    """`value`, with one of LangGraph's own wrappers replaced by ours."""
    if not type(value).__module__.startswith("langgraph."):
        return value
    if type(value).__name__ == "Overwrite":
        return types.Overwrite(value.value)
    if type(value).__name__ == "Send":
        return types.Send(value.node, value.arg)
    raise CannotImport(f"it holds LangGraph's {type(value).__name__}, which has no counterpart here")


class Pending:
    """What one task had written when the checkpoint was last open."""

    def __init__(self) -> None:
        self.finished = False
        self.writes: list[tuple[str, Any]] = []
        self.targets: list[str] = []
        self.sends: list[types.Send] = []
        self.error: str | None = None
        self.interrupts: list[Any] = []
        self.answers: list[Any] = []

    def add(self, channel: str, value: Any) -> None:
        if channel == "__error__":
            self.error = value if isinstance(value, str) else repr(value)
        elif channel == "__interrupt__":
            self.interrupts = list(value) if isinstance(value, list | tuple) else [value]
        elif channel == "__resume__":
            self.answers = value if isinstance(value, list) else [value]
        elif channel != "__error_source_node__":
            self.finished = True
            if channel == SENDS:
                self.sends.append(carried_over(value))
            elif channel.startswith(TRIGGER):
                self.targets.append(channel.removeprefix(TRIGGER))
            elif is_state_key(channel):
                self.writes.append((channel, carried_over(value)))


class ForeignCheckpoint:
    def __init__(self, found: Any) -> None:
        checkpoint, metadata = found.checkpoint, found.metadata
        if checkpoint["v"] != 4:
            raise CannotImport(
                f"it has a checkpoint in LangGraph's format {checkpoint['v']}, and only 4 is known"
            )
        if metadata.get("counters_since_delta_snapshot"):
            raise CannotImport("it uses a DeltaChannel, whose value only its graph can work out")
        if "__previous__" in checkpoint["channel_versions"] or "__end__" in checkpoint["channel_versions"]:
            raise CannotImport("it belongs to the functional API")
        self.id: str = checkpoint["id"]
        self.ns: str = found.config["configurable"].get("checkpoint_ns", "")
        self.parent_id = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
        self.time: str = checkpoint["ts"]
        self.metadata = dict(metadata)
        self.source: str = self.metadata.pop("source")
        self.step: int = self.metadata.pop("step")
        channels = checkpoint["channel_values"]
        self.values = {key: carried_over(value) for key, value in channels.items() if is_state_key(key)}
        self.input = channels.get(START)
        self.sends = [carried_over(send) for send in channels.get(SENDS, ())]
        self.barriers: dict[str, list[str]] = {}
        self.held: dict[str, str] = {}
        self.due: dict[str, str] = {}
        self._versions, self._seen = checkpoint["channel_versions"], checkpoint["versions_seen"]
        self.ready = sorted({node for name in channels if (node := self._read_trigger(name, channels[name]))})
        self.tasks: list[TaskName] = [(send.node, index) for index, send in enumerate(self.sends)]
        self.tasks += [(node, None) for node in self.ready]
        self.pending: dict[str, Pending] = {}
        for task_id, channel, value in found.pending_writes or ():
            if task_id.strip("0-"):  # The id of all zeros holds what the caller sent, which tasks repeat.
                self.pending.setdefault(task_id, Pending()).add(channel, value)

    def _read_trigger(self, channel: str, value: Any) -> str | None:
        """Note what waits in `channel`, and return the node that it starts now, if any."""
        if channel != START and not channel.startswith((TRIGGER, JOIN)):
            return None
        node = channel.rpartition(":")[2]
        is_join = channel.startswith(JOIN)
        is_deferred = (
            channel != START and isinstance(value, list | tuple) and any(type(v) is bool for v in value)
        )
        content, released = value if is_deferred else (value, True)
        if is_join and content:
            self.barriers[channel] = sorted(content)
        if is_join and "+".join(sorted(content)) != "+".join(sorted(channel.split(":")[1].split("+"))):
            return None
        seen = self._seen.get(node, {}).get(channel)
        if seen is not None and seen >= self._versions[channel]:
            return None
        if is_join or is_deferred:
            (self.due if released else self.held)[channel if is_join else node] = node
        return node if released else None

    def ran_last(self) -> list[str]:
        """The nodes of the latest step in which any ran by an edge."""
        latest = {
            node: max(int(str(version).partition(".")[0]) for version in seen.values())
            for node, seen in self._seen.items()
            if seen and node not in ("__interrupt__", "__input__")
        }
        return sorted(node for node, version in latest.items() if version == max(latest.values()))

    def name_tasks(self, task_ids: Iterable[str], joins: Iterable[str]) -> dict[str, TaskName]:
        """Which task each id stands for. `joins` are the barriers that the thread is known to have."""
        named: dict[str, TaskName] = {}
        for node, index in self.tasks:
            if index is not None:
                named[self._task_id(node, "__pregel_push", str(index))] = (node, index)
                continue
            own = [START if node == START else TRIGGER + node]
            into = [join for join in joins if join.endswith(f":{node}")]
            subsets = chain.from_iterable(combinations(into, size) for size in range(len(into), -1, -1))
            for subset in islice(subsets, 64):
                named[self._task_id(node, "__pregel_pull", *sorted([*own, *subset]))] = (node, None)
        found = {task_id: named[task_id] for task_id in task_ids if task_id in named}
        # An id also depends on barriers that nothing has reached yet, which the saver cannot tell us of.
        unknown = [task_id for task_id in task_ids if task_id not in found]
        others = [task for task in self.tasks if task not in found.values()] if len(unknown) == 1 else []
        return found | {unknown[0]: others[0]} if len(others) == 1 and others[0][1] is None else found

    def _task_id(self, node: str, *parts: str) -> str:
        from xxhash import xxh3_128_hexdigest  # LangGraph requires it.

        text = "".join([f"{self.ns}|{node}" if self.ns else node, str(self.step + 1), node, *parts])
        digits = xxh3_128_hexdigest(bytes.fromhex(self.id.replace("-", "")) + text.encode())
        return "-".join([digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])
