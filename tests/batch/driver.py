"""The `wireloop eval` command as a user runs it, and what it leaves behind."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.batch import puppets

ROOT = Path(__file__).parents[2]
PUPPET = f"{puppets.__file__}:dataflow"
DOORKEY = (ROOT / "examples/doorkey.json", "--nodes", ROOT / "examples/doorkey_nodes.py")


def wireloop(*arguments, **options):
    command = [sys.executable, "-m", "wireloop", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "wireloop", "eval", *map(str, arguments)]
    with subprocess.Popen(command) as driver:
        try:
            yield driver
        finally:
            driver.kill()


def episode_file(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def records(folder):
    """The whole lines of `results.jsonl`, by index."""
    path = folder / "results.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return sorted(map(json.loads, lines), key=lambda record: record["episode_index"])


def scores(folder):
    return [(record["episode_index"], record["metrics"], record["step_count"]) for record in records(folder)]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
