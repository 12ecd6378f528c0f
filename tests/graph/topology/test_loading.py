import json
import random
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzzing import damage, damaged, seeded
from tests.graph.topology import random_topologies
from wireloop.cache.memory import InMemoryCache
from wireloop.errors import BadInputError, GraphValidationError, InvalidUpdateError
from wireloop.graph import load_topology

TYPES = {"noop": lambda name, config: lambda state: None}


def document(**changes):
    nodes = {"first": {"type": "noop"}, "second": {"type": "noop"}}
    return {"schema_version": 1, "nodes": nodes, "edges": [{"from": "__start__", "to": "first"}], **changes}


def including(path):
    return document(nodes={"first": {"type": "subgraph", "definition": path}})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"schema_version": 2}, "reads versions 0 and 1"),
        ({"interupt_before": []}, "Did you mean 'interrupt_before'"),
        ({"interrupt_after": ["frist"]}, "Did you mean 'first'"),
        (
            {"nodes": {"first": {"type": "nop"}}},
            "node type 'nop', which is not registered. Did you mean 'noop'",
        ),
        ({"channels": {"x": {"reducer": "sum"}}}, "reducer 'sum', which is not registered"),
        ({"channels": {"x": {"retention": "bounded"}}}, "channels.x needs a retention_limit"),
        ({"edges": [{"from": "__start__", "to": 3}]}, r"edges\[0\].to must be a string, not 3"),
        ({"edges": []}, "No edge leaves __start__"),
        ({"failure_edges": [], "schema_version": 0}, "failure_edges is not supported"),
        ({"retry_policy": {"backoff_multiplier": float("nan")}}, "finite number"),
        ({"nodes": {"first": {"type": "subgraph"}}}, "nodes.first needs the key 'definition'"),
        ({"nodes": {"first": {"type": "subgraph", "definition": "gone.json"}}}, "which is not a file"),
    ],
)
def test_a_faulty_document_is_refused_with_its_place_and_fix(changes, message):
    with pytest.raises(GraphValidationError, match=message):
        load_topology(document(**changes), node_types=TYPES)


def test_strict_mode_lists_every_fault_at_once():
    with pytest.raises(GraphValidationError) as caught:
        load_topology(document(typo=1, interrupt_before=["nobody"]), node_types=TYPES)
    assert [issue.code for issue in caught.value.issues] == ["unknown-key", "missing-node"]


def test_lenient_mode_warns_and_fails_only_on_reaching_the_fault():
    edges = [{"from": "__start__", "to": "first"}, {"from": "first", "to": "secnod"}]
    with pytest.warns(UserWarning, match="'secnod', which is no node") as caught:
        graph = load_topology(document(schema_version=0, edges=edges), node_types=TYPES)
    assert caught[0].filename == __file__
    assert [issue.code for issue in graph.warnings] == ["missing-node"]
    assert graph.run(max_steps=1).status == "step_limit"
    with pytest.raises(InvalidUpdateError, match="Did you mean 'second'"):
        graph.run()


def test_a_type_that_declares_its_keys_and_a_closed_condition_are_checked():
    def factory(name, config):
        return lambda state: None

    def condition(state):
        return "yes"

    factory.config_keys, condition.labels = ["limit"], ["yes", "no"]
    faulty = document(
        nodes={"first": {"type": "noop", "limt": 1, "_note": "a comment"}},
        conditional_edges=[{"from": "first", "condition": "closed", "routes": {"yes": "__end__"}}],
    )
    with pytest.raises(
        GraphValidationError, match=r"(?s)2 problems.*Did you mean 'limit'.*gives \['no', 'yes'\]"
    ):
        load_topology(faulty, node_types={"noop": factory}, conditions={"closed": condition})


def test_a_factory_that_fails_is_named_with_its_node():
    with pytest.raises(GraphValidationError, match=r"could not make 'first'.*KeyError"):
        load_topology(document(), node_types={"noop": lambda name, config: config["limit"]})


def test_a_subgraph_file_is_found_beside_the_file_that_names_it(tmp_path):
    (tmp_path / "inner.json").write_text(json.dumps(document()), encoding="utf-8-sig")
    (tmp_path / "outer.json").write_text(json.dumps(including("inner.json")))
    assert load_topology(tmp_path / "outer.json", node_types=TYPES).run().trace == ["first"]


def test_a_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "loop.json").write_text(json.dumps(including("loop.json")))
    with pytest.raises(GraphValidationError, match="includes itself"):
        load_topology(tmp_path / "loop.json")


def test_nesting_runs_up_to_its_limit_and_is_refused_beyond():
    nested = document()
    for _ in range(32):
        nested = including(nested)
    assert load_topology(nested, node_types=TYPES).run().status == "completed"
    with pytest.raises(GraphValidationError, match="limit of 32"):
        load_topology(including(nested), node_types=TYPES)


def test_a_file_included_many_times_over_is_loaded_once(tmp_path):
    made = []
    (tmp_path / "0.json").write_text(json.dumps(document()))
    for level in range(1, 30):
        child = {"type": "subgraph", "definition": f"{level - 1}.json"}
        (tmp_path / f"{level}.json").write_text(json.dumps(document(nodes={"first": child, "second": child})))
    load_topology(tmp_path / "29.json", node_types={"noop": lambda name, config: made.append(name) or print})
    assert made == ["first", "second"]


def test_a_misspelt_cacheable_node_is_refused():
    with pytest.raises(BadInputError, match="Did you mean 'first'"):
        load_topology(document(), node_types=TYPES, cache=InMemoryCache(), cacheable=["frist"])


@seeded(400)
@given(st.integers(0, 999), damage("a", "__start__", "__end__", "subgraph", "conditional", "any_of", "type"))
def test_a_damaged_document_loads_or_is_refused_but_never_crashes(seed, changes):
    sound = random_topologies.topology(random.Random(seed))
    registered = {"conditions": {"n_below_3": str}, "reducers": {"sum": max}}
    with warnings.catch_warnings(action="ignore"):
        try:
            loaded = load_topology(
                damaged(sound, changes), node_types={"script": TYPES["noop"]}, **registered
            )
        except GraphValidationError as refusal:
            assert refusal.issues[0].message in str(refusal)
        else:
            assert "__start__" in loaded.get_graph().draw_mermaid()


def test_the_drawing_shows_types_barriers_and_routes():
    nodes = {"first": {"type": "noop"}, "second": {"type": "noop", "barrier": {"wait_for": ["first"]}}}
    routes = [{"from": "first", "condition": "route_channel", "routes": {'go "on"': "second"}}]
    text = (
        load_topology(document(nodes=nodes, conditional_edges=routes), node_types=TYPES)
        .get_graph()
        .draw_mermaid()
    )
    assert "type = noop\nwait_for = first" in text
    assert "first -. &nbsp;go #quot;on#quot;&nbsp; .-> second;" in text
