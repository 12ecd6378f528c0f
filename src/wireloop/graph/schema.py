"""Reads a TypedDict, dataclass, pydantic model or bare type as a set of state keys."""

from __future__ import annotations

import operator
from collections import abc
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from types import FunctionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    NotRequired,
    Required,
    get_args,
    get_origin,
    get_type_hints,
)

from wireloop.channels import EphemeralValue, Topic, UntrackedValue
from wireloop.managed.is_last_step import Managed
from wireloop.unsupported import refuse_foreign

ROOT = "__root__"
"""The only key of a state whose schema has no fields."""

NO_DEFAULT: Any = object()


class Kind(Enum):
    PLAIN = "plain"
    REDUCER = "reducer"
    EPHEMERAL = "EphemeralValue"
    TOPIC = "Topic"
    UNTRACKED = "UntrackedValue"


class Channel(NamedTuple):
    """How one key starts and how it takes the writes of a step."""

    kind: Kind
    annotation: Any = Any
    reducer: Callable[[Any, Any], Any] | None = None
    initial: Callable[[], Any] | None = None
    accumulate: bool = False
    """Whether a topic keeps the writes of earlier steps."""
    guard: bool = True
    """Whether two writes in one step are an error, for a key that holds a single write."""

    def agrees_with(self, other: Channel) -> bool:
        # Two lambdas cannot be compared, and the same one is often spelt out in two schemas.
        unnamed = any(getattr(c.reducer, "__name__", "") == "<lambda>" for c in (self, other))
        same_reducer = unnamed or self.reducer == other.reducer
        return self.kind is other.kind and self.accumulate == other.accumulate and same_reducer

    def describe(self) -> str:
        if self.reducer is not None:
            return f"with the reducer {getattr(self.reducer, '__name__', self.reducer)}"
        return "without a reducer" if self.kind is Kind.PLAIN else f"as {self.kind.value}"


class Schema:
    """The keys that one schema declares."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.name: str = getattr(annotation, "__name__", repr(annotation))
        self.channels: dict[str, Channel] = {}
        self.managed: dict[str, Callable[[int], object]] = {}
        self._class: Any = get_origin(annotation) or annotation
        self.builds = is_model(self._class) or hasattr(self._class, "__dataclass_fields__")
        """Whether a node gets an instance of the schema rather than a dict."""
        keyed = self.builds or hasattr(self._class, "__total__") or has_fields(self._class)
        for key, hint in (self._hints() if keyed else {ROOT: annotation}).items():
            self._declare(key, hint)

    def default(self, key: str) -> Any:
        """The default of a dataclass's or a model's field, or `NO_DEFAULT`."""
        if is_model(self._class):
            field = self._class.model_fields[key]
            if field.is_required() or getattr(field, "default_factory_takes_validated_data", False):
                return NO_DEFAULT
            return field.get_default(call_default_factory=True)
        if not self.builds or (field := self._class.__dataclass_fields__.get(key)) is None:
            return NO_DEFAULT
        from dataclasses import MISSING

        if field.default_factory is not MISSING:
            return field.default_factory()
        return NO_DEFAULT if field.default is MISSING else field.default

    def _hints(self) -> dict[str, Any]:
        if is_model(self._class):
            fields = self._class.model_fields.items()
            return {key: field.rebuild_annotation() for key, field in fields}
        try:
            hints = get_type_hints(self._class, include_extras=True)
        except NameError as error:
            error.add_note(
                f"The annotations of the schema {self.name} are read when the graph is built, so every "
                "name in them must be defined at the top level of its module, outside `if TYPE_CHECKING`."
            )
            raise
        return {key: hint for key, hint in hints.items() if get_origin(hint) is not ClassVar}

    def _declare(self, key: str, hint: Any) -> None:
        base, metadata = _unwrap(hint)
        for item in metadata:
            refuse_foreign(item, f"The annotation of {self.name}.{key}")
        if metadata and isinstance(metadata[-1], Managed):
            self.managed[key] = metadata[-1].compute
        elif marked := next(filter(None, (_marked_channel(base, item) for item in metadata)), None):
            self.channels[key] = marked
        elif metadata and callable(metadata[-1]):
            _check_reducer(metadata[-1], f"{self.name}.{key}")
            self.channels[key] = Channel(Kind.REDUCER, base, metadata[-1], _empty_value_factory(base))
        else:
            self.channels[key] = Channel(Kind.PLAIN, base)


def read_schema(annotation: Any) -> Schema:
    return _read_class(annotation) if isinstance(annotation, type) else Schema(annotation)


_read_class = lru_cache(maxsize=512)(Schema)


def is_model(cls: Any) -> bool:
    """Whether `cls` is a pydantic model; pydantic itself is not imported."""
    return hasattr(cls, "__pydantic_fields_set__")


def has_fields(cls: Any) -> bool:
    """Whether `cls` is a class with annotated attributes, its own or inherited."""
    for base in cls.__mro__ if isinstance(cls, type) else ():
        if getattr(base, "__annotations__", None):
            return True
    return False


def _unwrap(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type inside any nesting of `Annotated` and TypedDict's qualifiers, and the metadata around it."""
    origin = get_origin(hint)
    qualifier = origin in (Required, NotRequired) or getattr(origin, "_name", None) == "ReadOnly"
    if origin is not Annotated and not qualifier:
        return hint, ()
    inner, *outer_metadata = get_args(hint)
    base, metadata = _unwrap(inner)
    return base, (*metadata, *outer_metadata)


def _marked_channel(base: Any, item: Any) -> Channel | None:
    marker = item() if any(item is cls for cls in (EphemeralValue, Topic, UntrackedValue)) else item
    if isinstance(marker, Topic):
        return Channel(Kind.TOPIC, base, accumulate=marker.accumulate)
    if isinstance(marker, EphemeralValue):
        return Channel(Kind.EPHEMERAL, base, guard=marker.guard)
    if isinstance(marker, UntrackedValue):
        return Channel(Kind.UNTRACKED, base, guard=marker.guard)
    return None


def _check_reducer(reducer: Callable[..., Any], where: str) -> None:
    # Loading `inspect` takes as long as loading wireloop, so the usual reducers go without.
    if type(reducer) is FunctionType and not vars(reducer) and reducer.__code__.co_argcount == 2:
        return
    if reducer is operator.add or reducer is operator.or_ or hasattr(reducer, "merger"):
        return
    from inspect import Parameter, signature

    try:
        found = signature(reducer)
    except ValueError:  # Some built-ins, such as `max`, do not tell.
        return
    if sum(p.kind <= Parameter.POSITIONAL_OR_KEYWORD for p in found.parameters.values()) != 2:
        raise ValueError(
            f"Invalid reducer signature for {where}: expected (current, update) -> new value, got {found}."
        )


_CONCRETE: dict[Any, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: set,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


def _empty_value_factory(annotation: Any) -> Callable[[], Any] | None:
    bare = get_origin(annotation) or annotation
    factory: Callable[[], Any] = _CONCRETE.get(bare, bare)
    try:
        factory()
    except Exception:  # Any class may stand here, and refuses in its own way.
        return None
    return factory
