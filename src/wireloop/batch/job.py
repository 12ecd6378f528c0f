"""What the driver and a worker tell each other."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from wireloop.batch.source import Shipment

JOURNALS = "journals"
THREAD_ID = "episode"
"""The one thread in a recorded episode's journal."""

RECORDED_LEVELS = 6
"""How deep a record follows nested inputs and outputs; what lies deeper is abridged."""

Cause = Literal["exception", "timeout", "crash", "interrupt", "no_metrics"]

Outcome = dict[str, Any]
"""The fields of an episode's record that running it decides."""


@dataclass(frozen=True)
class Job:
    """All that a worker needs before its first episode."""

    graph: Shipment
    slots: int
    is_alone: bool
    """Whether there is just one slot in all, which then runs with no overrides, like any other run."""
    uses_panel: bool
    env_nodeset: str | None
    selectors: dict[str, Any]
    timeout: float | None
    per_step_budget_sec: float | None
    step_budget: int | None
    record_in: Path | None
    worker: int = 0


class Description(TypedDict):
    """What a worker has found out by loading the graph. The driver itself runs none of the user's code."""

    name: str
    digest: str
    inputs: list[str] | None
    """None if the graph takes any."""
    env_nodeset: str | None
    episode_count: int | None


def journal_path(folder: Path, position: int) -> Path:
    return folder / JOURNALS / f"{position}.db"


def failure(cause: Cause, error: str, traceback: str | None = None) -> Outcome:
    return {"status": "error", "cause": cause, "error": error, "traceback": traceback}
