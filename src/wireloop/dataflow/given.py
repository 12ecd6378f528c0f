"""The objects that a nested run was given, which its caller holds too.

A resume runs the calling node again, and that hands over the objects as they were at first. The run makes in
them the changes that it had made before, and goes on with them in place of the journal's copies.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import SET, patched
from wireloop.checkpoint.codec import thaw
from wireloop.checkpoint.diffing import revision
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.dataflow.anatomy import anatomy_of, are_alike, are_stored_alike
from wireloop.dataflow.held import Call, HeldChanges
from wireloop.dataflow.keys import Sections, key, parts_of
from wireloop.dataflow.origins import first_tree, in_stretches, members, name_in, named
from wireloop.dataflow.sharing import Marks, Part, Root
from wireloop.errors import JournalError

if TYPE_CHECKING:
    from wireloop.dataflow.changes import Changes
    from wireloop.dataflow.run import FlowRun
    from wireloop.dataflow.sharing import Sharing

_TWICE = "~given"
_EDITS = "~given/"


class Edit(Root):
    """A given object that has changed. It is stored as the patch to its `tree`, the one that it had first.

    A change that cannot be stored is None. It stops no run, since no stored value need have the object.
    """

    __slots__ = ()

    def marks(self, names: Mapping[str, Any]) -> Marks:
        return self.part.inner_marks(names) if self.part else None

    def store(self, changes: Changes) -> None:
        try:
            changes.values[self.key] = revision(self.tree, self.value, self.key, None)
        except UnstorableValueError:
            changes.values[self.key] = None


class Given:
    def __init__(self, run: FlowRun, sharing: Sharing) -> None:
        self._run, self._sharing = run, sharing
        self._trees: Mapping[str, Any] = {}
        """With those of the inputs."""
        self._edits: dict[str, Edit] = {}
        self._spared: list[str] = []
        self._copies: set[int] = set()
        """Those that stand in for an object which the caller has not given again."""

    # A new run

    def begin(self, changes: Changes) -> None:
        """Call this before the first commit, and `note_stored` after it."""
        inputs = self._run.plan.storable_inputs(self._run.inputs)
        self._sharing.pin(objects := named(inputs))
        if not objects:
            return
        self._sharing.begin_marking(changes)
        parts = self._sharing.parts
        twice = {
            name: marks
            for name, value in inputs.items()
            if id(value) in parts and (marks := self._repeats(parts[id(value)], key(name)))
        }
        if twice:
            changes.patches[_TWICE] = [SET, [[*pair] for pair in twice.items()]]

    def _repeats(self, part: Part, place: str) -> Marks:
        """Where the inputs have an object for the second time. A caller's journal may make two of it."""
        if part.number != place:
            return part.number
        steps, found = [], []
        for step, member in part.inner.items():
            if marks := self._repeats(member, name_in(place, step)):
                steps.append(step)
                found.append(marks)
        return [None, *in_stretches(steps, found, self._sharing.given)] if steps else None

    def note_stored(self, trees: Mapping[str, Any]) -> None:
        self._trees = trees

    def store_new_edits(self, changes: Changes) -> None:
        """Give a key to each object that has changed for the first time."""
        for name in self._sharing.edited:
            if name not in self._edits:
                self._sharing.add(edit := self._edit(name))
                edit.store(changes)
        self._sharing.edited.clear()

    def spare_edits(self) -> None:
        """Those since the last commit are a halting node's, which will make them again."""
        self._spared += self._sharing.edited
        self._sharing.edited.clear()

    def _edit(self, name: str) -> Edit:
        edit = Edit(_EDITS + name, self._sharing.given[name], None, first_tree(self._trees, name))
        self._edits[name] = edit
        return edit

    # A resumed one

    def rejoin(self, trees: Mapping[str, Any], sections: Sections) -> None:
        """Call this before anything else is loaded."""
        sharing, given, self._trees = self._sharing, self._run.inputs, trees
        first = _first_inputs(trees)
        inputs = {name: self._joined(copy, given.get(name), key(name)) for name, copy in first.items()}
        sharing.expect(objects := named(inputs))
        if _TWICE in trees:
            inputs |= {name: sharing.rejoined(inputs[name], marks) for name, marks in trees[_TWICE]}
            sharing.expect(objects := named(inputs))
        edits = [
            self._edit(name) for path, _ in sections.get("~given", ()) if (name := key(*path)) in objects
        ]
        for edit in edits:
            if (patch := thaw(trees[edit.key], edit.key)) is None:
                self._warn(edit.key.removeprefix(_EDITS), "The change could not be stored, and is lost.")
            else:
                content = thaw(patched(edit.tree, patch), edit.key)
                self._refill(edit, sharing.rejoined(content, trees.get(edit.marks_key)))
        sharing.pin(objects)
        for edit in edits:
            sharing.add(edit)

    def _joined(self, copy: Any, given: Any, name: str) -> Any:
        """`given` if it is as it was the first time; or else `copy`, with those of its members that are."""
        if (anatomy := anatomy_of(copy)) is None:
            return copy
        if (are_stored_alike if anatomy.has_members else are_alike)(copy, given):
            return given
        # The caller may have kept this run's changes, which may have moved a member's twin to its place.
        has_moved = _EDITS + name in self._trees and not are_alike(copy, given)
        theirs = dict(members(given)) if type(given) is type(copy) and not has_moved else {}
        joined = {step: self._joined(it, theirs.get(step), name_in(name, step)) for step, it in members(copy)}
        if are_stored_alike(copy := anatomy.with_members(copy, joined), given):
            return given  # It has a set that came in another order.
        self._copies.add(id(copy))
        return copy

    def _refill(self, edit: Edit, content: Any) -> None:
        anatomy = anatomy_of(edit.value)
        if anatomy is None or not anatomy.refill(edit.value, content):
            what = self._describe(edit.key.removeprefix(_EDITS))
            raise JournalError(
                f"Thread {self._run.thread_id!r} cannot go on from here: {what}, "
                f"and that change cannot be made again in this {type(edit.value).__name__}. "
                "Have the calling node give the graph a copy, and start a new thread."
            )

    # The end

    def hand_back(self, has_halted: bool) -> None:
        """Tell the graphs around this one what it has changed. A dataflow graph looks for itself."""
        sharing = self._sharing
        task: Any = self._run.parent
        if not sharing.given or task is None or not (self._copies or task.run.stored_values()):
            return
        if has_halted:  # No commit has looked at what the last firings did.
            sharing.look_at_the_given()
        edited = {id(sharing.given[name]): name for name in (*self._edits, *self._spared, *sharing.edited)}
        for apart in edited.keys() & self._copies:
            self._warn(edited[apart], "On resuming, the node gave it another value, which is left as it is.")
        if not edited:
            return
        given = sharing.given
        call = Call({*map(id, given.values())}, {*edited}, partial(_at_first, self._trees, given))
        while task is not None and (values := task.run.stored_values()):
            with task.run.writer.lock:
                held = task.run.writer.hold_back(HeldChanges, values).add(task.key, call)
            if held and task.run.parent is not None:
                self._warn(
                    min(edited[it] for it in held),
                    "The graph that has this node is nested too, and stores values, not objects: if it "
                    "is resumed, the change reaches its own caller only through what it returns.",
                )
            task = task.run.parent

    def _describe(self, name: str) -> str:
        assert self._run.parent is not None
        caller, input_name = self._run.parent.name, parts_of(name)[0]
        return f"the graph that node {caller!r} runs has changed its input {input_name!r} in place"

    def _warn(self, name: str, consequence: str) -> None:
        what = self._describe(name)
        (self._run.outermost or self._run).warn("not_shared", f"T{what[1:]}. {consequence}")


def _first_inputs(trees: Mapping[str, Any]) -> dict[str, Any]:
    stored = [stored_key for stored_key in trees if stored_key.startswith("inputs/")]
    return {parts_of(stored_key)[1]: thaw(trees[stored_key], stored_key) for stored_key in stored}


def _at_first(trees: Mapping[str, Any], given: Mapping[str, Any]) -> dict[int, Any]:
    return {id(given[name]): copy for name, copy in named(_first_inputs(trees)).items() if name in given}
