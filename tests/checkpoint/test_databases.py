"""Opening SQLite and Postgres in every way that programs do, and what happens when they fail."""

import asyncio
import os
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import aiosqlite
import psycopg
import pytest
from hypothesis import HealthCheck, given
from hypothesis import strategies as st
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from tests.checkpoint.threads import chat, cold, message, writing
from tests.fuzzing import seeded
from tests.postgres import PASSWORD, PostgresServer, shared_server
from wireloop.checkpoint import open_saver, redact, timeline
from wireloop.checkpoint.errors import (
    DamagedJournalError,
    ForeignThreadError,
    JournalFormatError,
    StorageError,
    ThreadBusyError,
    ThreadTakenError,
)
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.packing import pack, unpack
from wireloop.checkpoint.postgres import PostgresSaver
from wireloop.checkpoint.postgres.aio import AsyncPostgresSaver
from wireloop.checkpoint.records import Question, TaskResult
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.checkpoint.sqlite.aio import AsyncSqliteSaver
from wireloop.errors import BadInputError, JournalError


def assert_holds(location, steps):
    with open_saver(location) as other:
        assert other.load("t").values == {"messages": [message(n) for n in range(steps)]}


@pytest.mark.parametrize(
    "options",
    [{}, {"check_same_thread": False}, {"check_same_thread": False, "isolation_level": None}],
    ids=str,
)
def test_a_sqlite_connection_of_any_kind_serves_every_thread(tmp_path, options):
    with closing(sqlite3.connect(tmp_path / "a.db", **options)) as connection:
        connection.row_factory = lambda cursor, row: {"row": row}
        with SqliteSaver(connection) as saver, ThreadPoolExecutor(1) as pool:
            chat(saver, 1)
            pool.submit(chat, saver, 1).result()
        assert_holds(tmp_path / "a.db", 2)
        assert connection.execute("SELECT 1").fetchone() == {"row": (1,)}


def test_sqlite_in_memory_works():
    for source in (":memory:", sqlite3.connect(":memory:")):
        with SqliteSaver(source) as saver:
            assert chat(saver, 2) == cold(saver).load("t").values["messages"]


def test_async_sqlite_takes_a_path_or_an_aiosqlite_connection(tmp_path):
    async def main(path):
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            await saver.setup()
            chat(saver, 1)
        async with aiosqlite.connect(path) as connection, AsyncSqliteSaver(connection) as saver:
            chat(saver, 1)

    asyncio.run(main(tmp_path / "a.db"))
    assert_holds(tmp_path / "a.db", 2)


def test_postgres_takes_a_connection_or_a_pool_sync_or_async(postgres_url):
    def turn(saver):
        with saver:
            chat(saver, 1)

    async def async_turns():
        async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
            turn(AsyncPostgresSaver(connection))
        async with AsyncConnectionPool(
            postgres_url, kwargs={"autocommit": True}, min_size=1, open=False
        ) as pool:
            turn(AsyncPostgresSaver(pool))

    for options in ({}, {"autocommit": True, "row_factory": dict_row}):
        with psycopg.connect(postgres_url, **options) as connection:
            turn(PostgresSaver(connection))
            assert connection.cursor(row_factory=dict_row).execute("SHOW synchronous_commit").fetchone() == {
                "synchronous_commit": "on"
            }
        with ConnectionPool(postgres_url, kwargs=options, min_size=1) as pool:
            turn(PostgresSaver(pool))
    asyncio.run(async_turns())
    assert_holds(postgres_url, 6)


def test_a_search_path_that_the_user_set_holds_for_the_savers_own_connections(postgres_url):
    choose = "SET search_path TO tenant"

    async def configure(connection):
        await connection.execute(choose)

    async def async_turns():
        async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
            await configure(connection)
            with AsyncPostgresSaver(connection) as saver:
                chat(saver, 1)
        with AsyncPostgresSaver(AsyncConnectionPool(postgres_url, configure=configure, open=False)) as saver:
            chat(saver, 1)

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA tenant; {choose}")
        asyncio.run(async_turns())
        with PostgresSaver(connection) as saver:
            with pytest.raises(psycopg.OperationalError):
                connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
            assert len(chat(saver, 1)) == 3
    with PostgresSaver(postgres_url) as elsewhere:
        assert elsewhere.threads() == []


@pytest.mark.parametrize("autocommit", [False, True])
def test_a_write_neither_joins_nor_ends_the_users_transaction(postgres_url, autocommit):
    with (
        psycopg.connect(postgres_url, autocommit=autocommit) as connection,
        PostgresSaver(connection) as saver,
    ):
        with connection.transaction(force_rollback=True):
            connection.execute("CREATE TABLE draft ()")
            chat(saver, 1)
        with connection.pipeline():
            chat(saver, 1)
        assert connection.execute("SELECT to_regclass('draft')").fetchone() == (None,)
    assert_holds(postgres_url, 2)


@pytest.mark.parametrize(
    "typed", ["postgresql:/me:hunter2@db", "me:hunter2@db", "sslmode=allow password=hunter2"]
)
def test_a_mistyped_url_is_not_taken_for_a_file_and_its_password_is_not_shown(typed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInputError, match="neither") as refusal:
        open_saver(typed, create=True)
    assert "hunter2" not in str(refusal.value)


def test_a_journal_that_was_copied_by_vacuum_goes_back_to_wal_mode(tmp_path):
    with SqliteSaver(tmp_path / "a.db") as saver:
        chat(saver, 1)
        saver.database.execute("VACUUM INTO ?", (str(tmp_path / "b.db"),))
    with SqliteSaver(tmp_path / "b.db") as saver:
        chat(saver, 1)
        assert saver.database.query("PRAGMA journal_mode") == [("wal",)]


def test_langgraphs_tables_may_be_dropped_while_a_saver_is_open(location):
    with open_saver(location, create=True) as saver:
        saver.database.execute("CREATE TABLE checkpoints (thread_id TEXT, checkpoint_ns TEXT)")
        assert saver.load("t") is None
        saver.database.execute("DROP TABLE checkpoints")
        assert saver.load("t") is None


def test_postgres_schemas_keep_journals_apart(postgres_url):
    with PostgresSaver(postgres_url, schema='odd "%s? {name}') as one, PostgresSaver(postgres_url) as other:
        chat(one, 1)
        assert (len(one.threads()), other.threads()) == (1, [])


def test_savers_that_start_together_make_the_tables_once(location):
    start = threading.Barrier(6)

    def begin(n):
        start.wait()
        with open_saver(location, create=True) as saver:
            return len(chat(saver, 2, n))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(begin, range(6))) == [2] * 6


def test_a_long_run_leaves_one_small_file(tmp_path):
    with SqliteSaver(tmp_path / "a.db") as saver:
        chat(saver, 1000)
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1_350_000
    assert os.listdir(tmp_path) == ["a.db"]


def test_opening_to_read_leaves_nothing_behind(tmp_path, postgres_url):
    with pytest.raises(BadInputError, match="no file"):
        open_saver(tmp_path / "typo.db")
    (tmp_path / "empty.db").touch()
    for location in (tmp_path / "empty.db", postgres_url):
        with pytest.raises(BadInputError, match="holds no wireloop journal"):
            open_saver(location)
    assert [(file.name, file.stat().st_size) for file in tmp_path.iterdir()] == [("empty.db", 0)]
    with pytest.raises(StorageError, match="folder does not exist"):
        open_saver(tmp_path / "typo" / "a.db", create=True)


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://me:hunter2@db/x",
        "postgresql://me:hunter2@/#hunter2@db/x",
        "postgresql://db/x?password=hunter2&sslmode=require",
        "host=db password='hunter2 \\' hunter2' user=me",
        "host=db password = hunter2",
    ],
)
def test_passwords_are_redacted(location):
    assert "hunter2" not in redact(location)
    assert "db" in redact(location)


def test_a_wrong_password_fails_at_once_and_is_not_shown():
    with pytest.raises(StorageError, match=r"^Cannot use.*authentication failed") as raised:
        open_saver(shared_server().url.replace(PASSWORD, "wrong-word"))
    assert "wrong-word" not in f"{raised.value} {raised.value.__cause__}"


@pytest.mark.parametrize("password", ["hunter2%zz", "a@hunter2", "hunter2/1", "12/hunter2"])
def test_a_password_that_is_not_escaped_is_refused_and_not_shown(password):
    with pytest.raises(BadInputError, match="not a valid Postgres URL") as raised:
        PostgresSaver(shared_server().url.replace(PASSWORD, password))  # This connects to nothing yet.
    assert "hunter2" not in f"{raised.value} {raised.value.__cause__}"


def test_a_newer_format_is_refused_by_name(location):
    with open_saver(location, create=True) as saver:
        saver.database.execute("UPDATE {prefix}formats SET version = 2")
    with pytest.raises(JournalFormatError, match=r"format 2.*Upgrade"):
        open_saver(location)


def test_a_thread_that_only_langgraph_has_is_an_error(location):
    with open_saver(location, create=True) as saver:
        saver.database.execute("CREATE TABLE checkpoints (thread_id TEXT, checkpoint_ns TEXT)")
        saver.database.execute("INSERT INTO checkpoints VALUES ('t', '')")
        for use in (saver.load, lambda thread: chat(saver, 1, thread)):
            with pytest.raises(ForeignThreadError, match="import_threads"):
                use("t")
        assert (len(chat(saver, 1, "new")), len(saver.threads())) == (1, 1)


@pytest.mark.parametrize("table", ["checkpoints", "{schema}.checkpoints"])
def test_langgraphs_table_is_found_on_the_search_path_and_in_the_savers_schema(postgres_url, table):
    with PostgresSaver(postgres_url, schema=f"beside_{len(table)}") as saver:
        chat(saver, 1, "earlier")
        saver.database.execute(f"CREATE TABLE {table} AS SELECT 't' AS thread_id, '' AS checkpoint_ns")
        with pytest.raises(ForeignThreadError):
            chat(saver, 1)


@pytest.mark.parametrize(
    ("schema", "encoding"), [("it's \\ 100%", "UTF8"), ("日本語", "EUC_JP"), ("あ", "SJIS")]
)
def test_langgraphs_table_is_found_whatever_the_schemas_name_and_encoding(postgres_url, schema, encoding):
    with PostgresSaver(f"{postgres_url}&client_encoding={encoding}", schema=schema) as saver:
        chat(saver, 1, "earlier")
        saver.database.execute("CREATE TABLE {schema}.checkpoints AS SELECT 't' thread_id, '' checkpoint_ns")
        with pytest.raises(ForeignThreadError):
            chat(saver, 1)


def test_a_thread_id_that_sql_cannot_hold_is_refused(location):
    with open_saver(location, create=True) as saver:
        assert chat(saver, 1, "'; DROP TABLE --?%s{}é")
        for thread in ("a\0b", "\ud800"):
            with pytest.raises(BadInputError, match="NUL or a lone surrogate"):
                saver.claim(thread)


def test_a_full_disk_is_a_clear_error_and_the_thread_goes_on(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "a.db", check_same_thread=False)) as connection,
        SqliteSaver(connection) as saver,
    ):
        chat(saver, 1)
        connection.execute("PRAGMA max_page_count = 14")
        with pytest.raises(StorageError, match=r"full.*Free some space"):
            chat(saver, 200)
        connection.execute("PRAGMA max_page_count = 1000")
        assert_holds(tmp_path / "a.db", len(chat(saver, 1)))


def test_a_locked_file_is_waited_for_but_not_for_ever(tmp_path):
    with (
        SqliteSaver(tmp_path / "a.db") as saver,
        closing(sqlite3.connect(tmp_path / "a.db", check_same_thread=False)) as other,
    ):
        chat(saver, 1)
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.05, other.rollback).start()
        chat(saver, 1)
        saver.database.patience = 0.05
        with pytest.raises(StorageError, match="keeps it locked"), writing(saver) as writer:
            other.execute("BEGIN IMMEDIATE")
            assert saver.load("t").step == 1
            writer.commit({}, step=2)
        other.rollback()
        saver.database.patience = 10
        with SqliteSaver(tmp_path / "a.db") as rival:
            assert len(eventually(lambda: chat(rival, 1))) == 3


def eventually(take_thread):
    while True:
        try:
            return take_thread()
        except ThreadBusyError:
            threading.Event().wait(0.01)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    with pytest.raises(DamagedJournalError, match=r"notes\.txt is not a SQLite database"):
        open_saver(tmp_path / "notes.txt", create=True)


def test_a_changed_or_missing_record_is_damage_to_its_own_thread_only(location):
    with open_saver(location, create=True) as saver:
        for thread in ("changed", "missing", "t"):
            chat(saver, 3, thread)
        rows = saver.database.query("SELECT id, body FROM {prefix}records ORDER BY id")
        saver.database.execute(
            "UPDATE {prefix}records SET body = ? WHERE id = ?",
            (rows[1][1].replace(b"..", b".!", 1), rows[1][0]),
        )
        saver.database.execute("DELETE FROM {prefix}records WHERE id = ?", (rows[4][0],))
        for thread in ("changed", "missing"):
            with pytest.raises(DamagedJournalError, match=f"thread '{thread}' is damaged"):
                cold(saver).load(thread)
            saver.delete_thread(thread)
    assert_holds(location, 3)


def test_any_damaged_page_gives_the_right_state_or_a_clear_error(tmp_path):
    with SqliteSaver(tmp_path / "a.db") as saver:
        chat(saver, 20)
    sound = (tmp_path / "a.db").read_bytes()
    noticed = 0
    for start in range(0, len(sound), 2048):
        Path(tmp_path, "b.db").write_bytes(sound[:start] + b"\xa5" * 2048 + sound[start + 2048 :])
        try:
            assert_holds(tmp_path / "b.db", 20)
        except (JournalError, BadInputError):
            noticed += 1
    assert noticed > 10


_junk = st.recursive(
    st.none() | st.integers(-3, 12) | st.sampled_from(["messages", "$", "v", 2**40]),
    lambda items: (
        st.lists(items, max_size=3) | st.dictionaries(st.sampled_from(["messages", "$", "v"]), items)
    ),
    max_leaves=5,
)


@seeded(400, suppress_health_check=list(HealthCheck))
@given(st.integers(1, 7), st.lists(st.integers(0, 12), min_size=1, max_size=4), _junk)
def test_a_record_that_makes_no_sense_gives_a_result_or_our_own_error(number, path, junk):
    saver = InMemorySaver()
    chat(saver, 3)
    with writing(saver) as writer:
        writer.record(TaskResult("0", "a", [("messages", [1])]))
        writer.record_interrupts("1", "b", [Question("q", 1)])
        writer.amend({"n": 1})
        writer.stop("failed", ["b"])
    rows = saver.storage._logs[1].rows
    place = holder = [unpack(rows[number])]
    key = 0
    for index in path:
        if isinstance(place[key], list | dict) and place[key]:
            place = place[key]
            key = index % len(place) if isinstance(place, list) else list(place)[index % len(place)]
    place[key] = junk
    rows[number] = pack(holder[0])
    for read in (
        lambda: [(found.values, found.tasks, found.metadata) for found in saver.history("t")],
        lambda: timeline(saver, "t", step=1),
        lambda: timeline(saver, "t"),
        lambda: saver.claim("t").writer(),
    ):
        cold(saver)
        try:
            read()
        except JournalError as error:
            assert "'t'" in str(error) or "Cannot read" in str(error)


def drop_connections(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'dropped'"
        )


def test_a_dropped_connection_is_opened_again_and_the_thread_stays_claimed(postgres_url):
    with PostgresSaver(postgres_url + "&application_name=dropped") as saver, writing(saver) as writer:
        for step in range(3):
            drop_connections(postgres_url)
            writer.commit({"messages": [message(n) for n in range(step + 1)]}, step=step)
        with PostgresSaver(postgres_url) as rival:
            assert rival.thread("t").status == "running"
    assert_holds(postgres_url, 3)


def lose_first_replies(saver, monkeypatch):
    execute, replies = saver.database._execute, set()

    def lose_first_reply(connection, sql, parameters, sync):
        outcome = execute(connection, sql, parameters, sync)
        if not sql.lstrip().startswith("SELECT") and repr(parameters) not in replies:
            replies.add(repr(parameters))
            raise psycopg.OperationalError("the connection is lost")
        return outcome

    monkeypatch.setattr(saver.database, "_execute", lose_first_reply)


def test_a_write_whose_reply_was_lost_lands_once(postgres_url, monkeypatch):
    with PostgresSaver(postgres_url) as saver:
        saver.setup()
        lose_first_replies(saver, monkeypatch)
        chat(saver, 3)
        assert (len(list(saver.history("t"))), saver.thread("t").status) == (3, "done")
    assert_holds(postgres_url, 3)


def test_a_writer_that_was_cut_off_and_replaced_cannot_append(postgres_url, monkeypatch):
    with (
        PostgresSaver(postgres_url + "&application_name=dropped") as saver,
        PostgresSaver(postgres_url) as rival,
    ):
        chat(saver, 1)
        with writing(saver) as writer:
            drop_connections(postgres_url)
            monkeypatch.setattr("wireloop.checkpoint.claim._held", {})  # As in another process.
            claim = rival.claim("t")
            with pytest.raises(ThreadTakenError):
                writer.commit({"messages": []}, step=1)
        claim.close("done")
    assert_holds(postgres_url, 1)


def test_steps_that_a_crashed_server_forgot_are_never_built_on_or_reported_done(postgres_url):
    with PostgresSaver(postgres_url) as saver:
        chat(saver, 1)
        for commits_again in (True, False):
            with (
                pytest.raises(StorageError, match="no longer has the latest steps"),
                writing(saver) as writer,
            ):
                writer.commit({"lost": 1}, step=1)
                saver.database.execute(
                    "DELETE FROM {prefix}records WHERE id = (SELECT max(id) FROM {prefix}records)"
                )
                if commits_again:
                    writer.commit({"lost": 2}, step=2)
        assert "lost" not in saver.load("t").values


def test_a_new_log_is_not_built_on_steps_that_a_crashed_server_forgot(postgres_url):
    with PostgresSaver(postgres_url) as saver:
        claim = saver.claim("t")
        root = claim.writer()
        root.commit({"lost": 1}, step=0)
        saver.database.execute("DELETE FROM {prefix}records")
        with pytest.raises(StorageError, match="no longer has the latest steps"):
            claim.writer("child", parent=root).commit({"lost": 2}, step=0)
        claim.close("failed")
        assert saver.load("t", "child") is None


def test_a_new_thread_takes_a_round_trip_for_its_claim_each_checkpoint_and_its_release(postgres_url):
    with PostgresSaver(postgres_url) as saver:
        chat(saver, 1)
        execute, statements = saver.database._execute, []
        saver.database._execute = lambda *arguments: statements.append(arguments[1]) or execute(*arguments)
        claim = saver.claim("new")
        writer = claim.writer()
        for step in range(3):
            writer.commit({"n": step}, step=step)
        claim.close("done")
        assert len(statements) == 5
        assert [checkpoint.values["n"] for checkpoint in saver.history("new")] == [2, 1, 0]


def test_a_connection_holds_on_to_no_more_than_one_statements_large_parameters(postgres_url):
    with PostgresSaver(postgres_url) as saver:
        values = [bytes(100_000 + n) for n in range(40)]
        unheld = [*map(sys.getrefcount, values)]
        for n in range(40):
            assert saver.database.query(f"SELECT length(?) - {n}", (values[n],)) == [(100_000,)]
            assert saver.database.query(f"SELECT ? - {n}", (n,)) == [(0,)]
        assert [*map(sys.getrefcount, values)][:-1] == unheld[:-1]


def test_a_shared_connection_may_change_its_encoding(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection, PostgresSaver(connection) as saver:
        chat(saver, 1, "é")
        connection.execute("SET client_encoding TO LATIN1")
        assert len(chat(saver, 1, "é")) == 2
        assert [info.thread_id for info in saver.threads()] == ["é"]


def test_a_log_is_made_with_one_write(location, monkeypatch):
    with open_saver(location, create=True) as saver:
        claim, run, sent = saver.claim("t"), saver.database._run, []
        monkeypatch.setattr(saver.database, "_run", lambda sql, *rest: sent.append(sql) or run(sql, *rest))
        saver.storage.create_log(claim.lease, "child", ("", 7))
        assert [sql.split()[0] for sql in sent if not sql.startswith("SELECT")] == ["INSERT"]
        assert [log.anchor for log in saver.storage.logs("t")] == [("", 7)]
        claim.close("done")


def test_a_server_that_stays_away_is_an_error_and_the_same_saver_works_when_it_is_back():
    server = PostgresServer()
    with PostgresSaver(server.url) as saver:
        chat(saver, 2)
        saver.database.patience = 0.1
        with pytest.raises(StorageError, match="when the server is back") as raised, writing(saver) as writer:
            server.stop("immediate")
            writer.commit({}, step=2)
        assert PASSWORD not in str(raised.value)
        saver.database.patience = 60
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(chat, saver, 1)
            server.start()
            assert len(waiting.result()) == 3
    server.remove()
