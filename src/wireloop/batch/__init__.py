"""Batch evaluation: one graph over many episodes, on local processes or a Dask cluster."""

from wireloop.batch.errors import EvalError
from wireloop.batch.evaluation import Evaluation, evaluate
from wireloop.batch.options import EvalOptions
from wireloop.batch.result import EvalResult
from wireloop.batch.source import GraphSource

__all__ = ["EvalError", "EvalOptions", "EvalResult", "Evaluation", "GraphSource", "evaluate"]
