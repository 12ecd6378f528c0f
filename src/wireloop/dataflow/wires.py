"""Wire types, and which may be joined. They are compared in validation; values are never checked."""

from __future__ import annotations

UNTYPED_HANDLES = frozenset({"step", "stop", "final_stop", "default"})


def can_connect(source_type: str, target_type: str) -> bool:
    """Whether an output of `source_type` may be wired to an input of `target_type`."""
    if _agree(source_type, target_type):
        return True
    wanted = element_type(target_type)
    return wanted is not None and _agree(element_type(source_type) or source_type, wanted)


def element_type(wire_type: str) -> str | None:
    """T for `LIST[T]`; None for any other type."""
    return wire_type[5:-1] if wire_type.startswith("LIST[") and wire_type.endswith("]") else None


def _agree(first: str, second: str) -> bool:
    return first == second or "ANY" in (first, second) or {first, second} == {"ACTION", "DISCRETE_ACTION"}
