from contextlib import ExitStack

import pytest

from tests.server import graphs
from tests.server.serving import CHROMIUM, CHROMIUM_FLAGS, TOKEN, running
from tests.waiting import PATIENCE
from wireloop.server import create_app


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Start a server for some graphs. Its folder and its default journal are the test's own."""
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setattr(graphs, "gate", type(graphs.gate)(0))
    with ExitStack() as servers:

        def start(served=(), *, nodes=(), **options):
            app = create_app(served, token=TOKEN, nodes=["tests.server.graphs", *nodes], **options)
            client = servers.enter_context(running(app))
            client.close = servers.close
            return client

        yield start
        graphs.gate.release(100_000)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A page that must raise no error, and ask nothing of any host but loopback."""
    with browser.new_context(viewport={"width": 1500, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on(
            "request", lambda sent: sent.url.startswith(("http://127.0.0.1", "data:")) or faults.append(sent)
        )
        yield page
    assert faults == []
