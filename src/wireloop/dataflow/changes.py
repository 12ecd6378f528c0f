"""One commit of a dataflow run, while it is being put together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import DELETE, SET, Patch
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.layout import NODE, TAKE, WRITES, Record
from wireloop.checkpoint.loans import borrowing, in_order
from wireloop.checkpoint.records import PRIVATE

if TYPE_CHECKING:
    from wireloop.checkpoint.writer import Writer

DELETED: Patch = [DELETE]
Position = tuple[int, Sequence[str], Any]
"""A checkpoint's step, `next` and frontier."""


class FirstValues:
    """`Writer.patch_for` in a resumed nested run, whose writer does not know the enclosing state.

    A key's first value borrows from the run's inputs instead. Those never change, so any key may.
    """

    def __init__(self, writer: Writer, trees: Mapping[str, Any]) -> None:
        self._patch_for, self._known = writer.patch_for, set(trees)
        self._inputs = {key: tree for key, tree in trees.items() if key.startswith("inputs/")}

    def __call__(self, key: str, value: Any, node: str | None) -> Patch:
        if key not in self._known and key[:1] != PRIVATE:
            self._known.add(key)
            return borrowing(self._inputs, value, key, node)
        return self._patch_for(key, value, node)


class Changes:
    __slots__ = ("author", "outputs", "patches", "results", "values")

    def __init__(self) -> None:
        self.patches: dict[str, Patch] = {}
        self.results: list[Record] = []
        """In their stored form."""
        self.values: dict[str, Any] = {}
        """Those that are yet to be encoded. They outrank a patch."""
        self.outputs: list[tuple[str, Any, int, int]] = []
        """The same of the results' writes: each key and value, and which write of which result it is."""
        self.author: str | None = None
        """The node that has fired last."""

    clear = __init__

    def __bool__(self) -> bool:
        return bool(self.values or self.patches)

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.patches[key] = DELETED

    def commit(
        self,
        writer: Writer,
        position: Position,
        source: str,
        hold: bool,
        patch_for: FirstValues | None = None,
    ) -> None:
        """Store them, and start afresh."""
        step, coming, frontier = position
        patches, results, refused = self.patches, self.results, None
        self.patches, self.results = {}, []
        if self.outputs or self.values:
            may_borrow = bool(self.values)
            refused = self._encode(patch_for or writer.patch_for, patches, results)
            if may_borrow:
                patches = in_order(patches)
        if refused is None:
            writer.commit(None, step, results, coming, (), None, (), hold, source, patches, frontier)
        else:  # The writer refuses it too, and decides whether the run goes on.
            key, value, node = refused
            writer.commit({key: value}, step, [("0", node, [(key, value)], None, 0.0, 1)])

    def _encode(self, patch_for: Any, patches: dict[str, Patch], results: list[Record]) -> Any:
        """Returns the key, the value and the node, if a value cannot be stored."""
        outputs, values, self.outputs, self.values = self.outputs, self.values, [], {}
        node, written = None, {}
        try:
            for key, value, result, write in outputs:
                node = results[result][NODE]
                results[result][WRITES][write][1] = patch = patch_for(key, value, node)
                patches[key] = [TAKE, result, write]
                if patch[0] == SET:
                    written[id(value)] = patches[key]
            for key, value in values.items():
                patches[key] = written.get(id(value)) or patch_for(key, value, None)
        except UnstorableValueError:
            return key, value, node if key not in values else self.author
        return None
