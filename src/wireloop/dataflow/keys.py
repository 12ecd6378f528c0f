"""The keys under which a dataflow run is stored. Those that start with "~" are not shown as its state.

inputs/NAME                  what the run was given
outputs/NAME                 its outputs so far
out/NODE/PORT                a node's latest outputs
ctx/NODE/NAME                its own state
containers/ID/STATE[/KEY]    a state, or one of its partitions
metrics                      the run's metrics
~key/ID/STATE/KEY            the exact key of that partition
~queue/NODE                  its place in the queue: lower is earlier
~fired/NODE                  how often it has fired
~full/NODE/PORT              present while the port or slot holds a value; false if that is transient
~in/NODE/PORT                that value. It stays when used, so that the next costs only the difference
~taken/NODE, ~latched/NODE   another graphOut's last value, and the result that a latch holds
~loop/ID                     whether the loop is open, and its count
~last/ID/PORT                its last values
~closing/ID/PORT             its iterOut's result, while the iteration settles
~early/NODE/N                the result of the node's Nth firing, which finished ahead of its turn
~child/NODE/N                a digest of the spec, and the result, of the Nth child of its unfinished FireList
~made/NODE                   the checkpoint before its last firing, if it makes transient values
~answer/ID                   a question's payload and its answer
~resource/SET                a node set's resource log
~run, ~warnings              the format's version and the run's name; its warnings
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

VERSION = 1
LOST = "(transient)"
"""Ends the key of a graphOut's or a loop's value that was not stored."""

Sections = dict[str, list[tuple[tuple[str, ...], Any]]]


@lru_cache(maxsize=8192)
def key(*parts: str) -> str:
    return "/".join([part.replace("%", "%25").replace("/", "%2F") for part in parts])


def parts_of(stored_key: str) -> Iterator[str]:
    return (part.replace("%2F", "/").replace("%25", "%") for part in stored_key.split("/"))


def by_section(values: Mapping[str, Any]) -> Sections:
    """Stored values grouped by the first part of their keys, each with the other parts."""
    sections: Sections = {}
    for stored_key, value in values.items():
        section, *rest = parts_of(stored_key)
        sections.setdefault(section, []).append((tuple(rest), value))
    return sections
