"""How the processes that share a SQLite file tell which of them live."""

from __future__ import annotations

import glob
import os
import sqlite3
import time
import weakref
from contextlib import closing, suppress
from pathlib import Path

from wireloop.checkpoint.errors import StorageError

inherited: list[sqlite3.Connection] = []
"""In a forked child, the parent's connections. SQLite would take their locks for this process's own."""


def close_inherited() -> None:
    """Call this before opening any connection."""
    while inherited:
        inherited.pop().close()


class Beacon:
    """An empty file beside the database, locked for as long as this process lives.

    SQLite holds the lock, so it works wherever the database's own locks do.
    """

    def __init__(self, database_path: str) -> None:
        close_inherited()
        for other in glob.glob(f"{glob.escape(database_path)}-writer-{'[0-9a-f]' * 16}"):
            with suppress(OSError):
                if os.path.getmtime(other) < time.time() - 60:  # A new one may not be locked yet.
                    self.is_lit(other)
        self.id = os.urandom(8).hex()
        path = f"{database_path}-writer-{self.id}"
        try:
            self.connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self.connection.execute("PRAGMA journal_mode = OFF")
            self.connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            raise StorageError(
                f"Cannot make {path}: {error}. Check the folder's space and permissions."
            ) from error
        self.put_out = weakref.finalize(self, _put_out, self.connection, path)

    @staticmethod
    def is_lit(path: str) -> bool:
        """Whether the file's process lives. The file of a dead one is removed."""
        close_inherited()
        try:
            with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", timeout=0, uri=True)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error:
            return os.path.exists(path)
        with suppress(OSError):
            os.remove(path)
        return False


def _put_out(connection: sqlite3.Connection, path: str) -> None:
    connection.close()
    with suppress(OSError):
        os.remove(path)
