"""Stores each value on the wires once. Whatever holds it, such as a port, stores only its key."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import SET
from wireloop.checkpoint.codec import SCALARS
from wireloop.dataflow.changes import DELETED
from wireloop.dataflow.keys import LOST
from wireloop.dataflow.sharing import Root

if TYPE_CHECKING:
    from wireloop.dataflow.changes import Changes
    from wireloop.dataflow.sharing import Sharing


class Home(Root):
    """The key under which a value is stored, for as long as something holds that value."""

    __slots__ = ("holders",)
    holders: dict[str, None]


class Holders:
    def __init__(self, changes: Changes, sharing: Sharing) -> None:
        self._changes, self._sharing = changes, sharing
        self.stored: dict[str, Any] = {}
        """What each holder has in the journal: a scalar, a text of `mark`, or a `Home`."""
        self.homes: dict[str, Home] = {}
        self._by_identity: dict[int, Home] = {}
        self.offered: list[tuple[str, Any]] = []
        """The keys and values that the coming commit stores in any case."""
        self.fresh: dict[int, str] = {}
        """The same keys by their values' ids, while that commit is put together."""
        self.left: list[Home] = []
        """Those that have lost a holder, or their key."""

    def take_offers(self) -> None:
        """A value that has a home already keeps that, unless it turns out to have changed."""
        offered, self.offered, parts = self.offered, [], self._sharing.parts
        for key, value in offered:
            if key in self.homes:
                self.vacate(self.homes[key])
            self.fresh[id(value)] = key
            if id(value) in parts:
                self._sharing.due.append(parts[id(value)])

    def hold(self, holder: str, value: Any) -> None:
        stored = self.stored
        earlier = stored.get(holder, stored)
        if type(value) in SCALARS:
            if earlier is value:
                return
            stored[holder], self._changes.patches[holder] = value, [SET, value]
        else:
            home = self._by_identity.get(id(value)) or self._house(holder, value)
            if earlier is home:
                return
            stored[holder], home.holders[holder] = home, None
            if type(earlier) is not Home or earlier.key != home.key:  # A loop reuses its keys.
                self._changes.patches[holder] = [SET, home.key]
        if type(earlier) is Home:
            self._leave(earlier, holder)

    def mark(self, holder: str, text: str = LOST) -> None:
        """Have the holder say that its value is lost, or give a key that no other holder shares."""
        if (earlier := self.stored.get(holder)) != text:
            self.stored[holder], self._changes.patches[holder] = text, [SET, text]
            if type(earlier) is Home:
                self._leave(earlier, holder)

    def empty(self, holder: str) -> None:
        self._changes.patches[holder] = DELETED
        if type(earlier := self.stored.pop(holder)) is Home:
            self._leave(earlier, holder)

    def _leave(self, home: Home, holder: str) -> None:
        del home.holders[holder]
        if not home.holders:
            self.left.append(home)

    def _house(self, holder: str, value: Any) -> Home:
        if (key := self.fresh.get(id(value))) is None:
            self._changes.values[key := f"~copy/{holder[1:]}"] = value
            if key in self.homes:
                self.vacate(self.homes[key])
        home = self.homes[key] = self._by_identity[id(value)] = Home(key, value)
        home.holders = {}
        self._sharing.add(home)
        return home

    def vacate(self, home: Home) -> None:
        """Its key no longer has the value as it is. `rehouse` tells the holders."""
        if self.homes.get(home.key) is home:
            del self.homes[home.key]
            if self._by_identity.get(id(home.value)) is home:
                del self._by_identity[id(home.value)]
            self._sharing.drop(home, keep_marks=True)
            if home.holders:
                self.left.append(home)

    def rehouse(self) -> None:
        """Forget what nothing holds, and find vacated values another key. All holders must be current."""
        for home in self.left:  # A copy may take the key of an earlier one, which then joins the list.
            if not home.holders:
                self.vacate(home)
            elif self.homes.get(home.key) is not home:
                for holder in [*home.holders]:
                    self.hold(holder, home.value)
        self.left.clear()

    def load(self, holder: str, home: Home) -> None:
        if home.key not in self.homes:
            self.homes[home.key], home.holders = home, {}
            self._by_identity.setdefault(id(home.value), home)
        self.stored[holder], home.holders[holder] = home, None
