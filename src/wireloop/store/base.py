"""The store's whole behaviour, written once. A back end only keeps, finds and drops entries."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from wireloop.checkpoint.closing import Closable
from wireloop.store.filters import Filter
from wireloop.store.items import (
    VECTORS,
    Entry,
    InvalidNamespaceError,
    Item,
    Namespace,
    SearchItem,
    Value,
    check_namespace,
)
from wireloop.store.similarity import Fields, Index, IndexConfig, similarities
from wireloop.unsupported import refuse

__all__ = ["BaseStore", "IndexConfig", "InvalidNamespaceError", "Item", "SearchItem"]


class BaseStore(Closable, ABC):
    """Dicts by namespace and key, shared by all threads. Every store serves both sync and async calls."""

    def __init_subclass__(cls) -> None:
        if "batch" in vars(cls) and BaseStore in cls.__bases__:
            raise NotImplementedError(
                f"{cls.__name__} is built on `batch`, which wireloop's stores do not have. Let it keep "
                "LangGraph's BaseStore as its base: compile(store=...) takes such a store too."
            )

    def __init__(self, *, index: IndexConfig | None = None, ttl: None = None) -> None:
        if ttl is not None:
            refuse("ttl=")
        self.index_config = index
        self._index = Index(index) if index else None

    def get(self, namespace: Namespace, key: str) -> Item | None:
        """The item, or None if there is none."""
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
        """Keep a copy of `value`, replacing any before it. `index` names the fields to embed; False, none."""
        namespace, payload, texts = self._prepare(namespace, value, index, ttl)
        vectors = self._index.embed(texts) if self._index and texts else None
        self._keep(namespace, str(key), payload, vectors)

    def delete(self, namespace: Namespace, key: str) -> None:
        """Remove the item, if there is one."""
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
        """Items under a prefix that pass `filter`; with an index and a `query`, the most similar first."""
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
        """The namespaces that hold items, cut to `max_depth` labels, sorted. "*" stands for any one label."""
        _check_page(limit, offset)
        prefix, suffix = check_namespace(prefix or ()), check_namespace(suffix or ())
        found = self._namespaces(prefix[: prefix.index("*")] if "*" in prefix else prefix)
        if "*" in prefix:
            found = [labels for labels in found if _begins_with(labels, prefix)]
        if suffix:
            found = [labels for labels in found if _begins_with(labels[::-1], suffix[::-1])]
        if max_depth is not None:
            found = list({labels[:max_depth] for labels in found})
        return sorted(found)[offset : offset + limit]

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

    async def adelete(self, namespace: Namespace, key: str) -> None:
        await self._off_loop(self.delete, namespace, key)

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

    async def alist_namespaces(self, **options: Any) -> list[Namespace]:
        return await self._off_loop(lambda: self.list_namespaces(**options))

    def _prepare(
        self, namespace: Namespace, value: Any, fields: Fields, ttl: None
    ) -> tuple[Namespace, Any, list[str] | None]:
        """Check a put and capture its value, before anything is embedded or written."""
        if ttl is not None:
            refuse("ttl=")
        namespace = check_namespace(namespace)
        if not namespace:
            raise InvalidNamespaceError(
                "An item's namespace cannot be empty; give one such as ('memories',)."
            )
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
        return [
            SearchItem(namespace, key, value_of(payload), created_at, updated_at, score)
            for (namespace, key, payload, created_at, updated_at, _), score in _rank(entries, query)[
                offset:stop
            ]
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

    @abstractmethod
    def _find(self, namespace: Namespace, key: str) -> Entry | None: ...

    @abstractmethod
    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> Iterable[Entry]:
        """The entries under a prefix that pass `filter`, in the back end's order.

        With a `count`, that many are enough, and their vectors are not needed.
        """

    @abstractmethod
    def _namespaces(self, prefix: Namespace) -> list[Namespace]: ...


def _rank(entries: Iterable[Entry], query: bytes) -> list[tuple[Entry, float | None]]:
    """Entries with their scores, best first, and then those that were not embedded."""
    entries = list(entries)
    embedded = [entry for entry in entries if entry[VECTORS]]
    scores = similarities(query, [vectors for entry in entries if (vectors := entry[VECTORS])])
    ranked = sorted(zip(embedded, scores, strict=True), key=lambda pair: -pair[1])
    return [*ranked, *((entry, None) for entry in entries if not entry[VECTORS])]


def _begins_with(labels: Namespace, pattern: Namespace) -> bool:
    pairs = zip(labels, pattern, strict=False)
    return len(labels) >= len(pattern) and all(wanted in ("*", label) for label, wanted in pairs)


def _check_page(limit: int, offset: int) -> None:
    if limit < 0 or offset < 0:
        raise ValueError(f"limit and offset cannot be negative, but are {limit} and {offset}.")
