"""A throwaway Postgres server on loopback, and fixtures that give a test each kind of saver.

A conftest imports the fixtures that its tests need: `saver`, `location` or `postgres_url`.
"""

import atexit
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from wireloop.checkpoint import open_saver
from wireloop.checkpoint.memory import InMemorySaver

STORES = ["memory", "sqlite", "postgres"]
PASSWORD = "s3cret-word"


def _programs():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not found:
        pytest.skip("Postgres is not installed")
    return Path(found).resolve().parent


class PostgresServer:
    """Starts on construction. `fsync` is off unless asked for, since most tests never lose power."""

    def __init__(self, fsync=False):
        self._programs = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="wireloop-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        self._schemas = itertools.count()
        self._fsync = "on" if fsync else "off"
        self._pid = os.getpid()
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "-N", "-U", "tester", "-A", "password", "--pwfile=password", "-E", "UTF8")
        atexit.register(self.remove)
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._fsync} -c max_connections=200"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode, check=False)

    def remove(self):
        if self._pid == os.getpid() and self._folder.exists():
            self.stop("immediate")
            shutil.rmtree(self._folder)

    def fresh_url(self):
        """A URL whose search path is a new, empty schema."""
        import psycopg

        schema = f"test_{next(self._schemas)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"


@cache
def shared_server():
    """One server for the whole test process."""
    return PostgresServer()


def fresh_location(store, folder):
    """A path or URL for a new, empty database: `store` is "sqlite" or "postgres"."""
    if store == "postgres":
        return shared_server().fresh_url()
    return str(Path(tempfile.mkdtemp(dir=folder)) / "journal.db")


def fresh_saver(store, folder):
    """A new, empty saver of one of `STORES`, to use in a `with` statement."""
    return InMemorySaver() if store == "memory" else open_saver(fresh_location(store, folder), create=True)


@pytest.fixture
def postgres_url():
    return shared_server().fresh_url()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return fresh_location(request.param, tmp_path)


@pytest.fixture(params=STORES)
def saver(request, tmp_path):
    with fresh_saver(request.param, tmp_path) as opened:
        yield opened
