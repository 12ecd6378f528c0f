"""The Postgres saver, opened from async code."""

from __future__ import annotations

from wireloop.checkpoint.postgres import PostgresSaver
from wireloop.checkpoint.sql import AwaitedSetup

__all__ = ["AsyncPostgresSaver"]


class AsyncPostgresSaver(AwaitedSetup, PostgresSaver):
    """A `PostgresSaver` whose `setup` is awaited. Given an async connection or pool, it connects alike."""
