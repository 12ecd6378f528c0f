"""The journal: an append-only log for each thread, kept in memory, SQLite or Postgres.

A scheduler takes a `Claim` on a thread and appends through a `Writer` for each namespace. A `Tracker` turns
live values into changes, with the `codec` and `changes`; a `Log` replays them, and a `Checkpoint` shows them.
`Storage` is all that differs between the savers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from wireloop.lazy import offer

if TYPE_CHECKING:
    from wireloop.checkpoint.codec import register_codec
    from wireloop.checkpoint.database import redact
    from wireloop.checkpoint.opening import open_saver
    from wireloop.checkpoint.pruning import prune
    from wireloop.checkpoint.reports import timeline, waiting_nodes
    from wireloop.graph.importing import aimport_threads, import_threads

__all__ = [
    "aimport_threads",
    "import_threads",
    "open_saver",
    "prune",
    "redact",
    "register_codec",
    "timeline",
    "waiting_nodes",
]

_HOMES = {
    # Users look for these two here, but they need the scheduler whose threads they write.
    "aimport_threads": "graph.importing",
    "import_threads": "graph.importing",
    "open_saver": "checkpoint.opening",
    "prune": "checkpoint.pruning",
    "redact": "checkpoint.database",
    "register_codec": "checkpoint.codec",
    "timeline": "checkpoint.reports",
    "waiting_nodes": "checkpoint.reports",
}
offer(globals(), _HOMES)
