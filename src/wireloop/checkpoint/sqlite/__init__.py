"""The journal in a SQLite file."""

from __future__ import annotations

import os
import sqlite3
from typing import Self

from wireloop.checkpoint.sql import SqlSaver
from wireloop.checkpoint.sqlite.database import SqliteDatabase

__all__ = ["SqliteSaver"]


class SqliteSaver(SqlSaver):
    """Keeps threads in SQLite, given a connection or a path. Threads and processes may share the file."""

    def __init__(self, conn: sqlite3.Connection | str | os.PathLike[str], *, serde: object = None) -> None:
        super().__init__(SqliteDatabase(conn), serde)
        self.conn = conn

    @classmethod
    def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> Self:
        """A saver on a path or `":memory:"`, to use in a `with` statement."""
        return cls(conn_string)
