"""Collects the problems found in one graph, so that all are told at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import islice

from wireloop.dataflow.flat import FlatEdge, FlatNode
from wireloop.errors import GraphValidationError, Issue
from wireloop.kernel.suggest import did_you_mean

# A suggestion searches every name, so one for each of thousands of faults would take quadratic time.
_MAX_SUGGESTIONS = 25
_MAX_LISTED = 12


class Report:
    def __init__(self, source: str = "") -> None:
        self.source = source
        self.errors: list[Issue] = []
        self.warnings: list[Issue] = []
        self._suggestions = 0

    def error(self, code: str, message: str, node_id: str | None = None, edge_id: str | None = None) -> None:
        self.errors.append(Issue(code, message, node_id, edge_id))

    def node_error(self, code: str, node: FlatNode, predicate: str) -> None:
        self.error(code, f"Node {node.place} {predicate}", node.id)

    def edge_error(self, code: str, edge: FlatEdge, node: FlatNode, cause: str) -> None:
        ends = f"{edge.source.id}.{edge.source_handle} -> {edge.target.id}.{edge.target_handle}"
        self.error(code, f"Edge {edge.id!r} ({ends}): {cause}", node.id, edge.id)

    def warn(self, code: str, message: str, node_id: str | None = None) -> None:
        self.warnings.append(Issue(code, message, node_id))

    def found(self, *codes: str) -> bool:
        return any(issue.code in codes for issue in self.errors)

    def suggest(self, name: str, choices: Iterable[str]) -> str:
        """A sentence that names the nearest choice, after a space; empty if none is near."""
        self._suggestions += 1
        return did_you_mean(name, choices) if self._suggestions <= _MAX_SUGGESTIONS else ""

    def no_such(self, what: str, name: str, choices: Collection[str]) -> str:
        """As in "has no input 'bb'; it has 'a' and 'b'. Did you mean 'b'?"."""
        if not name:
            return f"needs the name of an {what} here; it has {listing(choices)}."
        return f"has no {what} {name!r}; it has {listing(choices)}.{self.suggest(name, choices)}"

    def raise_errors(self) -> None:
        if self.errors:
            raise GraphValidationError(self.errors, self.source or None)


def listing(names: Collection[str], conjunction: str = "and") -> str:
    """Names as a phrase, cut short if there are many."""
    quoted = [repr(name) for name in islice(names, _MAX_LISTED)]
    if len(names) > _MAX_LISTED:
        quoted.append(f"{len(names) - _MAX_LISTED} more")
    if len(quoted) < 2:
        return quoted[0] if quoted else "none"
    return f"{', '.join(quoted[:-1])} {conjunction} {quoted[-1]}"
