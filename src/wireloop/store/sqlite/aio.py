"""The SQLite store, opened from async code."""

from wireloop.store.sqlite import AsyncSqliteStore

__all__ = ["AsyncSqliteStore"]
