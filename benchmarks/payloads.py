"""Values of real size and shape through the journal and the cache, beside LangGraph."""

import logging
import operator
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Annotated, Any, TypedDict

import msgpack
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from benchmarks.graph_workloads import add_one, chain_of, loop_of, new_thread
from benchmarks.harness import OURS, THEIRS, Row, race
from benchmarks.storage import APIS, FIVE_TIMES, THIRTY_TIMES, Files

STEPS, TURNS = 5, 20


class Holder(TypedDict):
    n: int
    value: Any


class Rows(TypedDict):
    n: int
    value: Annotated[list, lambda known, new: known + new]


class RowsById(TypedDict):
    n: int
    value: Annotated[list, lambda known, new: [*{row["id"]: row for row in known + new}.values()]]


def merge_deeply(known: dict, new: dict) -> dict:
    return known | {
        key: merge_deeply(known[key], item) if type(item) is type(known.get(key)) is dict else item
        for key, item in new.items()
    }


class NamedRows(TypedDict):
    n: int
    value: Annotated[dict, operator.or_]


class DeeplyMergedRows(TypedDict):
    n: int
    value: Annotated[dict, merge_deeply]


class Seen(TypedDict):
    n: int
    value: Annotated[set, operator.or_]


class Action(BaseModel):
    tool: str
    confidence: float
    arguments: list[str]


def document(random: Random) -> Document:
    return Document(random.randbytes(500).hex(), metadata={"source": "manual.pdf", "score": random.random()})


def json_row(random: Random) -> dict:
    place = {"latitude": random.random(), "is_open": True}
    return {"id": random.getrandbits(32), "name": random.randbytes(8).hex(), "tags": ["a", "b"], "at": place}


def action(random: Random) -> Action:
    return Action(tool="search", confidence=random.random(), arguments=[random.randbytes(8).hex()])


def embedding(random: Random) -> list[float]:
    return [random.random() for _ in range(384)]


PAYLOADS: dict[str, tuple[int, Callable[[Random], Any]]] = {
    "20 documents of 1 KB": (20, document),
    "100 pydantic models": (100, action),
    "1,000 rows of JSON": (1000, json_row),
    "20 lists of 384 floats": (20, embedding),
}


def saving(api, graph, **given):
    return lambda: graph.copy({"checkpointer": api.InMemorySaver()}).invoke({"n": 0, **given}, new_thread())


def several(make: Callable[[Random], Any], length: int) -> list:
    random = Random(0)
    return [make(random) for _ in range(length)]


def packing(values: list[list]) -> dict:
    return {"n": len([*map(msgpack.packb, values)]), "value": values[-1]}


def supervisor(api):
    class Chat(import_module(f"{api.package}.graph").MessagesState):
        n: int

    agent = chain_of(api, lambda state: add_one(state) | {"messages": [AIMessage("word " * 30)]}, 1, Chat)
    messages = several(lambda random: HumanMessage(random.randbytes(200).hex()), 100)
    return saving(api, loop_of(api, agent, TURNS, Chat), messages=messages)


def whole_state(api):
    graph = loop_of(api, lambda state: state | add_one(state), TURNS, Holder)
    return saving(api, graph, value={"documents": several(document, 20), "rows": several(json_row, 100)})


def own_reducer(schema, api):
    random = Random(1)
    graph = loop_of(api, lambda state: add_one(state) | {"value": [json_row(random)]}, TURNS, schema)
    return saving(api, graph, value=several(json_row, 300))


def growing_dict(schema, api):
    random = Random(1)
    graph = loop_of(
        api, lambda state: add_one(state) | {"value": {f"new {state['n']}": json_row(random)}}, TURNS, schema
    )
    return saving(api, graph, value={row["name"]: row for row in several(json_row, 300)})


def growing_set(api):
    graph = loop_of(api, lambda state: add_one(state) | {"value": {f"page {state['n']}"}}, TURNS, Seen)
    return saving(api, graph, value={*several(lambda random: random.randbytes(8).hex(), 1000)})


MOSTLY_UNCHANGED = {
    "a subgraph adds to a conversation of 100 messages": supervisor,
    "a node returns a whole state of 20 documents and 100 rows": whole_state,
    "a reducer of the user's adds to 300 rows": partial(own_reducer, Rows),
    "a reducer of the user's merges 300 rows by id": partial(own_reducer, RowsById),
    "a dict of 300 rows gains one": partial(growing_dict, NamedRows),
    "a reducer of the user's merges a dict of 300 rows deeply": partial(growing_dict, DeeplyMergedRows),
    "a set of 1,000 texts gains one": growing_set,
}


def rows() -> Iterator[Row]:
    logging.getLogger("langgraph").setLevel(logging.ERROR)  # It warns of each class that it reads back.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as open_savers:
        files = Files(Path(folder), open_savers)
        for name, (length, make) in PAYLOADS.items():
            random = Random(0)
            fresh = [[make(random) for _ in range(length)] for _ in range(STEPS)]
            yield from rows_of(name, fresh, files)
    for name, workload in MOSTLY_UNCHANGED.items():
        calls = {engine: workload(APIS[engine]) for engine in (OURS, THEIRS)}
        figures = race(calls, lambda state: state["n"] == TURNS, per=TURNS, batches=4, batch_seconds=0.02)
        yield Row(f"{name}, saved in memory; per step", "µs", figures, FIVE_TIMES, THIRTY_TIMES)


def rows_of(name: str, fresh: list[list], files: Files) -> Iterator[Row]:
    edited = [[*fresh[0][:7], other[7], *fresh[0][8:]] for other in fresh]

    def writer(api, values, **options):
        return loop_of(
            api, lambda state: {"n": state["n"] + 1, "value": values[state["n"]]}, STEPS, Holder, **options
        )

    def in_memory(values, engine):
        return saving(APIS[engine], writer(APIS[engine], values))

    def on_sqlite(engine):
        graph = writer(APIS[engine], fresh, checkpointer=files.saver(engine))
        return lambda: graph.invoke({"n": 0}, new_thread())

    def read(engine):
        graph = writer(APIS[engine], fresh, checkpointer=files.saver(engine))
        graph.invoke({"n": 0}, thread := new_thread())
        return lambda: graph.get_state(thread).values

    def cached(engine):
        api = APIS[engine]
        graph = writer(api, fresh, policies={"cache_policy": api.CachePolicy()}, cache=api.InMemoryCache())
        return lambda: graph.invoke({"n": 0})

    for use, workload, values, per in (
        ("new in each step, saved in memory; per step", partial(in_memory, fresh), fresh, STEPS),
        (
            "with one changed in each step, saved in memory; per step",
            partial(in_memory, edited),
            edited,
            STEPS,
        ),
        ("new in each step, on SQLite; per step", on_sqlite, fresh, STEPS),
        ("get_state again, on SQLite", read, fresh, 1),
        ("cache hits; per step", cached, fresh, STEPS),
    ):
        calls = {engine: workload(engine) for engine in (OURS, THEIRS)}
        expected = {"n": STEPS, "value": values[-1]}
        if use.startswith("new") and type(fresh[0][0]) in (dict, list):
            calls["msgpack alone"] = partial(packing, fresh)
        figures = race(calls, expected.__eq__, per=per, batches=4, batch_seconds=0.02)
        yield Row(f"{name}: {use}", "µs", figures, FIVE_TIMES, THIRTY_TIMES)
