"""Copying a thread whole, within a saver or between two."""

from __future__ import annotations

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.errors import UnknownThreadError
from wireloop.errors import BadInputError


def copy_thread(source: BaseCheckpointSaver, name: str, target: BaseCheckpointSaver, new_name: str) -> None:
    """Copy all of a thread's logs or none. A run that is still writing to it appears paused in the copy."""
    row = source.storage.thread(name)
    if row is None:
        raise UnknownThreadError(f"There is no thread {name!r} to copy; `wireloop threads` lists them.")
    logs = [(log, source.storage.read(log.id, log.last, log.last)) for log in source.storage.logs(name)]
    claim = target.claim(new_name, graph=row.graph, kind=row.kind)
    try:
        if target.namespaces(new_name):
            raise BadInputError(f"Thread {new_name!r} exists already. Choose another id, or delete it first.")
        claim.adopt(logs, "paused" if row.owner else row.status, row.step, row.note)
    finally:
        claim.close("copied")
