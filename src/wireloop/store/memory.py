"""A store that lasts as long as the process."""

from _thread import allocate_lock
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from time import time
from typing import Any

from wireloop.store.base import BaseStore, IndexConfig
from wireloop.store.entries import EntryStore, Put
from wireloop.store.filters import Filter, passing
from wireloop.store.items import (
    CREATED,
    Entry,
    Item,
    Namespace,
    SearchItem,
    Value,
    blank,
    check_home,
    check_namespace,
)
from wireloop.store.similarity import Fields

_CONTAINERS = frozenset((dict, list, tuple, set))

Shelf = dict[str, Entry]
"""The entries of one namespace. The last part of each says whether its value holds containers."""


class InMemoryStore(EntryStore):
    """Holds any object. Dicts, lists and sets are copied in and out.

    A search lists namespace by namespace, the oldest first.
    Whatever is looked up and found is a sound namespace, so only a miss needs checking.
    """

    blocking = False

    def __init__(self, *, index: IndexConfig | None = None, ttl: None = None) -> None:
        super().__init__(index=index, ttl=ttl)
        self._is_plain = not (self._index or self._is_subclassed)
        self._lock = allocate_lock()
        self._shelves: dict[Namespace, Shelf] = {}
        # For each prefix, the namespaces under it, so that a search never looks at other users' items.
        self._under: dict[Namespace, dict[Namespace, Shelf]] = {}
        # For each prefix that has been listed, the same namespaces, kept in order from then on.
        self._sorted_under: dict[Namespace, list[Namespace]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=allocate_lock())

    def get(self, namespace: Namespace, key: str) -> Item | None:
        if self._is_subclassed:
            return BaseStore.get(self, namespace, key)
        try:
            entry = self._shelves[namespace].get(key if type(key) is str else str(key))
        except (KeyError, TypeError):
            return self._get(namespace, key)
        if entry is None:
            return None
        item = blank(Item)
        item.namespace, item.key, value, item._created, item._updated, _, is_nested = entry
        item.value = _copy_nested(value) if is_nested else value.copy()
        return item

    def _get(self, namespace: Namespace, key: str) -> Item | None:
        if (entry := self._shelves.get(check_namespace(namespace), {}).get(str(key))) is None:
            return None
        namespace, key, value, created, updated, _, _ = entry
        return Item(namespace, key, _copy_nested(value), created, updated)

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Fields = None,
        *,
        ttl: None = None,
    ) -> None:
        if self._is_plain and ttl is None and type(value) is dict:
            self._keep_all(((namespace, str(key), self._payload_of(value), None),))
        else:
            super().put(namespace, key, value, index, ttl=ttl)

    # With nothing to embed there is nothing to await.

    async def aget(self, namespace: Namespace, key: str) -> Item | None:
        return await super().aget(namespace, key) if self._is_subclassed else self.get(namespace, key)

    async def aput(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Fields = None,
        *,
        ttl: None = None,
    ) -> None:
        if self._is_plain and ttl is None and type(value) is dict:
            self._keep_all(((namespace, str(key), self._payload_of(value), None),))
        else:
            await super().aput(namespace, key, value, index, ttl=ttl)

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
        if self._is_subclassed or (query and self._index):
            return await super().asearch(
                namespace_prefix, query=query, filter=filter, limit=limit, offset=offset
            )
        return self._page(namespace_prefix, filter, limit, offset)

    async def alist_namespaces(self, **options: Any) -> list[Namespace]:
        if self._is_subclassed:
            return await super().alist_namespaces(**options)
        return self.list_namespaces(**options)

    def _payload_of(self, value: Value) -> tuple[Value, bool]:
        for field in value.values():
            if type(field) in _CONTAINERS:
                return _copy_nested(value), True
        return value.copy(), False

    def _keep_all(self, puts: Iterable[Put]) -> None:
        with self._lock:
            now = time()
            for namespace, key, payload, vectors in puts:
                if payload is None:
                    self._drop(namespace, key)
                    continue
                try:
                    shelf = self._shelves[namespace]
                except (KeyError, TypeError):
                    shelf = self._open(namespace := check_home(namespace))
                created = shelf[key][CREATED] if key in shelf else now
                shelf[key] = (namespace, key, payload[0], created, now, vectors, payload[1])

    def _open(self, namespace: Namespace) -> Shelf:
        if namespace not in self._shelves:
            shelf = self._shelves.setdefault(namespace, {})
            for depth in range(len(namespace) + 1):
                prefix = namespace[:depth]
                self._under.setdefault(prefix, {})[namespace] = shelf
                if listed := self._sorted_under.get(prefix):
                    insort(listed, namespace)
        return self._shelves[namespace]

    def _drop(self, namespace: Namespace, key: str) -> None:
        shelf = self._shelves.get(namespace, {})
        if shelf.pop(key, None) is None or shelf:
            return
        del self._shelves[namespace]
        for depth in range(len(namespace) + 1):
            prefix = namespace[:depth]
            del self._under[prefix][namespace]
            if not self._under[prefix]:
                del self._under[prefix]
                self._sorted_under.pop(prefix, None)
            elif listed := self._sorted_under.get(prefix):
                del listed[bisect_left(listed, namespace)]

    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> list[Entry]:
        with self._lock:
            try:
                under = self._under[prefix]
            except (KeyError, TypeError):
                under = self._under.get(check_namespace(prefix), {})
            entries: Iterable[Entry]
            if len(under) == 1:
                (shelf,) = under.values()
                entries = shelf.values()
            else:
                entries = chain.from_iterable(map(dict.values, under.values()))
            return [*islice(passing(entries, filter) if filter else entries, count)]

    def _items(self, entries: list[Entry]) -> list[SearchItem]:
        items = []
        for entry in entries:
            item = blank(SearchItem)
            item.namespace, item.key, value, item._created, item._updated, _, is_nested = entry
            item.value, item.score = _copy_nested(value) if is_nested else value.copy(), None
            items.append(item)
        return items

    def _namespaces(self, prefix: Namespace, count: int) -> list[Namespace]:
        if (listed := self._sorted_under.get(prefix)) is None:
            with self._lock:
                listed = sorted(self._under.get(prefix, ()))
                if listed:
                    self._sorted_under[prefix] = listed
        return listed[:count]

    def close(self) -> None:
        """Nothing is open, so the items stay."""


def _copy_nested(container: Any) -> Any:
    kind = type(container)
    if kind is tuple:
        return tuple(_copy_nested([*container]))
    copy = container.copy()
    if kind is not set:  # What a set holds cannot change.
        for place, part in copy.items() if kind is dict else enumerate(copy):
            if type(part) in _CONTAINERS:
                copy[place] = _copy_nested(part)
    return copy
