"""The store's table, in SQL that SQLite and Postgres share."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, islice, starmap
from itertools import count as counting
from operator import itemgetter
from time import time
from typing import Any

from wireloop.checkpoint.codec import freeze, thaw
from wireloop.checkpoint.database import Database, Rows
from wireloop.checkpoint.packing import pack, seal, unpack, unseal
from wireloop.store.base import IndexConfig
from wireloop.store.entries import EntryStore, Put
from wireloop.store.filters import Filter, passing
from wireloop.store.items import (
    NO_LIMIT,
    VALUE,
    Entry,
    Item,
    Namespace,
    SearchItem,
    Value,
    blank,
    check_namespace,
)
from wireloop.store.summaries import clues, encode, summarise

FORMAT = 1
MAX_NAME_BYTES = 2000
"""For an item's namespace and key together. Postgres cannot index much more."""
_ROWS_AT_ONCE = 128
"""How many rows one statement writes. An old SQLite takes no more than 999 parameters."""
_TICK = 2**-20
"""The seconds between two puts of a batch: about a microsecond, which a float adds exactly."""
_TAG = pack("$")
"""The codec marks with this whatever is not plain data."""

_LIST = b"\xdd"
"""In msgpack, what comes before the length of a list and its items."""
_DOT_FIRST = bytes.maketrans(b"." + bytes(range(ord("."))), bytes(range(ord(".") + 1)))
"""Gives the dot that ends a label the lowest byte, so that paths sort as their tuples do."""
_DOT_BACK = bytes.maketrans(_DOT_FIRST, bytes(range(256)))

# Names are bytes, so that they sort alike everywhere and may hold any character. Times are in Unix seconds.
_TABLE = """
    CREATE TABLE {prefix}items (
        namespace {blob} NOT NULL, name {blob} NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        summary {blob}, value {blob} NOT NULL, vectors {blob}, PRIMARY KEY (namespace, name)
    )"""
_PUT = """
    INSERT INTO {prefix}items %s WHERE {commit_mode} ON CONFLICT (namespace, name)
    DO UPDATE SET updated = excluded.updated, summary = excluded.summary,
        value = excluded.value, vectors = excluded.vectors"""
_PUT_ONE = _PUT % "SELECT ?, ?, ?, ?, ?, ?, ?"
_DELETE = "DELETE FROM {prefix}items WHERE namespace = ? AND name = ? AND {commit_mode}"
_GET = "SELECT value, created, updated FROM {prefix}items WHERE namespace = ? AND name = ?"
# One step through the index for each namespace, where DISTINCT would read an entry for each item.
_NAMESPACES = """
    SELECT namespace FROM (
        WITH RECURSIVE found (namespace) AS (
            SELECT (SELECT namespace FROM {prefix}items WHERE namespace >= ? ORDER BY namespace LIMIT 1)
            UNION ALL
            SELECT (
                SELECT namespace FROM {prefix}items WHERE namespace > found.namespace
                ORDER BY namespace LIMIT 1
            ) FROM found WHERE found.namespace < ?
        ) SELECT namespace FROM found
    ) AS namespaces WHERE namespace < ? LIMIT ?"""

Statement = tuple[str, Sequence[Any]]
_primary_key = itemgetter(0, 1)


class SqlStore(EntryStore):
    """Values come back exactly, or `put` refuses them. A search lists the most recently put first."""

    _place_in_summary: str
    """SQL for where the bytes of a parameter begin in the column `summary`; 0 if they are not there."""
    _indexed: str
    """The columns of the index that searches read."""
    _limits_parts = False
    """Whether each part of a UNION needs a LIMIT of its own to stop early."""

    def __init__(self, database: Database, index: IndexConfig | None, ttl: None) -> None:
        super().__init__(index=index, ttl=ttl)
        self._database = database
        self._has_tables = False
        self._next_time = 0.0
        self.blocking = database.blocking

    def setup(self) -> Any:
        """Create the table if it is missing. The first use of the store does so too."""
        self._create_tables()

    def _create_tables(self) -> None:
        database = self._database
        index = f"CREATE INDEX wireloop_items_by_time ON {{prefix}}items ({self._indexed})"
        database.create_tables("store", FORMAT, (_TABLE, index))
        self._has_tables = True
        if not database.query("SELECT 1 FROM {prefix}items LIMIT 1"):
            theirs = database.find_table("store", "prefix", anywhere=True)
            if theirs and database.query(f"SELECT 1 FROM {theirs} LIMIT 1"):
                warnings.warn(
                    f"{database.name} holds the items of a LangGraph store, which wireloop's store does not "
                    "read. Copy them with wireloop.store.import_items(langgraph_store, this_store).",
                    stacklevel=1,
                )

    def _ready(self) -> Database:
        if not self._has_tables:
            self._create_tables()
        return self._database

    def get(self, namespace: Namespace, key: str) -> Item | None:
        return super().get(namespace, key) if self._is_subclassed else self._get(namespace, key)

    def _get(self, namespace: Namespace, key: str) -> Item | None:
        item = blank(Item)
        item.namespace = namespace = check_namespace(namespace)
        item.key = key = str(key)
        if not (rows := self._ready().query(_GET, (_path(namespace), encode(key)))):
            return None
        payload, item._created, item._updated = rows[0]
        item.value = _value_of(payload)
        return item

    def _payload_of(self, value: Value) -> tuple[bytes | None, bytes]:
        """The summary and the bytes. What is not plain data may equal anything, so it has no summary."""
        tree = freeze(value)
        data = pack(tree)
        return summarise(tree) if data.find(_TAG) < 0 else None, seal(data)

    def _keep_all(self, puts: list[Put]) -> None:
        # Searches go by time, and the clock may not tick between two puts.
        first = max(time(), self._next_time)
        self._next_time = first + len(puts) * _TICK
        # In one order, so that two batches cannot deadlock.
        rows = sorted(map(_row, puts, counting(first, _TICK)), key=_primary_key)
        statements = [_statement(rows[0])] if len(rows) == 1 else [*self._statements(rows)]
        if len(statements) == 1:  # A statement on its own takes fewer round trips.
            self._ready().query(*statements[0], sync=True)
        else:
            self._ready().transaction(lambda query: [*starmap(query, statements)], sync=True)

    def _statements(self, rows: Rows) -> Iterator[Statement]:
        for is_deletion, alike in groupby(rows, _is_deletion):
            if is_deletion:
                yield from map(_statement, alike)
                continue
            # A statement may touch a row only once, so the last put of a key stands for all.
            last = [*{row[:2]: row for row in alike}.values()]
            for start in range(0, len(last), _ROWS_AT_ONCE):
                select, parameters = self._select_rows(last[start : start + _ROWS_AT_ONCE])
                yield _PUT % select, parameters

    @abstractmethod
    def _select_rows(self, rows: Rows) -> Statement:
        """A SELECT that gives these rows of the table."""

    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> list[Entry]:
        query, place = self._ready().query, self._place_in_summary
        tests = ""
        operands: tuple[bytes, ...] = ()
        for clue in clues(filter) if filter else ():
            test = f"{place} > 0" if len(clue) == 1 else f"substr(summary, {place}) BETWEEN ? AND ?"
            tests += f" AND ({test}) IS NOT FALSE"
            operands += clue
        path, past = _bounds(check_namespace(prefix))
        parameters = (path, *operands, path, past, *operands)
        wanted = NO_LIMIT if count is None else count
        if not filter:
            return query(_scan_statement(tests, wanted, count is None, self._limits_parts), parameters)
        # Most filters are content with the newest rows, which spares reading and sorting them all.
        first_look = wanted if tests else 4 * wanted
        for limit in (first_look, 16 * first_look, NO_LIMIT):
            rows = query(_scan_statement(tests, limit, count is None, self._limits_parts), parameters)
            entries = ((path, name, _value_of(payload), *rest) for path, name, payload, *rest in rows)
            found = [*islice(passing(entries, filter), count)]
            if len(found) == wanted or len(rows) < limit:
                break
        return found

    def _items(self, entries: list[Entry]) -> list[SearchItem]:
        values = [entry[VALUE] for entry in entries]
        if values and type(values[0]) is not dict:  # A filter has read them already.
            values = _values_of(values)
        items = []
        for entry, value in zip(entries, values, strict=True):
            item = blank(SearchItem)
            item.namespace, item.key = _labels(entry[0]), entry[1].decode("utf-8", "surrogatepass")
            item.value, item._created, item._updated, item.score = value, entry[3], entry[4], None
            items.append(item)
        return items

    def _namespaces(self, prefix: Namespace, count: int) -> list[Namespace]:
        first, past = _bounds(prefix)
        rows = self._ready().query(_NAMESPACES, (first, past, past, min(count, NO_LIMIT)))
        return [*map(_labels, chain.from_iterable(rows))]

    def close(self) -> None:
        """Close the connections that this store opened."""
        self._database.close()


class AsyncSqlStore(SqlStore):
    async def setup(self) -> None:
        await self._off_loop(self._create_tables)


@lru_cache(maxsize=256)
def _scan_statement(tests: str, limit: int, with_vectors: bool, limits_parts: bool) -> str:
    """The prefix's own items come from the index in order, however many. Only those below it are sorted.

    The limit is no parameter, or Postgres would plan each call anew.
    """
    columns = "namespace, name, value, created, updated" + (", vectors" if with_vectors else "")
    page = f"ORDER BY updated DESC, namespace, name LIMIT {min(limit, NO_LIMIT):d}"
    parts = [
        f"SELECT {columns} FROM {{prefix}}items WHERE {where}{tests}"
        for where in ("namespace = ?", "namespace > ? AND namespace < ?")
    ]
    return " UNION ALL ".join([f"({part} {page})" for part in parts] if limits_parts else parts) + f" {page}"


def _row(put: Put, now: float) -> tuple[Any, ...]:
    """The row to write, or only the primary key of the one to delete."""
    namespace, key, payload, vectors = put
    path, name = _path(namespace), encode(key)
    if payload is None:
        return path, name
    if len(path) + len(name) > MAX_NAME_BYTES:
        raise ValueError(
            f"The namespace and key of an item may take {MAX_NAME_BYTES} bytes, but {key!r:.60} and its "
            f"namespace take {len(path) + len(name)}. Use a hash of the text as the key."
        )
    return path, name, now, now, payload[0], payload[1], vectors


def _is_deletion(row: tuple[Any, ...]) -> bool:
    return len(row) == 2


def _statement(row: tuple[Any, ...]) -> Statement:
    return _DELETE if _is_deletion(row) else _PUT_ONE, row


def _value_of(payload: bytes) -> Value:
    tree: Value = unpack(unseal(payload))
    return tree if payload.find(_TAG) < 0 else thaw(tree)  # `in` takes twice as long on bytes.


def _values_of(payloads: list[bytes]) -> list[Value]:
    """Read as one list, since most of the cost of unpacking a small value is in beginning."""
    data = _LIST + len(payloads).to_bytes(4) + b"".join(map(unseal, payloads))
    trees: list[Value] = unpack(data)
    return trees if data.find(_TAG) < 0 else [*map(thaw, trees)]


@lru_cache(maxsize=1024)
def _path(namespace: Namespace) -> bytes:
    """Each label ends with a dot, so that ("user", "1") is no prefix of ("user", "10")."""
    return encode(".".join((*namespace, ""))).translate(_DOT_FIRST)


def _bounds(prefix: Namespace) -> tuple[bytes, bytes]:
    path = _path(prefix)
    return path, path + b"\xff"  # UTF-8 never has this byte.


@lru_cache(maxsize=1024)
def _labels(path: bytes) -> Namespace:
    return tuple(path.translate(_DOT_BACK).decode("utf-8", "surrogatepass").split(".")[:-1])
