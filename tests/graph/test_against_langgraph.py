"""Random graphs give the same results, chunks and history as on LangGraph. WIRELOOP_SEEDS runs more."""

import asyncio
import os
import random
import re

import pytest

from tests.graph.random_graphs import api, build
from wireloop.errors import GraphRecursionError, InvalidUpdateError

SEEDS = range(int(os.environ.get("WIRELOOP_SEEDS", 60)))
MODES = ["values", "updates", "custom", "tasks", "checkpoints"]
# Left to save in the background, LangGraph now and then stores a join's later arrivals in an earlier step.
SAVING = {"durability": "sync"}
STREAM = {"stream_mode": MODES, "subgraphs": True, **SAVING}
ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def is_question(value):
    return type(value).__name__ == "Interrupt" or (isinstance(value, dict) and "response_schema" in value)


def plain(value):
    """`value` without its ids and times, and without the classes of either package."""
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        hidden = ("created_at", "checkpoint_id", "checkpoint_map", "parents")
        return {key: "…" if key in hidden else plain(item) for key, item in sorted(value.items())}
    if isinstance(value, list | tuple):
        items = [plain(item) for item in value]
        return sorted(items, key=repr) if value and is_question(value[0]) else type(value)(items)
    if type(value).__name__ in ("Interrupt", "Overwrite"):
        return (type(value).__name__, plain(value.value))
    return ID.sub("…", value) if isinstance(value, str) else value


def by_step(chunks):
    """The root's chunks step by step, then the children's; within each, order is a matter of timing."""
    steps, nested = [[]], []
    for namespace, mode, data in map(plain, chunks):
        if mode == "checkpoints" and data["metadata"]["source"] != "loop":
            # After an edit, LangGraph lists them by declaration instead of by name.
            data |= {key: sorted(data[key], key=repr) for key in ("next", "tasks")}
        if mode == "checkpoints" and namespace:
            # It also narrows these results to the subgraph's output keys.
            data["tasks"] = [task | {"result": None} for task in data["tasks"]]
        if mode == "checkpoints" and not namespace:
            steps.append([])
        (nested if namespace else steps[-1]).append((namespace, mode, data))
    return [sorted(group, key=repr) for group in (*steps, nested)]


class Session:
    """One seed's graph and calls on one package."""

    def __init__(self, package, seed):
        self.lib, self.rng, self.is_async = api(package), random.Random(seed), seed % 3 == 0
        builder = build(self.lib, seed)
        self.names = list(builder.nodes)
        stops = {key: [self.rng.choice(self.names)] for key in ("interrupt_before", "interrupt_after")}
        stops = {key: names for key, names in stops.items() if self.rng.random() < 0.2}
        self.graph = builder.compile(self.lib.InMemorySaver(), **stops)
        self.config = {"configurable": {"thread_id": "t"}, "recursion_limit": 9}

    def stream(self, given, config):
        if not self.is_async:
            return list(self.graph.stream(given, config, **STREAM))

        async def collect():
            return [c async for c in self.graph.astream(given, config, **STREAM)]

        return asyncio.run(collect())

    def next_call(self, state):
        choice = self.rng.random()
        if state.interrupts:
            questions = sorted(state.interrupts, key=lambda question: question.value)
            return self.lib.Command(resume={q.id: f"yes {q.value}" for q in questions}), self.config
        released = any(self.graph.builder.nodes[name].defer for name in state.next if name in self.names)
        if state.metadata is not None and choice < 0.25 and not released:  # The two differ on who waits then.
            self.graph.update_state(self.config, {"log": ["edit"]}, as_node=self.rng.choice(self.names))
            return None, self.config
        if state.next:
            return None, self.config
        if state.metadata is not None and choice < 0.6:
            earlier = self.rng.choice(list(self.graph.get_state_history(self.config)))
            return None, {**self.config, **earlier.config}
        return {"log": ["input"], "total": 1}, self.config

    def observe(self):
        state = self.graph.get_state(self.config)
        for number in range(5):
            try:
                given, config = self.next_call(state)
                if self.rng.random() < 0.3:
                    yield f"result {number}", plain(self.graph.invoke(given, config, **SAVING))
                else:
                    yield f"chunks {number}", by_step(self.stream(given, config))
                state = self.graph.get_state(self.config)
            except Exception as error:
                # How far the siblings got before an error is a matter of timing, so the comparison ends.
                assert type(error).__name__ in ("InvalidUpdateError", "GraphRecursionError"), repr(error)
                yield f"error {number}", type(error).__name__
                return
            yield f"state {number}", plain(state)
            yield f"history {number}", plain(list(self.graph.get_state_history(self.config)))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_behaves_as_on_langgraph(seed):
    ours = Session("wireloop", seed).observe()
    for expected in Session("langgraph", seed).observe():
        found = next(ours)
        if expected[1] == "InvalidUpdateError" and "Interrupt" in repr(found):
            break  # Writes that conflict beside an open question raise there at once, and here on commit.
        assert found == expected


def unsaved_result(package, seed):
    graph = build(api(package), seed).compile()
    try:
        return plain(graph.invoke({"log": ["input"], "total": 1}, {"recursion_limit": 9}))
    except Exception as error:
        assert type(error).__name__ in ("InvalidUpdateError", "GraphRecursionError"), repr(error)
        return type(error).__name__


@pytest.mark.parametrize("seed", SEEDS)
def test_with_no_saver_or_stream_the_result_is_langgraphs_too(seed):
    expected, found = unsaved_result("langgraph", seed), unsaved_result("wireloop", seed)
    conflict_beside_question = expected == "InvalidUpdateError" and "__interrupt__" in found
    assert found == expected or conflict_beside_question


def own_chunks(seed, has_saver, **listening):
    lib, chunks = api("wireloop"), []
    graph = build(lib, seed).compile(lib.InMemorySaver() if has_saver else None)
    call = {"log": ["input"], "total": 1}, {"recursion_limit": 9, "thread_id": "t", "max_concurrency": 1}
    options = {"stream_mode": ["updates", "values", "custom"], **listening}

    async def read():
        async for chunk in graph.astream(*call, **options):
            chunks.append(plain(chunk))

    try:
        asyncio.run(read()) if seed % 2 else chunks.extend(map(plain, graph.stream(*call, **options)))
    except (InvalidUpdateError, GraphRecursionError) as error:
        chunks.append(type(error))
    return chunks


@pytest.mark.parametrize("has_saver", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_that_alone_listens_gives_the_chunks_that_events_do(seed, has_saver):
    assert own_chunks(seed, has_saver) == own_chunks(seed, has_saver, on_event=lambda event: None)


def overlaps(graph):
    """LangGraph draws by simulating a run, so it shows a doubled edge, or a bypassed join, by accident."""
    pairs = [*graph.edges, *((name, end) for name, node in graph.nodes.items() for end in node.destinations)]
    pairs += [
        (name, end)
        for name, each in graph.branches.items()
        for b in each.values()
        for end in b.path_map.values()
    ]
    bypassed = {end for _, end in graph.waiting_edges} & {end for _, end in pairs}
    children = [node.callee.target.builder for node in graph.nodes.values() if node.callee.runnable]
    return bypassed or len(set(pairs)) < len(pairs) or any(map(overlaps, children))


@pytest.mark.parametrize("xray", [False, True, 1])
def test_random_graphs_are_drawn_as_on_langgraph(xray):
    compared = 0
    for seed in range(3 * len(SEEDS)):
        ours = build(api("wireloop"), seed, defers=False)  # Its simulation invents edges into deferred nodes.
        if overlaps(ours):
            continue
        try:
            theirs = build(api("langgraph"), seed, defers=False).compile().get_graph(xray=xray)
            expected = (list(theirs.nodes), theirs.edges, theirs.draw_mermaid())
        except ValueError:  # It cannot draw two subgraphs of one name.
            continue
        drawing = ours.compile().get_graph(xray=xray)
        assert (list(drawing.nodes), drawing.edges, drawing.draw_mermaid()) == expected, f"seed {seed}"
        compared += 1
    assert compared > len(SEEDS) // 2
