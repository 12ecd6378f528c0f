import pytest

from tests.dataflow.graphs import TYPES, boundary, composite, examine, graph, n, pivots, port, valid
from wireloop.dataflow.analysis import analyse, check_inputs
from wireloop.dataflow.node import Node, Port
from wireloop.dataflow.wires import can_connect
from wireloop.errors import GraphValidationError

LOOP = ["seed", *pivots("L"), "body"]
LOOP_WIRES = "seed>L.init_x L.init_x>body body>L_end.x "
THROUGH = composite("c", [boundary("i", "graphIn"), "m", boundary("o", "graphOut")], "i.value>m m>o.value")


def with_state(**state):
    return graph(["a"], containers=[{"id": "box", "states": {"s": state}}])


def with_policy(**policy):
    return graph([{**n("a"), "policy": policy}])


# The code, a graph with just that fault, and words of the message.
FAULTS = [
    ("bad_format", [], "must be an object, not a list"),
    ("bad_format", {"nodes": {}}, "'nodes' must be a list, not an object"),
    ("bad_format", {"nodes": [{"type": "relay"}]}, "nodes[0]: the field 'id' is missing"),
    ("bad_format", {"nodes": [{"ID": "a", "type": "relay"}]}, "It has 'ID'"),
    ("bad_format", {"nodes": [{"id": 3, "type": "relay"}]}, "not the number 3"),
    ("bad_format", graph([{**n("a"), "config": []}]), "nodes[0] (id 'a'): 'config' must be an object"),
    ("bad_format", graph([composite("c", [{"id": "x"}])]), "nodes[0].subgraph.nodes[0] (id 'x')"),
    ("bad_format", graph(["a"], eval_graph="false"), "must be true or false, not the string 'false'"),
    ("bad_format", graph(["a"], hooks=[{"event": "PreNode", "command": "x"}]), "'PreNodeExecute'?"),
    ("bad_format", graph([n("a", hooks=[{"event": "GraphStart"}])]), "nodes[0].config.hooks[0]"),
    ("bad_format", graph([n("a", inputs=[{"wire_type": "TEXT"}])]), "with a 'name'"),
    ("bad_format", graph([n("a", inputs=[port("p", required="no")])]), "true or false, not 'no'"),
    ("bad_format", with_state(reset_on=[1]), "states.s.reset_on[0]"),
    ("bad_format", with_policy(retry={"max_attempts": 0}), "at least 1"),
    ("bad_format", with_policy(cache={"ttl": "1"}), "'ttl' must be a number"),
    ("bad_format", with_policy(timeout=1), "needs an async node"),
    ("empty_graph", {}, "no nodes"),
    ("duplicate_id", graph(["a", "a"]), "'a' is defined twice"),
    ("duplicate_id", graph(["c__m", THROUGH]), "'c__m' (c > m) has the id of"),
    ("duplicate_id", graph(["a"], containers=[{"id": "box"}, {"id": "box"}]), "'box'"),
    ("unknown_node", graph(["first", "second"], "first>secnd"), "Did you mean 'second'?"),
    ("unknown_node", graph(["a", THROUGH], "a>c__m"), "not a node of the graph"),
    ("unknown_type", graph([n("a", "textparse")]), "Did you mean 'textParse'?"),
    ("unknown_type", graph([n("a", "gym__stepp")]), "Did you mean 'gym__step'?"),
    ("unknown_type", graph([n("a", "habitat__observe")]), "the node set 'habitat'"),
    ("unknown_type", graph([n("a", "sim__render")]), "the node set 'sim'"),
    ("unknown_type", graph([composite("c", [])]), "at least one node"),
    ("removed_type", graph([n("a", "initialize")]), "initPorts"),
    ("removed_type", graph([n("a", "termination")]), "stop"),
    ("unknown_port", graph(["a", "b"], "a>b.inn"), "has no input 'inn'; it has 'in'. Did you mean 'in'?"),
    ("unknown_port", graph(["a", "b"], "a.>b"), "needs the name of an output"),
    ("unknown_port", graph(["a", THROUGH], "a>c.x"), "the composite 'c' has no input 'x'"),
    ("unknown_port", graph([*LOOP, "z"], LOOP_WIRES + "L.default>z"), "no output 'default'"),
    ("unknown_port", graph([*LOOP, "z"], LOOP_WIRES + "L_end.x>z"), "'final_x'"),
    ("duplicate_port", graph([composite("c", ["m", n("i", "graphIn"), n("j", "graphIn")])]), "'input'"),
    ("duplicate_port", graph([n("o", "graphOut"), n("p", "graphOut", portName="o")]), "the output 'o'"),
    ("unwired_input", graph([n("a", "textParse")]), "requires the input 'text'"),
    (
        "unwired_input",
        graph(
            ["s", n("L", "iterIn", initPorts=[port("x", required=True)]), pivots("L")[1]], "s>L.y L.y>L_end.x"
        ),
        "the seed 'init_x'",
    ),
    (
        "wire_type",
        graph([n("a", outputs=[port("out", "IMAGE")]), n("b", "textParse")], "a>b.text"),
        "'a' sends IMAGE, but 'b' takes TEXT",
    ),
    ("pairing", graph(["s", pivots("L")[0]], "s>L.init_x"), "no iterOut names"),
    ("pairing", graph(["L", pivots("L")[1]]), "names 'L', which is not one"),
    ("pairing", graph([*LOOP, {**pivots("L")[1], "id": "again"}], LOOP_WIRES), "'L_end' and 'again'"),
    ("pairing", graph(["seed", *pivots("L", pairedWith="x"), "body"], LOOP_WIRES), "its iterOut is 'L_end'"),
    ("loop_ports", graph(["s", pivots("L")[0], n("o", "iterOut", pairedWith="L")], "s>L.init_x"), "'ports'"),
    ("legacy_loop", graph(["seed", *pivots("L", loop_ports=[]), "body"], LOOP_WIRES), "'loop_ports'"),
    ("loop_no_seed", graph(LOOP, "L.init_x>body body>L_end.x"), "can never start"),
    ("bad_budget", graph(["a"], step_budget=0), "at least 1"),
    ("bad_budget", graph(["a"], maxIterations=True), "'maxIterations'"),
    ("bad_budget", graph(["seed", *pivots("L", step_budget=2.5), "body"], LOOP_WIRES), "2.5"),
    (
        "scope_crossing",
        graph(
            [*LOOP, *pivots("M"), "other"],
            LOOP_WIRES + "seed>M.init_x M.init_x>other other>M_end.x body>other",
        ),
        "from the loop 'L' straight into the loop 'M'",
    ),
    ("after_loop", graph([*LOOP, "z"], LOOP_WIRES + "L_end.final_x>z seed>z"), "but 'seed' does not"),
    ("no_output", graph(["a"], eval_graph=True), "no graphOut"),
    (
        "verdict_in_loop",
        graph([*LOOP, boundary("success", "graphOut")], LOOP_WIRES + "body>success.value", eval_graph=True),
        "'success'",
    ),
    ("bad_state", with_state(type="acumulator"), "Did you mean 'accumulator'?"),
    ("bad_state", with_state(lifetime="ever"), "'forever'"),
    ("bad_state", with_state(config={"max_size": 0}), "max_size"),
    ("bad_state", with_state(value_type="IMAGE"), "for wires"),
    ("bad_state", with_state(type="accumulator", config={"initial_value": 3}), "must be a list"),
    (
        "unknown_container",
        {**with_state(), "access_grants": [{"id": "g", "node_id": "a", "container_id": "bux"}]},
        "Did you mean 'box'?",
    ),
]


@pytest.mark.parametrize(("code", "data", "words"), FAULTS, ids=[code for code, *_ in FAULTS])
def test_one_fault_gives_one_issue_that_explains_it(code, data, words):
    (issue,) = examine(data).errors
    assert issue.code == code
    assert words in issue.message


def test_loops_that_share_a_body_overlap():
    data = graph([*LOOP, *pivots("M")], LOOP_WIRES + "seed>M.init_x M.init_x>body body>M_end.x")
    assert "scope_overlap" in {issue.code for issue in examine(data).errors}


def test_all_problems_are_raised_at_once_with_the_file_and_the_ids():
    data = graph(["a", n("b", "nope"), "c"], "a>c.wrong a>gone", step_budget=-1)
    with pytest.raises(GraphValidationError, match=r"walk\.json has 4 problems") as caught:
        analyse(data, TYPES, "walk.json")
    assert {(issue.code, issue.node_id, issue.edge_id) for issue in caught.value.issues} == {
        ("unknown_node", None, "e1"),
        ("unknown_type", "b", None),
        ("unknown_port", "c", "e0"),
        ("bad_budget", None, None),
    }


@pytest.mark.parametrize(
    ("code", "data"),
    [
        ("undeclared_input", graph(["a", n("v", "imageViewer")], "a>v.rgb")),
        (
            "dangling_grant",
            {**with_state(), "access_grants": [{"id": "g", "node_id": "z", "container_id": "box"}]},
        ),
        ("unknown_value_type", with_state(value_type="TXT")),
        ("unknown_key", graph(["a"], stepBudget=3)),
        ("unknown_key", with_policy(retry={"max_atempts": 9})),
    ],
)
def test_warnings_do_not_refuse_a_graph(code, data):
    assert [warning.code for warning in valid(data).warnings] == [code]


def test_a_reusable_composite_may_give_its_verdict_in_the_loop():
    nodes = [*LOOP, boundary("metrics", "graphOut")]
    assert valid(graph(nodes, LOOP_WIRES + "body>metrics.value", eval_graph=True, kind="node")).scopes


@pytest.mark.parametrize(
    ("fields", "budget"),
    [({}, 1000), ({"maxIterations": 5}, 5), ({"maxIterations": 5, "step_budget": None}, 1000)],
)
def test_the_old_budget_key_counts_only_when_the_new_one_is_absent(fields, budget):
    assert valid(graph(["a"], **fields)).step_budget == budget


def test_a_port_that_the_class_requires_stays_required_whatever_the_resolver_says():
    class Strict(Node):
        input_ports = [Port("needed")]

        @classmethod
        def resolve_ports(cls, config):
            return [Port("needed", optional=True)], []

    with pytest.raises(GraphValidationError, match="requires the input 'needed'"):
        analyse(graph([n("a", "strict")]), {"strict": Strict})


def test_a_misspelt_run_input_is_refused_with_the_nearest_name():
    with pytest.raises(GraphValidationError, match=r"unknown_input.*Did you mean 'seed'"):
        check_inputs(valid(graph([boundary("seed", "graphIn")])), ["sead"])


def test_a_graph_of_unknown_types_still_shows_its_ports_and_loops():
    found = examine(graph(["seed", *pivots("L"), n("body", "sim__step")], LOOP_WIRES))
    body = found.nodes["body"]
    assert (list(body.inputs), list(body.outputs), body.owner.id) == (["in"], ["out"], "L")


@pytest.mark.parametrize(
    ("source", "target", "allowed"),
    [
        ("ANY", "POSE", True),
        ("LIST[TEXT]", "ANY", True),
        ("ACTION", "DISCRETE_ACTION", True),
        ("LIST[ACTION]", "LIST[DISCRETE_ACTION]", True),
        ("TEXT", "LIST[TEXT]", True),
        ("TEXT", "LIST[ANY]", True),
        ("LIST[ANY]", "LIST[TEXT]", True),
        ("MINE", "MINE", True),
        ("MINE", "YOURS", False),
        ("LIST[TEXT]", "TEXT", False),
        ("LIST[ANY]", "TEXT", False),
        ("IMAGE", "LIST[TEXT]", False),
    ],
)
def test_wire_types(source, target, allowed):
    assert can_connect(source, target) is allowed
