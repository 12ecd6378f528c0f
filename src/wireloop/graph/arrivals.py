"""Saving the arrivals at barriers, so that a step stores only the new ones."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

from wireloop.checkpoint.changes import DELETE, EXTEND, SET, Patch
from wireloop.checkpoint.records import BARRIER


class StoredArrivals:
    """Each barrier that has heard from a source is a private key: a list of its name, then those sources."""

    __slots__ = ("_stored",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._stored = {
            value[0]: (key, len(value) - 1) for key, value in values.items() if key.startswith(BARRIER)
        }
        """By barrier, its key and how many sources that holds."""

    def catch_up(self, arrived: Mapping[str, dict[str, None]], step: int) -> dict[str, Patch]:
        """The patches that bring the keys up to date. Counts tell all, since only a full barrier is reset."""
        stored = self._stored
        patches: dict[str, Patch] = {}
        for name, sources in arrived.items():
            key, count = stored.get(name) or (f"{BARRIER}{step}.{len(patches)}", 0)
            if len(sources) != count:
                stored[name] = key, len(sources)
                if 0 < count < len(sources):
                    patches[key] = [EXTEND, [*islice(reversed(sources), len(sources) - count)]]
                else:
                    patches[key] = [SET, [name, *sources]]
        if len(stored) != len(arrived):
            for name in [name for name in stored if name not in arrived]:
                patches[stored.pop(name)[0]] = [DELETE]
        return patches
