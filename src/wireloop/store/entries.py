"""What the built-in stores share: batches, ranking and listing. A back end keeps and finds entries."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from wireloop.checkpoint.closing import Closable
from wireloop.store.base import BaseStore
from wireloop.store.filters import Filter
from wireloop.store.items import (
    NO_LIMIT,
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
from wireloop.store.similarity import Index, IndexConfig, similarities, split_pack
from wireloop.unsupported import refuse, refuse_foreign

Put = tuple[Namespace, str, Any, bytes | None]
"""A namespace, a key, the value's payload or None to drop the entry, and packed vectors."""


class _Batch(NamedTuple):
    """Operations whose puts are checked and captured, before anything is embedded or written."""

    size: int
    reads: dict[int, Op]
    puts: list[Put]
    texts: list[Sequence[str]]
    """With an index, those to embed for each put."""

    def to_embed(self) -> Iterable[tuple[str | None, list[str]]]:
        """The calls of the embedding model: one for each query, and one, under None, for all the puts."""
        for query in {op.query for op in self.reads.values() if isinstance(op, SearchOp) and op.query}:
            yield query, [query]
        if any(self.texts):
            yield None, [*chain(*self.texts)]


class EntryStore(Closable, BaseStore):
    """Calls that embed nothing are served directly, at a fraction of the cost of a batch of one."""

    def __init__(self, *, index: IndexConfig | None = None, ttl: None = None) -> None:
        if ttl is not None:
            refuse("ttl=")
        self.index_config = index
        self._index = Index(index) if index else None
        self._is_subclassed = not type(self).__module__.startswith("wireloop.")
        """Then nothing is served directly, so that the user's `batch` and `abatch` see every operation."""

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
        if self._is_subclassed or (query and self._index):
            return super().search(namespace_prefix, query=query, filter=filter, limit=limit, offset=offset)
        return self._page(namespace_prefix, filter, limit, offset)

    def list_namespaces(
        self,
        *,
        prefix: Namespace | None = None,
        suffix: Namespace | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        if self._is_subclassed:
            return super().list_namespaces(
                prefix=prefix, suffix=suffix, max_depth=max_depth, limit=limit, offset=offset
            )
        return self._list(max_depth, limit, offset, prefix, suffix)

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """Its puts are checked first, embedded in one call, and on SQL committed together."""
        batch, vectors = self._capture(ops), {}
        if self._index:
            for query, texts in batch.to_embed():
                vectors[query] = self._index.embed(texts, is_query=query is not None)
        return self._apply(batch, vectors)

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        batch, vectors = self._capture(ops), {}
        if self._index:
            for query, texts in batch.to_embed():
                vectors[query] = await self._index.aembed(texts, is_query=query is not None)
        return await self._off_loop(self._apply, batch, vectors)

    def _capture(self, ops: Iterable[Op]) -> _Batch:
        reads: dict[int, Op] = {}
        puts: list[Put] = []
        texts: list[Sequence[str]] = []
        index, payload_of = self._index, self._payload_of
        for op in ops:
            if not isinstance(op, PutOp):
                reads[len(reads) + len(puts)] = op
                continue
            namespace, key, value, fields, ttl = op
            if ttl is not None:
                refuse("ttl=")
            if value is None:
                puts.append((check_namespace(namespace), str(key), None, None))
            else:
                value = value if type(value) is dict else _as_dict(value)
                puts.append((check_home(namespace), str(key), payload_of(value), None))
            if index:
                texts.append(() if value is None else index.texts(value, fields))
        return _Batch(len(reads) + len(puts), reads, puts, texts)

    def _apply(self, batch: _Batch, vectors: dict[str | None, bytes]) -> list[Any]:
        results, puts = [None] * batch.size, batch.puts
        for position, op in batch.reads.items():
            results[position] = self._read(op, vectors)
        if None in vectors:
            packs = split_pack(vectors[None], map(len, batch.texts))
            puts = [(*put[:3], pack) for put, pack in zip(puts, packs, strict=True)]
        if puts:
            self._keep_all(puts)
        return results

    def _read(self, op: Op, vectors: dict[str | None, bytes]) -> Any:
        if isinstance(op, GetOp):
            return self._get(op.namespace, op.key)
        if isinstance(op, SearchOp):
            if op.query and self._index:
                return self._most_similar(op, vectors[op.query])
            return self._page(op.namespace_prefix, op.filter, op.limit, op.offset)
        if isinstance(op, ListNamespacesOp):
            ends: dict[str, Any] = dict(op.match_conditions or ())
            if len(ends) < len(op.match_conditions or ()):
                raise ValueError(f"A listing takes one prefix and one suffix, not {op.match_conditions}.")
            return self._list(op.max_depth, op.limit, op.offset, **ends)
        refuse_foreign(op, "An operation of the batch")
        raise TypeError(f"A batch takes GetOp, SearchOp, ListNamespacesOp and PutOp, not {op!r:.80}.")

    def _page(self, prefix: Namespace, filter: Filter | None, limit: int, offset: int) -> list[SearchItem]:
        if limit < 0 or offset < 0:
            raise _bad_page(limit, offset)
        count = offset + limit
        entries = self._scan(prefix, filter, count if count < NO_LIMIT else NO_LIMIT)
        return self._items(entries[offset:] if offset else entries)

    def _list(
        self,
        max_depth: int | None,
        limit: int,
        offset: int,
        prefix: Namespace | None = None,
        suffix: Namespace | None = None,
    ) -> list[Namespace]:
        if limit < 0 or offset < 0:
            raise _bad_page(limit, offset)
        prefix = check_namespace(prefix) if prefix else ()
        if not (suffix or "*" in prefix) and max_depth is None:
            found = self._namespaces(prefix, offset + limit)
            return found[offset:] if offset else found
        found = self._namespaces(prefix[: prefix.index("*")] if "*" in prefix else prefix, NO_LIMIT)
        if "*" in prefix:
            found = [labels for labels in found if _begins_with(labels, prefix)]
        if suffix:
            backwards = check_namespace(suffix)[::-1]
            found = [labels for labels in found if _begins_with(labels[::-1], backwards)]
        if max_depth is not None:
            found = [*dict.fromkeys([labels[:max_depth] for labels in found])]
        return found[offset : offset + limit]

    def _most_similar(self, op: SearchOp, query: bytes) -> list[SearchItem]:
        """The best first, and then those that were not embedded."""
        if op.limit < 0 or op.offset < 0:
            raise _bad_page(op.limit, op.offset)
        entries = self._scan(op.namespace_prefix, op.filter, None)
        embedded = [entry for entry in entries if entry[VECTORS]]
        scores = similarities(query, [entry[VECTORS] for entry in embedded])
        ranked = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
        if len(embedded) < len(entries):
            embedded += [entry for entry in entries if not entry[VECTORS]]
            ranked += range(len(scores), len(entries))
        page = ranked[op.offset : op.offset + op.limit]
        items = self._items([embedded[place] for place in page])
        for item, place in zip(items, page, strict=True):
            item.score = scores[place] if place < len(scores) else None
        return items

    @abstractmethod
    def _get(self, namespace: Namespace, key: str) -> Item | None:
        """As `get`."""

    @abstractmethod
    def _payload_of(self, value: Value) -> Any:
        """`value` in the form that the back end keeps, safe from later changes to it."""

    @abstractmethod
    def _keep_all(self, puts: list[Put]) -> None:
        """Add, replace or drop entries. One that is replaced keeps its time of creation."""

    @abstractmethod
    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> list[Entry]:
        """Check `prefix`, and find the entries under it that pass `filter`, in the back end's order.

        With a `count`, only the first so many, and their vectors are not needed.
        """

    @abstractmethod
    def _items(self, entries: list[Entry]) -> list[SearchItem]:
        """The caller's copies of what `_scan` has found."""

    @abstractmethod
    def _namespaces(self, prefix: Namespace, count: int) -> list[Namespace]:
        """The first `count` of those under a prefix that hold items, sorted, in a new list."""


def _as_dict(value: Any) -> Value:
    if not isinstance(value, Mapping):
        raise TypeError(f"A store keeps dicts, not {type(value).__name__}; wrap it: {{'data': value}}.")
    return dict(value)


def _begins_with(labels: Namespace, pattern: Namespace) -> bool:
    pairs = zip(labels, pattern, strict=False)
    return len(labels) >= len(pattern) and all(wanted in ("*", label) for label, wanted in pairs)


def _bad_page(limit: int, offset: int) -> ValueError:
    return ValueError(f"limit and offset cannot be negative, but are {limit} and {offset}.")
