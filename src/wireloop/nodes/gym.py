"""The node set `gym`: reset, step and render any registered Gymnasium environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wireloop.dataflow.node import Node, Port, Ports, setting
from wireloop.dataflow.nodeset import NodeSet
from wireloop.nodes.simulator import Simulator
from wireloop.nodes.viewers import watched_task

_IMAGE = Port("image", "IMAGE", transient=True)
_NAME = setting("name", "text", "env", "Which environment, in a graph that has several.")


class _GymNode(Node):
    category = "environment"
    _unjournaled: Simulator | None = None

    def simulator(self, ctx: Any) -> Simulator:
        executor = ctx.executor
        simulator: Simulator = executor.resource("gym")
        simulator.follow(executor, log := executor.resource_log("gym"))
        if log is None:  # It can never fall behind, so there is no need to ask again.
            self._unjournaled = simulator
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
    config_schema = (
        setting("preview", "boolean", False, "Adds the output `image`, sent only while somebody watches."),
        _NAME,
    )

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        return cls.input_ports, [*cls.output_ports, _IMAGE] if config.get("preview") else cls.output_ports

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        simulator, name = self._unjournaled or self.simulator(ctx), self.config.get("name", "env")
        result = simulator.step(name, inputs["action"])
        if self.firing_log is not None and self.config.get("preview") and watched_task():
            result["image"] = simulator.render(name)
        return result


class Render(_GymNode):
    """Draws the environment as it is now."""

    node_type = "gym__render"
    display_name = "Render environment"
    input_ports = (Port("trigger"),)
    output_ports = (_IMAGE,)
    config_schema = (_NAME,)

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return {"image": self.simulator(ctx).render(self.config.get("name", "env"))}


GYM = NodeSet("gym", (Reset, Step, Render), resource=Simulator, action_names=Simulator.action_names)
