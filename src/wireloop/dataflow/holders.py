"""Stores each value on the wires once. Whatever holds it, such as a port, stores only its key."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import DELETE, SET
from wireloop.checkpoint.codec import ATOMS, SCALARS
from wireloop.dataflow.keys import LOST

if TYPE_CHECKING:
    from wireloop.checkpoint.writer import Writer
    from wireloop.dataflow.changes import Changes


class Home:
    """The key under which a value is stored."""

    __slots__ = ("holders", "key", "value")

    def __init__(self, key: str, value: Any) -> None:
        self.key, self.value = key, value
        self.holders: dict[str, None] = {}
        """All that have been pointed at it. Some may have moved on."""


class Holders:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.stored: dict[str, Any] = {}
        """What each holder has in the journal: a scalar, `LOST` or a `Home`."""
        self.homes: dict[str, Home] = {}
        self._by_identity: dict[int, Home] = {}
        self.vacated: list[Home] = []
        """Those whose key no longer has their value, and whose holders are yet to be told."""

    def hold(self, holder: str, value: Any) -> None:
        if type(value) in SCALARS:
            self.stored[holder], self._changes.patches[holder] = value, [SET, value]
            return
        home = self._by_identity.get(id(value))
        if home is None:
            self._changes.values[copy := f"~copy/{holder[1:]}"] = value
            self.house(copy, value)
            home = self.homes[copy]
        earlier, self.stored[holder] = self.stored.get(holder), home
        home.holders[holder] = None
        if type(earlier) is not Home or earlier.key != home.key:  # A loop reuses its keys.
            self._changes.patches[holder] = [SET, home.key]

    def mark(self, holder: str, text: str = LOST) -> None:
        """Have the holder say that its value is lost, or give a key that no other holder shares."""
        if self.stored.get(holder) != text:
            self.stored[holder], self._changes.patches[holder] = text, [SET, text]

    def empty(self, holder: str) -> None:
        del self.stored[holder]
        self._changes.patches[holder] = [DELETE]

    def house(self, key: str, value: Any) -> None:
        """Note that the next commit stores `value` under `key`. One that has a home already keeps that."""
        if key in self.homes and self.homes[key].value is not value:
            self.vacate(key)
        if type(value) not in SCALARS and id(value) not in self._by_identity:
            self._by_identity[id(value)] = self.homes.get(key) or self.homes.setdefault(key, Home(key, value))

    def vacate(self, key: str) -> None:
        home = self.homes.pop(key)
        if self._by_identity.get(id(home.value)) is home:
            del self._by_identity[id(home.value)]
        if home.holders:
            self.vacated.append(home)

    def find_changed(self, values: Iterable[Any], writer: Writer) -> list[int]:
        """The ids of those `values` that differ from what is stored. Their holders will get them anew."""
        changed = []
        for value in values:
            home = None if type(value) in ATOMS else self._by_identity.get(id(value))
            if home is not None and not writer.holds(home.key, value):
                self.vacate(home.key)
                changed.append(id(value))
        return changed

    def rehouse(self) -> None:
        """Find the vacated values that are still held another key. Call it once all holders are current."""
        for home in self.vacated:  # A copy may take the key of an earlier one, which then joins the list.
            for holder in home.holders:
                if self.stored.get(holder) is home:
                    self.hold(holder, home.value)
        self.vacated.clear()

    def load(self, holder: str, key: str, value: Any) -> None:
        home = self.stored[holder] = self.homes.setdefault(key, Home(key, value))
        self._by_identity.setdefault(id(value), home)
        home.holders[holder] = None
