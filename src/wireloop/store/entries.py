"""The behaviour of the built-in stores, written once. A back end only keeps, finds and drops entries."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from wireloop.checkpoint.closing import Closable
from wireloop.store.base import BaseStore
from wireloop.store.filters import Filter
from wireloop.store.items import (
    VECTORS,
    Entry,
    Item,
    Namespace,
    SearchItem,
    Value,
    check_home,
    check_namespace,
)
from wireloop.store.operations import GetOp, ListNamespacesOp, Op, PutOp, SearchOp
from wireloop.store.similarity import Fields, Index, IndexConfig, similarities, split_pack
from wireloop.unsupported import refuse, refuse_foreign

Put = tuple[Namespace, str, Any, bytes | None]
"""The arguments of `_keep`."""


class EntryStore(Closable, BaseStore):
    """Serves single calls directly, at a fraction of the cost of a batch of one."""

    def __init_subclass__(cls) -> None:
        if "batch" in vars(cls):
            raise NotImplementedError(
                f"{cls.__name__} overrides `batch`, but the built-in stores' other methods do not call it. "
                "Subclass BaseStore, and have its `batch` and `abatch` call those of a built-in store."
            )

    def __init__(self, *, index: IndexConfig | None = None, ttl: None = None) -> None:
        if ttl is not None:
            refuse("ttl=")
        self.index_config = index
        self._index = Index(index) if index else None

    def get(self, namespace: Namespace, key: str) -> Item | None:
        entry = self._find(check_namespace(namespace), str(key))
        if entry is None:
            return None
        namespace, key, payload, created_at, updated_at, _ = entry
        return Item(namespace, key, self._value_of(payload), created_at, updated_at)

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Fields = None,
        *,
        ttl: None = None,
    ) -> None:
        namespace, payload, texts = self._prepare(namespace, value, index, ttl)
        vectors = self._index.embed(texts) if self._index and texts else None
        self._keep(namespace, str(key), payload, vectors)

    def delete(self, namespace: Namespace, key: str) -> None:
        self._keep(check_namespace(namespace), str(key), None, None)

    def search(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: Filter | None = None,
        limit: int = 10,
        offset: int = 0,
    ) -> list[SearchItem]:
        vector = self._index.embed([query], is_query=True) if self._index and query else None
        return self._search(namespace_prefix, vector, filter, limit, offset)

    def list_namespaces(
        self,
        *,
        prefix: Namespace | None = None,
        suffix: Namespace | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        _check_page(limit, offset)
        prefix, suffix = check_namespace(prefix or ()), check_namespace(suffix or ())
        found = self._namespaces(prefix[: prefix.index("*")] if "*" in prefix else prefix)
        if "*" in prefix:
            found = [labels for labels in found if _begins_with(labels, prefix)]
        if suffix:
            found = [labels for labels in found if _begins_with(labels[::-1], suffix[::-1])]
        if max_depth is not None:
            found = [*dict.fromkeys([labels[:max_depth] for labels in found])]
        return found[offset : offset + limit]

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """Its puts are checked first, embedded in one call, and on SQL committed together."""
        ops, index = list(ops), self._index
        puts, texts = self._prepare_all(ops)
        queries = {query: index.embed([query], is_query=True) for query in _queries(ops)} if index else {}
        if index and any(texts):
            puts = _with_vectors(puts, texts, index.embed([*chain(*texts)]))
        return self._apply(ops, queries, puts)

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        ops, index = list(ops), self._index
        puts, texts = self._prepare_all(ops)
        queries = (
            {query: await index.aembed([query], is_query=True) for query in _queries(ops)} if index else {}
        )
        if index and any(texts):
            puts = _with_vectors(puts, texts, await index.aembed([*chain(*texts)]))
        return await self._off_loop(self._apply, ops, queries, puts)

    def _prepare_all(self, ops: list[Op]) -> tuple[list[Put], list[Sequence[str]]]:
        """The puts among `ops`, and the texts of each."""
        puts: list[Put] = []
        texts_of_each: list[Sequence[str]] = []
        for op in ops:
            if isinstance(op, PutOp):
                namespace, key, value, index, ttl = op
                namespace, payload, texts = self._prepare(namespace, value, index, ttl)
                puts.append((namespace, str(key), payload, None))
                texts_of_each.append(texts or ())
        return puts, texts_of_each

    def _apply(self, ops: list[Op], queries: dict[str, bytes], puts: list[Put]) -> list[Any]:
        results = [None if isinstance(op, PutOp) else self._read(op, queries) for op in ops]
        if puts:
            self._keep_all(puts)
        return results

    def _read(self, op: Op, queries: dict[str, bytes]) -> Any:
        if isinstance(op, GetOp):
            return self.get(op.namespace, op.key)
        if isinstance(op, SearchOp):
            query = queries.get(op.query or "")
            return self._search(op.namespace_prefix, query, op.filter, op.limit, op.offset)
        if isinstance(op, ListNamespacesOp):
            ends: dict[str, Any] = dict(op.match_conditions or ())
            if len(ends) < len(op.match_conditions or ()):
                raise ValueError(f"A listing takes one prefix and one suffix, not {op.match_conditions}.")
            return self.list_namespaces(**ends, max_depth=op.max_depth, limit=op.limit, offset=op.offset)
        refuse_foreign(op, "An operation of the batch")
        raise TypeError(f"A batch takes GetOp, SearchOp, ListNamespacesOp and PutOp, not {op!r:.80}.")

    async def aget(self, namespace: Namespace, key: str) -> Item | None:
        return await self._off_loop(self.get, namespace, key)

    async def aput(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Fields = None,
        *,
        ttl: None = None,
    ) -> None:
        namespace, payload, texts = self._prepare(namespace, value, index, ttl)
        vectors = await self._index.aembed(texts) if self._index and texts else None
        await self._off_loop(self._keep, namespace, str(key), payload, vectors)

    async def asearch(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: Filter | None = None,
        limit: int = 10,
        offset: int = 0,
    ) -> list[SearchItem]:
        vector = await self._index.aembed([query], is_query=True) if self._index and query else None
        return await self._off_loop(self._search, namespace_prefix, vector, filter, limit, offset)

    def _prepare(
        self, namespace: Namespace, value: Any, fields: Fields, ttl: float | None
    ) -> tuple[Namespace, Any, list[str] | None]:
        """Check a put and capture its value, before anything is embedded or written."""
        if ttl is not None:
            refuse("ttl=")
        namespace = check_home(namespace)
        if value is None:
            return namespace, None, None
        if type(value) is not dict:
            if not isinstance(value, Mapping):
                raise TypeError(
                    f"A store keeps dicts, not {type(value).__name__}; wrap it: {{'data': value}}."
                )
            value = dict(value)
        return namespace, self._payload_of(value), self._index.texts(value, fields) if self._index else None

    def _search(
        self,
        prefix: Namespace,
        query: bytes | None,
        filter: Filter | None,
        limit: int,
        offset: int,
    ) -> list[SearchItem]:
        _check_page(limit, offset)
        stop = offset + limit
        entries = self._scan(check_namespace(prefix), filter, None if query else stop)
        value_of = self._value_of
        if query is None:
            return [
                SearchItem(namespace, key, value_of(payload), created_at, updated_at)
                for namespace, key, payload, created_at, updated_at, _ in islice(entries, offset, stop)
            ]
        ranked = islice(_rank(entries, query), offset, stop)
        return [
            SearchItem(namespace, key, value_of(payload), created_at, updated_at, score)
            for (namespace, key, payload, created_at, updated_at, _), score in ranked
        ]

    @abstractmethod
    def _payload_of(self, value: Value) -> Any:
        """`value` in the form that the back end keeps, safe from later changes to it."""

    @abstractmethod
    def _value_of(self, payload: Any) -> Value:
        """A copy of the value that the caller may change."""

    @abstractmethod
    def _keep(self, namespace: Namespace, key: str, payload: Any, vectors: bytes | None) -> None:
        """Add or replace an entry, keeping its time of creation; drop it if `payload` is None."""

    def _keep_all(self, puts: list[Put]) -> None:
        for put in puts:
            self._keep(*put)

    @abstractmethod
    def _find(self, namespace: Namespace, key: str) -> Entry | None: ...

    @abstractmethod
    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> Iterable[Entry]:
        """The entries under a prefix that pass `filter`, in the back end's order.

        With a `count`, that many are enough, and their vectors are not needed.
        """

    @abstractmethod
    def _namespaces(self, prefix: Namespace) -> list[Namespace]:
        """Those under a prefix that hold items, sorted. The caller does not change the list."""


def _with_vectors(puts: list[Put], texts: list[Sequence[str]], vectors: bytes) -> list[Put]:
    return [(*put[:3], pack) for put, pack in zip(puts, split_pack(vectors, map(len, texts)), strict=True)]


def _queries(ops: list[Op]) -> set[str]:
    return {op.query for op in ops if isinstance(op, SearchOp) and op.query}


def _rank(entries: Iterable[Entry], query: bytes) -> Iterator[tuple[Entry, float | None]]:
    """Entries with their scores, best first, and then those that were not embedded."""
    entries = list(entries)
    embedded = [entry for entry in entries if entry[VECTORS]]
    scores = similarities(query, [vectors for entry in embedded if (vectors := entry[VECTORS])])
    for place in sorted(range(len(scores)), key=scores.__getitem__, reverse=True):
        yield embedded[place], scores[place]
    yield from ((entry, None) for entry in entries if not entry[VECTORS])


def _begins_with(labels: Namespace, pattern: Namespace) -> bool:
    pairs = zip(labels, pattern, strict=False)
    return len(labels) >= len(pattern) and all(wanted in ("*", label) for label, wanted in pairs)


def _check_page(limit: int, offset: int) -> None:
    if limit < 0 or offset < 0:
        raise ValueError(f"limit and offset cannot be negative, but are {limit} and {offset}.")
