"""The Postgres store, opened from async code."""

from wireloop.store.postgres import AsyncPostgresStore

__all__ = ["AsyncPostgresStore"]
