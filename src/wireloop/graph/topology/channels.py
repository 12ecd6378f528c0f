"""A topology's channels, and how writes reach them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy, deepcopy
from typing import Any

from wireloop.errors import InvalidUpdateError
from wireloop.graph.topology.document import ChannelRecord
from wireloop.graph.topology.registry import Reducer, State, append, overwrite
from wireloop.kernel.suggest import did_you_mean
from wireloop.types import Overwrite

Write = tuple[str, Any]


class Channels:
    def __init__(self, records: Mapping[str, ChannelRecord], reducers: Mapping[str, Reducer]) -> None:
        self.rules = {name: (reducers[c.reducer], c.keep_last) for name, c in records.items()}
        self.ephemeral = frozenset(name for name, c in records.items() if not c.saved)
        self._initial: State = {
            name: [] if c.initial is None and c.reducer == "append" else _retained(c.initial, c.keep_last)
            for name, c in records.items()
        }
        self._mutable = [name for name, value in self._initial.items() if isinstance(value, list | dict)]

    def initial(self) -> State:
        values = self._initial.copy()
        for name in self._mutable:
            values[name] = deepcopy(values[name]) if values[name] else values[name].copy()
        return values

    def declared(self, given: Mapping[str, Any]) -> list[Write]:
        return [write for write in given.items() if write[0] in self.rules]

    def apply(self, values: State, writes: Iterable[Write], writer: str, grew: dict[str, bool]) -> None:
        """Reduce `writes` into the dict `values`, leaving the objects that it held as they were.

        `grew` collects the channels written, each with whether its list only grew. Such a list is a copy
        that nobody has seen yet, so later writes with the same `grew` extend it in place.
        """
        for name, value in writes:
            try:
                reducer, keep_last = self.rules[name]
            except KeyError:
                raise InvalidUpdateError(
                    f"Node {writer!r} wrote to {name!r}, which is not among the topology's channels."
                    + did_you_mean(name, self.rules)
                ) from None
            if type(value) is Overwrite:
                value = value.value
            elif reducer is append and keep_last is None and grew.get(name, type(values[name]) is list):
                if name not in grew:
                    values[name], grew[name] = values[name].copy(), True
                values[name] += value if isinstance(value, list) else (value,)
                continue
            elif reducer is not overwrite:
                try:
                    value = reducer(copy(values[name]), value)
                except Exception as error:
                    error.add_note(f"Raised by the reducer of {name!r}, on a write from {writer!r}.")
                    raise
            values[name] = value if keep_last is None else _retained(value, keep_last)
            grew[name] = False


def _retained(value: Any, keep_last: int | None) -> Any:
    return value[-keep_last:] if keep_last and isinstance(value, list) else value
