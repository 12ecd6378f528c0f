"""A node cache that lasts as long as the process."""

import heapq
import pickle
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from io import BytesIO
from math import inf
from threading import Lock
from time import monotonic
from typing import Any, NoReturn

from wireloop.cache.base import BaseCache, FullKey, Namespace, Value


class _BuiltinsPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> NoReturn:
        """Pickle asks this of all but exact built-in data."""
        raise pickle.PicklingError


def _copier(value: Value) -> Callable[[], Value]:
    """What makes copies of `value` as it is now. For built-in data, pickle is far quicker."""
    try:
        _BuiltinsPickler(buffer := BytesIO(), protocol=5).dump(value)
    except pickle.PicklingError:
        return partial(deepcopy, deepcopy(value))
    return partial(pickle.loads, buffer.getvalue())


class InMemoryCache(BaseCache[Value]):
    def __init__(self) -> None:
        self._entries: dict[FullKey, tuple[Callable[[], Value], float]] = {}
        self._expiries: list[tuple[float, FullKey]] = []
        self._lock = Lock()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Value]:
        now, found = monotonic(), {}
        for key in keys:
            if (entry := self._entries.get(key)) is not None and entry[1] > now:
                found[key] = entry[0]()
        return found

    def set(self, pairs: Mapping[FullKey, tuple[Value, float | None]]) -> None:
        for key, (value, ttl) in pairs.items():
            try:
                copy = _copier(value)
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
