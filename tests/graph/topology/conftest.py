import asyncio

import pytest


@pytest.fixture(params=["sync", "async"])
def call(request):
    if request.param == "sync":
        return lambda graph, method, *args, **options: getattr(graph, method)(*args, **options)
    return lambda graph, method, *args, **options: asyncio.run(getattr(graph, f"a{method}")(*args, **options))
