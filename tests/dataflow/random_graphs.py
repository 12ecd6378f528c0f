"""Seeded random graphs with loops, lists, containers, branches, cycles and independent nodes.

Every node's output is a digest of all that it has seen, so any slip of order or input shows in the result.
"""

import asyncio
import random
import time
import zlib
from collections import Counter

from wireloop import Graph, GraphValidationError, Node, Port, RunError, register_node

calls = Counter()
"""How often each firing has been begun, by node and by the node's own count."""
delays = {"most": 0.0}


@register_node
class Mix(Node):
    node_type = "random__mix"
    output_ports = [Port("value"), Port("sometimes"), Port("seldom"), Port("pair")]

    @classmethod
    def resolve_ports(cls, config):
        inputs = [Port(name, kind, optional=optional) for name, kind, optional in config["ports"]]
        return inputs, cls.output_ports

    def forward(self, inputs, ctx):
        if self.independent and delays["most"]:
            time.sleep(random.random() * delays["most"])
        return self.mix(inputs, ctx)

    def mix(self, inputs, ctx):
        calls[self.node_id, ctx.count] += 1
        seen = [self.node_id, sorted(inputs.items()), ctx.step, ctx.digest]
        if box := ctx.graph_state:
            seen += [box.read("log"), box.read("per_step"), box.read("total", key=ctx.count)]
        ctx.count, ctx.digest = (ctx.count or 0) + 1, zlib.crc32(repr(seen).encode())
        value = ctx.digest
        if box:
            box.write("log", value)
            box.write("window", [value])
            box.write("per_step", value)
            box.write("total", 1, key=value % 3)
            box.evict(value % 7)
        result = {"value": value, "seldom": value % 5 == 0, "pair": [value, value % 10]}
        return result | ({"sometimes": value} if value % 3 == 0 else {})


@register_node
class IndependentMix(Mix):
    node_type = "random__independent"
    independent = True


@register_node
class AsyncMix(IndependentMix):
    node_type = "random__async"

    async def forward(self, inputs, ctx):
        await asyncio.sleep(random.random() * delays["most"])
        return self.mix(inputs, ctx)


@register_node
class Meddler(Mix):
    """Changes the lists that it is given in place, and now and then sends one of them on."""

    node_type = "random__meddler"

    def forward(self, inputs, ctx):
        result = self.mix(inputs, ctx)
        for _, value in sorted(inputs.items()):
            if type(value) is list and value:
                value[0] = ctx.digest
                if ctx.digest % 2:
                    result["pair"] = value
        return result | {"value": str(ctx.digest)}


def lists_in(value):
    if type(value) is list:
        yield value
    for member in value.values() if type(value) is dict else value if type(value) in (list, tuple) else ():
        yield from lists_in(member)


@register_node
class Hoarder(Mix):
    """Keeps lists from deep inside its inputs, changes them later, and sends them on inside other values."""

    node_type = "random__hoarder"

    def forward(self, inputs, ctx):
        result, box = self.mix(inputs, ctx), ctx.graph_state
        pick = random.Random(ctx.digest)
        held = [[value for _, value in sorted(inputs.items())], ctx.kept, box and box.read("per_step")]
        lists = [found for found in [*lists_in(held)][2:] if found]
        if lists:
            edited = pick.choice(lists)
            edited[pick.randrange(len(edited))] = ctx.digest
            pick.choice(lists).reverse()
        small = [found for found in lists if len(repr(found)) < 200] + [[ctx.digest]]
        ctx.kept = pick.choice([ctx.kept, {"it": pick.choice(small)}])
        if box:
            box.write(pick.choice(["log", "window", "per_step"]), (pick.choice(small),))
        wrapped = pick.choice([pick.choice(small), {"in": (pick.choice(small), 1)}])
        return result | {"value": pick.choice(small), "pair": [wrapped, pick.choice(small)]}


class _Builder:
    def __init__(self, seed, types):
        self.random = random.Random(seed)
        self.types = types
        self.nodes, self.edges, self.grants = [], [], []

    def add(self, type, **config):
        node = {"id": f"n{len(self.nodes)}", "type": type, "config": config}
        self.nodes.append(node)
        return node["id"]

    def wire(self, source, target, port):
        edge = {"source": source[0], "sourceHandle": source[1], "target": target, "targetHandle": port}
        self.edges.append({"id": f"e{len(self.edges)}", **edge})

    def mixer(self, sources):
        """Adds a node fed from some of `sources`, and returns its outputs that are sure to come."""
        pick = self.random
        kinds = [
            pick.choice(["ANY", "ANY", "LIST[ANY]"]) for _ in range(pick.randint(1, 2) if sources else 0)
        ]
        ports = [[f"p{i}", kind, pick.random() < 0.5] for i, kind in enumerate(kinds)]
        node = self.add(pick.choice(self.types), ports=ports)
        if pick.random() < 0.15:
            self.grants.append({"id": "g", "node_id": node, "container_id": "graph_state"})
        for name, _, _ in ports:
            for source in pick.sample(sources, min(len(sources), pick.choice([1, 1, 2, 3]))):
                self.wire(source, node, name)
        mixers = [source for source, handle in sources if handle == "pair"]
        if mixers and pick.random() < 0.2:
            self.wire((pick.choice(mixers), "sometimes"), node, ports[0][0])
        if ports and mixers and pick.random() < 0.06:
            earlier = pick.choice(mixers)
            if self.nodes[int(earlier[1:])]["config"]["ports"]:
                self.wire((node, "sometimes"), earlier, "p0")
        return [(node, "value"), (node, "pair")]

    def stage(self, sources, depth):
        """Adds some nodes and loops, and returns their outputs."""
        made = []
        for _ in range(self.random.randint(1, 6 - depth)):
            if depth < 2 and self.random.random() < 0.22:
                made += self.loop(self.random.choice(sources + made), depth + 1)
            else:
                made += self.mixer(sources + made)
        return made

    def loop(self, seed, depth):
        pick = self.random
        seeds = [{"name": "x"}, {"name": "fixed", "persist": True}]
        start = self.add("iterIn", initPorts=seeds, step_budget=pick.randint(1, 3))
        self.wire(seed, start, "init_fixed")
        self.wire(seed, start, "iterout_x")
        body = self.stage([(start, "init_fixed"), (start, "iterout_x"), (start, "step")], depth)
        carried = [{"name": "x"}, {"name": "all", "wire_type": "LIST[ANY]"}]
        end = self.add("iterOut", pairedWith=start, ports=carried)
        self.wire(pick.choice(body), end, "x")
        for source in pick.sample(body, min(2, len(body))):
            self.wire(source, end, "all")
        if (last := body[-1])[1] == "pair" and pick.random() < 0.4:
            self.wire((last[0], "seldom"), end, "stop")
        outputs = [(end, "final_x"), (end, "final_all")]
        if pick.random() < 0.4:
            latch = self.add("graphOut")
            self.wire(pick.choice(body), latch, "value")
            outputs += [(latch, "value")] if depth > 1 else []
        return outputs

    def graph(self):
        sources = [(self.add("graphIn", portName="x"), "value")]
        for _ in range(self.random.randint(0, 2)):
            sources += self.mixer([])
        made = self.stage(sources, 0) + self.stage(sources, 0)
        for source in self.random.sample(made, 2):
            self.wire(source, self.add("graphOut"), "value")
        states = {
            "log": {"type": "accumulator"},
            "window": {"type": "accumulator", "config": {"max_size": 2}},
            "per_step": {"lifetime": "step"},
            "total": {"type": "counter"},
        }
        self.random.shuffle(self.edges)
        return {
            "nodes": self.nodes,
            "edges": self.edges,
            "containers": [{"id": "graph_state", "states": states}],
            "access_grants": self.grants,
            "eval_graph": False,
            "step_budget": 9,
        }


ORDINARY = ["random__mix"]
MEDDLING = ["random__mix", "random__meddler"]
HOARDING = ["random__meddler", *["random__hoarder"] * 3]
MOSTLY_INDEPENDENT = ["random__mix", *["random__independent"] * 3, *["random__async"] * 2]


def random_graph(seed, types=MOSTLY_INDEPENDENT):
    """The first valid graph, that also runs to a clean end, among those that the seed gives."""
    for attempt in range(200):
        graph = Graph.from_dict(_Builder(f"{seed}.{attempt}", types).graph())
        try:
            graph.run({"x": 1}, max_concurrency=1)
        except (GraphValidationError, RunError):
            continue
        return graph
    raise AssertionError(f"Seed {seed} gives no valid graph.")


def summary(graph, result):
    return {
        "ending": (result.status, result.steps, result.terminated, result.warnings),
        "outputs": result.outputs,
        "containers": result.containers,
        "states": {node.id: result.node_state(node.id) for node in graph.flat.nodes},
        "checkpoints": result.executor.get_checkpoints(),
    }
