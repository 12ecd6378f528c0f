"""One way to build and call a dataflow graph and a topology, so that each fault is tried on both.

A graph is some rows side by side, each a dict of functions by name. A function takes the value of the one
before it, or the input, and the outcome holds each function's value under its name.
"""

import asyncio
from inspect import iscoroutinefunction
from typing import NamedTuple

from tests.dataflow.running import doing
from wireloop import Graph
from wireloop.graph import load_topology
from wireloop.types import CachePolicy


class Outcome(NamedTuple):
    values: dict
    interrupts: tuple

    @property
    def questions(self):
        return {asked.value: asked.id for asked in self.interrupts}


def links(rows):
    """Each function, with its name and that of its source."""
    for row in rows:
        yield from zip(row.values(), row, ["input", *row], strict=False)


def adapted(function, reads, writes):
    async def awaiting(values, *ctx):
        return {writes: await function(values[reads])}

    def calling(values, *ctx):
        return {writes: function(values[reads])}

    return awaiting if iscoroutinefunction(function) else calling


class Engine:
    """`begin` and `go_on` give a coroutine if `is_async`; `run` and `resume` see the call to its end."""

    def run(self, value=0, thread="t", **options):
        return self._finish(self.begin(value, thread, **options))

    def resume(self, answer=None, thread="t", **options):
        return self._finish(self.go_on(answer, thread, **options))

    def _finish(self, call):
        result = asyncio.run(call) if self.is_async else call
        values = {name: value for name, value in self.values_of(result).items() if value is not None}
        values.pop("input", None)
        return Outcome(values, result.interrupts)


class Dataflow(Engine):
    def __init__(self, is_async, *rows, saver=None, cache=None, retry=None):
        self.is_async, self.saver, self.cache, self.graph = is_async, saver, cache, Graph()
        nodes = {"input": self.graph.graph_in("input")}
        policies = {"retry_policy": retry, "cache_policy": None if cache is None else CachePolicy()}
        for function, name, source in links(rows):
            kind = doing(adapted(function, "value", "value"), independent=len(rows) > 1, **policies)
            nodes[name] = self.graph.add(kind, id=name)
            nodes[source].out("value") >> nodes[name].in_("value")
            nodes[name].out("value") >> self.graph.graph_out(name).in_("value")

    def begin(self, value, thread, **options):
        return self._call({"input": value}, thread, **options)

    def go_on(self, answer, thread, **options):
        return self._call(None, thread, resume=answer, **options)

    def _call(self, inputs, thread, **options):
        if self.saver is not None:
            options |= {"checkpointer": self.saver, "thread_id": thread}
        return (self.graph.arun if self.is_async else self.graph.run)(inputs, cache=self.cache, **options)

    def values_of(self, result):
        return result.outputs


class Topology(Engine):
    def __init__(self, is_async, *rows, saver=None, cache=None, retry=None):
        self.is_async = is_async
        nodes = {name: adapted(function, source, name) for function, name, source in links(rows)}
        document = {
            "channels": {name: {} for name in ["input", *nodes]},
            "nodes": {name: {"type": "function"} for name in nodes},
            "edges": [{"from": it.replace("input", "__start__"), "to": name} for _, name, it in links(rows)],
        }
        self.graph = load_topology(
            document,
            node_types={"function": lambda name, config: nodes[name]},
            checkpointer=saver,
            retry_policy_for=lambda name: retry,
            cache=cache,
            cacheable=() if cache is None else nodes,
        )

    def begin(self, value, thread, **options):
        run = self.graph.arun if self.is_async else self.graph.run
        return run({"input": value}, thread_id=thread, **options)

    def go_on(self, answer, thread, **options):
        return (self.graph.aresume if self.is_async else self.graph.resume)(thread, answer, **options)

    def values_of(self, result):
        return result.values
