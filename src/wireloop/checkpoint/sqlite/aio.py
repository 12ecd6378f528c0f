"""The SQLite saver, opened from async code."""

from __future__ import annotations

from wireloop.checkpoint.sql import AwaitedSetup
from wireloop.checkpoint.sqlite import SqliteSaver

__all__ = ["AsyncSqliteSaver"]


class AsyncSqliteSaver(AwaitedSetup, SqliteSaver):
    """A `SqliteSaver` whose `setup` is awaited. It also takes an `aiosqlite` connection, but needs none."""
