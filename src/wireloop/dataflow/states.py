"""Reads and checks the declarations of containers and their states."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from wireloop.dataflow.config import copy_data
from wireloop.dataflow.containers import LIFETIMES, REDUCERS
from wireloop.dataflow.flat import ContainerSpec, StateSpec
from wireloop.dataflow.report import Report, listing

VALUE_TYPES = (
    "TEXT",
    "BOOL",
    "METRICS",
    "POSE",
    "POINTCLOUD",
    "OCCUPANCY_MAP",
    "EMBEDDING",
    "EPISODE_CONTEXT",
    "ANY",
)
_WIRE_ONLY_TYPES = ("STATE", "IMAGE", "DEPTH", "ACTION", "OBSERVATION", "STEP_RESULT")


def parse_container(data: dict[str, Any], prefix: str, report: Report) -> ContainerSpec:
    container_id = prefix + data["id"]
    states = {name: _parse_state(state) for name, state in (data.get("states") or {}).items()}
    for name, state in states.items():
        place = f"State {name!r} of container {container_id!r}"
        for cause in _faults(state, report):
            report.error("bad_state", f"{place} {cause}")
        if state.value_type not in VALUE_TYPES + _WIRE_ONLY_TYPES:
            hint = report.suggest(state.value_type, VALUE_TYPES)
            report.warn(
                "unknown_value_type", f"{place} has the unknown value_type {state.value_type!r}.{hint}"
            )
    return ContainerSpec(container_id, data.get("label") or "", states)


def _parse_state(data: dict[str, Any]) -> StateSpec:
    config = data.get("config") or {}
    return StateSpec(
        reducer="lastWrite" if data.get("type") is None else data["type"],
        value_type=data.get("value_type") or "ANY",
        initial_value=copy_data(config.get("initial_value")),
        max_size=config.get("max_size"),
        lifetime=data.get("lifetime") or "forever",
        reset_on=tuple(data.get("reset_on") or ()),
    )


def _faults(state: StateSpec, report: Report) -> Iterator[str]:
    for key, value, known in (("type", state.reducer, REDUCERS), ("lifetime", state.lifetime, LIFETIMES)):
        if value not in known:
            yield f"has the {key} {value!r}; expected {listing(known, 'or')}.{report.suggest(value, known)}"
    if state.max_size is not None and (type(state.max_size) is not int or state.max_size < 1):
        yield f"has the max_size {state.max_size!r}; use an integer of at least 1, or leave it out."
    if state.reducer == "accumulator" and not isinstance(state.initial_value, list | None):
        yield f"is an accumulator, so its initial_value must be a list, not {state.initial_value!r:.40}."
    if state.value_type in _WIRE_ONLY_TYPES:
        yield f"has the value_type {state.value_type!r}, which is for wires. Send it on a wire, or use 'ANY'."
