import subprocess
import sys
from textwrap import dedent

import pytest

from wireloop import Graph, Node, NodeSet, Port, catalog, describe, load_nodes, node, register_node
from wireloop.dataflow import NodeSetError, register_nodeset, registry

SOURCE = """
from wireloop import node

@node(node_type="{name}__answer")
def answer():
    return {value}
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_types", {})
    monkeypatch.setattr(registry, "_nodesets", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


def answer_of(node_type):
    g = Graph()
    g.add(node_type).out("value") >> g.graph_out("y").in_("value")
    return g


def test_a_graph_that_has_run_sees_a_type_registered_again():
    g, answers = answer_of("again__answer"), []
    for value in (1, 2):
        register_node(node(node_type="again__answer")(lambda value=value: value))
        answers.append(g.run()["y"])
    assert answers == [1, 2]


def test_files_of_one_name_both_load_and_hide_no_module(tmp_path):
    for value, name in enumerate(("first", "second")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "json.py").write_text(SOURCE.format(name=name, value=value))
        assert load_nodes(tmp_path / name / "json.py") == [f"{name}__answer"]
    assert [answer_of(f"{name}__answer").run()["y"] for name in ("first", "second")] == [0, 1]
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "no such file"),
        ("x = 1", "defines no node types"),
        ("\n1 / 0", r"ZeroDivisionError.*\(line 2\)"),
    ],
)
def test_a_file_that_gives_no_nodes_says_why(tmp_path, text, words):
    if text:
        (tmp_path / "broken_nodes.py").write_text(text)
    with pytest.raises(NodeSetError, match=words):
        load_nodes(str(tmp_path / "broken_nodes.py"))


def test_an_installed_set_is_imported_only_when_a_graph_names_it(tmp_path):
    (tmp_path / "plug.py").write_text(SOURCE.format(name="plug", value=42))
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[wireloop.nodes]\nplug = plug\nbroken = absent_module\n")
    program = """
        import sys
        from wireloop import Graph
        g = Graph()
        g.add("historyLog")
        g.run()
        assert not {"plug", "openai", "gymnasium", "asyncio"} & sys.modules.keys()
        g.add("plug__answer").out("value") >> g.graph_out("y").in_("value")
        print(g.run()["y"], flush=True)
        g.add("broken__thing")
        g.run()
    """
    done = subprocess.run(
        [sys.executable, "-c", dedent(program)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "42\n", done.stderr
    assert "'broken' is installed but failed to load: No module named 'absent_module'" in done.stderr


def test_a_resource_is_built_on_first_use_and_closed_by_whoever_built_it():
    built = []

    class Camera:
        closed = False

        def __init__(self):
            built.append(self)

        def close(self):
            self.closed = True

    snap = node(node_type="lab__snap")(lambda ctx: ctx.executor.resource("lab"))
    register_nodeset(NodeSet("lab", [snap], resource=Camera))
    g = answer_of("lab__snap")
    assert g.run()["y"].closed
    mine = Camera()
    assert g.run(resources={"lab": mine})["y"] is mine
    assert (len(built), mine.closed, list(g.node_sets())) == (2, False, ["lab"])


def test_the_catalog_lists_types_and_describe_explains_one():
    @register_node
    class Probe(Node):
        """Measures things.

        At length.
        """

        node_type = "lab__probe"
        input_ports = [Port("depth", "DEPTH", "In metres.", optional=True)]

    assert {"lab__probe", "llmCall", "gym__step"} <= set(catalog())
    assert catalog(kind="control", builtins=False) == []
    found = describe("lab__probe")
    assert found["description"] == "Measures things."
    assert found["inputs"] == [
        {"name": "depth", "type": "DEPTH", "optional": True, "description": "In metres."}
    ]
    with pytest.raises(KeyError, match="Did you mean 'lab__probe'"):
        describe("lab_probe")


def test_the_engines_own_types_cannot_be_replaced():
    with pytest.raises(ValueError, match="engine's own"):
        register_node(node(node_type="iterIn")(lambda: None))
