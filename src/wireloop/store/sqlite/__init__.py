"""The store in a SQLite file, which may also hold the journal."""

import os
import sqlite3
from typing import Any, Self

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
        # `sqlite3` searches for an adapter at each `bytes` or None, which takes longer than copying them.
        fields: list[Any] = []
        for path, name, created, updated, summary, value, vectors in rows:
            summary = 0 if summary is None else bytearray(summary)
            vectors = 0 if vectors is None else bytearray(vectors)
            fields += bytearray(path), bytearray(name), created, updated, summary, bytearray(value), vectors
        values = ", ".join(["(?, ?, ?, ?, NULLIF(?, 0), ?, NULLIF(?, 0))"] * len(rows))
        return f"SELECT * FROM (VALUES {values})", fields


class AsyncSqliteStore(AsyncSqlStore, SqliteStore):
    """A `SqliteStore` whose `setup` is awaited. It also takes an `aiosqlite` connection, but needs none."""
