"""What the SQLite and Postgres stores add: lasting, sharing a database, and the ways of opening them."""

import asyncio
import sqlite3
import threading

import psycopg
import pytest
from langgraph.store import postgres as langgraph_postgres
from langgraph.store import sqlite as langgraph_sqlite

from tests.postgres import fresh_location
from wireloop.checkpoint.errors import JournalFormatError, UnstorableValueError
from wireloop.store import import_items, sql
from wireloop.store.postgres import PostgresStore
from wireloop.store.postgres.aio import AsyncPostgresStore
from wireloop.store.sqlite import SqliteStore
from wireloop.store.sqlite.aio import AsyncSqliteStore

ADA = ("users", "ada")


class Backend:
    def __init__(self, name, folder):
        self.where = fresh_location(name, folder)
        self.sync, self.asynchronous, self.langgraph, self.connect = {
            "sqlite": (SqliteStore, AsyncSqliteStore, langgraph_sqlite.SqliteStore, sqlite3.connect),
            "postgres": (
                PostgresStore,
                AsyncPostgresStore,
                langgraph_postgres.PostgresStore,
                psycopg.connect,
            ),
        }[name]

    def open(self, **options):
        return self.sync.from_conn_string(self.where, **options)


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request, tmp_path):
    return Backend(request.param, tmp_path)


def test_items_last_however_the_store_is_opened(backend):
    async def write():
        async with backend.asynchronous.from_conn_string(backend.where) as store:
            await store.setup()
            await store.aput(ADA, "a", {"n": 1})

    asyncio.run(write())
    connection = backend.connect(backend.where)
    backend.sync(connection).put(ADA, "b", {"n": 2})
    connection.close()
    with backend.open() as store:
        store.setup()
        assert [item.value["n"] for item in store.search(ADA)] == [2, 1]


def test_what_cannot_be_stored_is_refused_by_name_and_the_old_value_stays(backend):
    with backend.open() as store:
        store.put(ADA, "a", {"n": 1})
        with pytest.raises(UnstorableValueError, match=r"handles.*\[0\].*lock"):
            store.put(ADA, "a", {"handles": [threading.Lock()]})
        with pytest.raises(ValueError, match="may take 2000 bytes"):
            store.put(ADA, "k" * 2000, {})
        assert [item.value for item in store.search(())] == [{"n": 1}]


def test_langgraphs_items_are_pointed_out_left_alone_and_can_be_imported(backend):
    with backend.langgraph.from_conn_string(backend.where) as theirs, backend.open() as ours:
        theirs.setup()
        theirs.put(ADA, "a", {"from": "langgraph"})
        theirs.put(("b",), "b", {"from": "langgraph"})
        with pytest.warns(UserWarning, match="import_items"):
            ours.put(ADA, "a", {"from": "wireloop"})
        assert import_items(theirs, ours) == 1
        assert {item.key: item.value["from"] for item in ours.search(())} == {
            "a": "wireloop",
            "b": "langgraph",
        }
        assert theirs.get(ADA, "a").value == {"from": "langgraph"}


def test_vectors_of_another_model_are_not_compared(backend):
    with backend.open(index={"embed": lambda texts: [[1, 0, 0, 0]]}) as store:
        store.put(ADA, "a", {"n": 1})
    with (
        backend.open(index={"embed": lambda texts: [[1, 0]]}) as store,
        pytest.raises(ValueError, match="not embedded with 2 dimensions"),
    ):
        store.search(ADA, query="q")


def test_a_newer_format_is_refused(backend, monkeypatch):
    with monkeypatch.context() as patch, backend.open() as store:
        patch.setattr(sql, "FORMAT", 2)
        store.setup()
    with backend.open() as store, pytest.raises(JournalFormatError, match="has format 2"):
        store.get(ADA, "a")
