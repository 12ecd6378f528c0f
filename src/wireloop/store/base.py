"""What every store offers. One for another database needs only `batch` and `abatch`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from wireloop.store.filters import Filter
from wireloop.store.items import InvalidNamespaceError, Item, Namespace, SearchItem, check_home
from wireloop.store.operations import GetOp, ListNamespacesOp, MatchCondition, Op, PutOp, Result, SearchOp
from wireloop.store.similarity import Fields, IndexConfig
from wireloop.unsupported import refuse

__all__ = [
    "BaseStore",
    "GetOp",
    "IndexConfig",
    "InvalidNamespaceError",
    "Item",
    "ListNamespacesOp",
    "MatchCondition",
    "Op",
    "PutOp",
    "Result",
    "SearchItem",
    "SearchOp",
]


class BaseStore(ABC):
    """Dicts by namespace and key, shared by all threads."""

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """The `Result` of each operation. Reads see the store as it was before the batch's puts."""

    @abstractmethod
    async def abatch(self, ops: Iterable[Op]) -> list[Any]: ...

    def get(self, namespace: Namespace, key: str) -> Item | None:
        """The item, or None if there is none."""
        found: list[Item | None] = self.batch([GetOp(namespace, str(key))])
        return found[0]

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
        self.batch([_put(namespace, key, value, index, ttl)])

    def delete(self, namespace: Namespace, key: str) -> None:
        """Remove the item, if there is one."""
        self.batch([PutOp(namespace, str(key), None)])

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
        found: list[list[SearchItem]] = self.batch([SearchOp(namespace_prefix, filter, limit, offset, query)])
        return found[0]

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
        found: list[list[Namespace]] = self.batch([_listing(prefix, suffix, max_depth, limit, offset)])
        return found[0]

    async def aget(self, namespace: Namespace, key: str) -> Item | None:
        found: list[Item | None] = await self.abatch([GetOp(namespace, str(key))])
        return found[0]

    async def aput(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Fields = None,
        *,
        ttl: None = None,
    ) -> None:
        await self.abatch([_put(namespace, key, value, index, ttl)])

    async def adelete(self, namespace: Namespace, key: str) -> None:
        await self.abatch([PutOp(namespace, str(key), None)])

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
        op = SearchOp(namespace_prefix, filter, limit, offset, query)
        found: list[list[SearchItem]] = await self.abatch([op])
        return found[0]

    async def alist_namespaces(self, **options: Any) -> list[Namespace]:
        """As `list_namespaces`, with the same options."""
        found: list[list[Namespace]] = await self.abatch([_listing(**options)])
        return found[0]


def _put(namespace: Namespace, key: str, value: Mapping[str, Any], index: Fields, ttl: None) -> PutOp:
    if ttl is not None:
        refuse("ttl=")
    return PutOp(check_home(namespace), str(key), value, index)


def _listing(
    prefix: Namespace | None = None,
    suffix: Namespace | None = None,
    max_depth: int | None = None,
    limit: int = 100,
    offset: int = 0,
) -> ListNamespacesOp:
    conditions = MatchCondition("prefix", prefix or ()), MatchCondition("suffix", suffix or ())
    return ListNamespacesOp(tuple(c for c in conditions if c.path), max_depth, limit, offset)
