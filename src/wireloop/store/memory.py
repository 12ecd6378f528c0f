"""A store that lasts as long as the process."""

from _thread import allocate_lock
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from wireloop.store.base import IndexConfig
from wireloop.store.entries import EntryStore
from wireloop.store.filters import Filter, compile_filter
from wireloop.store.items import CREATED_AT, PAYLOAD, Entry, Namespace, Value

_CONTAINERS = frozenset((dict, list, tuple, set))


class InMemoryStore(EntryStore):
    """Holds any object. Dicts, lists and sets are copied in and out; a search lists the oldest first."""

    blocking = False

    def __init__(self, *, index: IndexConfig | None = None, ttl: None = None) -> None:
        super().__init__(index=index, ttl=ttl)
        self._lock = allocate_lock()
        self._entries: dict[Namespace, dict[str, Entry]] = {}
        # For each prefix, the namespaces under it, so that a search never looks at other users' items.
        self._under: dict[Namespace, dict[Namespace, None]] = {}
        self._sorted_under: dict[Namespace, list[Namespace]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=allocate_lock())

    def _payload_of(self, value: Value) -> Any:
        """The copy, and the cheapest function that copies it again."""
        copy = dict.copy if _CONTAINERS.isdisjoint(map(type, value.values())) else _copy_containers
        return copy(value), copy

    def _value_of(self, payload: tuple[Value, Callable[[Value], Value]]) -> Value:
        return payload[1](payload[0])

    def _keep(self, namespace: Namespace, key: str, payload: Any, vectors: bytes | None) -> None:
        with self._lock:
            entries = self._entries.get(namespace) or self._open(namespace)
            if payload is None:
                entries.pop(key, None)
                if not entries:
                    self._close(namespace)
                return
            now = datetime.now(UTC)
            old = entries.get(key)
            entries[key] = (namespace, key, payload, old[CREATED_AT] if old else now, now, vectors)

    def _open(self, namespace: Namespace) -> dict[str, Entry]:
        for depth in range(len(namespace) + 1):
            self._under.setdefault(namespace[:depth], {})[namespace] = None
            self._sorted_under.pop(namespace[:depth], None)
        return self._entries.setdefault(namespace, {})

    def _close(self, namespace: Namespace) -> None:
        del self._entries[namespace]
        for depth in range(len(namespace) + 1):
            prefix = namespace[:depth]
            del self._under[prefix][namespace]
            self._sorted_under.pop(prefix, None)
            if not self._under[prefix]:
                del self._under[prefix]

    def _find(self, namespace: Namespace, key: str) -> Entry | None:
        entries = self._entries.get(namespace)
        return entries.get(key) if entries else None

    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> Iterable[Entry]:
        found: list[Entry] = []
        enough = None if filter else count
        with self._lock:
            for namespace in self._under.get(prefix, ()):
                found += islice(self._entries[namespace].values(), enough)
                if enough is not None and len(found) >= enough:
                    break
        if not filter:
            return found
        passes = compile_filter(filter)
        return (entry for entry in found if passes(entry[PAYLOAD][0]))

    def _namespaces(self, prefix: Namespace) -> list[Namespace]:
        with self._lock:
            if prefix not in self._sorted_under and prefix in self._under:
                self._sorted_under[prefix] = sorted(self._under[prefix])
            return self._sorted_under.get(prefix, [])

    def close(self) -> None:
        """Nothing is open, so the items stay."""


def _copy_containers(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return kind(map(_copy_containers, value)) if kind in _CONTAINERS else value
