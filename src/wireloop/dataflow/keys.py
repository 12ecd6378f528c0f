"""The keys under which a dataflow run is stored. Those that start with "~" are not shown as its state.

inputs/NAME                  what the run was given
outputs/NAME                 its outputs so far
out/NODE/PORT                a node's latest outputs
ctx/NODE/NAME                its own state
containers/ID/STATE[/KEY]    a state, or one of its partitions
metrics                      the run's metrics
~key/ID/STATE/KEY            the exact key of that partition
~queue/NODE                  its place in a long queue, lowest first. A short one is the checkpoint's `next`
~fired/NODE                  how often it has fired
~loop/ID                     the loop's count, null if that is the run's step; -1 minus it once it has ended
~in/NODE/PORT                a holder: present while the port or slot has a value
~last/ID/PORT                holders of the loop's last values
~closing/ID/PORT             holders of its iterOut's result, while the iteration settles
~taken/NODE, ~latched/NODE   holders of the last value of a graphOut that is no output, and of a latch's
~copy/HOLDER                 a holder's value that no other key has
~gathered/NODE/PORT          what a LIST port holds: each edge's position and item in turn. This and a copy
                             stay when used, so that the next costs only the difference
~same/[POSITION]/KEY         where that key's value, or its item at POSITION, has objects that are elsewhere
                             too, each by its number; see `sharing.Marks`
~shared                      how many such numbers have been used
~given                       where a nested run's inputs have one object twice, as marks by input
~given/NAME                  the patch from what an object of those inputs was to what it is, or None if
                             that cannot be stored; see `origins`
~early/NODE/N                the result of the node's Nth firing, which finished ahead of its turn
~child/NODE/N                a digest of the spec, and the result, of the Nth child of its unfinished FireList
~made/NODE                   the checkpoint before its last firing, if it makes transient values
~answer/ID                   a question's payload and its answer
~resource/SET                a node set's resource log
~run, ~warnings              the format's version and the run's name; its warnings

A holder is null, a boolean or a number, which is the value itself; or the key that has the value; or `LOST`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from wireloop.checkpoint.codec import thaw, to_json

VERSION = 1
LOST = "(transient)"
"""Stands for a value that was not stored: in a holder, or at the end of an output's key."""

CONTAINERS = ("containers/", "~key/")

Sections = dict[str, list[tuple[tuple[str, ...], Any]]]


@lru_cache(maxsize=8192)
def key(*parts: str) -> str:
    return "/".join([part.replace("%", "%25").replace("/", "%2F") for part in parts])


def parts_of(stored_key: str) -> list[str]:
    parts = stored_key.split("/")
    return [part.replace("%2F", "/").replace("%25", "%") for part in parts] if "%" in stored_key else parts


def gathered_key(holder: str) -> str:
    return f"~gathered/{holder[4:]}"


@lru_cache(maxsize=8192)
def _section_and_rest(stored_key: str) -> tuple[str, tuple[str, ...]]:
    section, *rest = parts_of(stored_key)
    return section, tuple(rest)


def by_section(values: Mapping[str, Any]) -> Sections:
    """Stored values grouped by the first part of their keys, each with the other parts."""
    sections: Sections = {}
    for stored_key, value in values.items():
        section, rest = _section_and_rest(stored_key)
        if section in sections:
            sections[section].append((rest, value))
        else:
            sections[section] = [(rest, value)]
    return sections


def decoded(trees: Mapping[str, Any], only: tuple[str, ...], plain: bool = False) -> Sections:
    """`by_section` of the keys that are chosen by their prefixes. With `plain`, values are fit for JSON."""
    values = {}
    for stored_key, tree in trees.items():
        if stored_key.startswith(only):
            values[stored_key] = to_json(tree) if plain else thaw(tree, stored_key)
    return by_section(values)
