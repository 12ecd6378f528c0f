"""What a graph's schemas say about its state, worked out once so that a step only copies and looks up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from wireloop.errors import InvalidUpdateError
from wireloop.graph.schema import ROOT, Channel, Kind, Schema, has_fields, is_model
from wireloop.unsupported import refuse_foreign

__all__ = ["ROOT", "Channel", "Kind", "Layout", "View"]

Values = dict[str, Any]
Writes = list[tuple[str, Any]]

_ABSENT: Any = object()


def merge_channels(channels: dict[str, Channel], schema: Schema) -> None:
    """Add the keys of `schema`. A key's first declaration stands; a later one may not contradict it."""
    for key, channel in schema.channels.items():
        first = channels.setdefault(key, channel)
        if first is not channel and channel.kind is not Kind.PLAIN and not first.agrees_with(channel):
            raise ValueError(
                f"Channel {key!r} already exists with a different type: {schema.name} declares it "
                f"{channel.describe()}, but an earlier schema declares it {first.describe()}. "
                "Annotate it the same way in both, or only in the state schema."
            )


class Layout:
    """Every key of a graph: the union of its state, input, output, node and router schemas."""

    def __init__(self, schemas: Iterable[Schema]) -> None:
        self.channels: dict[str, Channel] = {}
        self.managed: set[str] = set()
        for schema in schemas:
            merge_channels(self.channels, schema)
            self.managed.update(schema.managed)
        self.root = self.channels.keys() == {ROOT}
        self._initial = [(key, c.initial) for key, c in self.channels.items() if c.initial is not None]
        self._views: dict[Schema, View] = {}

    def initial(self) -> Values:
        """The values of a new thread; none is shared with another thread."""
        values = {}
        for key, make in self._initial:  # A comprehension would cost each call a frame.
            values[key] = make()
        return values

    def ordered(self, values: Mapping[str, Any]) -> Values:
        """`values` with its keys in declaration order."""
        return {key: values[key] for key in self.channels if key in values}

    def view(self, schema: Schema) -> View:
        if schema not in self._views:
            self._views[schema] = View(schema, self)
        return self._views[schema]

    def writes(self, update: Any) -> Writes:
        """The `(key, value)` pairs that a result or a command's update holds, unknown keys included."""
        if update is None:
            return []
        if self.root:
            return [(ROOT, update)]
        if isinstance(update, dict):
            return list(update.items())
        if isinstance(update, list | tuple) and all(map(_is_pair, update)):
            return list(update)
        refuse_foreign(update, "The update")
        if has_fields(type(update)):
            return _field_writes(update, self.channels)
        raise InvalidUpdateError(
            f"Expected dict, got {update!r:.200} ({type(update).__name__}). An update is a dict of state "
            "keys, an instance of a state schema, a Command, or None."
        )


class View:
    """The state as one schema sees it."""

    __slots__ = ("_layout", "builds", "keys", "managed", "read", "root", "schema")

    read: Callable[[Values], Any]
    """A node's input: a dict or an object of its own, or the one value of a state without fields."""

    def __init__(self, schema: Schema, layout: Layout) -> None:
        self.schema = schema.annotation
        self.keys = tuple(schema.channels)
        self.root = self.keys == (ROOT,)
        self.managed = schema.managed
        self.builds = schema.builds
        self._layout = layout
        sees_all = len(self.keys) == len(layout.channels) and self.keys == tuple(layout.channels)
        if self.builds:
            self.read = self._construct if sees_all else self._pick_and_construct
        else:
            self.read = dict.copy if sees_all and not self.root else self.pick

    def pick(self, values: Values) -> Any:
        """A plain dict of this schema's present keys, or the one value of a state without fields."""
        if self.root:
            return values.get(ROOT)
        return {key: values[key] for key in self.keys if key in values}

    def coerce(self, picked: Any) -> Any:
        """What `pick` gave, as an instance of the schema if that is a dataclass or a model."""
        return self.schema(**picked) if self.builds else picked

    def read_at(self, values: Values, remaining_steps: int) -> Any:
        """Like `read`, with the managed keys computed."""
        picked = self.pick(values)
        for key, compute in self.managed.items():
            picked[key] = compute(remaining_steps)
        return self.coerce(picked)

    def writes(self, given: Any) -> Writes:
        """The pairs of a run's input that belong to this schema."""
        if self.root:
            return [] if given is None else [(ROOT, given)]
        keys = {*self.keys}
        return [write for write in self._layout.writes(given) if write[0] in keys]

    def _construct(self, values: Values) -> Any:
        return self.schema(**values)

    def _pick_and_construct(self, values: Values) -> Any:
        return self.schema(**self.pick(values))


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def _field_writes(state: Any, keys: Iterable[str]) -> Writes:
    if not is_model(type(state)):
        return [(key, value) for key in keys if (value := getattr(state, key, _ABSENT)) is not _ABSENT]
    fields, given = type(state).model_fields, state.model_fields_set
    return [
        (key, value)
        for key in keys
        if (value := getattr(state, key, _ABSENT)) is not _ABSENT
        and (value is not None or key in given or key not in fields or fields[key].default is not None)
    ]
