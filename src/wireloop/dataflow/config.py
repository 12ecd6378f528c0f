"""A node's settings, which a node can read but not change."""

from __future__ import annotations

from typing import Any, NoReturn

from wireloop.errors import GraphValidationError, Issue
from wireloop.kernel.files import MAX_JSON_DEPTH

_NESTING = frozenset({dict, list})


def copy_data(value: Any, room: int = MAX_JSON_DEPTH) -> Any:
    """Copy the dicts and lists of `value`, down to `room` levels; share all other objects."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return value
    if room == 0:
        message = (
            f"The graph nests deeper than the limit of {MAX_JSON_DEPTH} levels; a composite takes three."
        )
        raise GraphValidationError([Issue("bad_format", message)])
    copy = value.copy()
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) is not str:
            copy[key] = copy_data(item, room - 1)
    return copy


class Config(dict[str, Any]):
    """A dict that refuses writes. Copying or pickling it gives a plain dict."""

    __slots__ = ()

    @property
    def is_nested(self) -> bool:
        """Whether it holds a dict or a list, through which one run could reach the next."""
        return not _NESTING.isdisjoint(map(type, self.values()))

    def isolated(self) -> Config:
        """An equal config that shares no dict or list with this one."""
        return Config({key: copy_data(value) for key, value in self.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A node's config is read-only. Keep what changes in `ctx`, as in `ctx.count = 1`.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse
