import json
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from wireloop.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def wireloop(tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder. An exception other than an exit fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in words else result

    return call


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        text = textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, "utf-8")
        return name

    return write
