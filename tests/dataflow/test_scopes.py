import random

from tests.dataflow.graphs import boundary, examine, graph, n, pivots, port, valid

NESTED = ["seed", *pivots("A"), "before", *pivots("B"), "inner", "after"]
NESTED_WIRES = "seed>A.init_x A.init_x>before before>B.init_x B.init_x>inner inner>B_end.x after>A_end.x "


def owners(flat):
    return {node.id: node.owner and node.owner.id for node in flat.nodes}


def test_each_node_belongs_to_the_innermost_loop_that_it_keeps_going():
    flat = valid(
        graph([*NESTED, "sink", "end"], NESTED_WIRES + "B_end.final_x>after inner>sink A_end.final_x>end")
    )
    outer, inner = flat.scopes
    assert (flat.primary, inner.parent, inner.depth) == (outer, outer, 2)
    assert owners(flat) == {
        **dict.fromkeys(["seed", "sink", "end"]),
        **dict.fromkeys(["A", "A_end", "before", "after"], "A"),
        **dict.fromkeys(["B", "B_end", "inner"], "B"),
    }
    assert [node.id for node in flat.nodes if node.in_band] == ["end"]


def test_a_graph_out_fed_by_a_latch_belongs_to_the_parent_whatever_the_node_order():
    outs = [boundary(name, "graphOut") for name in ("third", "second", "first")]
    wires = "B_end.final_x>after inner>first.value first.value>second.value second.value>third.value"
    flat = valid(graph([*NESTED, *outs], NESTED_WIRES + wires))
    assert [owners(flat)[name] for name in ("first", "second", "third")] == ["B", "A", None]
    assert [[latch.id for latch in scope.latches] for scope in flat.scopes] == [["second"], ["first"]]


def test_a_graph_in_moves_to_the_deepest_loop_that_it_feeds():
    wires = "B_end.final_x>after k.value>before k.value>inner"
    assert owners(examine(graph([*NESTED, boundary("k", "graphIn")], NESTED_WIRES + wires)).flat)["k"] == "B"


def test_slots_come_from_the_seeds_the_carried_ports_and_the_edges_but_never_from_the_cached_list():
    iter_in = n("L", "iterIn", initPorts=[port("x", required=True)], ports=[port("stale")])
    (scope,) = valid(graph(["s", iter_in, pivots("L")[1]], "s>L.init_x s>L.extra L.extra>L_end.x")).scopes
    assert {
        name: (slot.persist, not scope.iter_in.inputs[name].optional) for name, slot in scope.slots.items()
    } == {
        "init_x": (False, True),
        "iterout_x": (True, False),
        "extra": (False, False),
    }


def closure(start, links, barrier):
    found = {start}
    while more := {to for at, to in links if at in found and at != barrier} - found:
        found |= more
    return found


def test_regions_of_random_graphs_are_what_the_definition_says():
    rng = random.Random(7)
    loops, plain = ["A", "B", "C"], list("pqrst")
    nodes = [*plain, *(pivot for name in loops for pivot in pivots(name))]
    ids = [*plain, *loops, *(f"{name}_end" for name in loops)]
    sizes = set()
    for _ in range(400):
        pairs = [(rng.choice(ids), rng.choice(ids)) for _ in range(rng.randrange(4, 22))]
        links = pairs + [(f"{name}_end", name) for name in loops]
        for scope in examine(graph(nodes, " ".join(map(">".join, pairs)))).flat.scopes:
            first, last = scope.id, scope.iter_out.id
            between = closure(first, links, last) & closure(last, [(b, a) for a, b in links], first)
            assert {node.id for node in scope.region} == {first, last, *between}
            sizes.add(len(scope.region))
    assert sizes >= set(range(2, 10))
