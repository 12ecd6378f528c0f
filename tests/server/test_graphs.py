import json

import pytest

from tests.server import graphs
from wireloop.errors import BadInputError
from wireloop.graph import START, StateGraph


def save(server, name, graph, status=200):
    body = {"definition": graph["definition"], "revision": graph["revision"]}
    return server.call("PUT", f"/graphs/{name}", status, json=body)


def test_a_save_keeps_unknown_fields_and_the_next_run_uses_it(serve, tmp_path):
    definition = {**graphs.counter(2).to_dict(), "mine": {"big": 2**70, "text": "\ud83d é"}}
    (tmp_path / "g.json").write_text(json.dumps(definition))
    server = serve(["g.json"])
    assert server.post("/threads", wait=True)["step"] == 2
    opened = server.get("/graphs/g.json")
    next(node for node in opened["definition"]["nodes"] if node["id"] == "count")["config"]["until"] = 4
    body = json.dumps({"definition": opened["definition"], "revision": opened["revision"]})
    revision = server.call("PUT", "/graphs/g.json", content=body)["revision"]
    assert json.loads((tmp_path / "g.json").read_bytes())["mine"] == definition["mine"]
    assert server.get("/graphs/g.json")["revision"] == revision
    assert server.post("/threads", wait=True)["step"] == 4


def test_a_file_that_changed_on_disk_is_not_overwritten(serve, tmp_path):
    path = graphs.counter().save(tmp_path / "g.json")
    server = serve([path])
    opened = server.get("/graphs/g.json")
    theirs = graphs.counter(9).save(path).read_bytes()
    assert "changed on disk" in save(server, "g.json", opened, 409)
    assert path.read_bytes() == theirs


def test_a_new_file_opens_empty_and_is_made_by_the_first_save(serve, tmp_path):
    server = serve(["new.json"])
    opened = server.get("/graphs/new.json")
    assert opened["definition"]["nodes"] == [] and not (tmp_path / "new.json").exists()
    assert "nodes" in save(server, "new.json", {**opened, "definition": {"nodes": 1}}, 400)
    save(server, "new.json", opened)
    assert json.loads((tmp_path / "new.json").read_text()) == opened["definition"]
    save(server, "new.json", opened, 409)


@pytest.mark.parametrize(("name", "cause"), [("broken.json", "line 1"), ("nowhere/g.json", "cannot be read")])
def test_a_file_that_cannot_be_opened_stops_the_server_from_starting(serve, tmp_path, name, cause):
    (tmp_path / "broken.json").write_text("{")
    with pytest.raises(BadInputError, match=cause):
        serve([name])


def test_files_of_one_name_are_told_apart(serve, tmp_path):
    for folder, until in (("a", 1), ("b", 2)):
        graphs.counter(until).save(tmp_path / folder / "g.json")
    server = serve(["a/g.json", "b/g.json"])
    assert server.get("/server")["graphs"] == ["a/g.json", "b/g.json"]
    assert server.post("/threads", graph="b/g.json", wait=True)["step"] == 2
    assert "Say which" in server.post("/threads", 400, graph="g")


def test_a_graph_of_unknown_types_still_has_ports_loops_and_problems(serve):
    definition = json.loads(graphs.counter().to_json().replace("served__count", "absent__count"))
    outline = serve().post("/outline", definition=definition)
    assert [(problem["code"], problem["node_id"]) for problem in outline["problems"]] == [
        ("unknown_type", "count")
    ]
    assert outline["loops"] == [{"id": "iter_in", "nodes": ["count", "iter_in", "iter_out", "out_action"]}]
    ports = next(node for node in outline["nodes"] if node["id"] == "count")
    assert [port["name"] for port in ports["outputs"]] == ["n", "done", "text"]


def test_a_subgraph_is_drawn_as_a_composite_and_its_nodes_report_under_its_name(serve):
    outer = StateGraph(graphs.Tally).add_node("inner", graphs.tally(2)).add_edge(START, "inner")
    server = serve({"g": outer})
    drawn = server.get("/graphs/g")
    inner = next(node for node in drawn["definition"]["nodes"] if node["id"] == "inner")
    assert [node["id"] for node in inner["subgraph"]["nodes"]] == ["__start__", "add", "__end__"]
    server.post("/threads", thread_id="t", inputs={"n": 0}, wait=True)
    assert server.get("/threads/t/nodes/inner__add")["firings"] == 2
    assert "cannot be saved" in save(server, "g", {**drawn, "revision": ""}, 400)


def test_the_catalogue_has_built_in_and_loaded_types(serve):
    types = {entry["node_type"]: entry for entry in serve().get("/nodes")["nodes"]}
    assert {"llmCall", "gym__step"} < types.keys()
    assert types["served__count"]["config"] == [{"name": "by", "type": "integer", "default": 1}]


def test_the_openapi_description_follows_the_routes(serve):
    paths = serve().get("/openapi.json")["paths"]
    run = paths["/api/navigate/run"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert run["properties"]["step_delay_ms"]["default"] == 200
    (parameter,) = paths["/api/navigate/run/restore/{step}"]["post"]["parameters"]
    assert (parameter["in"], parameter["schema"]) == ("path", {"type": ["integer"]})
    operations = [operation for methods in paths.values() for operation in methods.values()]
    assert all(
        operation["summary"] and operation["responses"]["200"]["description"] for operation in operations
    )
