"""Waiting for another thread or process. The limits only end a test that has failed already."""

import time

PATIENCE = 30


def eventually(read, accept=bool, seconds=PATIENCE):
    """Call `read` until `accept` likes its result, and return that."""
    deadline = time.monotonic() + seconds
    while not accept(result := read()):
        assert time.monotonic() < deadline, f"Still {result!r:.500}"
        time.sleep(0.005)
    return result
