"""The topology cases' registrations on neograph-engine, which serves as the oracle."""

from collections import Counter

import neograph_engine as ng

from tests.conformance.topology_script import add, count_attempt, evaluate, n_below_3

STATUSES = {
    ng.RunStatus.Completed: "completed",
    ng.RunStatus.Interrupted: "interrupted",
    ng.RunStatus.StepLimit: "step_limit",
    ng.RunStatus.BarrierStalled: "barrier_stalled",
}


class ScriptNode(ng.GraphNode):
    def __init__(self, name, config, runs):
        super().__init__()
        self.name, self.config, self.runs = name, config, runs

    def get_name(self):
        return self.name

    def run(self, given):
        config, answer = self.config, given.ctx.resume_value

        def writes(key, mode=ng.ChannelWrite.REDUCE):
            items = config.get(key, {}).items()
            return [ng.ChannelWrite(channel, evaluate(v, given.state.get), mode) for channel, v in items]

        count_attempt(self.runs, self.name, config)
        if "ask" in config and answer is None:
            raise ng.NodeInterrupt(f"{self.name} asks")
        answered = [ng.ChannelWrite(config["ask"], answer)] if "ask" in config else []
        commands = config.keys() & {"goto", "update"}
        return ng.NodeResult(
            answered + writes("write") + writes("replace", ng.ChannelWrite.OVERWRITE),
            ng.Command(config.get("goto", ""), writes("update")) if commands else None,
            [ng.Send(target, sent) for target, sent in config.get("sends", ())],
        )


class NeoGraphScript:
    def __init__(self, topology):
        self.runs = runs = Counter()
        self.error = None
        registry = ng.GraphRegistry()
        registry.register_type("script", lambda name, config, ctx: ScriptNode(name, config, runs))
        registry.register_condition("n_below_3", n_below_3)
        registry.register_reducer("sum", add)
        store = ng.InMemoryCheckpointStore()
        self.engine = ng.GraphEngine.compile(
            topology, ng.NodeContext(), store, registry, stderr_notices=False
        )

    def call(self, call):
        try:
            if call["op"] == "run":
                options = {key: call[key] for key in ("max_steps", "resume_if_exists") if key in call}
                result = self.engine.run(ng.RunConfig("t", call.get("input", {}), **options))
            else:
                result = self.engine.resume("t", call.get("value"))
        except Exception as error:
            self.error = error
            return {"error": True, "runs": dict(self.runs)}
        values = {name: channel["value"] for name, channel in result.output.get("channels", {}).items()}
        outcome = {"values": values, "trace": list(result.execution_trace), "status": STATUSES[result.status]}
        if result.interrupted:
            outcome["interrupt_node"] = result.interrupt_node
        return {**outcome, "runs": dict(self.runs)}
