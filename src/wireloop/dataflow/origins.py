"""Names the objects in a nested run's inputs by where they first lay, so that a resume finds them again.

A name is the input's, and then each `Step` on the way to the object: `messages/3/0`.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any

from wireloop.checkpoint.codec import ATOMS, MAX_DEPTH
from wireloop.dataflow.anatomy import TUPLE, Step, anatomy_of
from wireloop.dataflow.keys import key, parts_of


def named(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Each object that can change, or that has such a one inside. One in two places has the nearer name."""
    objects: dict[str, Any] = {}
    seen = set()
    level = [(key(name), inputs[name]) for name in sorted(inputs)]
    for _ in range(MAX_DEPTH):
        deeper = []
        for name, value in level:
            if id(value) not in seen and _can_change(value):
                seen.add(id(value))
                objects[name] = value
                for step, member in members(value):
                    deeper.append((name_in(name, step), member))
        if not (level := deeper):
            break
    return objects


def objects_in(value: Any) -> dict[int, Any]:
    """By id, `value` and all that is inside it but atoms."""
    found, objects = {id(value): value}, [value]
    for owner in objects:  # It grows meanwhile.
        for _, member in members(owner):
            if id(member) not in found:
                found[id(member)] = member
                objects.append(member)
    return found


def name_in(owner: str, step: Step) -> str:
    return f"{owner}/{key(step) if type(step) is str and not step.isidentifier() else step}"


def members(value: Any) -> list[tuple[Step, Any]]:
    """But for atoms."""
    anatomy = anatomy_of(value)
    if not (anatomy and anatomy.has_members) or ATOMS.issuperset(map(type, found := anatomy.contents(value))):
        return []
    return [pair for pair in anatomy.members(value, found) if type(pair[1]) not in ATOMS]


def _can_change(value: Any) -> bool:
    anatomy = anatomy_of(value)
    return any(map(_can_change, value)) if anatomy is TUPLE else anatomy is not None


def first_tree(trees: Mapping[str, Any], name: str) -> Any:
    """The stored form of the object as it was given; None if its path does not lead to that."""
    input_name, *steps = parts_of(name)
    tree: Any = trees.get(key("inputs", input_name))
    for step in steps:
        if type(tree) is dict and "$" in tree:
            tree = tree["v"]
        if type(tree) in (list, dict) and step.isdecimal() and int(step) < len(tree):
            tree = (tree if type(tree) is list else [*tree.values()])[int(step)]
        else:
            tree = tree.get(step) if type(tree) is dict else None
    return tree


def in_stretches(steps: list[Any], found: list[Any], names: Container[str]) -> tuple[list[Any], list[Any]]:
    """Marks in which members that still lie side by side have one step, `[first, last]`, and one name.

    Otherwise a list that has the items of a given conversation would cost a mark for each, at every call.
    """
    short_steps: list[Any] = []
    short_found: list[Any] = []
    owner, shift, last = "", 0, 0
    for step, marks in zip(steps, found, strict=True):
        if (
            owner
            and marks == f"{owner}/{step + shift}"
            and not any(f"{owner}/{skipped + shift}" in names for skipped in range(last + 1, step))
        ):
            first = short_steps[-1]
            short_steps[-1] = [first if type(first) is int else first[0], step]
        else:
            short_steps.append(step)
            short_found.append(marks)
            owner, _, place = marks.rpartition("/") if type(marks) is str else ("", "", "")
            if type(step) is int and place.isdecimal():
                shift = int(place) - step
            else:
                owner = ""
        last = step
    return short_steps, short_found


def one_by_one(steps: list[Any], found: list[Any]) -> Iterator[tuple[Step, Any]]:
    """Undoes `in_stretches`. Some of a stretch's names may be those of no object."""
    for step, marks in zip(steps, found, strict=True):
        if type(step) is list:
            owner, _, place = marks.rpartition("/")
            for offset in range(step[1] - step[0] + 1):
                yield step[0] + offset, f"{owner}/{int(place) + offset}"
        else:
            yield step, marks
