"""Turns the writes of a step into the changes that they make to the state."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from wireloop.errors import InvalidUpdateError
from wireloop.graph.layout import Channel, Kind, Layout, Values, View
from wireloop.graph.schema import is_model
from wireloop.lazy import loaded
from wireloop.types import Overwrite, overwritten

if TYPE_CHECKING:
    from wireloop.graph.run import StepRun

Write = tuple[str, Any]

_ABSENT: Any = object()
ANY_WRITE = object()
_CONTAINERS = frozenset({list, dict, set})
_NESTING = 3
_SHORT = 16  # A dict of fewer items is quicker to loop over than to scan first.
_OURS = (operator.add, operator.or_)


class Changes(dict[str, Any]):
    """The new value of each key that was written, and what spares the journal a comparison."""

    __slots__ = ("appended", "merged")

    appended: list[str]
    """The lists that only grew at their end."""
    merged: Mapping[str, Collection[Any]] | None
    """The dicts in which only these keys were set."""


class Reducers:
    """How each key of a layout takes its writes."""

    def __init__(self, layout: Layout, state: View) -> None:
        self.layout = layout
        self.channels = layout.channels
        self.plain = self._keys(Kind.PLAIN, Kind.EPHEMERAL, Kind.UNTRACKED)
        """The keys that a write simply replaces."""
        self.transient = self._keys(Kind.EPHEMERAL, Kind.TOPIC)
        """The keys that are absent again after a step that does not write them."""
        self.transient -= {key for key, channel in self.channels.items() if channel.accumulate}
        self.untracked = self._keys(Kind.UNTRACKED)
        self.conversations: dict[str, Any] = {
            key: channel.reducer
            for key, channel in self.channels.items()
            if hasattr(channel.reducer, "merger")
        }
        """The keys that `add_messages` reduces."""
        self.every_key = frozenset(() if layout.root else self.channels)
        self.known_keys = self.every_key.difference(self.conversations)
        """A dict with only these keys is a node's writes as it stands."""
        self.plain_keys = self.known_keys & self.plain
        """One with only these is its changes too."""
        self.model: Any = state.schema if is_model(state.schema) else None
        """The state schema, if it validates."""
        others = {
            key: channel.reducer
            for key, channel in self.channels.items()
            if channel.reducer is not None and key not in self.conversations
        }
        self._joined = {key: _joined_types(reducer, False) for key, reducer in others.items()}
        self._joined_in_a_copy = {key: _joined_types(reducer, True) for key, reducer in others.items()}
        """For a step whose reducers would be given copies anyway, so that working in place is no gain."""
        self._added = frozenset(key for key, types in self._joined.items() if list in types)
        self.are_ours = self.model is None and all(reducer in _OURS for reducer in others.values())
        """Applying a write runs none of the user's code, which might change it in place."""
        self._state = state
        self._blank_state: Values = dict.fromkeys(self.channels)
        self._position = {key: position for position, key in enumerate(self.channels)}.__getitem__

    def fold(self, run: StepRun, results: Iterable[Iterable[Write]], preview: bool = False) -> Changes:
        """What the writes of `results` would change. A `preview` shields the values from the reducers."""
        changes, plain = Changes(), self.plain
        changes.appended, changes.merged = [], None
        reduced: dict[str, list[Any]] = {}
        for writes in results:
            for key, write in writes:
                if key in reduced:
                    reduced[key].append(write)
                elif key not in plain:
                    reduced[key] = [write]
                elif key in changes and self.channels[key].guard:
                    raise _conflict(run, key)
                else:
                    changes[key] = write.value if type(write) is Overwrite else write
        for key, group in reduced.items():
            if key in self._added and (joined := _joined(run.values.get(key), group)) is not None:
                changes[key] = joined
                changes.appended.append(key)
            elif (channel := self.channels[key]).reducer is None:
                self._publish(run, key, group, channel, changes)
            else:
                self._reduce(run, key, group, channel.reducer, changes, preview)
        return changes

    def applied(self, values: Values, changes: Values) -> Values:
        """The state after a step that makes `changes`. `values` stays as it is."""
        after = {**values, **changes}
        for key in self.transient:
            if key not in changes:
                after.pop(key, None)
        return after if after.keys() == values.keys() else self.ordered(after)

    def ordered(self, values: Values) -> Values:
        """A copy of `values` in declaration order, so that a node's input can be a plain copy of that."""
        if len(values) == len(self._blank_state):
            return self._blank_state | values
        return {key: values[key] for key in sorted(values, key=self._position)}

    def validate(self, run: StepRun, changes: Values) -> None:
        """Raise if the state's model refuses a key that was just written. Others may be yet to come."""
        try:
            if changes:
                self._state.read_at(run.values, 1)
        except ValueError as error:
            for problem in getattr(error, "errors", list)():
                if problem["loc"] and problem["loc"][0] in changes:
                    run.rejected = error, problem["loc"][0], ANY_WRITE
                    raise

    def stamped(self, key: str, write: Any) -> Any:
        """A write to a conversation, with the ids that its messages keep from now on."""
        stamp = self.conversations[key].stamp
        replaces, value = overwritten(write)
        if not replaces:
            return stamp(write)
        return Overwrite(stamp(value)) if isinstance(write, Overwrite) else {"__overwrite__": stamp(value)}

    def _keys(self, *kinds: Kind) -> frozenset[str]:
        return frozenset(key for key, channel in self.channels.items() if channel.kind in kinds)

    def _publish(self, run: StepRun, key: str, group: list[Any], topic: Channel, changes: Changes) -> None:
        earlier = run.values.get(key) if topic.accumulate else None
        items = [item for write in group for item in (write if isinstance(write, list) else (write,))]
        if earlier:
            changes[key] = earlier + items
            changes.appended.append(key)
        elif items:
            changes[key] = items

    def _reduce(
        self,
        run: StepRun,
        key: str,
        group: list[Any],
        reducer: Callable[[Any, Any], Any],
        changes: Changes,
        preview: bool,
    ) -> None:
        value = run.values.get(key, _ABSENT)
        shields = preview or run.journal is not None
        joined = (self._joined_in_a_copy if shields else self._joined).get(key, ())
        if (replacement := _replacement(key, group)) is not _ABSENT:
            changes[key] = replacement
        elif type(value) in joined and {*map(type, group)} == {type(value)}:
            _join(key, value, group, changes)
        elif value is _ABSENT:
            changes[key] = _call_in_turn(run, key, reducer, group[0], group[1:])
        elif key in self.conversations:
            self._converse(run, key, value, group, changes)
        else:
            if shields and reducer is not operator.add:
                value = _shielded(run, value, preview)
            changes[key] = _call_in_turn(run, key, reducer, value, group)

    def _converse(self, run: StepRun, key: str, messages: Any, group: list[Any], changes: Changes) -> None:
        merge = run.merger(key)
        try:
            changes[key], kept = merge(messages, *group)
        except Exception:
            _call_in_turn(
                run, key, lambda left, write: merge(left, write)[0], messages, group
            )  # To name the write.
            raise
        if type(messages) is list and kept >= len(messages):
            changes.appended.append(key)


def _joined_types(reducer: Callable[[Any, Any], Any], in_place: bool) -> Collection[type]:
    """The types of value that `reducer` is known only to join with writes of the same type."""
    if reducer is operator.add:
        return list, str
    return (dict, set) if reducer is operator.or_ else loaded("graph.idioms").joined_types(reducer, in_place)


def _join(key: str, value: Any, writes: list[Any], changes: Changes) -> None:
    """Join `writes`, which have the type of `value`, to it in one copy."""
    if type(value) is list:
        changes[key] = _joined(value, writes)
        changes.appended.append(key)
    elif type(value) is dict:
        written = {name: item for write in writes for name, item in write.items()}
        changes[key] = value | written
        changes.merged = {**(changes.merged or {}), key: written.keys()}
    else:
        changes[key] = value.union(*writes) if type(value) is set else value + "".join(writes)


def _joined(items: Any, writes: list[Any]) -> list[Any] | None:
    """The sum of lists in one copy, where adding them in turn would take quadratic time. Else None."""
    if type(items) is not list:
        return None
    added: list[Any] = []
    for write in writes:
        if type(write) is not list:
            return None
        added += write
    return items + added


def _conflict(run: StepRun, key: str) -> InvalidUpdateError:
    writers = {repr(task.name): None for task in run.tasks for written, _ in task.writes if written == key}
    source = f" It was written by {', '.join(writers):.200}." if writers else ""
    return InvalidUpdateError(
        f"At key '{key}': Can receive only one value per step.{source} To combine several, annotate the key "
        "with a reducer, as in Annotated[list, operator.add]."
    )


def _replacement(key: str, writes: list[Any]) -> Any:
    found = _ABSENT
    for write in writes:
        replaces, value = overwritten(write)
        if replaces and found is not _ABSENT:
            raise InvalidUpdateError(f"At key '{key}': Can receive only one Overwrite value per super-step.")
        if replaces:
            found = value
    return found


def _call_in_turn(
    run: StepRun, key: str, reducer: Callable[[Any, Any], Any], value: Any, writes: list[Any]
) -> Any:
    for write in writes:
        try:
            value = reducer(value, write)
        except Exception as error:
            error.add_note(f"Raised by the reducer of the key '{key}', given {write!r:.200}.")
            run.rejected = error, key, write
            raise
    return value


def _shielded(run: StepRun, value: Any, preview: bool) -> Any:
    """What to hand a reducer that may work in place, in a step that may fail, pause or be folded again."""
    if type(value) in _CONTAINERS:
        folded_once = run.journal is None and len(run.tasks) < 2
        return _copied(value, 0 if folded_once else _NESTING)
    if not preview:
        return value
    from copy import copy

    try:
        return copy(value)
    except TypeError:  # A lock or a connection, say.
        return value


def _copied(container: Any, depth: int) -> Any:
    """A copy, and of the containers in a dict too, for `left.setdefault(key, []).extend(items)`."""
    copy = container.copy()
    if not depth or type(copy) is not dict:
        return copy
    if len(copy) < _SHORT or not _CONTAINERS.isdisjoint(map(type, copy.values())):
        for key, it in container.items():
            if type(it) in _CONTAINERS:
                copy[key] = _copied(it, depth - 1) if type(it) is dict else it.copy()
    return copy
