"""Batch evaluation: one graph over many episodes, on local processes or a Dask cluster.

`evaluation` plans the job, `dispatch` hands its episodes to the workers of a `pool`, each `worker` runs
them in its slots, and `folder` keeps the results. Names load on first use, so that a worker starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wireloop.batch.errors import EvalError
    from wireloop.batch.evaluation import Evaluation, evaluate
    from wireloop.batch.options import EvalOptions
    from wireloop.batch.result import EvalResult
    from wireloop.batch.source import GraphSource

__all__ = ["EvalError", "EvalOptions", "EvalResult", "Evaluation", "GraphSource", "evaluate"]

_HOMES = {"EvalError": "errors", "EvalOptions": "options", "EvalResult": "result", "GraphSource": "source"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'wireloop.batch' has no attribute {name!r}")
        return getattr(import_module(f"wireloop.batch.{_HOMES.get(name, 'evaluation')}"), name)
