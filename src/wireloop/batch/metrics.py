"""Finds an episode's metrics among a run's outputs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from numbers import Real
from typing import Any

from wireloop.batch.statistics import finite
from wireloop.kernel.jsonable import is_a


def gather(outputs: Mapping[str, Any], reported: Any) -> dict[str, float | None]:
    """The fields of the output `metrics`, then the other outputs, then the metrics that the run `reported`.

    Only numbers and booleans count. One that is not finite becomes None, and so is counted but not averaged.
    """
    return {
        str(name): _as_float(value)
        for source in (_fields(outputs.get("metrics")), outputs, _fields(reported))
        for name, value in source.items()
        if is_number(value)
    }


def is_number(value: Any) -> bool:
    if isinstance(value, int | float | Real) or is_a(value, "decimal", "Decimal"):
        return True
    # NumPy's booleans, and what a reduction gives in NumPy, PyTorch or JAX.
    return getattr(value, "shape", None) == () and isinstance(value.item(), int | float)


def _as_float(value: Any) -> float | None:
    try:
        return finite(float(value))
    except OverflowError:
        return None


def _fields(metrics: Any) -> Mapping[Any, Any]:
    if isinstance(metrics, str):
        try:
            metrics = json.loads(metrics)
        except ValueError:
            return {}
    return metrics if isinstance(metrics, Mapping) else {}
