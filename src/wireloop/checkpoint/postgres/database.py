"""A Postgres database behind connections that are opened again when they break."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import lru_cache
from queue import SimpleQueue
from typing import Any, TypeVar

from wireloop.errors import BadInputError, MissingExtraError
from wireloop.forking import after_fork

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
    from psycopg.pq import TransactionStatus
except ImportError as error:
    raise MissingExtraError("A Postgres journal", "postgres") from error

from wireloop.checkpoint.database import Database, PassingFault, Query, Rows, redact
from wireloop.checkpoint.errors import StorageError
from wireloop.checkpoint.postgres.session import Session

T = TypeVar("T")
Connection = psycopg.Connection[Any]

_MOST_CONNECTIONS = 8
_IDLE = int(TransactionStatus.IDLE)
_BOUNDED_WAITS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}
_PASSING_STATES = ("08", "40001", "40P01", "53300", "57P")
"""A broken connection, a conflict between transactions, too many clients, a server going down or up."""
_NOT_SETTINGS = {"autocommit", "context", "cursor_factory", "prepare_threshold", "row_factory"}
_CREATION_LOCK = int.from_bytes(b"wireloop", "big")
# The keepalives have the server notice, within half a minute, a machine that has vanished.
_LIGHT_BEACON = """
    SELECT pg_advisory_lock_shared(%s::int, %s::int), count(set_config(name, value, false))
    FROM (VALUES ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'),
        ('tcp_keepalives_count', '3'), ('idle_session_timeout', '0')) AS wanted (name, value)
    JOIN pg_settings USING (name)"""
_READ_SESSION = b"SELECT current_setting('search_path'), current_setting('role')"
_COPY_SESSION = "SELECT set_config('search_path', %s, false), set_config('role', %s, false)"

_databases: weakref.WeakSet[PostgresDatabase] = weakref.WeakSet()


def _quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _literal(text: str) -> str:
    """psycopg's `quote` would read it in the encoding of whichever connection the process opened last."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


@lru_cache(maxsize=512)
def _translate(sql: str, schema: str | None, sync: bool) -> str:
    # The setting lasts for one transaction, so a connection that the user shares with us is left as it was.
    mode = "replace(current_setting('synchronous_commit'), 'off', 'on')" if sync else "'off'"
    quoted = _quoted(schema).replace("%", "%%") if schema else ""
    theirs = _literal(f"{quoted}.checkpoints" if schema else "checkpoints")
    return (sql.replace("%", "%%").replace("?", "%s")).format(
        schema=quoted,
        prefix=f"{quoted}.wireloop_" if schema else "wireloop_",
        blob="BYTEA",
        binary="%b",  # A parameter that psycopg would otherwise spell out as text, such as a list.
        key="BIGINT PRIMARY KEY",
        serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        clustered="",
        body_contains="position(%s IN body) > 0",
        locked="FOR SHARE",
        returning="RETURNING",
        sees_langgraph=f"COALESCE(to_regclass('checkpoints'), to_regclass({theirs})) IS NOT NULL",
        commit_mode=f"set_config('synchronous_commit', {mode}, true) IS NOT NULL",
    )


class PostgresDatabase(Database):
    """Opens `source`: a URL, or a psycopg connection or pool.

    An async connection or pool belongs to its event loop, so it only says where to connect.
    """

    may_forget = True
    nests_writes = True
    joins_laterally = True
    death_lag = 0.1
    _longest_pause = 0.25

    def __init__(self, source: Any, schema: str | None = None) -> None:
        self._settings = _settings_of(source)
        self._schema = schema
        self._path_and_role = _session_of(source)
        is_async = hasattr(source, "__aenter__")
        self._pool = source if hasattr(source, "getconn") and not is_async else None
        self._given = Session(source) if isinstance(source, psycopg.Connection) else None
        self._has_connected = False
        self._start_afresh()
        shown = {key: value for key, value in self._settings().items() if key in ("host", "port", "dbname")}
        self.name = f"Postgres ({make_conninfo('', **shown) or 'the default server'})"
        _databases.add(self)

    def _start_afresh(self) -> None:
        self._idle: list[Session] = []
        self._slots: SimpleQueue[None] = SimpleQueue()
        """A semaphore, at a tenth of the cost of `threading`'s."""
        for _ in range(_MOST_CONNECTIONS):
            self._slots.put(None)
        self._beacon: list[Session] = []
        """The session whose advisory lock shows that this process lives."""
        self._beacon_lock = threading.Lock()
        self._id = os.urandom(8).hex()
        self._close_all = weakref.finalize(self, _close_all, self._idle, self._beacon)

    def _connect(self) -> Session:
        conninfo = make_conninfo("", **_BOUNDED_WAITS | self._settings())
        path_and_role = self._path_and_role(conninfo)
        session = Session(psycopg.connect(conninfo, autocommit=True))
        if path_and_role:
            session.execute(_COPY_SESSION, path_and_role)
        return session

    def _using_connection(self, work: Callable[[Session], T]) -> T:
        try:
            if self._given is not None:
                result = self._using_given_connection(self._given, work)
            elif self._pool is not None:
                with self._pool.connection(timeout=self.patience) as connection:
                    result = _committing(Session(connection), work)
            else:
                result = self._using_own_connection(work)
        except psycopg.Error as error:
            raise self._explained(error) from error
        self._has_connected = True
        return result

    def _using_given_connection(self, session: Session, work: Callable[[Session], T]) -> T:
        with _lock_of(connection := session.connection):
            # The user's open transaction must neither hold our writes back nor end with them.
            if not (connection.broken or _is_in_use(connection)):
                return _committing(session, work)
        return self._using_own_connection(work)

    def _using_own_connection(self, work: Callable[[Session], T]) -> T:
        self._slots.get()
        try:
            try:
                session = self._idle.pop()
            except IndexError:
                session = self._connect()
            try:
                return work(session)
            finally:
                if self.closed or session.connection.pgconn.transaction_status != _IDLE:
                    session.connection.close()
                else:
                    self._idle.append(session)
        finally:
            self._slots.put(None)

    def _explained(self, error: psycopg.Error) -> Exception:
        text = " ".join(str(error).split()).rstrip(".?")
        owner = self._given.connection if self._given else self._pool
        if owner is not None and owner.closed and not getattr(owner, "broken", False):
            self.close()
            return StorageError(f"The connection or pool that was given for {self.name} is closed.")
        is_down = isinstance(error, psycopg.OperationalError) and error.sqlstate is None
        # A server that has never answered is most likely a wrong address or password, so that fails at once.
        if (is_down and (self._has_connected or owner is not None)) or (error.sqlstate or "").startswith(
            _PASSING_STATES
        ):
            return PassingFault(f"{text}. Resume the thread when the server is back.")
        advice = " Free some space, then resume the thread." if error.sqlstate == "53100" else ""
        return StorageError(f"Cannot use {self.name}: {text}.{advice}")

    def _execute(self, session: Session, sql: str, parameters: Sequence[Any], sync: bool) -> tuple[Rows, int]:
        return session.execute(_translate(sql, self._schema, sync), parameters)

    def _run(self, sql: str, parameters: Sequence[Any], sync: bool) -> tuple[Rows, int]:
        if self._beacon:
            self._keep_beacon()
        return self._using_connection(lambda session: self._execute(session, sql, parameters, sync))

    def _run_transaction(self, work: Callable[[Query], Any], sync: bool) -> Any:
        def run(session: Session) -> Any:
            with session.connection.transaction():
                return work(lambda sql, parameters=(): self._execute(session, sql, parameters, sync)[0])

        return self._using_connection(run)

    def _prepare_to_create(self, query: Query) -> None:
        query("SELECT pg_advisory_xact_lock(?) IS NULL", (_CREATION_LOCK,))
        # Even with IF NOT EXISTS, creating a schema takes a right that its users may lack.
        if self._schema and not query("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self._schema,)):
            query("CREATE SCHEMA {schema}")

    def find_table(self, table: str, column: str, anywhere: bool = False) -> str | None:
        beside_ours = f"{_quoted(self._schema)}.{table}" if self._schema else table
        for name in {beside_ours: None, table: None} if anywhere else [beside_ours]:
            if self.query(
                "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass(?) AND attname = ? "
                "AND has_table_privilege(attrelid, 'SELECT')",
                (name, column),
            ):
                return table if name == table else "{schema}." + table
        return None

    def writer_id(self) -> str:
        if not self._beacon:
            self._retrying(self._keep_beacon)
        return self._id

    def _keep_beacon(self) -> None:
        """Hold this process's lock, taking it again if its session has ended. Looking costs no round trip."""
        with self._beacon_lock:
            if self._beacon:
                link = self._beacon[0].connection.pgconn
                try:
                    link.consume_input()  # The server's farewell.
                    link.consume_input()  # The end of the stream.
                    return
                except psycopg.OperationalError:
                    pass
            try:
                session = self._connect()
                session.execute(_LIGHT_BEACON, _lock_key(self._id))
            except psycopg.Error as error:
                raise self._explained(error) from error
            _close_all(self._beacon)
            self._beacon.append(session)

    def is_own(self, writer_id: str) -> bool:
        return writer_id == self._id

    def is_alive(self, writer_id: str) -> bool:
        holders = self.query(
            "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 "
            "AND classid::bigint = ? AND objid::bigint = ?",
            _lock_key(writer_id),
        )
        return bool(holders)

    def close(self) -> None:
        self.closed = True
        with self._beacon_lock:
            self._close_all()

    def _disown(self) -> None:
        """In a forked child: let go of the parent's sockets, or its lock would outlive it."""
        self._close_all.detach()
        with open(os.devnull) as nothing:
            for connection in [session.connection for session in self._idle + self._beacon]:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
                    connection.close()
        self._pool = self._given = None
        self._start_afresh()


def _lock_key(writer_id: str) -> tuple[int, int]:
    return int(writer_id[:8], 16) >> 1, int(writer_id[8:], 16) >> 1


def _close_all(*groups: list[Session]) -> None:
    for group in groups:
        while group:
            group.pop().connection.close()


_given_locks: weakref.WeakKeyDictionary[Connection, threading.RLock] = weakref.WeakKeyDictionary()


def _lock_of(connection: Connection) -> threading.RLock:
    """A saver and a store that share a connection must not mix their transactions."""
    return _given_locks.setdefault(connection, threading.RLock())


def _is_in_use(connection: Connection) -> bool:
    link = connection.pgconn
    return not connection.closed and bool(
        link.pipeline_status or link.transaction_status != TransactionStatus.IDLE
    )


def _committing(session: Session, work: Callable[[Session], T]) -> T:
    """Run `work` on a connection of the user's, which may not be in autocommit mode."""
    connection = session.connection
    if connection.autocommit:
        return work(session)
    try:
        result = work(session)
    except BaseException:
        with suppress(psycopg.Error):
            connection.rollback()
        raise
    connection.commit()
    return result


def _settings_of(source: Any) -> Callable[[], dict[str, Any]]:
    """How to connect where `source` does. A pool is asked each time, since its password may rotate."""
    if isinstance(source, str):
        try:
            settings: dict[str, Any] = conninfo_to_dict(source)
        except psycopg.Error:
            # The parser's own message may quote the password.
            raise BadInputError(f"{redact(source)!r} is not a valid Postgres URL.") from None
        # Part of a password that was not escaped is parsed as one of these, which messages show.
        host, port, dbname = (settings.get(key, "") for key in ("host", "port", "dbname"))
        if "://" in source and ("@" in host + dbname or port.strip("0123456789,")):
            raise BadInputError(
                f"{redact(source)!r} is not a valid Postgres URL. In a password, write @ as %40 and / as %2F."
            )
    elif isinstance(source, psycopg.BaseConnection):
        settings = {**source.info.get_parameters(), "password": source.info.password or None}
    elif hasattr(source, "getconn"):
        return lambda: _pool_settings(source)
    else:
        raise TypeError(
            f"Expected a Postgres URL, or a psycopg connection or pool, not {type(source).__name__}. If this "
            "came from from_conn_string, use it in a `with` statement."
        )
    return lambda: settings


def _session_of(source: Any) -> Callable[[str], list[str]]:
    """The search path and role that the user has SET. Without them our own connections find other tables."""
    if isinstance(source, psycopg.BaseConnection):
        with source.lock if isinstance(source, psycopg.Connection) else nullcontext():
            session = _read_session(source)
        return lambda _: session
    configure = getattr(source, "_configure", None)  # A pool has no public name for it.
    if configure is None:
        return lambda _: []

    async def configured(conninfo: str) -> list[str]:
        if not hasattr(source, "__aenter__"):
            with psycopg.connect(conninfo, autocommit=True) as connection:
                configure(connection)
                return _read_session(connection)
        async with await psycopg.AsyncConnection.connect(conninfo, autocommit=True) as awaited:
            await configure(awaited)
            return _read_session(awaited)

    @lru_cache(maxsize=1)
    def try_out(conninfo: str) -> list[str]:
        with ThreadPoolExecutor(1) as aside:  # This thread may have a running loop.
            return aside.submit(asyncio.run, configured(conninfo)).result()

    return try_out


def _read_session(connection: psycopg.BaseConnection[Any]) -> list[str]:
    """Straight through libpq, which needs no event loop and opens no transaction."""
    link = connection.pgconn
    if (
        link.transaction_status not in (TransactionStatus.IDLE, TransactionStatus.INTRANS)
        or link.pipeline_status
    ):
        return []
    result = link.exec_(_READ_SESSION)
    return [(result.get_value(0, at) or b"").decode(connection.info.encoding) for at in range(result.nfields)]


def _pool_settings(pool: Any) -> dict[str, Any]:
    conninfo, keywords = (part() if callable(part) else part for part in (pool.conninfo, pool.kwargs or {}))
    if not isinstance(conninfo, str) or not isinstance(keywords, dict):
        raise TypeError("A pool whose settings must be awaited cannot be used. Pass a sync pool, or a URL.")
    return conninfo_to_dict(conninfo, **{key: keywords[key] for key in keywords.keys() - _NOT_SETTINGS})


def _after_fork_in_child() -> None:
    for database in _databases:
        database._disown()


after_fork(_after_fork_in_child)
