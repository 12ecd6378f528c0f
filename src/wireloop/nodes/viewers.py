"""Nodes that show values on the canvas. They send `viewer_data` events, if anybody listens."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wireloop.dataflow.node import Node, Port, Ports, listed_ports, setting
from wireloop.kernel.task import Task, current_task


def watched_task() -> Task | None:
    """The current task, if somebody listens to viewers."""
    task = current_task()
    return task if task is not None and "viewer_data" in task.run.wanted else None


class Viewer(Node):
    """Shows its inputs."""

    category = "viewer"
    idle_unless_watched = True

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        if task := watched_task():
            shown = {port: value for port, value in inputs.items() if value is not None}
            task.emit("viewer_data", data=self.fields(shown, ctx))
        return {}

    def fields(self, shown: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return shown


class _Scroll(Viewer):
    append_only = ("values",)

    def fields(self, shown: dict[str, Any], ctx: Any) -> dict[str, Any]:
        port = self.input_ports[0].name
        values = ctx.values = ctx.values or []
        if port in shown:
            values.append(shown[port])
        return {port: values.copy()}


class TextViewer(Viewer):
    """Shows the latest text."""

    node_type = "textViewer"
    display_name = "Text"
    input_ports = (Port("text", "TEXT", optional=True),)


class TextScroll(_Scroll):
    """Shows all the text so far."""

    node_type = "textScroll"
    display_name = "Text log"
    input_ports = (Port("text", "TEXT", optional=True),)


class ActionLog(_Scroll):
    """Shows all the actions so far."""

    node_type = "actionLog"
    display_name = "Action log"
    input_ports = (Port("action", optional=True),)


class Metrics(Viewer):
    """Shows named numbers."""

    node_type = "metrics"
    display_name = "Metrics"
    input_ports = (Port("metrics", optional=True),)


class ImageViewer(Viewer):
    """Shows images or depth maps in a grid."""

    node_type = "imageViewer"
    display_name = "Images"
    accepts_any_input = True
    default_config = {"ports": [{"name": "rgb", "wire_type": "IMAGE"}]}
    config_schema = (
        setting(
            "ports", "json", default_config["ports"], "A list of {name, wire_type}: IMAGE, DEPTH or lists."
        ),
        setting("rows", "integer", 1, "Rows of the grid."),
        setting("cols", "integer", 1, "Columns of the grid."),
    )

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        return listed_ports(config, "ports", "IMAGE"), ()


class TrajectoryViewer(Viewer):
    """Shows the path taken, beside the true one."""

    node_type = "trajectoryViewer"
    display_name = "Trajectory"
    input_ports = (
        Port("pose", "POSE", optional=True),
        Port("gt_pose", optional=True),
        Port("map_handle", "TEXT", optional=True),
    )
    config_schema = (
        setting("axes", "text", "auto", "The plane to draw."),
        setting("align", "text", "on", "Whether to align the two paths."),
        setting("max_points", "integer", 5000, "The most points to draw."),
    )


class PointCloudViewer(Viewer):
    """Shows a point cloud and the cameras that saw it."""

    node_type = "pointCloudViewer"
    display_name = "Point cloud"
    input_ports = (Port("cloud", optional=True), Port("camera_poses", optional=True))
    config_schema = (
        setting("max_points", "integer", 500_000, "The most points to draw."),
        setting("point_size", "number", 1, "The size of a point."),
    )


NODES = (TextViewer, TextScroll, ActionLog, Metrics, ImageViewer, TrajectoryViewer, PointCloudViewer)
