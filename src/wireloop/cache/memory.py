"""A node cache that lasts as long as the process."""

import heapq
from collections.abc import Mapping, Sequence
from copy import deepcopy
from math import inf
from threading import Lock
from time import monotonic

from wireloop.cache.base import BaseCache, FullKey, Namespace, Value


class InMemoryCache(BaseCache[Value]):
    def __init__(self) -> None:
        self._entries: dict[FullKey, tuple[Value, float]] = {}
        self._expiries: list[tuple[float, FullKey]] = []
        self._lock = Lock()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Value]:
        now = monotonic()
        entries = ((key, self._entries.get(key)) for key in keys)
        return {key: deepcopy(entry[0]) for key, entry in entries if entry and entry[1] > now}

    def set(self, pairs: Mapping[FullKey, tuple[Value, float | None]]) -> None:
        for key, (value, ttl) in pairs.items():
            try:
                copy = deepcopy(value)
            except TypeError as error:
                advice = "Return plain data, or remove the node's cache policy."
                raise TypeError(
                    f"The result of '{key[0][-1]}' cannot be cached: {error}. {advice}"
                ) from error
            with self._lock:
                self._drop_expired()
                expiry = inf if ttl is None else monotonic() + ttl
                self._entries[key] = copy, expiry
                if ttl is not None:
                    heapq.heappush(self._expiries, (expiry, key))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        with self._lock:
            dropped = None if namespaces is None else {*namespaces}
            entries = self._entries.items()
            self._entries = {} if dropped is None else {k: v for k, v in entries if k[0] not in dropped}

    def _drop_expired(self) -> None:
        now = monotonic()
        while self._expiries and self._expiries[0][0] <= now:
            _, key = heapq.heappop(self._expiries)
            if key in self._entries and self._entries[key][1] <= now:
                del self._entries[key]
