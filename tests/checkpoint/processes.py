"""Scenarios with real processes and real `kill -9`.

Run one as `python -m tests.checkpoint.processes NAME ...`. They fork, so a child starts in a millisecond.
"""

import json
import operator
import os
import random
import signal
import sys
import time
import traceback
import warnings
from typing import Annotated, TypedDict

from tests.checkpoint.workloads import WORKLOADS, answer
from wireloop.checkpoint import open_saver, timeline
from wireloop.checkpoint.errors import ThreadBusyError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import END, START, StateGraph
from wireloop.testing import run_to_end
from wireloop.types import Command, interrupt

RACERS = 8


class Child:
    """Runs `work(say)` in a new process. What it says, and last its result, can be read from `lines`."""

    def __init__(self, work):
        reading, writing = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.close(reading)
                result = work(lambda line: os.write(writing, f"{line}\n".encode()))
                os.write(writing, f"= {result!r}\n".encode())
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(writing)
        self._pipe = open(reading)  # noqa: SIM115
        self.lines = (line.rstrip("\n") for line in self._pipe)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def finish(self):
        """The lines not yet read, once the process has ended."""
        lines = list(self.lines)
        self._pipe.close()
        assert os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]) in (0, -signal.SIGKILL)
        return lines


class Gate:
    def __init__(self):
        self._reading, self._writing = os.pipe()

    def wait(self):
        os.read(self._reading, 1)

    def let_through(self, count):
        os.write(self._writing, b"." * count)


def kills(location, workload, wanted, seed):
    """Kill runs at random moments, resuming each until it ends."""
    rng, build = random.Random(int(seed)), WORKLOADS[workload]
    expected = f"= {run_to_end(*build(lambda label: None), InMemorySaver(), answer=answer).outputs!r}"
    killed = threads = 0
    with open_saver(location, create=True) as saver:
        while killed < int(wanted):
            thread, lines = f"{workload} {seed} {threads}", [""]
            while not lines[-1].startswith("="):
                storage = saver.storage
                stored = b"".join(
                    row for log in storage.logs(thread) for _, row in storage.read(log.id, log.last, log.last)
                )
                child = Child(lambda say, thread=thread: _run(say, build, saver, thread))
                lines = [line for _, line in zip(range(rng.randint(1, 9)), child.lines, strict=False)]
                time.sleep(rng.choice([0, rng.uniform(0, 0.002), rng.uniform(0, 0.01)]))
                child.kill()
                lines += child.finish()
                killed += not lines[-1].startswith("=")
                repeated = [label for label in lines if f"<{label}>".encode() in stored]
                assert not repeated, f"{thread}: {repeated} ran again after being recorded"
            assert lines[-1] == expected, f"{thread} gave {lines[-1]}"
            for ns in saver.namespaces(thread):
                json.dumps(timeline(saver, thread, ns=ns))
                assert all(found.values is not None for found in saver.history(thread, ns))
            threads += 1
        if "://" not in location:
            assert saver.database.query("PRAGMA integrity_check") == [("ok",)]
    print(f"{killed} kills in {threads} runs")


def _run(say, build, saver, thread):
    say("starting")
    report = run_to_end(*build(say), saver, thread, answer=answer)
    assert report.status == "done", report.error
    return report.outputs


class Log(TypedDict):
    log: Annotated[list, operator.add]


def _one_node(work, saver):
    return StateGraph(Log).add_node("work", work).add_edge(START, "work").compile(saver)


def _config(thread):
    return {"configurable": {"thread_id": thread}}


def _race(call):
    """Start `call(n, hold)` in all racers at once. The winner holds its node until every other has ended."""
    start, end = Gate(), Gate()

    def racer(n, say):
        def hold():
            say("won")
            end.wait()

        start.wait()
        try:
            return call(n, hold)
        except ThreadBusyError:
            say("lost")

    children = [Child(lambda say, n=n: racer(n, say)) for n in range(RACERS)]
    start.let_through(RACERS)
    outcomes = [next(child.lines) for child in children]
    end.let_through(RACERS)
    for child in children:
        child.finish()
    assert sorted(outcomes) == ["lost"] * (RACERS - 1) + ["won"], outcomes
    return outcomes.index("won")


def race_for_thread(location, rounds):
    with open_saver(location, create=True) as saver:
        winners = [
            _race(lambda n, hold: _one_node(lambda _: hold(), saver).invoke({"log": [n]}, _config("t")))
            for _ in range(int(rounds))
        ]
        assert saver.load("t").values == {"log": winners}


def race_for_approval(location, rounds):
    def graph(hold):
        return _one_node(lambda _: {"log": [interrupt("ok?"), hold()]}, saver)

    with open_saver(location, create=True) as saver:
        for thread in range(int(rounds)):
            config = _config(thread)
            graph(None).invoke({"log": []}, config)
            winner = _race(
                lambda n, hold, config=config: graph(hold).invoke(Command(resume=f"by {n}"), config)
            )
            with warnings.catch_warnings(record=True) as told:
                assert graph(None).invoke(Command(resume="late"), config) == {"log": [f"by {winner}", None]}
            assert told or thread


def separate_threads(location, steps):
    """All racers make the database and write to it at once."""
    start, steps = Gate(), int(steps)

    def racer(n):
        builder = StateGraph(Log).add_node("work", lambda _: {"log": [n]}).add_edge(START, "work")
        builder.add_conditional_edges("work", lambda state: "work" if len(state["log"]) % steps else END)
        start.wait()
        with open_saver(location, create=True) as saver:
            for durability in ("async", "sync", "async"):
                builder.compile(saver).invoke({"log": []}, _config(n), durability=durability)

    children = [Child(lambda say, n=n: racer(n)) for n in range(RACERS)]
    start.let_through(RACERS)
    for child in children:
        child.finish()
    with open_saver(location) as saver:
        assert all(saver.load(n).values == {"log": [n] * 3 * steps} for n in range(RACERS))


def takeover(location):
    """The thread is free as soon as its writer dies, though a process that the writer forked lives on."""
    forever = Gate()

    def stuck(say):
        def work(state):
            say(Child(lambda say: forever.wait()).pid)
            forever.wait()

        _one_node(work, saver).invoke({"log": [1]}, _config("t"))

    with open_saver(location, create=True) as saver:
        graph, child = _one_node(lambda _: {"log": [2]}, saver), Child(stuck)
        orphan = int(next(child.lines))
        try:
            assert saver.thread("t").status == "running"
            child.kill()
            os.waitpid(child.pid, 0)
            assert graph.invoke(None, _config("t")) == {"log": [1, 2]}
        finally:
            os.kill(orphan, signal.SIGKILL)


def unread_stream(location):
    """A stream that nobody reads gives way to another process, and then writes nothing."""
    overtaken = Gate()

    def abandon(say):
        stream = graph.stream({"log": ["first"]}, _config("t"), stream_mode="values")
        say(next(stream))
        overtaken.wait()
        try:
            return list(stream)
        except Exception as error:
            return type(error).__name__

    with open_saver(location, create=True) as saver:
        graph = _one_node(lambda _: {"log": ["work"]}, saver)
        child = Child(abandon)
        next(child.lines)
        while saver.thread("t").status != "paused":
            time.sleep(0.01)
        final = graph.invoke({"log": ["second"]}, _config("t"))
        overtaken.let_through(1)
        assert child.finish() == ["= 'ThreadTakenError'"]
        assert saver.load("t").values == final == {"log": ["first", "second", "work"]}


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
