"""Reads a topology document into plain records, refusing what has the wrong shape."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from wireloop.constants import END, START
from wireloop.errors import GraphValidationError, Issue
from wireloop.kernel.policies import RetryPolicy
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import quoted

_REQUIRED: Any = object()
_JSON_NAMES: dict[Any, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    float: "a number",
}
_NOT_SUPPORTED = ("node_retry_policies", "failure_edges", "failure_exits")


class ChannelRecord(NamedTuple):
    reducer: str
    initial: Any
    keep_last: int | None
    saved: bool


class NodeRecord(NamedTuple):
    type: str
    config: dict[str, Any]
    barrier: tuple[frozenset[str], ...] | None
    """The slots to fill. Any one member of a slot fills it."""


class ConditionalEdge(NamedTuple):
    source: str
    condition: str
    routes: dict[str, str]


class Document(NamedTuple):
    name: str
    strict: bool
    channels: dict[str, ChannelRecord]
    nodes: dict[str, NodeRecord]
    edges: list[tuple[str, str]]
    conditional_edges: list[ConditionalEdge]
    interrupt_before: list[str]
    interrupt_after: list[str]
    retry: RetryPolicy | None
    faults: list[Issue]
    """Keys that mean nothing: errors in strict mode, and warnings otherwise."""


class Backoff(RetryPolicy):
    """NeoGraph's waits: the first is not capped, and each later one is a whole number of milliseconds."""

    __slots__ = ()

    def delay(self, failures: int) -> float:
        milliseconds, cap = round(self.initial_interval * 1000), round(self.max_interval * 1000)
        for _ in range(failures - 1):
            milliseconds = int(min(milliseconds * self.backoff_factor, cap))
        return max(milliseconds, 0) / 1000


def is_comment(key: str) -> bool:
    return key.startswith(("_", "x-"))


class Place:
    """A value of the document, with the path to it for error messages."""

    def __init__(self, value: Any, path: str, source: str | None, faults: list[Issue]) -> None:
        self.value, self.path, self.source, self.faults = value, path, source, faults

    def fail(self, problem: str) -> NoReturn:
        raise GraphValidationError(
            [Issue("malformed", f"{self.path or 'The topology'} {problem}")], self.source
        )

    def fault(self, code: str, problem: str) -> None:
        self.faults.append(Issue(code, f"{self.path} {problem}"))

    def expect(self, kind: type) -> Any:
        if type(self.value) is bool or not isinstance(self.value, (int, float) if kind is float else kind):
            self.fail(f"must be {_JSON_NAMES[kind]}, not {self.value!r:.60}.")
        return self.value

    def child(self, key: str | int, value: Any) -> Place:
        path = f"{self.path}[{key}]" if isinstance(key, int) else f"{self.path}.{key}".removeprefix(".")
        return Place(value, path, self.source, self.faults)

    def at(self, key: str, default: Any = _REQUIRED) -> Place:
        value = self.expect(dict).get(key, default)
        if value is _REQUIRED:
            self.fail(f"needs the key {key!r}.")
        return self.child(key, value)

    def members(self) -> Iterator[tuple[str, Place]]:
        for key, value in self.expect(dict).items():
            if not isinstance(key, str):
                self.fail(f"has the key {key!r}, which is not a string.")
            yield key, self.child(key, value)

    def items(self) -> list[Place]:
        return [self.child(index, value) for index, value in enumerate(self.expect(list))]

    def strings(self) -> list[str]:
        return [item.expect(str) for item in self.items()]

    def one_of(self, *choices: str) -> str:
        if self.expect(str) not in choices:
            self.fail(f"must be one of {quoted(choices)}, not {self.value!r}.")
        return str(self.value)

    def allow(self, *known: str) -> None:
        self.faults += unknown_keys(dict(self.members()), known, self.path or "The topology")


def unknown_keys(given: Mapping[str, Any], known: Collection[str], where: str) -> Iterator[Issue]:
    for key in given:
        if key not in known and not is_comment(key):
            yield Issue("unknown-key", f"{where} has the unknown key {key!r}.{did_you_mean(key, known)}")


def parse(document: Any, source: str | None) -> Document:
    top = Place(document, "", source, [])
    version = top.at("schema_version", 0)
    if version.expect(int) not in (0, 1):
        version.fail(f"is {version.value}, but this release of wireloop reads versions 0 and 1.")
    strict = version.value == 1
    for key in document.keys() & _NOT_SUPPORTED:
        top.at(key).fail("is not supported. Give each node's retries with `retry_policy_for`.")
    sections = ("channels", "nodes", "edges", "conditional_edges", "interrupt_before", "interrupt_after")
    top.allow("schema_version", "name", "retry_policy", *sections)
    listed = _edge_list(top.at("edges", []), strict)
    conditional = [*filter(_is_conditional, listed), *_edge_list(top.at("conditional_edges", []), strict)]
    return Document(
        name=top.at("name", "unnamed_graph").expect(str),
        strict=strict,
        channels={name: _channel(place) for name, place in top.at("channels", {}).members()},
        nodes={name: _node(name, place, strict) for name, place in top.at("nodes", {}).members()},
        edges=[_edge(place) for place in listed if not _is_conditional(place)],
        conditional_edges=[_conditional_edge(place) for place in conditional],
        interrupt_before=top.at("interrupt_before", []).strings(),
        interrupt_after=top.at("interrupt_after", []).strings(),
        retry=_retry(top.at("retry_policy", {}), strict),
        faults=top.faults,
    )


def _channel(place: Place) -> ChannelRecord:
    retention = place.at("retention", "unbounded").one_of("unbounded", "latest", "bounded")
    limit = place.at("retention_limit", 0).expect(int)
    if limit < 0 or (retention == "bounded" and not limit):
        place.fail("needs a retention_limit above 0.")
    place.allow("reducer", "initial", "retention", "retention_limit", "persistence")
    if retention != "bounded" and "retention_limit" in place.value:
        place.fault("unknown-key", 'has a retention_limit, which needs "retention": "bounded" to count.')
    return ChannelRecord(
        reducer=place.at("reducer", "overwrite").expect(str),
        initial=place.value.get("initial"),
        keep_last={"unbounded": None, "latest": 1, "bounded": limit}[retention],
        saved=place.at("persistence", "checkpoint").one_of("checkpoint", "ephemeral") == "checkpoint",
    )


def _node(name: str, place: Place, strict: bool) -> NodeRecord:
    if name in (START, END):
        place.fail("has a reserved name. Choose another.")
    config = {key: member.value for key, member in place.members() if key not in ("type", "barrier")}
    slots = None
    if "barrier" in place.value:
        barrier = place.at("barrier")
        barrier.allow("wait_for")
        slots = tuple(_slot(slot, strict) for slot in barrier.at("wait_for", []).items())
    return NodeRecord(place.at("type").expect(str), config, slots)


def _slot(place: Place, strict: bool) -> frozenset[str]:
    if not isinstance(place.value, dict):
        return frozenset([place.expect(str)])
    if not strict:
        place.fail('is an any_of slot, which needs "schema_version": 1.')
    place.allow("any_of")
    return frozenset(place.at("any_of").strings()) or place.fail("needs at least one name in any_of.")


def _edge_list(place: Place, strict: bool) -> list[Place]:
    if isinstance(place.value, dict) and not strict:
        return [member for _, member in place.members()]
    return place.items()


def _is_conditional(place: Place) -> bool:
    return place.at("type", "").expect(str) == "conditional" or "condition" in place.value


def _edge(place: Place) -> tuple[str, str]:
    place.allow("from", "to")
    return place.at("from").expect(str), place.at("to").expect(str)


def _conditional_edge(place: Place) -> ConditionalEdge:
    place.allow("from", "condition", "routes", "type")
    if place.value.get("type", "conditional") != "conditional":
        place.fault("unknown-key", 'has a condition, so its type can only be "conditional".')
    routes = {label: target.expect(str) for label, target in place.at("routes", {}).members()}
    return ConditionalEdge(place.at("from").expect(str), place.at("condition").expect(str), routes)


def _retry(place: Place, strict: bool) -> RetryPolicy | None:
    defaults = {"max_retries": 0, "initial_delay_ms": 100, "max_delay_ms": 5000}
    place.allow(*defaults, "backoff_multiplier")
    numbers = [place.at(key, default) for key, default in defaults.items()]
    for number in numbers:
        if not (0 if strict else -(2**31)) <= number.expect(int) < 2**31:
            number.fail(f"must be from 0 to {2**31 - 1}, not {number.value}.")
    factor = place.at("backoff_multiplier", 2.0)
    if not abs(factor.expect(float)) < 2**31:
        factor.fail(f"must be a finite number of ordinary size, not {factor.value}.")
    retries, first, longest = (number.value for number in numbers)
    if retries <= 0:
        return None
    return Backoff(first / 1000, factor.value, longest / 1000, retries + 1, jitter=False, retry_on=Exception)
