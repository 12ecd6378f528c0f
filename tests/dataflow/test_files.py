import copy
import json
import threading

import pytest
from hypothesis import given

from tests.dataflow.graphs import boundary, composite, graph, n, pivots, port
from tests.fuzzing import damage, damaged, seeded
from wireloop import Graph, GraphDefinition, GraphValidationError
from wireloop.dataflow.analysis import outline
from wireloop.errors import BadInputError

HOOK = {"event": "PreNodeExecute", "command": "echo {}"}
EDITED = {
    "version": 3,
    "name": "Café \ud83d",
    "presetId": None,
    "nodes": [
        {"id": "i", "type": "graphIn", "data": {"x": [1.0, 2**70]}},
        {"id": "o", "type": "graphOut", "config": {"_expanded": False}, "label": None},
    ],
    "edges": [
        {"id": "e", "source": "i", "target": "o", "sourceHandle": "value", "targetHandle": "value", "z": 1}
    ],
}


def test_a_file_is_saved_as_it_was_loaded_even_after_a_run(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(EDITED))
    loaded = Graph.load(tmp_path / "a.json")
    assert loaded.run({"input": 1}).outputs == {"o": 1}
    saved = loaded.save(tmp_path / "new" / "b.json")
    assert json.dumps(json.loads(saved.read_bytes())) == json.dumps(EDITED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_any_other(tmp_path, encoding):
    (tmp_path / "a.json").write_text(json.dumps(EDITED, indent=2), encoding, newline="\r\n")
    assert Graph.load(tmp_path / "a.json").to_dict() == EDITED


def test_a_graph_shares_nothing_with_the_data_that_it_takes_and_gives():
    data = copy.deepcopy(EDITED)
    loaded = Graph.from_dict(data)
    before = loaded.definition
    data["nodes"].clear()
    loaded.to_dict()["nodes"].clear()
    assert loaded.to_dict() == EDITED
    loaded.node("i").set(portName="other")
    assert before == GraphDefinition.from_dict(EDITED) != loaded.definition


def test_a_value_that_json_cannot_hold_is_named_and_the_old_file_stays(tmp_path):
    path = Graph("old").save(tmp_path / "a.json")
    g = Graph()
    g.add("note", table={"locks": [threading.Lock()]})
    with pytest.raises(BadInputError, match=r"a lock at nodes\[0\].config.table.locks\[0\]"):
        g.save(path)
    assert Graph.load(path).name == "old"


@pytest.mark.parametrize(
    "data",
    [
        graph(["a"], hooks=[HOOK]),
        graph([n("a", hooks=[HOOK])]),
        graph([composite("c", [composite("d", ["a"], hooks=[HOOK])])]),
    ],
)
def test_hooks_anywhere_in_a_file_need_leave(tmp_path, data):
    (path := tmp_path / "a.json").write_text(json.dumps(data))
    with pytest.raises(GraphValidationError, match=r"(?s)a\.json.*echo \{\}.*--allow-hooks"):
        Graph.load(path)
    assert Graph.load(path, allow_hooks=True).to_dict() == data


def test_a_disabled_hook_needs_no_leave():
    data = graph(["a"], hooks=[{**HOOK, "enabled": False}])
    assert Graph.from_dict(data).to_dict() == data


def test_composites_nest_sixty_deep_and_are_refused_past_the_limit():
    def nested(depth):
        inner = n("a", "nullSource")
        for _ in range(depth):
            inner = composite("c", [inner])
        return graph([inner])

    assert Graph.from_dict(nested(60)).run().status == "done"
    with pytest.raises(GraphValidationError, match="limit of 200 levels"):
        Graph.from_dict(nested(5000))


SOUND = graph(
    [
        boundary("i", "graphIn"),
        *pivots("L", step_budget=2),
        {
            **n("p", "llmCall", ports=[port("in")]),
            "policy": {"retry": {"max_attempts": 2}, "cache": {}, "timeout": 1},
        },
        {**n("z", "nullSource", wire_type="TEXT", hooks=[HOOK]), "position": {"x": 0, "y": 0}, "label": "Z"},
        composite(
            "c", [boundary("i", "graphIn"), boundary("o", "graphOut")], "i.value>o.value", hooks=[HOOK]
        ),
        boundary("o", "graphOut"),
    ],
    "i.value>L.init_x L.init_x>p p.response>c.i c.o>L_end.x L_end.final_x>o.value",
    containers=[
        {"id": "box", "states": {"s": {"type": "counter", "config": {"max_size": 1}, "reset_on": ["x"]}}}
    ],
    access_grants=[{"id": "g", "node_id": "c", "container_id": "box"}],
    step_budget=3,
)


@seeded(400)
@given(damage("i", "o", "c", "L", "L_end", "iterIn", "iterOut", "graphIn", "graphOut", "name", "id"))
def test_a_damaged_file_gives_a_result_or_a_validation_error(changes):
    data = damaged(SOUND, changes)
    is_valid = not outline(data).errors
    try:
        loaded = Graph.from_dict(data, allow_hooks=True)
        assert loaded.to_json(indent=None) == json.dumps(data, ensure_ascii=False)
        assert loaded.to_mermaid().startswith("flowchart")
        compile(loaded.to_code(), "script", "exec")
        loaded.validate()
    except GraphValidationError:
        assert not is_valid
    else:
        assert is_valid


def test_the_file_that_the_fuzzer_damages_is_sound():
    assert outline(SOUND).errors == []
