"""The journal in Postgres. Needs the `postgres` extra."""

from __future__ import annotations

from typing import Any, Self

from wireloop.checkpoint.postgres.database import PostgresDatabase
from wireloop.checkpoint.sql import SqlSaver

__all__ = ["PostgresSaver"]


class PostgresSaver(SqlSaver):
    """Keeps threads in Postgres, given a psycopg connection, a pool or a URL.

    The tables go in `schema`, which is made if it is missing, or else where the search path leads. `pipe` is
    accepted for LangGraph's sake only if it is `None`: a step must be committed before the next one starts.
    """

    def __init__(
        self, conn: Any, pipe: None = None, serde: object = None, *, schema: str | None = None
    ) -> None:
        if pipe is not None:
            raise NotImplementedError(
                "A pipeline is not supported; leave it out. A step takes one round trip."
            )
        super().__init__(PostgresDatabase(conn, schema), serde)
        self.conn = conn

    @classmethod
    def from_conn_string(
        cls, conn_string: str, *, schema: str | None = None, pipeline: bool = False, serde: object = None
    ) -> Self:
        """A saver with connections of its own, to use in a `with` statement. `pipeline` changes nothing."""
        return cls(conn_string, serde=serde, schema=schema)
