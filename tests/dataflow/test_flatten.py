import pytest

from tests.dataflow.graphs import boundary, composite, examine, graph, n, pivots, valid, wires_of
from wireloop.dataflow import flatten

IN, OUT = boundary("i", "graphIn"), boundary("o", "graphOut")


def hook(command, **fields):
    return {"event": "PreNodeExecute", "command": command, **fields}


def grant(node_id, container_id):
    return {"id": "g", "node_id": node_id, "container_id": container_id}


def test_edges_become_the_untouched_then_the_rewired_then_the_inner():
    inner = composite("c", [IN, "p", "q", OUT], "p>q i.value>q i.value>p q>o.value p>o.value")
    flat = valid(graph(["a", inner, "z"], "c.o>z a>c.i a>z"))
    assert [node.id for node in flat.nodes] == ["a", "c__p", "c__q", "z"]
    assert wires_of(flat) == ["a>z", "c__q>z", "c__p>z", "a>c__q", "a>c__p", "c__p>c__q"]


def test_inner_composites_are_expanded_after_all_the_outer_ones():
    deep = composite("d", [IN, "p", "q"], "i.value>p p>q")
    first, second = composite("c", [IN, deep], "i.value>d.i"), composite("e", [IN, "r"], "i.value>r")
    flat = valid(graph(["a", first, second], "a>c.i a>e.i"))
    assert wires_of(flat) == ["a>e__r", "a>c__d__p", "c__d__p>c__d__q"]
    assert flat.nodes[1].place == "'c__d__p' (c > d > p)"


def test_a_wire_straight_through_joins_each_incoming_edge_to_each_outgoing_one():
    inner = composite("c", [IN, "p", OUT], "i.value>o.value i.value>p")
    flat = valid(graph(["a", "b", inner, "y", "z"], "c.o>y a>c.i c.o>z b>c.i"))
    assert wires_of(flat) == ["a>y", "a>z", "a>c__p", "b>y", "b>z", "b>c__p"]


def test_a_composite_may_feed_itself_even_straight_through():
    inner = composite("c", [IN, "p", OUT], "i.value>p p>o.value i.value>o.value")
    assert wires_of(valid(graph(["a", inner], "a>c.i c.o>c.i"))) == ["a>c__p", "c__p>c__p"]


def test_an_empty_handle_means_a_composites_default_port():
    inner = composite("c", [n("i", "graphIn"), "p", n("o", "graphOut")], "i.value>p p>o.value")
    assert wires_of(valid(graph(["a", inner, "z"], "a>c. c.>z"))) == ["a>c__p", "c__p>z"]


def test_a_composite_with_a_loop_keeps_its_boundary_which_is_no_input_or_output_of_the_run():
    inner = composite("c", [IN, *pivots("L"), OUT], "i.value>L.init_x L.init_x>L_end.x L_end.final_x>o.value")
    flat = valid(graph(["a", inner], "a>c.i"))
    assert wires_of(flat)[0] == "a>c__i"
    assert ([scope.id for scope in flat.scopes], flat.input_nodes, flat.run_outputs) == (["c__L"], {}, {})


def test_a_grant_finds_the_nearest_container_and_one_to_a_composite_reaches_every_inner_node():
    inner = composite(
        "c",
        ["p", composite("d", ["q"], access_grants=[grant("q", "box")])],
        containers=[{"id": "box"}],
    )
    flat = valid(graph([inner], containers=[{"id": "box"}, {"id": "top"}], access_grants=[grant("c", "top")]))
    assert [node.grants for node in flat.nodes] == [
        {"top": "top"},
        {"top": "top", "box": "c__box", "c__box": "c__box"},
    ]


def test_a_subgraphs_hooks_reach_only_its_nodes_and_come_before_their_own():
    own = n("p", hooks=[hook("own", match_node_id="other"), hook("off", enabled=False)])
    inner = composite("c", [own], hooks=[hook("inner", match_node_id="p"), hook("late", event="GraphStart")])
    outside, inside = valid(graph(["a", inner])).nodes
    assert outside.hooks == ()
    assert [found.command for found in inside.hooks if found.matches("relay", "c__p")] == ["inner", "own"]


def test_wires_that_multiply_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(flatten, "MAX_EDGES", 1000)
    inner = composite("c", [IN, "p"], "i.value>p")
    for _ in range(40):
        inner = composite("c", [IN, inner], "i.value>c.i i.value>c.i")
    (issue,) = examine(graph(["a", inner], "a>c.i")).errors
    assert "past the limit of 1,000 edges" in issue.message


@pytest.mark.parametrize("shape", ["chain", "composites", "loops"])
def test_ten_thousand_nodes_need_no_recursion(shape):
    count = {"chain": 10_000, "composites": 10_000, "loops": 2_500}[shape]
    inner = {
        "chain": None,
        "composites": graph([IN, "p", OUT], "i.value>p p>o.value"),
        "loops": graph([IN, *pivots("L"), OUT], "i.value>L.init_x L.init_x>L_end.x L_end.final_x>o.value"),
    }[shape]
    nodes = [{**n(f"n{k}"), "subgraph": inner} for k in range(count)]
    wire = "n{}>n{}" if inner is None else "n{}.o>n{}.i"
    flat = valid(graph(nodes, " ".join(wire.format(k, k + 1) for k in range(count - 1))))
    assert (len(flat.nodes), len(flat.edges)) == (10_000, 9_999)
