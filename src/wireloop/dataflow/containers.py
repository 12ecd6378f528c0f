"""State containers: named values that granted nodes share without wires.

A container holds states, and a state holds partitions: the plain one under the key None, and one for each
key that has been written. Whoever keeps copies of them (checkpoints, the journal) calls `Containers.watch`
and so pays only for the partitions that were touched.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from sys import getrefcount
from typing import TYPE_CHECKING, Any, NoReturn

from wireloop.kernel.jsonable import is_a
from wireloop.kernel.wording import quoted

if TYPE_CHECKING:
    from wireloop.dataflow.flat import ContainerSpec, StateSpec

KEYED = "__keyed__"
"""Where a container's plain-data form has its keyed partitions."""

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})


def clone(value: Any, memo: dict[int, Any] | None = None) -> Any:
    """`copy.deepcopy`, several times faster on plain data. Dict keys are shared."""
    kind = type(value)
    if kind is dict and memo is None and _ATOMS.issuperset(map(type, value.values())):
        return value.copy()
    if kind in _ATOMS:
        return value
    if kind is tuple and _ATOMS.issuperset(map(type, value)):
        return value
    if (kind is not dict and kind is not list) or (memo and id(value) in memo):
        return deepcopy(value, memo)
    copy = value.copy()
    if kind is list and memo is None and _ATOMS.issuperset(map(type, value)):
        return copy
    memo = {} if memo is None else memo
    memo[id(value)] = copy
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) not in _ATOMS:
            copy[key] = clone(item, memo)
    return copy


class Partition:
    """One value of a state. This base class is the reducer `lastWrite`."""

    __slots__ = ("spec", "value")
    empty: Any = None

    def __init__(self, spec: StateSpec) -> None:
        self.spec = spec  # Not its state, as a cycle would keep the value until a garbage collection.
        self.reset()

    def reset(self) -> None:
        initial = self.spec.initial_value
        self.replace(self.empty if initial is None else clone(initial))

    def replace(self, value: Any) -> None:
        self.value = value

    def read(self) -> Any:
        return self.value

    def write(self, data: Any) -> None:
        self.value = data

    def may_change_unseen(self) -> bool:
        """Whether somebody has kept a reference to the value, and could change it through that."""
        return type(self.value) not in _ATOMS and getrefcount(self.value) > 2  # Ours, and the argument.

    def is_as(self, saved: Any) -> bool:
        """Whether the value is sure to be what `save` gave."""
        value = self.value
        try:
            if is_a(value, "numpy", "ndarray"):
                return value.shape == saved.shape and bool((value == saved).all())
            return type(value) in (dict, list, set, tuple) and value == saved
        except Exception:  # It holds something that has no one answer, such as an array.
            return False

    def save(self) -> Any:
        """What `load` needs to bring back the present value, whatever happens to it from now on."""
        return clone(self.value)

    def load(self, saved: Any) -> None:
        self.value = clone(saved)


class Counter(Partition):
    __slots__ = ()
    empty = 0

    def write(self, data: Any) -> None:
        self.value = self.value + data


class Accumulator(Partition):
    """A growing list. Its saved forms are windows on one list of copies, so an item is copied once."""

    __slots__ = ("_copied", "_copies", "written")
    empty = ()

    def replace(self, value: Any) -> None:
        self.value = list(value)
        self._trim()
        self.written = len(self.value)
        """How many items it has had since its list was last replaced."""
        self._copied = 0
        self._copies: list[Any] = []

    def read(self) -> Any:
        return self.value.copy()

    def write(self, data: Any) -> None:
        self.value.append(data)
        self.written += 1
        if self.spec.max_size is not None:
            self._trim()

    def may_change_unseen(self) -> bool:
        return False

    def _trim(self) -> None:
        limit = self.spec.max_size
        if limit is not None:
            del self.value[:-limit]

    def save(self) -> Any:
        items = self.value
        dropped = self.written - len(items)
        if self._copied <= dropped:
            self._copies, self._copied = [], dropped
        elif len(self._copies) > 2 * len(items):
            self._copies = self._copies[dropped - self._copied :]
        while self._copied < self.written:
            self._copies.append(clone(items[self._copied - dropped]))
            self._copied += 1
        return self._copies, len(self._copies) - len(items), len(self._copies)

    def load(self, saved: Any) -> None:
        copies, start, end = saved
        self.replace(map(clone, copies[start:end]))
        self._copies, self._copied = copies[start:end], self.written


REDUCERS: Mapping[str, type[Partition]] = {
    "lastWrite": Partition,
    "accumulator": Accumulator,
    "counter": Counter,
}

LIFETIMES: Mapping[str, tuple[str, ...]] = {
    "step": ("step_start", "step_end"),
    "run": ("run_start", "run_end"),
    "episode": ("episode_reset",),
    "forever": (),
    "custom": (),
}
"""The signals on which a state of each lifetime returns to its initial value."""

Address = tuple["State", Hashable]
"""Names a partition, whether or not it exists."""


class State:
    __slots__ = ("container_id", "name", "partitions", "spec", "watchers")

    def __init__(self, container_id: str, name: str, spec: StateSpec, watchers: list[set[Address]]) -> None:
        self.container_id = container_id
        self.name = name
        self.spec = spec
        self.watchers = watchers
        self.partitions: dict[Hashable, Partition] = {None: self.blank()}

    @property
    def only_grows(self) -> bool:
        """Whether a partition's list gains items and loses none, until it is replaced."""
        return self.spec.reducer == "accumulator" and self.spec.max_size is None

    def blank(self) -> Partition:
        return REDUCERS[self.spec.reducer](self.spec)

    def open(self, key: Hashable) -> Partition:
        """The partition under `key`, made if need be, for one who will change it."""
        partition = self.partitions.get(key)
        if partition is None:
            partition = self.partitions[key] = self.blank()
        self.touch(key)
        return partition

    def drop(self, key: Hashable) -> None:
        if key is not None and key in self.partitions:
            del self.partitions[key]
            self.touch(key)

    def reset(self) -> None:
        for key, partition in self.partitions.items():
            partition.reset()
            self.touch(key)

    def touch(self, key: Hashable) -> None:
        for touched in self.watchers:
            touched.add((self, key))


class Container:
    """A set of named states. Reading and writing never make a node fire."""

    __slots__ = ("id", "label", "states")

    def __init__(self, spec: ContainerSpec, watchers: list[set[Address]]) -> None:
        self.id = spec.id
        self.label = spec.label
        self.states = {name: State(spec.id, name, state, watchers) for name, state in spec.states.items()}

    def read(self, name: str, key: Hashable = None) -> Any:
        """The state's value; under a `key` that was never written, its initial value."""
        try:
            partition = (state := self.states[name]).partitions[key]
        except KeyError:
            return (self.states.get(name) or self._refuse(name)).blank().value
        for touched in state.watchers:  # The reader may change the value in place.
            touched.add((state, key))
        return partition.read()

    def write(self, name: str, data: Any, key: Hashable = None) -> None:
        """Pass `data` to the state's reducer."""
        state = self.states[name] if name in self.states else self._refuse(name)
        partition = state.partitions.get(key) or state.blank()
        partition.write(data)  # First, so that a refused write leaves no partition behind.
        state.partitions[key] = partition
        state.touch(key)

    def evict(self, key: Hashable) -> None:
        """Drop every state's partition under `key`."""
        for state in self.states.values():
            state.drop(key)

    def to_dict(self) -> dict[str, Any]:
        """Each state's value and, under `"__keyed__"`, `{state: {key: value}}` if there are partitions."""
        values, keyed = {}, {}
        for name, state in self.states.items():
            values[name] = state.partitions[None].read()
            if len(state.partitions) > 1:
                partitions = list(state.partitions.items())
                keyed[name] = {key: partition.read() for key, partition in partitions if key is not None}
        return {**values, KEYED: keyed} if keyed else values

    __getitem__ = read

    def __contains__(self, name: str) -> bool:
        return name in self.states

    def __repr__(self) -> str:
        return f"<Container {self.id!r} of {', '.join(self.states)}>"

    def _refuse(self, name: str) -> NoReturn:
        raise KeyError(
            f"Container {self.id!r} has no state {name!r}; it has {quoted(self.states)}."
        ) from None


class Containers(dict[str, Container]):
    """All the containers of one run, by flat id."""

    __slots__ = ("_listeners", "_watchers")

    def __init__(self, specs: Iterable[ContainerSpec]) -> None:
        self._watchers: list[set[Address]] = []
        self._listeners: dict[str, list[State]] = {}
        for spec in specs:
            self[spec.id] = Container(spec, self._watchers)
            for state in self[spec.id].states.values():
                for signal in LIFETIMES[state.spec.lifetime] + state.spec.reset_on:
                    self._listeners.setdefault(signal, []).append(state)

    def states(self) -> Iterator[State]:
        for container in self.values():
            yield from container.states.values()

    def signal(self, name: str) -> None:
        """Return every state that listens to `name` to its initial value, in all its partitions."""
        for state in self._listeners.get(name, ()):
            state.reset()

    def watch(self) -> set[Address]:
        """A set that holds every partition now, and gains each one that may have changed from now on."""
        touched = {
            (state, key) for box in self.values() for state in box.states.values() for key in state.partitions
        }
        self._watchers.append(touched)
        return touched

    def to_dict(self) -> dict[str, dict[str, Any]]:
        return {name: container.to_dict() for name, container in self.items()}
