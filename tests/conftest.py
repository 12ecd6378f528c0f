import asyncio
import os
import signal

import pytest

# A background job ignores Ctrl-C, and so would every process that the tests press it in.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.postgres"]


@pytest.fixture(params=["sync", "async"])
def call(request):
    """`call(graph, "run", ...)` is `graph.run(...)`, and then `await graph.arun(...)`."""
    if request.param == "sync":
        return lambda graph, method, *args, **options: getattr(graph, method)(*args, **options)
    return lambda graph, method, *args, **options: asyncio.run(getattr(graph, f"a{method}")(*args, **options))


@pytest.fixture
def invoke(call):
    return lambda graph, *args, **options: call(graph, "invoke", *args, **options)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """On a laptop a test may skip for want of Postgres or Chromium; in CI that is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI: {report.longrepr}"
    return report
