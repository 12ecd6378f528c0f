"""Types and type variables of the graph API, for annotating code that builds or takes graphs."""

from __future__ import annotations

from types import GenericAlias
from typing import TYPE_CHECKING, Any, Literal, get_args

Durability = Literal["sync", "async", "exit"]
DURABILITIES: tuple[Durability, ...] = get_args(Durability)

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    StateT = TypeVar("StateT", default=Any)
    ContextT = TypeVar("ContextT", default=Any)
    InputT = TypeVar("InputT", default=StateT)
    OutputT = TypeVar("OutputT", default=StateT)
    ValueT = TypeVar("ValueT", default=Any)
else:
    from typing import TypeVar

    StateT = TypeVar("StateT")
    ContextT = TypeVar("ContextT")
    InputT = TypeVar("InputT")
    OutputT = TypeVar("OutputT")
    ValueT = TypeVar("ValueT")


class Subscriptable:
    """Put before `Generic` to let a subscript leave out arguments, as Python does itself only from 3.13."""

    __slots__ = ()

    def __class_getitem__(cls, arguments: Any) -> GenericAlias:
        return GenericAlias(cls, arguments)
