from contextlib import ExitStack

import pytest

from tests.model_server import ModelServer
from wireloop.kernel import keys


@pytest.fixture(autouse=True)
def profile_file(monkeypatch, tmp_path):
    """No test sees the user's own endpoints and keys."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_MODEL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(keys, "profiles_path", lambda: tmp_path / "profiles.toml")
    return tmp_path / "profiles.toml"


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted server, and points the environment at it."""
    with ExitStack() as stack:

        def start(*script, **options):
            server = stack.enter_context(ModelServer(*script, **options))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("OPENAI_MODEL", "tiny")
            return server

        yield start
