"""One commit of a dataflow run, while it is being put together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wireloop.checkpoint.changes import Patch
    from wireloop.checkpoint.records import Result
    from wireloop.checkpoint.writer import Writer

Position = tuple[int, Sequence[str], Any]
"""A checkpoint's step, `next` and frontier."""


class Changes:
    """In the terms of `Writer.commit`."""

    __slots__ = ("patches", "removed", "values")

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.patches: dict[str, Patch] = {}
        self.removed: list[str] = []

    def __bool__(self) -> bool:
        return bool(self.values or self.patches or self.removed)

    def clear(self) -> None:
        self.values, self.patches, self.removed = {}, {}, []

    def commit(
        self, writer: Writer, position: Position, source: str, hold: bool, results: Sequence[Result] = ()
    ) -> None:
        """Store them, and start afresh. A key that was removed and then set again stays."""
        step, coming, frontier = position
        values, patches, removed = self.values, self.patches, self.removed
        if removed:
            removed, self.removed = (
                [gone for gone in removed if gone not in values and gone not in patches],
                [],
            )
        writer.commit(values, step, results, coming, (), None, removed, hold, source, patches, frontier)
        self.values, self.patches = {}, {}
