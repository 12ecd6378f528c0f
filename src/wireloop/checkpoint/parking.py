"""The one background thread of the journal. It exists only while it has work.

It tells storage of claims that stay parked, so that a stream which is being read pays for no extra writes.
"""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from wireloop.errors import JournalError
from wireloop.forking import after_fork

if TYPE_CHECKING:
    from wireloop.checkpoint.claim import Claim

_TICK = 0.025


class _Attendant:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.just_parked: set[Claim] = set()
        self.running = False

    def watch(self, claim: Claim) -> None:
        with self.lock:
            self.just_parked.add(claim)
            if not self.running:
                threading.Thread(target=self._run, name="wireloop-parking", daemon=True).start()
                self.running = True

    def _run(self) -> None:
        waiting: set[Claim] = set()
        while True:
            time.sleep(_TICK)
            with self.lock:
                idle, waiting, self.just_parked = waiting - self.just_parked, self.just_parked, set()
                if not idle and not waiting:
                    self.running = False
                    return
            for claim in idle:
                try:
                    claim.publish_parking()
                except JournalError:
                    pass  # The thread stays busy for others, and the run meets the fault at its next write.


_attendant = _Attendant()

after_fork(lambda: _Attendant.__init__(_attendant))


def watch(claim: Claim) -> None:
    """Publish that `claim` is parked, unless it is parked anew within a moment."""
    _attendant.watch(claim)
