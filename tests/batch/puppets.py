"""Graphs that do what each episode's inputs tell them, and leave a mark for every attempt."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, TypedDict

from wireloop import Graph, node
from wireloop.graph import START, StateGraph


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.01)
    return found


def attempts(stage, seed="*"):
    """The process id behind each attempt at that episode."""
    return [int(mark.name.split("-")[2]) for mark in Path(stage).glob(f"attempt-{seed}-*")]


def perform(seed, act, stage, cue):
    if stage:
        Path(stage, f"attempt-{seed}-{os.getpid()}-{time.monotonic_ns()}").touch()
    if cue:  # Hold on until that many episodes have begun.
        wait_until(lambda: len({mark.name.split("-")[1] for mark in Path(stage).glob("attempt-*")}) >= cue)
    if act.endswith(" once"):
        act = act.removesuffix(" once") if len(attempts(stage, seed)) == 1 else ""
    match act:
        case "raise":
            raise RuntimeError(f"no luck with {seed}")
        case "exit":
            sys.exit(7)
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            threading.Event().wait()
        case "freeze":
            helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(stage, f"helper-{helper.pid}").touch()
            ctypes.PyDLL(None).sleep(600)  # Native code that keeps the GIL.
        case "print":
            print("noise")
            os.write(1, b"more noise\n")
    return seed * 2


@node(outputs=["score"])
def puppet(seed, act="", stage="", cue=0):
    return perform(seed, act, stage, cue)


dataflow = Graph(name="puppet")
_puppet = dataflow.add(puppet)
for _name in ("seed", "act", "stage", "cue"):
    dataflow.graph_in(_name).out("value") >> _puppet.in_(_name)
_puppet.out("score") >> dataflow.graph_out("score").in_("value")


class Script(TypedDict, total=False):
    seed: int
    act: str
    stage: str
    cue: int


class Score(TypedDict):
    score: Any


class State(Script, Score):
    pass


def _play(state: State):
    return {"score": perform(state["seed"], state.get("act", ""), state.get("stage"), state.get("cue"))}


_builder = StateGraph(State, input_schema=Script, output_schema=Score)
stategraph = _builder.add_node("puppet", _play).add_edge(START, "puppet").compile()


def script(stage, count, acts=(), cue=0):
    """`count` episodes, with `acts` by seed."""
    return [{"seed": n, "stage": str(stage), "act": dict(acts).get(n, ""), "cue": cue} for n in range(count)]
