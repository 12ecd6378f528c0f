"""The command line, as whole processes with bytecode cached.

The floor is Python importing click and making the library call that the command stands for.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from runpy import run_path

from benchmarks.harness import FLOOR_FACTOR, OURS, Row, race, within
from wireloop import Graph
from wireloop.checkpoint import open_saver
from wireloop.graph import StateGraph

NODES, STEPS, THREADS = 2000, 2000, 2000
FLOOR = "click and the library call"

COUNTING = """
from typing import TypedDict
from wireloop.graph import END, StateGraph

class Count(TypedDict):
    n: int

graph = StateGraph(Count).add_node("down", lambda state: {"n": state["n"] - 1}).set_entry_point("down")
graph.add_conditional_edges("down", lambda state: "down" if state["n"] > 0 else END)
"""
LOAD = "from wireloop import Graph; graph = Graph.load('{}'); "
OPEN = "from wireloop.checkpoint import open_saver, timeline; saver = open_saver('runs.db'); "
RESUME = "from counting import graph; config = {'configurable': {'thread_id': 0}}; "

# What is timed: the command's words, what it must print, and the floor's code.
COMMANDS = {
    "`--help`": ("--help", "Commands:", "print('Commands:')"),
    "`run` of a small dataflow file": (
        "run small.json --input n=7",
        "7",
        LOAD.format("small.json") + "print(graph.run({'n': 7}).outputs)",
    ),
    "`run` of a small StateGraph": (
        "run counting.py:graph --input n=3",
        "0",
        "from counting import graph; print(graph.compile().invoke({'n': 3}))",
    ),
    f"`run` of {NODES:,} nodes": (
        "run large.json --input n=7",
        "7",
        LOAD.format("large.json") + "print(graph.run({'n': 7}).outputs)",
    ),
    f"`check` of {NODES:,} nodes": (
        "check large.json",
        "no problems",
        LOAD.format("large.json") + "print(graph.validate() or 'no problems')",
    ),
    "`resume` of a thread": (
        "resume counting.py:graph --db runs.db --thread 0",
        "0",
        OPEN + RESUME + "print(graph.compile(saver).invoke(None, config))",
    ),
    f"`show` of {STEPS:,} steps": ("show long --db runs.db", "down", OPEN + "print(timeline(saver, 'long'))"),
    f"`threads` with {THREADS:,} of them": ("threads --db runs.db", "long", OPEN + "print(saver.threads())"),
}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(Path(folder))
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        options = {"cwd": folder, "env": environment, "text": True, "stderr": subprocess.DEVNULL}

        def output_of(*words: object) -> Callable[[], str]:
            return lambda: subprocess.check_output(words, **options)

        for title, (words, expected, code) in COMMANDS.items():
            contenders = {
                OURS: output_of(Path(sys.executable).with_name("wireloop"), *words.split()),
                FLOOR: output_of(sys.executable, "-c", f"import click; {code}"),
            }
            figures = race(contenders, lambda printed, expected=expected: expected in printed, unit="ms")
            yield Row(title, "ms", figures, within(FLOOR_FACTOR, FLOOR))


def _write_inputs(folder: Path) -> None:
    _passing_on(1).save(folder / "small.json")
    _passing_on(NODES - 1).save(folder / "large.json")
    (folder / "counting.py").write_text(COUNTING)
    builder: StateGraph = run_path(str(folder / "counting.py"))["graph"]
    with open_saver(folder / "runs.db", create=True) as saver:
        graph = builder.compile(saver)
        for thread, steps in {**dict.fromkeys(range(THREADS - 1), 1), "long": STEPS}.items():
            graph.invoke({"n": steps}, {"configurable": {"thread_id": thread}, "recursion_limit": steps + 1})


def _passing_on(outputs: int) -> Graph:
    graph = Graph()
    source = graph.graph_in("n").out("value")
    for number in range(outputs):
        source >> graph.graph_out(f"n{number}").in_("value")
    return graph
