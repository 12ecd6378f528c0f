"""The node set `gym`: reset, step and render any registered Gymnasium environment."""

from __future__ import annotations

from typing import Any

from wireloop.dataflow.node import Node, Port, setting
from wireloop.dataflow.nodeset import NodeSet
from wireloop.nodes.simulator import Simulator
from wireloop.nodes.viewers import watched_task

_NAME = setting("name", "text", "env", "Which environment, in a graph that has several.")


class _GymNode(Node):
    category = "environment"

    def simulator(self, ctx: Any) -> Simulator:
        executor = ctx.executor
        simulator: Simulator = executor.resource("gym")
        simulator.follow(executor, executor.resource_log("gym"))
        return simulator


class Reset(_GymNode):
    """Starts an episode."""

    node_type = "gym__reset"
    display_name = "Reset environment"
    input_ports = (Port("seed", optional=True), Port("trigger", optional=True))
    output_ports = (Port("observation"), Port("info"))
    config_schema = (
        setting("env_id", "text", "", "A registered id, such as CartPole-v1."),
        setting("seed", "integer", None, "Used when the input has none."),
        setting("arguments", "json", {}, "Keywords for gymnasium.make."),
        _NAME,
    )

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        config = self.config
        seed = config.get("seed") if inputs.get("seed") is None else inputs["seed"]
        name, arguments = config.get("name", "env"), config.get("arguments") or {}
        return self.simulator(ctx).reset(name, config.get("env_id"), arguments, seed)


class Step(_GymNode):
    """Takes one action."""

    node_type = "gym__step"
    display_name = "Step environment"
    input_ports = (Port("action"),)
    output_ports = (
        Port("observation"),
        Port("reward"),
        Port("done", "BOOL", "Terminated or truncated."),
        Port("terminated", "BOOL"),
        Port("truncated", "BOOL"),
        Port("info"),
        Port("episode", "METRICS", "The `steps` and total `reward` since the reset."),
    )
    config_schema = (_NAME,)

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return self.simulator(ctx).step(self.config.get("name", "env"), inputs["action"])


class Render(_GymNode):
    """Draws the environment as it is now."""

    node_type = "gym__render"
    display_name = "Render environment"
    input_ports = (Port("trigger"),)
    output_ports = (Port("image", "IMAGE", transient=True),)
    config_schema = (
        setting("only_when_watched", "boolean", False, "Send nothing unless somebody listens to viewers."),
        _NAME,
    )

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        if self.config.get("only_when_watched") and not watched_task():
            return {}
        return {"image": self.simulator(ctx).render(self.config.get("name", "env"))}


GYM = NodeSet("gym", (Reset, Step, Render), resource=Simulator, action_names=Simulator.action_names)
