"""wireloop: port dataflow and super-step graphs on one kernel and one journal.

The names here are the dataflow SDK. LangGraph's API is under LangGraph's module names, starting
with `wireloop.graph`. Each name loads on first use, so that neither half pays for the other.
"""

from typing import TYPE_CHECKING

from wireloop.lazy import offer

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
    **dict.fromkeys(__all__, "dataflow"),
    **dict.fromkeys(("GraphValidationError", "RunError", "StopExecution"), "errors"),
    **dict.fromkeys(("CachePolicy", "RetryPolicy", "TimeoutPolicy"), "kernel.policies"),
    "ExecutionLog": "kernel.execution_log",
    "Hook": "kernel.hooks",
    "RunEvent": "kernel.events",
    "interrupt": "kernel.interrupts",
}
offer(globals(), _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
