"""The `script` node type, and the rest of what the topology cases register. See topology/README.md."""

from collections import Counter
from threading import Lock

from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import NodeInterrupt
from wireloop.graph import load_topology
from wireloop.types import Command, Overwrite, Send


def evaluate(value, read):
    if isinstance(value, str) and value.startswith("$"):
        return read(value[1:])
    if isinstance(value, dict) and value.keys() == {"$inc"}:
        return (read(value["$inc"]) or 0) + 1
    if isinstance(value, list):
        return [evaluate(item, read) for item in value]
    return value


def count_attempt(runs, name, config):
    runs[name] += 1
    if runs[name] <= config.get("fail", 0):
        raise RuntimeError(f"{name} fails on attempt {runs[name]}")


def add(old, new):
    return (old or 0) + new


def n_below_3(state):
    return "yes" if (state.get("n") or 0) < 3 else "no"


class Script:
    """One topology on one thread, with the count of each node's attempts."""

    def __init__(self, topology, saver=None, call=lambda graph, op, *a, **k: getattr(graph, op)(*a, **k)):
        self.runs = Counter()
        self.error = None
        self.counting = Lock()
        self.call_graph = call
        self.graph = load_topology(
            topology,
            node_types={"script": self.make_node},
            conditions={"n_below_3": n_below_3},
            reducers={"sum": add},
            checkpointer=saver or InMemorySaver(),
        )

    def make_node(self, name, config):
        def values(key, state):
            return {channel: evaluate(value, state.get) for channel, value in config.get(key, {}).items()}

        def node(state, resume_value):
            with self.counting:
                count_attempt(self.runs, name, config)
            if "ask" in config and resume_value is None:
                raise NodeInterrupt(f"{name} asks")
            if config.keys().isdisjoint({"ask", "replace", "goto", "update", "sends"}):
                return values("write", state)
            return [
                {config["ask"]: resume_value} if "ask" in config else None,
                values("write", state),
                {channel: Overwrite(value) for channel, value in values("replace", state).items()},
                Command(goto=config.get("goto", ()), update=values("update", state)),
                *(Send(target, given) for target, given in config.get("sends", ())),
            ]

        return node

    def call(self, call):
        """Make one call of a case, and describe its outcome as the case's `expect` does."""
        try:
            if call["op"] == "run":
                options = {key: call[key] for key in ("max_steps", "resume_if_exists") if key in call}
                result = self.call_graph(self.graph, "run", call.get("input", {}), thread_id="t", **options)
            else:
                result = self.call_graph(self.graph, "resume", "t", call.get("value"))
        except Exception as error:
            self.error = error
            return {"error": True, "runs": dict(self.runs)}
        outcome = {"values": result.values, "trace": result.trace, "status": result.status}
        if result.status == "interrupted":
            outcome["interrupt_node"] = result.interrupt_node
        return {**outcome, "runs": dict(self.runs)}
