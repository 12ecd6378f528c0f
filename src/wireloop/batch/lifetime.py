"""Sees to it that no worker, and nothing that a worker started, outlives the driver."""

from __future__ import annotations

import atexit
import os
import select
import signal
import sys
import time
from contextlib import suppress

CLOSING_SECONDS = 5.0
"""How long a worker has to close its resources once the driver has hung up."""


def kill_group(leader: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def end_with_driver() -> None:
    """Kill this worker's process group when it exits, or soon after its standard input is hung up.

    The watch is kept by a small process, because a simulator that hangs in native code may hold the GIL,
    and then no thread here would run again. Call this first, while a fork is still cheap and safe.
    """
    if sys.platform == "win32":
        return
    worker = os.getpid()
    watcher = os.fork()
    if watcher == 0:
        os.close(1)
        hang_up = select.poll()
        hang_up.register(0, select.POLLHUP)
        hang_up.poll()
        time.sleep(CLOSING_SECONDS)
        kill_group(worker)
        os._exit(0)

    @atexit.register  # The first to be registered is the last to run.
    def end_group() -> None:
        if os.getpid() == worker:
            with suppress(OSError):
                os.kill(watcher, signal.SIGKILL)
                os.waitpid(watcher, 0)
                sys.stdout.flush()
            kill_group(worker)
