"""The stored results of a `FireList`'s children, so that a resume repeats only the one that was in flight."""

from __future__ import annotations

from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import thaw
from wireloop.dataflow.keys import Sections, key
from wireloop.kernel.caching import Unkeyable, fingerprint

if TYPE_CHECKING:
    from wireloop.dataflow.node import FireSpec


class Children:
    """What is stored of the children whose parent has yet to finish."""

    def __init__(self) -> None:
        self.stored: dict[str, dict[int, list[Any]]] = {}
        """By parent and position, each child's `signature` and result."""

    def load(self, sections: Sections) -> None:
        for (node_id, position), entry in sections.get("~child", ()):
            self.stored.setdefault(node_id, {})[int(position)] = thaw(entry, key("~child", node_id, position))

    def take(self, node_id: str, position: int, signed: str | None) -> Any:
        """The result of an earlier run's child, if it had the same spec. A retry runs the child again."""
        entry = self.stored.get(node_id, {}).get(position)
        if not entry or entry[0] != signed:
            return None
        self.stored[node_id][position] = []
        return entry[1]

    def add(self, node_id: str, position: int) -> str:
        """Note that a child is being stored, and return its key."""
        self.stored.setdefault(node_id, {})[position] = []
        return key("~child", node_id, str(position))

    def drop(self, node_id: str) -> list[str]:
        """Forget a parent's children, and return their keys."""
        return [key("~child", node_id, str(position)) for position in self.stored.pop(node_id, ())]


def signature(spec: FireSpec) -> str | None:
    """Tells whether a resumed parent asks for the same child. None if that cannot be told."""
    try:
        asked = fingerprint((spec.node_type, dict(spec.inputs), dict(spec.config)), {})
    except Unkeyable:
        return None
    return blake2b(asked, digest_size=16).hexdigest()
