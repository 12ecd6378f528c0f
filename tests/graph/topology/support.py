"""Small topologies whose nodes are plain functions."""

from wireloop.graph import load_topology


def document(edges, channels=None, **more):
    pairs = [edge.replace("S", "__start__").split(">") for edge in edges.split()]
    return {
        "channels": {"log": {"reducer": "append"}, **(channels or {})},
        "nodes": {target: {"type": "function"} for _, target in pairs},
        "edges": [{"from": source, "to": target} for source, target in pairs],
        **more,
    }


def load(described, functions, **options):
    return load_topology(described, node_types={"function": lambda name, config: functions[name]}, **options)
