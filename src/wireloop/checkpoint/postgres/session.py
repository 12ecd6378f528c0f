"""A connection with a cursor for each statement: one that changes statements looks up its adapters anew."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from wireloop.checkpoint.database import Rows

_MOST_CURSORS = 32
_FEW_PARAMETERS = 32
_FEW_BYTES = 8192


class Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._cursors: dict[tuple[str | None, bytes | None], psycopg.Cursor[tuple[Any, ...]]] = {}

    def execute(self, statement: str, parameters: Sequence[Any]) -> tuple[Rows, int]:
        """Its rows, and how many it changed."""
        # A cursor keeps its first encoding, which a user who shares the connection may change.
        encoding = self.connection.pgconn.parameter_status(b"client_encoding")
        # It holds on to its last parameters, so all large ones go through the same.
        key = statement if _are_small(parameters) else None, encoding
        if (cursor := self._cursors.get(key)) is None:
            if len(self._cursors) >= _MOST_CURSORS:
                self._cursors.clear()
            cursor = self._cursors[key] = psycopg.Cursor(self.connection, row_factory=tuple_row)
        result = cursor.execute(statement, parameters, binary=True).pgresult
        assert result is not None
        outcome = cursor.fetchall() if result.nfields else [], cursor.rowcount
        result.clear()
        return outcome


def _are_small(parameters: Sequence[Any]) -> bool:
    for parameter in parameters:
        if (kind := type(parameter)) is list or (kind is bytes and len(parameter) > _FEW_BYTES):
            return False
    return len(parameters) <= _FEW_PARAMETERS
