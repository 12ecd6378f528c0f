"""Knows the objects inside the values that a run has stored, and which of those values have one in common.

So a change in place is stored for every value that contains the object, at the cost of looking at what the
node had in hand; and a resume makes one object again of the copies that the journal has.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from itertools import repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import SET
from wireloop.checkpoint.codec import ATOMS
from wireloop.dataflow.anatomy import OPAQUE, SEALED, TUPLE, Anatomy, Step, anatomy_of
from wireloop.dataflow.origins import in_stretches, one_by_one
from wireloop.dataflow.walk import reach

if TYPE_CHECKING:
    from wireloop.dataflow.changes import Changes

NUMBERS_USED = "~shared"
Marks = int | str | list[Any] | None
"""Where a value has shared objects: its own number, if it is one; or `[number, steps, marks of each]`.

An object that a nested run was given has its name for a number, and no marks inside; see `origins`.
"""

_WORTH_SEALING = 16
_users = attrgetter("users")


class Part:
    """An object that can change, or that has such a one inside, as it was when last looked at."""

    __slots__ = ("anatomy", "contents", "inner", "looked", "number", "users", "uses", "value")

    def __init__(self, value: Any, anatomy: Anatomy, contents: list[Any], looked: int) -> None:
        self.value, self.anatomy, self.contents, self.looked = value, anatomy, contents, looked
        self.inner: Mapping[Step, Part] = _NO_PARTS
        self.users: dict[Part | Root, int] = {}
        """Those that have it as a member or as their value, and how often."""
        self.uses = 0
        self.number: int | str | None = None
        """Once it has been in two places."""

    def marks(self, names: Mapping[str, Any]) -> Marks:
        inner = None if type(self.number) is str else self.inner_marks(names)
        return [self.number, *inner[1:]] if inner else self.number

    def inner_marks(self, names: Mapping[str, Any]) -> list[Any] | None:
        steps, found = [], []
        for step, part in self.inner.items():
            if (marks := part.marks(names) if part.inner else part.number) is not None:
                steps.append(step)
                found.append(marks)
        if names and len(steps) > 1:
            steps, found = in_stretches(steps, found, names)
        return [None, steps, found] if steps else None


_NO_PARTS: Mapping[Step, Part] = {}


class Root:
    """A value that is stored under a key, or at a position of the list that is."""

    __slots__ = ("key", "part", "position", "stored_in", "tree", "value")
    users = ()

    def __init__(self, key: str, value: Any, position: int | None = None, tree: Any = None) -> None:
        self.key, self.value, self.position = key, value, position
        self.tree = tree
        """An item as it is stored, if that is known. Its next change then costs only the difference."""
        self.part: Part | None = None
        self.stored_in = -1

    @property
    def marks_key(self) -> str:
        return f"~same/{'' if self.position is None else self.position}/{self.key}"

    def marks(self, names: Mapping[str, Any]) -> Marks:
        return self.part.marks(names) if self.part else None


class Sharing:
    def __init__(self) -> None:
        self.round = 0
        """Goes up when nodes have run, and so any part may have changed."""
        self.parts: dict[int, Part] = {}
        self.due: list[Part] = []
        """Those to look at again, or to forget if nothing uses them."""
        self.has_work = False
        """Besides those."""
        self.given: Mapping[str, Any] = {}
        """By name, the objects that a nested run was given. They are looked after for as long as it lasts."""
        self.edited: list[str] = []
        """Those of them that have changed."""
        self._changed: list[Part] = []
        self._used_twice: list[Part] = []
        self._remarked: list[Part] = []
        """Those that are as they were stored, but may call for other marks."""
        self._sealed: list[Part] = []
        """Those that have been found sealed since the last commit."""
        self._sealed_in: dict[int, int] = {}
        """The id of each sealed value in a log, by those of its members. A stale entry only costs a look."""
        self._numbers_used = 0
        self._marked: set[str] = set()
        """The keys under which marks are stored."""
        self._to_mark: dict[str, Root | None] = {}
        self._loaded: dict[int | str, Any] = {}

    def add(self, root: Root) -> None:
        """The coming commit stores the root's value as it is now."""
        root.stored_in = self.round
        if (part := self.look(root.value)) is not None:
            root.part = part
            self._use(part, root)
        if self._numbers_used:
            self._to_mark[root.marks_key], self.has_work = root, True

    def pin(self, given: Mapping[str, Any]) -> None:
        self.given = given  # These references keep them from being sealed.
        for name, value in given.items():
            if (part := self.look(value)) is not None:
                part.number = name
                part.uses += 1

    def begin_marking(self, changes: Changes) -> None:
        """For a run whose objects are shared from the start."""
        self._numbers_used, changes.patches[NUMBERS_USED] = 1, [SET, 1]

    def look_at_the_given(self) -> None:
        self.round += 1
        for value in self.given.values():
            self.look(value)

    def drop(self, root: Root, keep_marks: bool = False) -> None:
        """With `keep_marks`, those of the key's next value cost only the difference."""
        if root.part is not None:
            self._release(root.part, root)
            root.part = None
            if self._numbers_used and not keep_marks:
                self._to_mark[root.marks_key] = None

    def look(self, value: Any) -> Part | None:
        """The part that `value` is, up to date."""
        try:
            return self._look(value)
        except RecursionError:  # Most likely it contains itself. The writer is to judge.
            part = self.parts.setdefault(id(value), Part(value, OPAQUE, [], self.round))
            part.anatomy, part.looked = OPAQUE, self.round
            self._note_change(part, OPAQUE.contents(value))
            return part

    def _look(self, value: Any) -> Part | None:
        if (part := self.parts.get(id(value))) is not None:
            if part.looked != self.round:
                self._look_again(part)
        elif (anatomy := anatomy_of(value)) is not None:
            if type(value) in (list, dict) and len(value) >= _WORTH_SEALING and _is_sealable(value):
                anatomy = SEALED
            if self._sealed_in and (owner := self.parts.get(self._sealed_in.pop(id(value), 0))) is not None:
                self.due.append(owner)
            part = Part(value, anatomy, contents := anatomy.contents(value), self.round)
            if contents and anatomy.has_members and not ATOMS.issuperset(map(type, contents)):
                self._find_inner(part, contents)
            if anatomy is TUPLE and not part.inner:
                return None
            if anatomy is SEALED:
                self._note_sealed(part)
            self.parts[id(value)] = part
        return part

    def _look_again(self, part: Part) -> None:
        if part.anatomy is SEALED:
            if SEALED.fits(part.value):
                self._note_sealed(part)
            else:
                self._unseal(part)
        anatomy, before = part.anatomy, part.contents
        contents = anatomy.contents(part.value)
        if len(contents) == len(before) and all(map(anatomy.same, contents, before)):
            for member in part.inner.values():
                # Most objects have members that are empty, and stay so.
                if member.looked != self.round and (
                    member.contents or type(member.value) not in (list, dict) or member.value
                ):
                    self._look_again(member)
        else:
            self._note_change(part, contents)
        part.looked = self.round

    def _note_change(self, part: Part, contents: list[Any]) -> None:
        self._find_inner(part, contents)
        part.contents = contents
        self._changed.append(part)
        self.has_work = True
        if type(part.number) is str:
            self.edited.append(part.number)

    def _note_sealed(self, part: Part) -> None:
        self._sealed.append(part)
        self.has_work = True

    def _index_sealed(self) -> None:
        """Nobody looks at a log's earlier items, so a member that a node takes out must lead back there."""
        for part in self._sealed:
            if part.anatomy is SEALED and _is_in_a_log(part):
                self._sealed_in.update(zip(SEALED.ids_inside(part.value), repeat(id(part.value))))
        self._sealed = []

    def _unseal(self, part: Part) -> None:
        if not SEALED.was(part.value, part.contents):
            self._changed.append(part)
        part.anatomy = anatomy_of(part.value) or SEALED
        part.contents = part.anatomy.contents(part.value)
        self._find_inner(part, part.contents)
        self._remarked.append(part)
        self.has_work = True

    def _find_inner(self, part: Part, contents: list[Any]) -> None:
        inner = {}
        for step, member in part.anatomy.members(part.value, contents):
            if type(member) not in ATOMS and (found := self._look(member)) is not None:
                inner[step] = found
        for found in part.inner.values():
            self._release(found, part)
        for found in inner.values():
            self._use(found, part)
        part.inner = inner

    def _use(self, part: Part, user: Part | Root) -> None:
        if part.uses:
            part.users[user] = part.users.get(user, 0) + 1
            if part.number is None:
                self._used_twice.append(part)
                self.has_work = True
        else:
            part.users[user] = 1
        part.uses += 1

    def _release(self, part: Part, user: Part | Root) -> None:
        if (count := part.users.pop(user)) > 1:
            part.users[user] = count - 1
        part.uses -= 1
        self.due.append(part)  # Whoever took it out may have changed it first.

    def see_to_those_due(self) -> None:
        due, parts = self.due, self.parts
        for part in due:  # It grows meanwhile.
            if part.uses:
                if part.looked != self.round:
                    self.look(part.value)
            elif parts.get(id(part.value)) is part:
                del parts[id(part.value)]
                for member in part.inner.values():
                    self._release(member, part)
        due.clear()

    def find_changed(self) -> list[Root]:
        """The roots that no longer are as they were stored. The caller stores or drops each."""
        self.see_to_those_due()
        if not self._changed:
            return []
        roots = [root for root in _roots_over(self._changed) if root.stored_in != self.round]
        self._changed = []
        for root in roots if self._numbers_used else ():
            self._to_mark[root.marks_key] = root
        return roots

    def store_marks(self, changes: Changes, spared: Container[Root] = ()) -> None:
        """Number the parts that have come to be shared, and store where each root has those."""
        if self.due:
            self.see_to_those_due()
        if self._sealed:
            self._index_sealed()
        twice = self._used_twice
        if twice and (shared := {part: None for part in twice if part.uses > 1 and part.number is None}):
            for part in shared:
                part.number = self._numbers_used
                self._numbers_used += 1
            changes.patches[NUMBERS_USED] = [SET, self._numbers_used]
            self._remarked += shared
        for found in _roots_over(self._remarked) if self._remarked and self._numbers_used else ():
            self._to_mark[found.marks_key] = found
        self._used_twice, self._remarked, self.has_work = [], [], False
        if self._to_mark:
            self.store_known_marks(changes, spared)

    def store_known_marks(self, changes: Changes, spared: Container[Root] = ()) -> None:
        for key, root in self._to_mark.items():
            if root in spared:
                continue
            if root is not None and (marks := root.marks(self.given)) is not None:
                changes.values[key] = marks
                self._marked.add(key)
            elif key in self._marked:
                changes.remove([key])
                self._marked.remove(key)
        self._to_mark = {}

    def let_go(self) -> None:
        """Break the cycles, so that the run's values are freed without a garbage collection."""
        for part in self.parts.values():
            part.users.clear()

    # Resuming

    def begin_loading(self, numbers_used: int, marked: Iterable[str]) -> None:
        self._numbers_used, self._marked = numbers_used, set(marked)

    def expect(self, given: Mapping[str, Any]) -> None:
        """These take the place of the stored copies that are marked with their names."""
        self.given, self._loaded = given, dict(given.items())

    def is_marked(self, root: Root) -> bool:
        return bool(self._marked) and root.marks_key in self._marked

    def load(self, root: Root, trees: Mapping[str, Any]) -> Any:
        """Give the root's value, which is new, the shared objects that earlier ones have. Returns it."""
        if self.is_marked(root):
            root.value = self.rejoined(root.value, trees[root.marks_key])
        self.add(root)
        return root.value

    def end_loading(self) -> None:
        for number, value in self._loaded.items():
            if id(value) in self.parts:
                self.parts[id(value)].number = number
        self._loaded, self._to_mark = {}, {}
        self._index_sealed()

    def rejoined(self, value: Any, marks: Any) -> Any:
        number, steps, inner = marks if type(marks) is list else (marks, [], [])
        if number in self._loaded:
            return self._loaded[number]
        if steps and (anatomy := anatomy_of(value)) is not None:
            members, rejoined = dict(anatomy.members(value, anatomy.contents(value))), {}
            for step, found in one_by_one(steps, inner):
                if step in members:  # A class may have been edited, or its codec may leave a field out.
                    rejoined[step] = self.rejoined(members[step], found)
            value = anatomy.with_members(value, rejoined)
        if type(number) is int:
            self._loaded[number] = value
        return value


def _roots_over(parts: Iterable[Part]) -> list[Root]:
    found: set[Any] = reach(parts, _users)
    return [user for user in found if type(user) is not Part]


def _is_in_a_log(user: Part | Root) -> bool:
    """In an accumulator or an `append_only` list. What a LIST port has gathered is looked at when used."""
    if isinstance(user, Root):
        return user.position is not None and not user.key.startswith("~")
    return any(map(_is_in_a_log, user.users))


def _is_sealable(value: Any) -> bool:
    """A flat one is compared more quickly as it is."""
    return not ATOMS.issuperset(map(type, value.values() if type(value) is dict else value)) and SEALED.fits(
        value
    )
