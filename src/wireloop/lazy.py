"""Names and attributes that are made on first use, so that a program pays only for those it uses."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from wireloop.unsupported import refuse_import

T = TypeVar("T")


class on_first_use(Generic[T]):
    """As `functools.cached_property`, which on Python 3.11 takes one lock for all instances."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make, self.__doc__ = make, make.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._make.__name__, self._make(instance))  # type: ignore[no-any-return]

    if TYPE_CHECKING:

        def __set__(self, instance: Any, value: T) -> None: ...


@cache
def loaded(home: str) -> Any:
    """A module under `wireloop`, for a hot path: an import statement is slow even when repeated."""
    return import_module(f"wireloop.{home}")


def offer(namespace: dict[str, Any], homes: dict[str, str]) -> None:
    """Have the module with these globals fetch each name, on first use, from its home under `wireloop`.

    It also explains the names of LangGraph's that it leaves out.
    """
    module = namespace["__name__"]

    def fetch(name: str) -> Any:
        if name not in homes:
            refuse_import(f"{module}.{name}")
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        namespace[name] = value = getattr(loaded(homes[name]), name)
        return value

    namespace["__getattr__"] = fetch
