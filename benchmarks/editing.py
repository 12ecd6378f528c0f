"""`update_state`, async Sends and many async runs on SQLite and Postgres, beside LangGraph and floors."""

import asyncio
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib import import_module

import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.graph_workloads import Counter, add_one_async, chain_of, loop_of, new_thread, sends_of
from benchmarks.harness import OURS, PACKAGES, THEIRS, Row, faster_or_at, race, within
from benchmarks.storage import APIS, FIVE_TIMES, THIRTY_TIMES
from benchmarks.waiting_thread import avisit
from tests.postgres import PostgresServer

WIDTH = 100
CROWD = 200
RECORD = bytes(100)
TABLES = (
    "CREATE TABLE log (id {key} PRIMARY KEY, body {blob})",
    "CREATE TABLE thread AS SELECT 1 AS owner",
)
CLAIM, RELEASE = "UPDATE thread SET owner = owner + 1", "UPDATE thread SET owner = -owner"
HEAD = "SELECT body FROM log ORDER BY id DESC LIMIT 1"


class BareSqlite:
    def __init__(self, path: str) -> None:
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.execute, self.close = self._connection.execute, self._connection.close
        for statement in ("PRAGMA journal_mode = WAL", *TABLES):
            self.execute(statement.format(key="INTEGER", blob="BLOB"))

    def claim(self) -> None:
        self.execute("PRAGMA synchronous = NORMAL")
        self.execute(CLAIM)

    def append(self, records: int) -> None:
        self.execute(f"INSERT INTO log (body) VALUES {', '.join(['(?1)'] * records)}", (RECORD,))

    def end(self) -> None:
        self.execute("PRAGMA synchronous = FULL")
        self.execute("BEGIN")
        self.append(1)
        self.execute(RELEASE)
        self.execute("COMMIT")


class BarePostgres:
    def __init__(self, url: str) -> None:
        connection = psycopg.connect(url, autocommit=True)
        self.execute, self.close = connection.cursor().execute, connection.close
        for statement in ("SET synchronous_commit = off", *TABLES):
            self.execute(statement.format(key="serial", blob="bytea"))

    def claim(self) -> None:
        self.execute(CLAIM)

    def append(self, records: int) -> None:
        self.execute("INSERT INTO log (body) SELECT %s FROM generate_series(1, %s)", (RECORD, records))

    def end(self) -> None:
        self.execute(
            f"WITH released AS ({RELEASE}) INSERT INTO log (body) SELECT %s "
            "WHERE set_config('synchronous_commit', 'on', true) <> ''",
            (RECORD,),
        )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, closing(BareSqlite(f"{folder}/bare.db")) as bare:
        yield from on_database("SQLite", {engine: f"{folder}/{engine}.db" for engine in PACKAGES}, bare)
    server = PostgresServer(fsync=True)
    with closing(BarePostgres(server.url)) as bare:
        bare.execute("CREATE DATABASE theirs")
        places = {OURS: server.url, THEIRS: make_conninfo(server.url, dbname="theirs")}
        yield from on_database("Postgres", places, bare)
    server.remove()


def on_database(kind: str, places: dict[str, str], bare) -> Iterator[Row]:
    def opening(engine, is_async=False):
        module = import_module(f"{PACKAGES[engine]}.checkpoint.{kind.lower()}{'.aio' * is_async}")
        return getattr(module, f"{'Async' * is_async}{kind.title()}Saver").from_conn_string(places[engine])

    def row(name, calls, per=1, note=""):
        figures = race(calls, bool, per=per, batches=9)
        return Row(name, "µs", figures, faster_or_at("floor"), THIRTY_TIMES, note=note)

    def edit():
        bare.claim()
        bare.execute(HEAD).fetchall()
        bare.end()
        return True

    async def awaited_edit():
        return await avisit(edit)

    async def awaited_sends():
        await avisit(lambda: (bare.claim(), bare.append(1), bare.append(1)))
        await avisit(bare.append, WIDTH)
        await avisit(lambda: (bare.append(1), bare.end()))
        return True

    with opening(OURS) as ours, opening(THEIRS) as theirs:
        theirs.setup()
        calls = {OURS: updating(OURS, ours), THEIRS: updating(THEIRS, theirs), "floor": edit}
        note = "The floor is the claim, a read of the head, and the synced record with the release."
        yield row(f"update_state on {kind}", calls, note=note)

    calls = {engine: on_own_loop(opening(engine, True), partial(aupdating, engine)) for engine in PACKAGES}
    note = "The floor is the same on a waiting thread."
    yield row(f"aupdate_state on {kind}", calls | {"floor": awaited_edit}, note=note)

    calls = {engine: on_own_loop(opening(engine, True), partial(sending, engine)) for engine in PACKAGES}
    note = "The floor is the claim and five INSERTs, one of them for all the results, on a waiting thread."
    yield row(f"{WIDTH} async Sends on {kind}; per task", calls | {"floor": awaited_sends}, WIDTH, note)

    def crowd(engine, size, times=1):
        return on_own_loop(opening(engine, True), partial(crowding, engine, size, times))

    figures = race({engine: crowd(engine, CROWD) for engine in PACKAGES}, bool, per=CROWD, batches=2)
    name = f"runs of three async nodes at once on {kind}; per run"
    yield Row(f"{CROWD} {name}", "µs", figures, FIVE_TIMES, THIRTY_TIMES)
    calls = {OURS: crowd(OURS, 1000), "ten times 100": crowd(OURS, 100, 10)}
    yield Row(f"1,000 {name}", "µs", race(calls, bool, per=1000, batches=2), within(1.5, "ten times 100"))


def updating(engine, saver, method="update_state"):
    graph = loop_of(APIS[engine], schema=Counter, checkpointer=saver)
    return partial(getattr(graph, method), new_thread(), {"n": 1}, "a")


def aupdating(engine, saver):
    return updating(engine, saver, "aupdate_state")


def sending(engine, saver):
    async def work(item):
        return {"items": [item]}

    async def call():
        return (await graph.ainvoke({"n": 0}, new_thread()))["n"] == WIDTH

    graph = sends_of(APIS[engine], WIDTH, work, checkpointer=saver)
    return call


def crowding(engine, size, times, saver):
    async def call():
        finals = []
        for _ in range(times):
            finals += await asyncio.gather(*(graph.ainvoke({"n": 0}, new_thread()) for _ in range(size)))
        return finals == [{"n": 3}] * size * times

    graph = chain_of(APIS[engine], add_one_async, 3, Counter, checkpointer=saver)
    return call


def on_own_loop(opening, prepare):
    """LangGraph's async savers belong to the loop that opens them, whose end closes them."""
    calls = []

    async def call():
        if not calls:
            await (saver := await opening.__aenter__()).setup()
            calls.append(prepare(saver))
        return await calls[0]()

    return call
