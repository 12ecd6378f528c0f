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
from types import FunctionType
from typing import Any

from wireloop.cache.base import BaseCache, FullKey, Namespace, Value


class _Saver(pickle.Pickler):
    """Notes the classes and functions that it names, since a name may stand for another by the next hit."""

    def __init__(self, buffer: BytesIO) -> None:
        super().__init__(buffer, protocol=5)
        self.named: dict[tuple[str, str], Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self.named[value.__module__, value.__qualname__] = value
            return NotImplemented
        own = getattr(type(value), "__deepcopy__", None)
        if own is not None and getattr(own, "__module__", None) not in ("enum", "pydantic.main"):
            raise pickle.PicklingError("It has its own idea of a copy.")
        return NotImplemented


class _Loader(pickle.Unpickler):
    named: dict[tuple[str, str], Any]

    def find_class(self, module: str, name: str) -> Any:
        return self.named.get((module, name)) or super().find_class(module, name)


def _load(data: bytes, named: dict[tuple[str, str], Any]) -> Any:
    loader = _Loader(BytesIO(data))
    loader.named = named
    return loader.load()


def _copier(value: Value) -> Callable[[], Value]:
    """What makes copies of `value` as it is now. Where pickle can, it is far quicker than `deepcopy`."""
    try:
        (saver := _Saver(buffer := BytesIO())).dump(value)
        data = buffer.getvalue()
        if not saver.named:
            return partial(pickle.loads, data)
        _load(data, saver.named)  # Some objects can be saved and yet not loaded.
        return partial(_load, data, saver.named)
    except Exception:
        return partial(deepcopy, deepcopy(value))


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
            except Exception as error:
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
