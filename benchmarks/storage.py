"""The journal on SQLite and Postgres, beside LangGraph's savers and the databases' own floors."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Annotated, TypedDict

import numpy
import psycopg
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver as TheirPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver as TheirSqliteSaver
from psycopg.conninfo import make_conninfo

from benchmarks.graph_workloads import Counter, Gathering, api_of, chain_of, loop_of, new_thread
from benchmarks.harness import OURS, THEIRS, Row, faster, race, within
from tests.postgres import PostgresServer
from wireloop.checkpoint.postgres import PostgresSaver
from wireloop.checkpoint.sqlite import SqliteSaver

DELTA = "LangGraph delta"
APIS = {OURS: api_of("wireloop"), THEIRS: api_of("langgraph"), DELTA: api_of("langgraph")}
SQLITE = {OURS: SqliteSaver, THEIRS: TheirSqliteSaver, DELTA: TheirSqliteSaver}
STEPS = 1000
MESSAGE_SIZE = 1024
THREAD = {"configurable": {"thread_id": "thread"}, "recursion_limit": 10**6}
FIVE_TIMES, THIRTY_TIMES = faster(5, THEIRS), faster(30, THEIRS)


class DeltaGathering(TypedDict):
    n: int
    items: Annotated[
        list, DeltaChannel(lambda items, writes: items + [item for write in writes for item in write])
    ]


class OwnReducer(TypedDict):
    n: int
    items: Annotated[list, lambda items, write: [*items, *filter(None, write)]]


class WholeList(TypedDict):
    n: int
    items: list


class Frames(TypedDict):
    n: int
    frame: numpy.ndarray


def talk(state):
    return {"n": state["n"] + 1, "items": [f"{state['n']:>{MESSAGE_SIZE}}"]}


def talk_whole(state):
    write = talk(state)
    return write | {"items": state.get("items", []) + write["items"]}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as open_savers:
        files = Files(Path(folder), open_savers)
        for section in (chat, growth, arrays, turns, listing):
            yield from section(files)
    yield from postgres()


class Files:
    def __init__(self, folder: Path, open_savers: ExitStack) -> None:
        self._paths = (str(folder / f"{number}.db") for number in count())
        self._open_savers = open_savers

    def path(self) -> str:
        return next(self._paths)

    def saver(self, engine: str = OURS):
        return self._open_savers.enter_context(SQLITE[engine].from_conn_string(self.path()))

    def run(self, engine: str, steps: int, schema=Gathering, node=talk, **options) -> tuple[int, int]:
        """A whole chat in a new file, opened and closed. Returns how many items it made, and its size."""
        path = Path(self.path())
        with SQLITE[engine].from_conn_string(str(path)) as saver:
            graph = loop_of(APIS[engine], node, steps, schema, checkpointer=saver)
            state = graph.invoke({"n": 0}, THREAD, **options)
        made = len(state["items"]) if "items" in state else int(state["frame"].max()) + 1
        size = path.stat().st_size
        path.unlink()
        return made, size


def inserting(files: Files, count: int, size: int, synchronous: str = "NORMAL"):
    """The least that commits `count` records one by one to a new file, and leaves them on the disk."""

    def call():
        path = files.path()
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous}; CREATE TABLE log (body BLOB)"
            )
            made = sum(
                connection.execute("INSERT INTO log VALUES (?)", (bytes(size),)).rowcount
                for _ in range(count)
            )
        Path(path).unlink()
        return made

    return call


def chat(files: Files) -> Iterator[Row]:
    calls = {OURS: lambda: files.run(OURS, STEPS), DELTA: lambda: files.run(DELTA, STEPS, DeltaGathering)}
    floor = inserting(files, STEPS, MESSAGE_SIZE)
    figures = race(calls | {"floor": lambda: [floor()]}, lambda outcome: outcome[0] == STEPS, per=STEPS)
    yield Row(
        "chat on SQLite: 1,000 steps each add 1 KB; per step",
        "µs",
        figures,
        faster(10, DELTA),
        faster(30, DELTA),
        note="The floor is an unsynced INSERT, which alone takes about as long as the goal allows.",
    )

    calls[THEIRS] = lambda: files.run(THEIRS, STEPS)
    sizes = {name: call()[1] / 1e6 for name, call in calls.items()} | {"messages": STEPS * MESSAGE_SIZE / 1e6}
    yield Row("the same; file size", "MB", sizes, within(2, "messages"), within(1.3, "messages"))

    floor = inserting(files, STEPS, MESSAGE_SIZE, "FULL")
    calls = {OURS: lambda: files.run(OURS, STEPS, durability="sync")[0], "floor": floor}
    figures = race(calls, lambda made: made == STEPS, per=STEPS, batches=3)
    yield Row(
        'the same with durability="sync"; per step',
        "µs",
        figures,
        within(1.5, "floor"),
        note="The floor is a synced INSERT.",
    )


def growth(files: Files) -> Iterator[Row]:
    short = "ten of 1,000 steps"
    calls = {
        OURS: lambda: files.run(OURS, 10 * STEPS)[0],
        short: lambda: sum(files.run(OURS, STEPS)[0] for _ in range(10)),
    }
    figures = race(calls, lambda made: made == 10 * STEPS, per=10 * STEPS)
    note = "Each step makes a shallow copy of the list."
    yield Row("chat on SQLite at 10,000 steps; per step", "µs", figures, within(1.5, short), note=note)

    ways = [
        ("operator.add", 10 * STEPS, Gathering, talk),
        ("a reducer of the user's", 2 * STEPS, OwnReducer, talk),
        ("a node that returns the whole list", 2 * STEPS, WholeList, talk_whole),
    ]
    for way, steps, schema, node in ways:
        sizes = {
            name: files.run(OURS, length, schema, node)[1] / length
            for name, length in ((OURS, steps), ("a tenth as many", steps // 10))
        }
        yield Row(
            f"file size at {steps:,} steps with {way}; per step",
            "bytes",
            sizes,
            within(1.1, "a tenth as many"),
        )


def arrays(files: Files) -> Iterator[Row]:
    steps, frame = 100, numpy.zeros((224, 224, 3), numpy.uint8)

    def look(state):
        return {"n": state["n"] + 1, "frame": frame + state["n"]}

    calls = {
        engine: lambda engine=engine: files.run(engine, steps, Frames, look)[0] for engine in (OURS, THEIRS)
    }
    calls["floor"] = inserting(files, steps, frame.nbytes)
    yield Row(
        "a 224x224 RGB array in each step, on SQLite; per step",
        "µs",
        race(calls, lambda made: made == steps, per=steps),
        within(1.5, "floor"),
        FIVE_TIMES,
        note="The floor is an unsynced INSERT of as many bytes.",
    )


def turns(files: Files) -> Iterator[Row]:
    length = 300

    def conversation(engine):
        graph = chain_of(APIS[engine], talk, 1, Gathering, checkpointer=files.saver(engine))

        def call():
            config = new_thread()
            return [graph.invoke({"n": n, "items": ["hello"]}, config) for n in range(length)][-1]

        return call

    def three_commits():
        items = []
        for _ in range(length):
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("UPDATE thread SET owner = owner + 1")
            connection.execute("INSERT INTO log VALUES (?)", (b"hello",))
            items = [*items, "hello", "reply"]
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("BEGIN")
            connection.execute("INSERT INTO log VALUES (?)", (bytes(MESSAGE_SIZE),))
            connection.execute("UPDATE thread SET owner = -owner")
            connection.execute("COMMIT")
        return {"items": items}

    calls = {engine: conversation(engine) for engine in (OURS, THEIRS)} | {"floor": three_commits}
    with closing(sqlite3.connect(files.path(), isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE log (body BLOB); CREATE TABLE thread AS SELECT 1 owner"
        )
        figures = race(calls, lambda state: len(state["items"]) == 2 * length, per=length, batches=3)
    yield Row(
        f"{length} short turns on one growing thread, on SQLite; per turn",
        "µs",
        figures,
        FIVE_TIMES,
        THIRTY_TIMES,
        note="The floor is three commits: the claim, the input, and the synced result with the release.",
    )


def counted(files: Files, steps: int, engine: str = OURS):
    graph = loop_of(APIS[engine], steps=steps, schema=Counter, checkpointer=files.saver(engine))
    graph.invoke({"n": 0}, THREAD)
    return graph


def listing(files: Files) -> Iterator[Row]:
    def first_page(threads):
        saver = counted(files, 1).checkpointer
        # Copying the one thread's entries saves 100,000 syncs. A listing reads no records.
        numbers = "WITH RECURSIVE number (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM number WHERE n < ?) "
        for copy in (
            "INSERT INTO {prefix}threads SELECT n, NULL, 0, status, updated + n, step, graph, kind, note "
            "FROM number, {prefix}threads",
            "INSERT INTO {prefix}logs (thread, ns, prunings) SELECT n, '', 0 FROM number",
        ):
            saver.database.execute(numbers + copy, (threads - 1,))
        return lambda: (
            [info.thread_id for info in saver.threads(limit=50)] == [str(threads - n) for n in range(1, 51)]
        )

    figures = race({OURS: first_page(100_000), "1,000 threads": first_page(1000)}, bool)
    yield Row("the newest 50 among 100,000 threads", "µs", figures, within(1.5, "1,000 threads"))


def postgres() -> Iterator[Row]:
    steps = 200
    server = PostgresServer(fsync=True)
    with psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute(
            "CREATE DATABASE theirs"
        )  # Beside LangGraph's tables, each new thread is looked for there.
    with (
        PostgresSaver.from_conn_string(server.url) as ours,
        TheirPostgresSaver.from_conn_string(make_conninfo(server.url, dbname="theirs")) as theirs,
        psycopg.connect(server.url, autocommit=True) as bare,
    ):
        theirs.setup()
        bare.execute("SET synchronous_commit = off; CREATE TABLE log (id serial PRIMARY KEY, body bytea)")

        def running(engine, length, schema=Gathering):
            graph = loop_of(
                APIS[engine], talk, length, schema, checkpointer=ours if engine == OURS else theirs
            )
            return lambda: len(graph.invoke({"n": 0}, new_thread())["items"])

        def inserts():
            insert = "INSERT INTO log (body) VALUES (%s)"
            return sum(bare.execute(insert, (bytes(MESSAGE_SIZE),)).rowcount for _ in range(steps))

        calls = {engine: running(engine, steps) for engine in (OURS, THEIRS)}
        calls |= {DELTA: running(DELTA, steps, DeltaGathering), "floor": inserts}
        figures = race(calls, lambda made: made == steps, per=steps, batches=3)
        yield Row(
            f"chat on Postgres, {steps} steps; per step",
            "µs",
            figures,
            FIVE_TIMES,
            within(1.5, "floor"),
            note="The floor is an unsynced INSERT over loopback.",
        )

        def three_writes():
            for mode in ("off", "off", "on"):
                made = bare.execute(
                    "INSERT INTO log (body) SELECT %s WHERE set_config('synchronous_commit', %s, true) <> ''",
                    (bytes(MESSAGE_SIZE // 3), mode),
                ).rowcount
            return made

        calls = {engine: running(engine, 1) for engine in (OURS, THEIRS)} | {"floor": three_writes}
        yield Row(
            "a one-step run on a new thread, on Postgres",
            "µs",
            race(calls, lambda made: made == 1),
            FIVE_TIMES,
            within(1.5, "floor"),
            note="The floor is three INSERTs: the claim, the input, and the synced result with the release.",
        )
    server.remove()
