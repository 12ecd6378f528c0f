"""The store in Postgres. Needs the `postgres` extra, and no extension."""

from typing import Any, Self

from wireloop.checkpoint.database import Rows
from wireloop.checkpoint.postgres.database import PostgresDatabase
from wireloop.store.base import IndexConfig
from wireloop.store.sql import AsyncSqlStore, SqlStore, Statement

__all__ = ["AsyncPostgresStore", "PostgresStore"]

_COLUMN_TYPES = ("bytea", "bytea", "float8", "float8", "bytea", "bytea", "bytea")


class PostgresStore(SqlStore):
    """Keeps items in Postgres, given a psycopg connection, a pool or a URL; in `schema`, if there is one."""

    _place_in_summary = "position(? IN summary)"
    _indexed = "namespace, updated DESC, name"
    _limits_parts = True

    def __init__(
        self, conn: Any, *, index: IndexConfig | None = None, ttl: None = None, schema: str | None = None
    ) -> None:
        super().__init__(PostgresDatabase(conn, schema), index, ttl)
        self.conn = conn

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        index: IndexConfig | None = None,
        ttl: None = None,
        schema: str | None = None,
        pipeline: bool = False,
        pool_config: object = None,
    ) -> Self:
        """A store to use in a `with` statement.

        It has its own pool and takes one round trip a call, so the last two arguments change nothing.
        """
        return cls(conn_string, index=index, ttl=ttl, schema=schema)

    def _select_rows(self, rows: Rows) -> Statement:
        arrays = ", ".join(f"{{binary}}::{kind}[]" for kind in _COLUMN_TYPES)
        return f"SELECT * FROM unnest({arrays})", [*map(list, zip(*rows, strict=True))]


class AsyncPostgresStore(AsyncSqlStore, PostgresStore):
    """A `PostgresStore` whose `setup` is awaited. Given an async connection or pool, it connects alike."""
