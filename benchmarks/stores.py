"""The long-term store beside LangGraph's: in memory, on SQLite and on Postgres, sync and async.

Every store holds 20 items for each of 100 users. In memory the floor is `ByHand`. On SQL it is our own
statements, sent again over a bare connection, with nothing encoded or decoded. That shows what share of the
time is the database's, not that no better statement exists. Both engines open SQLite as they do by default:
ours with a write-ahead log, and LangGraph's with a rollback journal, which syncs more often.
"""

import random
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from copy import deepcopy
from functools import partial
from importlib import import_module
from itertools import cycle, islice
from threading import Lock
from time import time
from typing import NamedTuple
from unittest.mock import patch

import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.agents import FIVE_TIMES, THIRTY_TIMES, each_engine
from benchmarks.harness import OURS, PACKAGES, THEIRS, Row, faster_or_at, race, within
from benchmarks.waiting_thread import avisit
from tests.postgres import PostgresServer
from wireloop.store.base import PutOp

ITEMS, USER, TEXT = 2_000, ("users", "u7"), "word " * 20
FLOOR = "floor"
WORDS = {"prefix": "wireloop_", "commit_mode": "true", "binary": "?"}
CONTAINERS = frozenset((dict, list, tuple, set))
NEAR_FLOOR = faster_or_at(FLOOR)


class Operation(NamedTuple):
    call: Callable
    check: Callable
    acall: Callable | None = None


def put_and_get(store):
    store.put(USER, "k7", {"text": TEXT, "n": 7, "topic": "put"})
    return store.get(USER, "k7")


async def aput_and_get(store):
    await store.aput(USER, "k7", {"text": TEXT, "n": 7, "topic": "put"})
    return await store.aget(USER, "k7")


def put_many(store):
    put, value = PUT_OF[type(store).__module__.partition(".")[0]], {"text": TEXT, "topic": "batch"}
    store.batch([put(("users", f"u{n}"), f"k{n}", {**value, "n": n}) for n in range(100)])
    return store


def has_batch(store):
    return all(store.get(("users", f"u{n}"), f"k{n}").value["topic"] == "batch" for n in range(100))


PUT_OF = {package: import_module(f"{package}.store.base").PutOp for package in PACKAGES.values()}
PUT_OF["benchmarks"] = PutOp
OPERATIONS = {
    "put and get": Operation(put_and_get, lambda item: item.value["topic"] == "put", aput_and_get),
    "get": Operation(
        lambda store: store.get(USER, "k107"),
        lambda item: item.value["n"] == 107,
        lambda store: store.aget(USER, "k107"),
    ),
    "search of one user": Operation(
        lambda store: store.search(USER),
        lambda found: [item.namespace for item in found] == [USER] * 10,
        lambda store: store.asearch(USER),
    ),
    "filtered search of all": Operation(
        lambda store: store.search(("users",), filter={"topic": "t3"}),
        lambda found: [item.value["topic"] for item in found] == ["t3"] * 10,
    ),
    "search of all by a range": Operation(
        lambda store: store.search(("users",), filter={"n": {"$gte": 1_000}}),
        lambda found: [item.value["n"] >= 1_000 for item in found] == [True] * 10,
    ),
    "search of all by a range that few pass": Operation(
        lambda store: store.search(("users",), filter={"n": {"$lt": 5}}),
        lambda found: sorted(item.value["n"] for item in found) == [*range(5)],
    ),
    "batch of 100 puts": Operation(put_many, has_batch),
    "list_namespaces": Operation(lambda store: store.list_namespaces(), lambda found: len(found) == 100),
}


def filled(store):
    for n in range(ITEMS):
        store.put(("users", f"u{n % 100}"), f"k{n}", {"text": TEXT, "n": n, "topic": f"t{n // 100}"})
    return store


def awaiting(acall, store):
    async def call():
        return await acall(store)

    return call


class Found:
    __slots__ = ("created", "key", "namespace", "score", "updated", "value")


class ByHand:
    """The least that keeps times, shares no value with a caller, and is thread-safe. It checks nothing."""

    def __init__(self):
        self.shelves, self.lock = {}, Lock()

    def put(self, namespace, key, value):
        is_nested = False
        for field in value.values():
            if type(field) in CONTAINERS:
                is_nested = True
        value, now = deepcopy(value) if is_nested else value.copy(), time()
        with self.lock:
            shelf = self.shelves.get(namespace) or self.shelves.setdefault(namespace, {})
            shelf[key] = namespace, key, value, shelf[key][3] if key in shelf else now, now, is_nested

    def get(self, namespace, key):
        item = Found()
        item.namespace, item.key, value, item.created, item.updated, is_nested = self.shelves[namespace][key]
        item.value = deepcopy(value) if is_nested else value.copy()
        return item

    def search(self, namespace):
        items = []
        with self.lock:
            for entry in islice(self.shelves[namespace].values(), 10):
                item = Found()
                item.namespace, item.key, value, item.created, item.updated, is_nested = entry
                item.value, item.score = deepcopy(value) if is_nested else value.copy(), None
                items.append(item)
        return items

    async def aput(self, namespace, key, value):
        self.put(namespace, key, value)

    async def aget(self, namespace, key):
        return self.get(namespace, key)

    async def asearch(self, namespace):
        return self.search(namespace)

    def batch(self, puts):
        with self.lock:
            now = time()
            for namespace, key, value, _, _ in puts:
                is_nested, shelf = False, self.shelves[namespace]
                for field in value.values():
                    if type(field) in CONTAINERS:
                        is_nested = True
                value = deepcopy(value) if is_nested else value.copy()
                shelf[key] = namespace, key, value, shelf[key][3] if key in shelf else now, now, is_nested
        return [None] * len(puts)


def in_memory() -> Iterator[Row]:
    stores = each_engine(lambda load: filled(load("store.memory").InMemoryStore()))
    with_floor = stores | {FLOOR: filled(ByHand())}
    for name, (call, check, acall) in OPERATIONS.items():
        contenders = stores if "of all" in name or name == "list_namespaces" else with_floor
        figures = race({engine: partial(call, store) for engine, store in contenders.items()}, check)
        yield Row(f"store in memory: {name}", "µs", figures, FIVE_TIMES, THIRTY_TIMES)
        if acall:
            figures = race({engine: awaiting(acall, store) for engine, store in with_floor.items()}, check)
            yield Row(f"store in memory: {name}, async", "µs", figures, FIVE_TIMES, THIRTY_TIMES)


def similarity_search() -> Row:
    def embed(texts):
        return [[rng.gauss() for _ in range(256)] for rng in map(random.Random, texts)]

    def make(load):
        store = load("store.memory").InMemoryStore(index={"embed": embed, "dims": 256, "fields": ["text"]})
        for n in range(ITEMS):
            store.put(("notes",), str(n), {"text": f"note {n}"})
        return lambda: store.search(("notes",), query="note 77")

    figures = race(each_engine(make), lambda found: found[0].key == "77", unit="ms")
    return Row(f"store in memory: similarity search of {ITEMS:,} items", "ms", figures, FIVE_TIMES)


def bare_statements(call, store, cursor):
    """What `call(store)` sends, to send again. Two calls take turns, so that a write always changes a row."""
    turns, database = [], store._database
    placeholder, options = ("?", {}) if isinstance(cursor, sqlite3.Cursor) else ("%b", {"binary": True})
    for _ in range(2):
        with patch.object(database, "query", wraps=database.query) as query:
            result = call(store)
        turns.append(
            [
                (sql.format(**WORDS).replace("?", placeholder), parameters)
                for (sql, parameters), _ in query.call_args_list
            ]
        )
    statements = [
        [(partial(cursor.execute, *one, **options), "SELECT" in one[0][:12]) for one in turn]
        for turn in turns
    ]
    next_turn = cycle(statements).__next__

    def send():
        for execute, has_rows in next_turn():
            execute()
            if has_rows:
                cursor.fetchall()
        return result

    return send


def awaiting_theirs(acall, opening):
    """LangGraph's async stores belong to the loop that opens them, whose end closes them."""
    opened = []

    async def call():
        if not opened:
            opened.append(await opening.__aenter__())
        return await acall(opened[0])

    return call


def on_sql(kind, places, cursor) -> Iterator[Row]:
    """`places` has each engine's path or URL, and `cursor` is a bare one for ours."""
    with ExitStack() as stack:
        stores = {}
        for engine, package in PACKAGES.items():
            module = import_module(f"{package}.store.{kind.lower()}")
            store = stack.enter_context(
                getattr(module, f"{kind.title()}Store").from_conn_string(places[engine])
            )
            store.setup()
            stores[engine] = filled(store)
        their_async_store = getattr(module, f"Async{kind.title()}Store")
        for name, (call, check, acall) in OPERATIONS.items():
            calls = {engine: partial(call, store) for engine, store in stores.items()}
            calls[FLOOR] = floor = bare_statements(call, stores[OURS], cursor)
            if kind == "Postgres" and "range" in name:
                del calls[THEIRS]
                note = "LangGraph compares numbers as text here, and finds other items."
                yield Row(f"store on {kind}: {name}", "µs", race(calls, check), within(1.5, FLOOR), note=note)
                continue
            yield Row(f"store on {kind}: {name}", "µs", race(calls, check), NEAR_FLOOR, THIRTY_TIMES)
            if acall:
                calls = {
                    OURS: awaiting(acall, stores[OURS]),
                    THEIRS: awaiting_theirs(acall, their_async_store.from_conn_string(places[THEIRS])),
                    FLOOR: awaiting(avisit, floor),
                }
                yield Row(
                    f"store on {kind}: {name}, async", "µs", race(calls, check), NEAR_FLOOR, THIRTY_TIMES
                )


def on_sqlite() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        places = {engine: f"{folder}/{engine}.db" for engine in PACKAGES}
        with closing(sqlite3.connect(places[OURS], isolation_level=None, check_same_thread=False)) as bare:
            yield from on_sql("SQLite", places, bare.cursor())


def on_postgres() -> Iterator[Row]:
    server = PostgresServer(fsync=True)
    with psycopg.connect(server.url, autocommit=True) as bare:
        bare.execute("CREATE DATABASE theirs")
        places = {OURS: server.url, THEIRS: make_conninfo(server.url, dbname="theirs")}
        yield from on_sql("Postgres", places, bare.cursor())
    server.remove()


def rows() -> Iterator[Row]:
    yield from in_memory()
    yield similarity_search()
    yield from on_sqlite()
    yield from on_postgres()
