"""What the kernel asks of a cache."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

Value = TypeVar("Value")
Namespace = tuple[str, ...]
FullKey = tuple[Namespace, str]


class BaseCache(ABC, Generic[Value]):
    """A thread-safe map that hands out copies. Each node's entries share a namespace."""

    @abstractmethod
    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Value]:
        """The entries among `keys` that exist and have not expired."""

    @abstractmethod
    def set(self, pairs: Mapping[FullKey, tuple[Value, float | None]]) -> None:
        """Store each value, for that many seconds or for ever."""

    @abstractmethod
    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Drop the entries of those namespaces, or all."""

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Value]:
        return self.get(keys)

    async def aset(self, pairs: Mapping[FullKey, tuple[Value, float | None]]) -> None:
        self.set(pairs)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self.clear(namespaces)
