"""Long-term memory that all threads share: `store.memory`, `store.sqlite` and `store.postgres`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wireloop.store.base import BaseStore

__all__ = ["import_items"]


def import_items(source: Any, target: "BaseStore") -> int:
    """Put every item of `source`, a store of LangGraph's or of ours, into `target`, and return how many.

    Items are embedded anew and take the present time, oldest first. One that `target` has already is kept.
    """
    from wireloop.store.items import NO_LIMIT

    items = sorted(source.search((), limit=NO_LIMIT), key=lambda item: item.updated_at)
    missing = [item for item in items if target.get(item.namespace, item.key) is None]
    for item in missing:
        target.put(item.namespace, item.key, item.value)
    return len(missing)
