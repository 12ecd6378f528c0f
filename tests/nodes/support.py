from pathlib import Path

from wireloop import Graph, node

EXAMPLES = Path(__file__).parents[2] / "examples"


def one_node(node_type, inputs=(), **config):
    """A graph of the node "it", with a run input for each of `inputs`. Its output "y" is the whole result."""
    g = Graph()
    it = g.add(node_type, "it", **config)
    for name in inputs:
        g.graph_in(name).out("value") >> it.in_(name)
    it.out("default") >> g.graph_out("y").in_("value")
    return g


def fire(node_type, inputs, config, **options):
    return one_node(node_type, inputs, **config).run(inputs, **options)["y"]


def fed_in_turn(node_type, port, values, **config):
    """A loop that sends the node "it" one of `values` an iteration. Its output "y" is the last result."""
    g = Graph(step_budget=len(values))
    loop, it = g.loop(carry=["y"]), g.add(node_type, "it", **config)
    source = g.add(node(lambda tick, ctx: values[ctx.step]))
    loop.seed("y", g.add("nullSource").out("value"))
    loop.feed("y", source.in_("tick"))
    source.out("value") >> it.in_(port)
    loop.carry("y", it.out("default"))
    loop.final("y") >> g.graph_out("y").in_("value")
    return g
