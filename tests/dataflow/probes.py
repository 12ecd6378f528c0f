"""The small node types that the conformance cases and the random graphs are made of."""

from copy import deepcopy

from wireloop.dataflow.node import Node, Port
from wireloop.dataflow.registry import register_node
from wireloop.errors import StopExecution


def optional(name):
    return Port(name, optional=True)


class Probe(Node):
    input_ports = [optional("value")]
    output_ports = [Port("value")]

    def box(self, ctx):
        return ctx.containers[self.config["container"]] if "container" in self.config else ctx.graph_state


@register_node
class Const(Probe):
    node_type = "probe__const"

    @classmethod
    def resolve_ports(cls, config):
        return [], [Port("value", config.get("wire_type", "ANY"))]

    def forward(self, inputs, ctx):
        return {"value": deepcopy(self.config.get("value"))}


@register_node
class Add(Probe):
    node_type = "probe__add"
    input_ports = [Port("a")]

    def forward(self, inputs, ctx):
        return {"value": inputs["a"] + self.config.get("k", 1)}


@register_node
class Sum(Probe):
    node_type = "probe__sum"
    input_ports = [Port("a"), Port("b")]

    def forward(self, inputs, ctx):
        return {"value": inputs["a"] + inputs["b"]}


@register_node
class Compare(Probe):
    node_type = "probe__compare"
    input_ports = [Port("a")]
    output_ports = [Port("value", "BOOL")]

    def forward(self, inputs, ctx):
        return {"value": inputs["a"] >= self.config["at"]}


@register_node
class Count(Probe):
    node_type = "probe__count"
    input_ports = [optional("trigger")]
    output_ports = [Port("value"), Port("done", "BOOL")]

    def forward(self, inputs, ctx):
        n = (ctx.n or 0) + 1
        limit = self.config.get("limit")
        done = limit is not None and n >= limit
        ctx.n = 0 if done else n
        return {"value": n, "done": done}


@register_node
class Record(Probe):
    node_type = "probe__record"

    def forward(self, inputs, ctx):
        ctx.seen = ctx.seen or []
        ctx.seen.append(deepcopy(inputs.get("value")))
        return {"value": inputs.get("value")}


@register_node
class Gate(Probe):
    node_type = "probe__gate"
    input_ports = [Port("value"), Port("open")]
    output_ports = [Port("value"), Port("other")]

    def forward(self, inputs, ctx):
        return {"value" if inputs["open"] else "other": inputs["value"]}


@register_node
class Pack(Probe):
    node_type = "probe__pack"

    @classmethod
    def resolve_ports(cls, config):
        ports = config.get("ports", [])
        inputs = [Port(p["name"], p.get("wire_type", "ANY"), optional=not p.get("required")) for p in ports]
        return inputs, cls.output_ports

    def forward(self, inputs, ctx):
        return {"value": deepcopy(inputs)}


@register_node
class Fail(Probe):
    node_type = "probe__fail"

    @classmethod
    def resolve_ports(cls, config):
        return cls.input_ports, [Port("value"), *([Port("error")] if config.get("port") else [])]

    def forward(self, inputs, ctx):
        ctx.n = (ctx.n or 0) + 1
        if self.config.get("on") not in (None, ctx.n):
            return {"value": inputs.get("value")}
        mode = self.config.get("mode", "raise")
        if mode == "return":
            return {"error": "boom"}
        raise StopExecution("boom") if mode == "stop" else RuntimeError("boom")


@register_node
class Write(Probe):
    node_type = "probe__write"

    def forward(self, inputs, ctx):
        self.box(ctx).write(self.config["state"], inputs.get("value"), key=self.config.get("key"))
        return {"value": inputs.get("value")}


@register_node
class Read(Probe):
    node_type = "probe__read"
    input_ports = [optional("trigger")]

    def forward(self, inputs, ctx):
        return {"value": self.box(ctx).read(self.config["state"], key=self.config.get("key"))}


@register_node
class Signal(Probe):
    node_type = "probe__signal"

    def forward(self, inputs, ctx):
        ctx.signal(self.config["name"])
        return {"value": inputs.get("value")}


@register_node
class Step(Probe):
    node_type = "probe__step"
    input_ports = [optional("trigger")]

    def forward(self, inputs, ctx):
        return {"value": ctx.step}
