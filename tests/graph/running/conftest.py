import asyncio
import inspect
from contextvars import copy_context

import pytest


class Awaited:
    """Serves an object's sync methods with their async forms, so that one test covers both."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        method = getattr(self._target, f"a{name}", None)
        if method is None:
            return getattr(self._target, name)
        if inspect.isasyncgenfunction(method):
            return lambda *args, **options: self._each(method(*args, **options))
        return lambda *args, **options: self._loop.run(method(*args, **options), context=copy_context())

    def _each(self, items):
        async def take():
            return await anext(items, end)

        async def close():
            await items.aclose()

        end = object()
        try:
            while (item := self._loop.run(take())) is not end:
                yield item
        finally:
            self._loop.run(close())


@pytest.fixture(params=["sync", "async"])
def way(request):
    """Wraps a compiled graph or an executor."""
    if request.param == "sync":
        yield lambda target: target
    else:
        with asyncio.Runner() as loop:
            yield lambda target: Awaited(target, loop)
