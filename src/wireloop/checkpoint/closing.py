"""What savers and stores share: one sync implementation that async code can use too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from wireloop.lazy import loaded

T = TypeVar("T")


class Closable:
    """Closes at the end of a `with` or an `async with` statement."""

    blocking: bool
    """Whether calls do I/O, and so must be kept off an event loop."""

    def close(self) -> None:
        raise NotImplementedError

    async def _off_loop(self, function: Callable[..., T], *arguments: Any) -> T:
        if not self.blocking:
            return function(*arguments)
        result: T = await loaded("off_loop").off_loop(function, *arguments)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._off_loop(self.close)
