"""What a store holds and returns, and the namespaces that group it."""

from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any, Final, NoReturn

from wireloop.checkpoint.codec import register_codec

Namespace = tuple[str, ...]
Value = dict[str, Any]

Entry = tuple[Any, ...]
"""An item as a back end keeps it: namespace, key, value, the two times, packed vectors, and what it adds."""
VALUE: Final = 2
CREATED: Final = 3
VECTORS: Final = 5

NO_LIMIT: Final = 2**62


class InvalidNamespaceError(ValueError):
    """A namespace is not a tuple of non-empty strings without dots."""


class _Time:
    """A time that a store gives in Unix seconds, and that becomes a datetime only if someone reads it."""

    def __init__(self, slot: str) -> None:
        self._slot = slot

    def __get__(self, item: "Item | None", _: type) -> datetime:
        if item is None:
            return self  # type: ignore[return-value]
        time = getattr(item, self._slot)
        return datetime.fromtimestamp(time, UTC) if type(time) is float else time

    def __set__(self, item: "Item", time: datetime) -> None:
        setattr(item, self._slot, time)


class Item:
    """A stored value, with its place and times. It is the caller's copy: changing it changes no store."""

    __slots__ = ("_created", "_updated", "key", "namespace", "value")

    created_at = _Time("_created")
    updated_at = _Time("_updated")

    def __init__(
        self, namespace: Namespace, key: str, value: Value, created_at: datetime, updated_at: datetime
    ) -> None:
        self.namespace = namespace
        self.key = key
        self.value = value
        self._created = created_at
        self._updated = updated_at

    def dict(self) -> Value:
        """The item as plain data, with its times as ISO text."""
        return {
            "namespace": list(self.namespace),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Item) and Item.dict(self) == Item.dict(other)

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def __repr__(self) -> str:
        return "Item(" + ", ".join(f"{name}={field!r}" for name, field in self.dict().items()) + ")"


class SearchItem(Item):
    """An item that a search found. `score` is its cosine similarity to the query, if there was one."""

    __slots__ = ("score",)

    def __init__(
        self,
        namespace: Namespace,
        key: str,
        value: Value,
        created_at: datetime,
        updated_at: datetime,
        score: float | None = None,
    ) -> None:
        super().__init__(namespace, key, value, created_at, updated_at)
        self.score = score

    def dict(self) -> Value:
        return {**super().dict(), "score": self.score}


# A node may keep what it has found in the state.
_PARTS = "namespace", "key", "value", "created_at", "updated_at"
register_codec(Item, attrgetter(*_PARTS), lambda parts: Item(*parts))
register_codec(SearchItem, attrgetter(*_PARTS, "score"), lambda parts: SearchItem(*parts))

blank = object.__new__
"""Makes an item for a built-in store to fill in. Calling `__init__` would double the cost of a `get`."""


def check_namespace(namespace: Any) -> Namespace:
    """Give a namespace, or a prefix of one, as a tuple; refuse anything that is neither."""
    try:
        return _check_labels(namespace)
    except TypeError:  # It cannot be hashed, so it cannot be looked up in the cache.
        return _check_labels.__wrapped__(namespace)


def check_home(namespace: Any) -> Namespace:
    """As `check_namespace`, for the one that an item is put in."""
    return check_namespace(namespace) or _refuse_empty()


def _refuse_empty() -> NoReturn:
    raise InvalidNamespaceError("An item's namespace cannot be empty; give one such as ('memories',).")


@lru_cache(maxsize=4096)
def _check_labels(namespace: Any) -> Namespace:
    if not isinstance(namespace, tuple | list):
        raise InvalidNamespaceError(
            f"A namespace is a tuple of strings, not {namespace!r}. One label needs a comma: ('memories',)."
        )
    for label in namespace:
        if not isinstance(label, str) or not label or "." in label:
            raise InvalidNamespaceError(
                f"The namespace {namespace!r} has the label {label!r}. "
                "Labels must be strings, and cannot be empty or contain periods."
            )
    return tuple(namespace)
