"""wireloop: port dataflow and super-step graphs on one kernel and one journal.

The names here are the dataflow SDK. LangGraph's API is under LangGraph's module names, starting
with `wireloop.graph`. Each name loads on first use, so that neither half pays for the other.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wireloop.unsupported  # noqa: F401  (explains imports of the LangGraph modules that we leave out)

if TYPE_CHECKING:
    from wireloop.dataflow import (
        FireList,
        FireSpec,
        Graph,
        GraphDefinition,
        GraphExecutor,
        Node,
        NodeSet,
        Port,
        RunResult,
        catalog,
        describe,
        load_nodes,
        register_node,
    )
    from wireloop.dataflow.function import node
    from wireloop.errors import GraphValidationError, RunError, StopExecution
    from wireloop.kernel.events import RunEvent
    from wireloop.kernel.execution_log import ExecutionLog
    from wireloop.kernel.hooks import Hook
    from wireloop.kernel.interrupts import interrupt
    from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy

__all__ = [
    "CachePolicy",
    "ExecutionLog",
    "FireList",
    "FireSpec",
    "Graph",
    "GraphDefinition",
    "GraphExecutor",
    "GraphValidationError",
    "Hook",
    "Node",
    "NodeSet",
    "Port",
    "RetryPolicy",
    "RunError",
    "RunEvent",
    "RunResult",
    "StopExecution",
    "TimeoutPolicy",
    "catalog",
    "describe",
    "interrupt",
    "load_nodes",
    "node",
    "register_node",
]

_HOMES = {
    "errors": ("GraphValidationError", "RunError", "StopExecution"),
    "kernel.events": ("RunEvent",),
    "kernel.execution_log": ("ExecutionLog",),
    "kernel.hooks": ("Hook",),
    "kernel.interrupts": ("interrupt",),
    "kernel.policies": ("CachePolicy", "RetryPolicy", "TimeoutPolicy"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'wireloop' has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), "dataflow")
        globals()[name] = value = getattr(import_module(f"wireloop.{home}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
