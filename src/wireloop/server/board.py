"""What each node of a thread last did.

A run's events only overwrite a few fields here. Values are encoded when a watcher asks, and a watcher
that falls behind is given the latest state of what changed, so it costs the run nothing.
"""

from collections import deque
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Self

from wireloop.kernel.events import RunEvent
from wireloop.server.display import (
    MAX_ENTRIES,
    MAX_POINTS,
    MAX_TEXT,
    display,
    frozen,
    picture,
    points,
    position_of,
)

MAX_REEL_BYTES = 128 * 2**20
MAX_REEL_SHOTS = 20_000

_versions = count(1)


class Shot:
    """A copy of what a viewer was given in one firing, which belongs to `step` of the timeline."""

    def __init__(self, event: RunEvent, step: int) -> None:
        self.node_id, self.step, self.node_type = flat_id(event), step, event.node_type
        self.fields, self.weight = frozen(event.data)

    def with_lists(self, fields: dict[str, Any]) -> Self:
        """The same firing, with what the canvas keeps of it."""
        shot = copy(self)
        shot.fields, shot.weight = fields, 8 * sum(map(len, fields.values()))
        return shot

    @cached_property
    def shown(self) -> dict[str, Any]:
        if self.node_type == "imageViewer":
            return {port: picture(value) for port, value in self.fields.items()}
        if self.node_type in ("trajectoryViewer", "pointCloudViewer"):
            return {port: points(value) for port, value in self.fields.items()}
        return {port: display(value) for port, value in self.fields.items()}


@dataclass(slots=True)
class Activity:
    node_id: str
    state: str = "running"
    firings: int = 0
    attempt: int = 1
    duration_ms: float | None = None
    error: str | None = None
    inputs: Any = None
    outputs: Any = None
    shot: Shot | None = None
    chunks: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_TEXT // 4))
    task: int = 0
    """Tells the latest firing's chunks from those of others that overlap it."""
    is_ahead: bool = False
    """It began before its turn, and its `node_start` is still to come."""
    version: int = 0

    def begin(self, event: RunEvent) -> None:
        self.state, self.inputs, self.outputs, self.error = "running", event.inputs, None, None
        self.task, self.is_ahead, self.attempt = id(event.task), event.kind == "node_ahead", 1
        self.firings += 1
        self.chunks.clear()

    def reach_attempt(self, attempt: int) -> None:
        """What a failed attempt streamed is discarded."""
        if attempt > self.attempt:
            self.attempt = attempt
            self.chunks.clear()

    def summary(self) -> dict[str, Any]:
        return {
            "node_id": self.node_id,
            "state": self.state,
            "firings": self.firings,
            "attempt": self.attempt,
            "duration_ms": self.duration_ms,
            "error": self.error,
            "tokens": "".join(self.chunks)[-MAX_TEXT:],
            "viewer": self.shot and self.shot.shown,
        }

    def detail(self) -> dict[str, Any]:
        return {**self.summary(), "inputs": display(self.inputs), "outputs": display(self.outputs)}


class Board:
    def __init__(self, earlier: Iterable[Activity] = (), reel: Iterable[Shot] = ()) -> None:
        self.nodes = {activity.node_id: activity for activity in earlier}
        self.version = 0
        self.reel: deque[Shot] = deque()
        """Recent shots, for the timeline: images are often not in the journal."""
        self.keeps_reel = False
        self._reel_bytes = 0
        for shot in reel:
            self._add_to_reel(shot)
            self.nodes.setdefault(shot.node_id, Activity(shot.node_id, "done", 1)).shot = shot

    def changed_since(self, version: int) -> list[Activity]:
        return [activity for activity in list(self.nodes.values()) if activity.version > version]

    def shots_until(self, step: int) -> list[Shot]:
        return [shot for shot in list(self.reel) if shot.step <= step]

    def drop_reel(self) -> None:
        self.keeps_reel, self.reel, self._reel_bytes = False, deque(), 0

    def apply(self, event: RunEvent) -> None:
        """Take in an event about a node's firing."""
        activity = self._activity(flat_id(event))
        match event.kind:
            case "node_start" if activity.is_ahead and activity.task == id(event.task):
                activity.inputs, activity.is_ahead = event.inputs, False
            case "node_start" | "node_ahead":
                activity.begin(event)
            case "node_finish" | "node_error":
                activity.state = "done" if event.error is None else "error"
                activity.outputs, activity.error = event.outputs, event.error
                activity.duration_ms, activity.attempt = event.duration_ms, event.attempt or 1
            case "node_retry":
                activity.reach_attempt((event.attempt or 1) + 1)
                activity.error = event.error
            case "node_interrupt":
                activity.state = "waiting"
            case _ if activity.task == id(event.task):
                activity.reach_attempt(event.attempt or 1)
                activity.chunks.append(text_of_chunk(event))
        self._mark(activity)

    def show(self, shot: Shot) -> None:
        activity = self._activity(shot.node_id)
        if shot.node_type == "trajectoryViewer":
            shot = shot.with_lists(_extended(activity.shot.fields if activity.shot else {}, shot.fields))
        elif shot.node_type in ("textScroll", "actionLog"):
            shot = shot.with_lists({port: log[-MAX_ENTRIES:] for port, log in shot.fields.items()})
        if self.keeps_reel:
            self._add_to_reel(shot)
        activity.shot = shot
        self._mark(activity)

    def settle(self) -> None:
        """The run has ended, so a node that seems to run was cut short."""
        for activity in list(self.nodes.values()):
            if activity.state == "running":
                activity.state = "stopped"
                self._mark(activity)

    def _activity(self, node_id: str) -> Activity:
        return self.nodes.get(node_id) or self.nodes.setdefault(node_id, Activity(node_id))

    def _mark(self, activity: Activity) -> None:
        # The node first: a reader who has seen the board's version must find every change up to it.
        activity.version = version = next(_versions)
        self.version = version

    def _add_to_reel(self, shot: Shot) -> None:
        self.reel.append(shot)
        self._reel_bytes += shot.weight
        while self._reel_bytes > MAX_REEL_BYTES or len(self.reel) > MAX_REEL_SHOTS:
            self._reel_bytes -= self.reel.popleft().weight


def flat_id(event: RunEvent) -> str:
    """A node of a nested graph is named like one inside a composite: `outer__inner`."""
    if not event.namespace:
        return str(event.node_id)
    outer = (part.rpartition(":")[0] for part in event.namespace if ":" in part)
    return "__".join([*outer, str(event.node_id)])


def text_of_chunk(event: RunEvent) -> str:
    """The text of a `token` event, or of a `message` event that carries a piece of a model's reply."""
    if event.kind == "token":
        return str(event.data)
    message = event.data[0]
    return str(message.text) if getattr(message, "type", "") == "AIMessageChunk" else ""


def _extended(paths: dict[str, Any], poses: dict[str, Any]) -> dict[str, Any]:
    """A trajectory viewer gets one pose at a time. A path that grows too long is thinned."""
    longer = dict(paths)
    for port, pose in poses.items():
        if position := position_of(pose):
            path = paths.get(port, [])
            longer[port] = [*(path if len(path) < MAX_POINTS else path[::2]), position]
    return longer
