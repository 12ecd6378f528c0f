"""Graph JSON in a few characters, and node types to fill it with."""

from wireloop.dataflow.analysis import outline
from wireloop.dataflow.node import Node, Port, listed_ports


class Relay(Node):
    """Ports `in` and `out`, unless its config lists others."""

    node_type = "relay"

    @classmethod
    def resolve_ports(cls, config):
        inputs = listed_ports(config, "inputs", "ANY") or [Port("in", optional=True)]
        return inputs, listed_ports(config, "outputs", "ANY") or [Port("out")]

    def forward(self, inputs, ctx):
        return {"out": inputs.get("in")}


TYPES = {"relay": Relay}


def n(id, type="relay", **config):
    return {"id": id, "type": type, "config": config}


def port(name, wire_type="ANY", **options):
    return {"name": name, "wire_type": wire_type, **options}


def pivots(name, **config):
    """An iterIn `name` and an iterOut `name_end`, which carry `x`."""
    return n(name, "iterIn", initPorts=[port("x")], **config), n(
        f"{name}_end", "iterOut", pairedWith=name, ports=[port("x")]
    )


def graph(nodes, wires="", **fields):
    """`nodes` may be bare ids. `wires` is like "a>b a.left>c.right"; handles default to `out` and `in`."""
    edges = []
    for wire in wires.split():
        (source, *out), (target, *into) = (end.split(".") for end in wire.split(">"))
        handles = {"sourceHandle": (out or ["out"])[0], "targetHandle": (into or ["in"])[0]}
        edges.append({"id": f"e{len(edges)}", "source": source, "target": target, **handles})
    nodes = [n(node) if isinstance(node, str) else node for node in nodes]
    return {"nodes": nodes, "edges": edges, "eval_graph": False, **fields}


def composite(id, nodes, wires="", **fields):
    return {"id": id, "type": "compositeNode", "subgraph": graph(nodes, wires, **fields)}


def boundary(id, type):
    return n(id, type, portName=id)


def examine(data):
    return outline(data, TYPES)


def valid(data):
    found = examine(data)
    assert found.errors == []
    return found.flat


def wires_of(flat):
    return [f"{edge.source.id}>{edge.target.id}" for edge in flat.edges]
