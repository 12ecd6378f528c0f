"""What SQLite and Postgres have in common as places to keep tables: retries, transactions and versions."""

from __future__ import annotations

import random
import re
import time
from _thread import get_ident
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from wireloop.checkpoint.errors import JournalFormatError, StorageError
from wireloop.checkpoint.storage import Presence
from wireloop.workers import at_database, overdue

T = TypeVar("T")
Rows = list[tuple[Any, ...]]


class Query(Protocol):
    def __call__(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows: ...


class PassingFault(Exception):
    """A failure that may be gone in a moment. Its text says what to do if it stays."""


def redact(location: str) -> str:
    """A database's path, URL or connection string, without any password."""
    # The scheme may be missing or mistyped.
    location = re.sub(r"^(\s*(?:[\w+:]+:/+)?[^:/@]*:)(?![/\\]).*@", r"\1***@", location, flags=re.DOTALL)
    location = re.sub(r"(://[^:/@]*:).*@", r"\1***@", location, flags=re.DOTALL)
    if "://" in location:
        return re.sub(r"(?i)(password=)[^&]*", r"\1***", location)
    return re.sub(r"(?i)(password\s*=\s*)('(?:\\.|[^'])*'?|(?:\\.|\S)*)", r"\1***", location)


class Database(Presence, ABC):
    """A connection that any thread may use, and that tries again when a failure may pass.

    Statements take `?` for a parameter, and these words in braces: `prefix` before the name of a table;
    the types `blob`, `key` (a 64-bit primary key) and `serial` (one that numbers itself); `clustered` after
    the definition of a table with another primary key; `locked` after a SELECT whose rows must stay as they
    are until the commit; `returning` after a write, to start a list of columns that only Postgres gives back;
    `body_contains`, a condition on a column `body` and one parameter; `sees_langgraph`, a condition that
    holds if LangGraph's table of checkpoints may be there; and `commit_mode`, a true condition that a write
    includes so as not to wait for the disk unless `sync`. A write may be repeated if its connection breaks,
    so it must do no harm twice.
    """

    name: str
    """For messages. It holds no password."""
    blocking = True
    may_forget = False
    """Whether a commit that was not synced can be lost while this process lives on."""
    nests_writes = False
    """Whether a statement can use the rows that a write in its WITH clause returns."""
    joins_laterally = False
    """Whether a subquery in FROM can use the rows of the tables before it."""
    closed = False
    patience = 10.0
    """For how many seconds a passing failure is retried."""

    def query(self, sql: str, parameters: Sequence[Any] = (), sync: bool = False) -> Rows:
        """Run one statement as a transaction, and return its rows. With `sync` it survives loss of power."""
        return self.run(sql, parameters, sync)[0]

    def execute(self, sql: str, parameters: Sequence[Any] = (), sync: bool = False) -> int:
        """Like `query`, but return how many rows were changed."""
        return self.run(sql, parameters, sync)[1]

    def run(self, sql: str, parameters: Sequence[Any] = (), sync: bool = False) -> tuple[Rows, int]:
        """What `query` and `execute` return, together."""
        try:
            at_database.add(get_ident())
            if not self.closed:
                return self._run(sql, parameters, sync)
        except PassingFault:
            pass  # Only now is it worth setting up to retry.
        finally:
            at_database.discard(get_ident())
        return self._retrying(self._run, sql, parameters, sync)

    def transaction(self, work: Callable[[Query], T], sync: bool = False) -> T:
        """Commit all that `work` does, or none of it. It may be called again from the start."""
        result: T = self._retrying(self._run_transaction, work, sync)
        return result

    def _retrying(self, attempt: Callable[..., T], *arguments: Any) -> T:
        deadline, pause = 0.0, 0.0005
        try:
            at_database.add(get_ident())
            while not self.closed:
                try:
                    return attempt(*arguments)
                except PassingFault as fault:
                    deadline = deadline or time.monotonic() + self.patience
                    if (left := deadline - time.monotonic()) <= 0:
                        problem = f"Gave up on {self.name} after {self.patience:g} s: {fault}"
                        raise StorageError(problem) from fault.__cause__
                if left < 0.9 * self.patience:
                    overdue.add(get_ident())
                # Short, uneven pauses, so that one busy process cannot keep winning a lock from the others.
                time.sleep(_jitter.uniform(0, pause))
                pause = min(pause * 1.3, self._longest_pause)
        finally:
            at_database.discard(get_ident())
            overdue.discard(get_ident())
        raise StorageError(f"{self.name} has been closed. Use it inside its `with` block, or open it again.")

    def version_of(self, component: str) -> int | None:
        """The format of a component's tables, or `None` if the database does not have them."""
        if not self.find_table("wireloop_formats", "component"):
            return None
        rows = self.query("SELECT version FROM {prefix}formats WHERE component = ?", (component,))
        return rows[0][0] if rows else None

    def create_tables(self, component: str, version: int, statements: Sequence[str]) -> None:
        """Run `statements` once in the life of the database; refuse tables of another `version`."""

        def create(query: Query) -> None:
            self._prepare_to_create(query)
            query("CREATE TABLE IF NOT EXISTS {prefix}formats (component TEXT NOT NULL, version INTEGER)")
            if not query("SELECT 1 FROM {prefix}formats WHERE component = ?", (component,)):
                for statement in statements:
                    query(statement)
                query("INSERT INTO {prefix}formats VALUES (?, ?)", (component, version))

        found = self.version_of(component)
        if found is None:
            self._prepare_database()
            self.transaction(create, sync=True)
            found = self.version_of(component)
        if found != version:
            raise JournalFormatError(
                f"The {component} in {self.name} has format {found}, and this release of wireloop knows only "
                f"format {version}. Upgrade wireloop to open it."
            )

    @abstractmethod
    def find_table(self, table: str, column: str, anywhere: bool = False) -> str | None:
        """How to name `table` in a statement, if it exists with that column: beside ours, or `anywhere`."""

    @abstractmethod
    def close(self) -> None:
        """Close what this object opened. A connection or pool that it was given stays open."""

    def tidy(self) -> None:
        """Give back the space that a long run of writes has borrowed."""

    # For each kind of database.

    _longest_pause: float

    @abstractmethod
    def _run(self, sql: str, parameters: Sequence[Any], sync: bool) -> tuple[Rows, int]: ...

    @abstractmethod
    def _run_transaction(self, work: Callable[[Query], Any], sync: bool) -> Any: ...

    def _prepare_database(self) -> None:
        """Called before the transaction that creates tables."""

    def _prepare_to_create(self, query: Query) -> None:
        """Called at the start of that transaction."""


_jitter = random.SystemRandom()  # Leaves the program's own seeded sequence alone.
