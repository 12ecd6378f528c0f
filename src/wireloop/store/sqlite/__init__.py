"""The store in a SQLite file, which may also hold the journal."""

import os
import sqlite3
from itertools import chain
from typing import Self

from wireloop.checkpoint.database import Rows
from wireloop.checkpoint.sqlite.database import SqliteDatabase
from wireloop.store.base import IndexConfig
from wireloop.store.sql import AsyncSqlStore, SqlStore, Statement

__all__ = ["AsyncSqliteStore", "SqliteStore"]


class SqliteStore(SqlStore):
    """Keeps items in SQLite, given a connection or a path. Threads and processes may share the file."""

    _place_in_summary = "instr(summary, ?)"
    _indexed = "namespace, updated DESC, name, summary"  # A search reads the table only for what it returns.

    def __init__(
        self,
        conn: sqlite3.Connection | str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: None = None,
    ) -> None:
        super().__init__(SqliteDatabase(conn), index, ttl)
        self.conn = conn

    @classmethod
    def from_conn_string(
        cls, conn_string: str | os.PathLike[str], *, index: IndexConfig | None = None, ttl: None = None
    ) -> Self:
        """A store on a path or `":memory:"`, to use in a `with` statement."""
        return cls(conn_string, index=index, ttl=ttl)

    def _select_rows(self, rows: Rows) -> Statement:
        values = ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(rows))
        return f"SELECT * FROM (VALUES {values})", [*chain.from_iterable(rows)]


class AsyncSqliteStore(AsyncSqlStore, SqliteStore):
    """A `SqliteStore` whose `setup` is awaited. It also takes an `aiosqlite` connection, but needs none."""
