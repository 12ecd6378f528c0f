"""A store's calls as data: what `batch` takes."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from wireloop.store.items import Item, Namespace, SearchItem
from wireloop.store.similarity import Fields


class GetOp(NamedTuple):
    namespace: Namespace
    key: str


class SearchOp(NamedTuple):
    namespace_prefix: Namespace
    filter: Mapping[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None


class MatchCondition(NamedTuple):
    match_type: Literal["prefix", "suffix"]
    path: Namespace


class ListNamespacesOp(NamedTuple):
    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


class PutOp(NamedTuple):
    """A `value` of None deletes."""

    namespace: Namespace
    key: str
    value: Mapping[str, Any] | None
    index: Fields = None  # type: ignore[assignment]
    ttl: float | None = None


Op = GetOp | SearchOp | PutOp | ListNamespacesOp
Result = Item | list[Item] | list[SearchItem] | list[Namespace] | None
