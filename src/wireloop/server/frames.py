"""The frames of `/ws`, made from the current run's events."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from wireloop.dataflow.containers import Container, State
from wireloop.kernel.events import RunEvent
from wireloop.kernel.jsonable import is_a, summarise
from wireloop.server import pictures
from wireloop.server.board import Shot, flat_id, text_of_chunk
from wireloop.server.display import frozen, plain_array
from wireloop.server.feed import Data, Feed, Frame

DEFAULT_ACTION_NAMES = {0: "STOP", 1: "FORWARD", 2: "TURN_LEFT", 3: "TURN_RIGHT"}
PREVIEW_LENGTH = 100
PREVIEW_ITEMS = 3


class Narrator:
    """Publishes one run's frames, and keeps those that a client who joins late needs."""

    def __init__(self, feed: Feed, execution_id: str) -> None:
        self.feed, self.execution_id = feed, execution_id
        self.latest: dict[str | None, Frame] = {}
        """Each viewer's last frame and, under None, the last step's."""

    def send(self, type: str, data: Data, weight: int = 0) -> Frame:
        self.feed.publish(frame := Frame(type, data, self.execution_id, weight=weight))
        return frame

    def node_event(self, event: RunEvent) -> None:
        about = {"node_id": flat_id(event), "step": event.step}
        match event.kind:
            case "node_finish" | "node_error":
                self.send("exec_log", about | _log_entry(event))
            case "node_retry":
                self.send("attempt_failed", {**about, "attempt": event.attempt, "error": event.error})
            case "token" | "message" if text := text_of_chunk(event):
                self.send("token", {**about, "attempt": event.attempt, "text": text}, len(text))

    def show(self, shot: Shot, step: int) -> None:
        self.latest[shot.node_id] = self.send("viewer_data", partial(_viewer_data, shot, step), shot.weight)

    def step_ended(self, event: RunEvent, action_names: Callable[[], Mapping[int, str]]) -> None:
        outputs = event.data.get("outputs", {})
        data = {"step": event.step, **_from_outputs(outputs, action_names)}
        if containers := event.data.get("containers"):
            data["containers"] = {id: _container_preview(container) for id, container in containers.items()}
        images, weight = frozen({name: outputs[name] for name in ("rgb", "depth") if name in outputs})
        self.latest[None] = self.send("nav_step", partial(_with_images, data, images), weight)


def _log_entry(event: RunEvent) -> dict[str, Any]:
    return {
        "node_type": event.node_type,
        "node_label": event.node_label,
        "duration_ms": event.duration_ms,
        "queue_wait_ms": 0.0,  # A firing is timed from its own start, so all of its time is its own.
        "compute_ms": event.duration_ms,
        "error": event.error,
        "has_inner_log": bool(event.log),
    }


def _viewer_data(shot: Shot, step: int) -> dict[str, Any]:
    is_image = pictures.is_drawable if shot.node_type == "imageViewer" else pictures.looks_like_picture

    def encoded(value: Any) -> Any:
        return pictures.as_base64(value) if is_image(value) else value

    def field(value: Any) -> Any:
        if not isinstance(value, list):
            return summarise(encoded(value), 2)
        # A log is sent whole at every step, and its plain items need no look.
        return [item if type(item) in (str, int) else summarise(encoded(item), 1) for item in value]

    fields = {port: field(value) for port, value in shot.fields.items()}
    return {"node_id": shot.node_id, "step": step, "fields": fields}


def _with_images(data: dict[str, Any], images: dict[str, Any]) -> dict[str, Any]:
    return data | {
        f"{name}_base64": png for name, image in images.items() if (png := pictures.as_base64(image))
    }


def _from_outputs(
    outputs: Mapping[str, Any], action_names: Callable[[], Mapping[int, str]]
) -> dict[str, Any]:
    data: dict[str, Any] = {"done": bool(summarise(outputs.get("done")))}
    for name in ("metrics", "response"):
        if value := summarise(outputs.get(name)):
            data[name] = value
    if (action := outputs.get("action")) is not None:
        data["action"], data["action_name"] = _named(action, action_names() or DEFAULT_ACTION_NAMES)
    for pose in (outputs.get("state"), outputs.get("pose")):
        if isinstance(pose, Mapping):
            data |= {
                key: summarise(plain_array(pose[key])) for key in ("position", "orientation") if key in pose
            }
    return data


def _named(action: Any, names: Mapping[int, str]) -> tuple[Any, str]:
    try:
        number = int(action)
    except (TypeError, ValueError, OverflowError):
        return summarise(action), str(action)
    return number, names.get(number, "")


def _container_preview(container: Container) -> dict[str, Any]:
    states = {name: _state_preview(state) for name, state in container.states.items()}
    return {"label": container.label, "owner": "home", "states": states}


def _state_preview(state: State) -> dict[str, Any]:
    kind = {"type": state.spec.reducer, "value_type": state.spec.value_type}
    if len(state.partitions) == 1:
        return kind | _value_preview(state.partitions[None].value)
    key, partition = next(islice(state.partitions.items(), 1, None))  # The plain partition comes first.
    shown = _value_preview(partition.value)
    text = shown["preview"] if "preview" in shown else shown["value"]
    return {**kind, **shown, "keys": len(state.partitions) - 1, "preview": f"[{key}] {text}"}


def _value_preview(value: Any) -> dict[str, Any]:
    if isinstance(value, int | float) or (is_a(value, "numpy", "generic") and value.dtype.kind in "biuf"):
        return {"value": summarise(value)}
    if isinstance(value, list):
        more = "..." if len(value) > PREVIEW_ITEMS else ""
        return {"size": len(value), "preview": f"{value[:PREVIEW_ITEMS]}{more}"}
    if isinstance(value, str):
        return {"preview": value if len(value) <= PREVIEW_LENGTH else f"{value[:PREVIEW_LENGTH]}..."}
    if type(value) is dict:  # Each entry takes over four characters, so the rest would be cut off.
        value = dict(islice(value.items(), PREVIEW_LENGTH // 4))
    return {"preview": "null" if value is None else str(value)[:PREVIEW_LENGTH]}
