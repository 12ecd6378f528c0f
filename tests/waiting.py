"""Waiting for another thread or process. The limits only end a test that has failed already."""

import gc
import time

PATIENCE = 30


def eventually(read, accept=bool, seconds=PATIENCE):
    """Call `read` until `accept` likes its result, and return that."""
    deadline = time.monotonic() + seconds
    while not accept(result := read()):
        assert time.monotonic() < deadline, f"Still {result!r:.500}"
        time.sleep(0.005)
    return result


def assert_freed(reference):
    """A worker thread lets go of its job just after it has reported, so this may take a moment."""
    eventually(lambda: (gc.collect(), reference())[1] is None)
