"""A SQLite database that threads, processes and forked children can share."""

from __future__ import annotations

import os
import sqlite3
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any

from wireloop.checkpoint.database import Database, PassingFault, Query, Rows
from wireloop.checkpoint.errors import DamagedJournalError, StorageError
from wireloop.checkpoint.sqlite.beacon import Beacon, close_inherited, inherited
from wireloop.forking import after_fork
from wireloop.workers import at_database

_LARGEST_WAL = 2 << 20
_WORDS = {
    "prefix": "wireloop_",
    "blob": "BLOB",
    "key": "INTEGER PRIMARY KEY",
    "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "clustered": "WITHOUT ROWID",
    "body_contains": "instr(body, ?)",
    "locked": "",
    "returning": "--",  # SQLite has had it only since 3.35, and has no round trip to save.
    "sees_langgraph": "EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'checkpoints')",
    "commit_mode": "1",
}


@lru_cache(maxsize=512)
def _translate(sql: str) -> tuple[str, bool]:
    """The statement in SQLite's dialect, and whether it writes."""
    return sql.format_map(_WORDS), not sql.lstrip().startswith(("SELECT", "PRAGMA"))


class _Link:
    """One connection, shared by every saver and store that was given it."""

    def __init__(self, connection: sqlite3.Connection | None) -> None:
        self.connection = connection
        self.cursor: sqlite3.Cursor | None = None
        self.lock = threading.RLock()
        self.syncs: bool | None = None

    def close(self) -> None:
        with self.lock:
            if self.connection:
                self.connection.close()
            self.connection = self.cursor = self.syncs = None


_links: weakref.WeakValueDictionary[int, _Link] = weakref.WeakValueDictionary()
_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_registry_lock = threading.RLock()


class SqliteDatabase(Database):
    """Opens `source`: a path, a `sqlite3` connection or an `aiosqlite` one.

    A connection that is tied to one thread or event loop only says which file to open.
    """

    _longest_pause = 0.02

    def __init__(self, source: Any) -> None:
        aiosqlite = sys.modules.get("aiosqlite")
        if aiosqlite and isinstance(source, aiosqlite.Connection):
            # Every public way to ask for the file has to be awaited.
            with closing(source._connector()) as connection:
                source = _file_of(connection) or ":memory:"
        self._is_borrowed = isinstance(source, sqlite3.Connection)
        if self._is_borrowed:
            self.path = _file_of(source)
            self._is_borrowed = not self.path or _is_shareable(source)
        elif isinstance(source, str | os.PathLike):
            path = os.fspath(source)
            self.path = "" if path in ("", ":memory:") else os.path.realpath(os.path.expanduser(path))
        else:
            raise TypeError(
                f"Expected a SQLite connection or a path, not {type(source).__name__}. If this came from "
                "from_conn_string, use it in a `with` statement."
            )
        self.name = self.path or "the in-memory SQLite database"
        self.blocking = bool(self.path)
        self._beacon: Beacon | None = None
        with _registry_lock:
            self._link = _links.setdefault(id(source), _Link(source)) if self._is_borrowed else _Link(None)
            _databases.add(self)

    def _connection(self) -> sqlite3.Connection:
        link = self._link
        if link.connection is None:
            if self.closed:
                raise PassingFault  # Closed while this call waited for the lock; the next try says so.
            close_inherited()
            if self.path and not os.path.isdir(os.path.dirname(self.path)):
                raise StorageError(f"Cannot open {self.path}: its folder does not exist. Create it first.")
            link.connection = sqlite3.connect(
                self.path or ":memory:", timeout=0, isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, link.close).atexit = bool(self.path)
        return link.connection

    def _cursor(self, writing: bool, sync: bool) -> sqlite3.Cursor:
        link = self._link
        cursor = link.cursor
        if cursor is None:
            cursor = link.cursor = _plain_cursor(self._connection())
        if writing and self._is_borrowed:
            _commit(cursor)  # What the user has begun must not be rolled back with a write of ours.
        if writing and link.syncs is not sync:
            # In WAL mode NORMAL survives the process, and a FULL commit syncs all that came before it too.
            cursor.execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
            if link.syncs is None:
                (page_size,) = cursor.execute("PRAGMA page_size").fetchone()
                cursor.execute(f"PRAGMA wal_autocheckpoint = {_LARGEST_WAL // page_size}")
            link.syncs = sync
        return cursor

    def query(self, sql: str, parameters: Sequence[Any] = (), sync: bool = False) -> Rows:
        statement, writing = _translate(sql)
        link = self._link
        if not (writing or at_database):  # Else it may have to wait, which the long way makes known.
            with link.lock:
                if link.cursor and not self.closed:
                    try:
                        return link.cursor.execute(statement, parameters).fetchall()
                    except sqlite3.Error:
                        pass  # A read does no harm twice, and the long way knows what to do about a failure.
        return self.run(sql, parameters, sync)[0]

    def _run(self, sql: str, parameters: Sequence[Any], sync: bool) -> tuple[Rows, int]:
        statement, writing = _translate(sql)
        with self._link.lock:
            try:
                cursor = self._cursor(writing, sync)
                outcome = cursor.execute(statement, parameters).fetchall(), cursor.rowcount
                if writing and self._is_borrowed:
                    _commit(cursor)
                return outcome
            except BaseException as error:
                self._recover(error, writing)
                raise

    def _run_transaction(self, work: Callable[[Query], Any], sync: bool) -> Any:
        with self._link.lock:
            try:
                cursor = self._cursor(True, sync)
                cursor.execute("BEGIN IMMEDIATE")
                result = work(
                    lambda sql, parameters=(): cursor.execute(_translate(sql)[0], parameters).fetchall()
                )
                cursor.execute("COMMIT")
                return result
            except BaseException as error:
                self._recover(error, True)
                raise

    def _recover(self, error: BaseException, writing: bool) -> None:
        """Undo what was begun, and raise a failure of SQLite's as one that says what to do."""
        connection = self._link.connection
        with suppress(sqlite3.Error):
            if writing and connection and connection.in_transaction:
                connection.execute("ROLLBACK")
        if not isinstance(error, sqlite3.Error):
            return
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            raise PassingFault(
                "another program keeps it locked. End that program's transaction, then resume."
            ) from error
        if code == sqlite3.SQLITE_NOTADB:
            raise DamagedJournalError(
                f"{self.name} is not a SQLite database, or is damaged. Check the path."
            ) from error
        if code == sqlite3.SQLITE_CORRUPT:
            raise DamagedJournalError(f"{self.name} is damaged ({error}). Restore a backup.") from error
        advice = _ADVICE.get(code, "")
        if isinstance(error, sqlite3.ProgrammingError) and "thread" in str(error):
            advice = "Connect with check_same_thread=False."
        elif isinstance(error, sqlite3.ProgrammingError) and "closed" in str(error):
            self.close()
        raise StorageError(f"Cannot use {self.name}: {str(error).rstrip('.')}. {advice}".strip()) from error

    def _prepare_database(self) -> None:
        with self._link.lock:
            _commit(self._cursor(False, False))
        # Larger pages waste less beside kilobyte records. This has no effect on a file that has tables.
        self.query("PRAGMA page_size = 8192")
        self.query("PRAGMA journal_mode = WAL")

    def find_table(self, table: str, column: str, anywhere: bool = False) -> str | None:
        return table if any(row[1] == column for row in self.query(f"PRAGMA table_info({table})")) else None

    def tidy(self) -> None:
        """Move the write-ahead log into the file, unless someone is reading it."""
        with self._link.lock, suppress(sqlite3.Error):
            cursor = self._cursor(False, False)
            (timeout,) = cursor.execute("PRAGMA busy_timeout").fetchone()
            cursor.execute("PRAGMA busy_timeout = 0")
            try:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                cursor.execute(f"PRAGMA busy_timeout = {timeout}").fetchall()

    def writer_id(self) -> str:
        if not self.path:
            return super().writer_id()
        if (beacon := self._beacon) is not None:
            return beacon.id
        with self._link.lock:
            if self._beacon is None and not self.closed:
                self._prepare_database()  # A copy made by VACUUM INTO or from a dump is not in WAL mode.
                self._beacon = Beacon(self.path)
            return self._beacon.id if self._beacon else ""

    def is_own(self, writer_id: str) -> bool:
        return not self.path or (self._beacon is not None and self._beacon.id == writer_id)

    def is_alive(self, writer_id: str) -> bool:
        return writer_id.isalnum() and Beacon.is_lit(f"{self.path}-writer-{writer_id}")

    def close(self) -> None:
        with self._link.lock:
            self.closed = True
            if self._beacon:
                self._beacon.put_out()
            if not self._is_borrowed:
                self._link.close()

    def _disown(self) -> None:
        """In a forked child: leave the parent's connections, and open others when they are needed."""
        if not self.path:
            return
        if self._link.connection:
            inherited.append(self._link.connection)
        if self._beacon:
            self._beacon.put_out.detach()
            inherited.append(self._beacon.connection)
        self._link, self._beacon, self._is_borrowed = _Link(None), None, False


_ADVICE = {
    sqlite3.SQLITE_FULL: "Free some space, then resume the thread.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, then resume the thread.",
    sqlite3.SQLITE_CANTOPEN: "Check that the path names a file, in a folder that may be written to.",
    sqlite3.SQLITE_READONLY: "Check the permissions of the file and of its folder.",
}


def _plain_cursor(connection: sqlite3.Connection) -> sqlite3.Cursor:
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor


def _commit(cursor: sqlite3.Cursor) -> None:
    if cursor.connection.in_transaction:
        cursor.execute("COMMIT")


def _file_of(connection: sqlite3.Connection) -> str:
    try:
        return os.fsdecode(_plain_cursor(connection).execute("PRAGMA database_list").fetchone()[2])
    except sqlite3.Error as error:
        raise StorageError(f"Cannot use this SQLite connection: {error}") from error


def _is_shareable(connection: sqlite3.Connection) -> bool:
    """Whether any thread may use `connection`, commit on it, and read text. Only trying tells the first."""
    usable = []

    def try_it() -> None:
        with suppress(sqlite3.ProgrammingError):
            usable.append(connection.cursor())

    thread = threading.Thread(target=try_it)
    thread.start()
    thread.join()
    return (
        bool(usable)
        and connection.text_factory is str
        and getattr(connection, "autocommit", None) is not False
    )


_locked_for_fork: list[_Link] = []


def _before_fork() -> None:
    """No connection may be in the middle of a statement when it is copied."""
    _registry_lock.acquire()
    for link in {database._link for database in _databases}:
        link.lock.acquire()
        _locked_for_fork.append(link)


def _after_fork() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop().lock.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    _after_fork()
    for database in _databases:
        database._disown()


after_fork(_after_fork_in_child, before=_before_fork, after_in_parent=_after_fork)
