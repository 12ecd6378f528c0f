"""The parts of LangGraph's API that wireloop leaves out. Each fails where it is used and says what to use."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import NoReturn

_GROUPS = {
    "Build a StateGraph and run it in this process; annotate with wireloop.graph.state.CompiledStateGraph": (
        "wireloop.pregel wireloop._internal wireloop.utils wireloop.graph.graph wireloop.graph.Graph "
        "wireloop.graph.CompiledGraph wireloop.types.PregelExecutableTask"
    ),
    "Annotate the key with a reducer; every reducer key is stored as changes already": (
        "graph.channels wireloop.channels.base wireloop.channels.BaseChannel wireloop.channels.any_value "
        "wireloop.channels.AnyValue wireloop.channels.binop wireloop.channels.BinaryOperatorAggregate "
        "wireloop.channels.delta wireloop.channels.DeltaChannel wireloop.channels.last_value "
        "wireloop.channels.LastValue wireloop.channels.LastValueAfterFinish "
        "wireloop.channels.named_barrier_value wireloop.channels.NamedBarrierValue "
        "wireloop.channels.NamedBarrierValueAfterFinish"
    ),
    "Use RemainingSteps or IsLastStep, or pass the value in `context`": "wireloop.managed.base",
    "Use the node's name, or the function that you passed to add_node": "graph.nodes[...]",
    "Use the drawing's `nodes` and `edges`, or draw_mermaid()": "get_graph().to_json()",
    "Use the memory, SQLite or Postgres saver, with get_state, update_state and import_threads": (
        "wireloop.checkpoint.serde wireloop.checkpoint.mongodb wireloop.checkpoint.redis "
        "serde= put() put_writes() pending_writes"
    ),
    "Use wireloop.cache.memory.InMemoryCache": "wireloop.cache.sqlite wireloop.cache.redis",
    "Remove old items with the store's delete()": "ttl=",
    "Run the graph in the program's own process": ("wireloop.graph.ui wireloop.runtime.ServerInfo"),
    "Use stream() with the mode 'messages', 'tasks' or 'custom'": (
        "wireloop.stream wireloop.callbacks wireloop.types.TracePolicy wireloop.types.ToolsStreamPart "
        "wireloop.graph.message.push_message transformers= trace_policy= input_message_id= "
        "stream_mode='tools' stream_events() version='v1' version='v3'"
    ),
    "Use StateGraph(MessagesState)": "wireloop.graph.MessageGraph wireloop.graph.message.MessageGraph",
    "Use ToolNode, which checks arguments, with handle_tool_errors": (
        "wireloop.prebuilt.ValidationNode wrap_tool_call= awrap_tool_call="
    ),
    "Use context_schema=": "config_schema=",
    "Use input_schema=": "input=",
    "Use output_schema=": "output=",
    "Use retry_policy=": "retry=",
    "Use durability=": "checkpoint_during=",
}
_INSTEAD = {feature: advice for advice, features in _GROUPS.items() for feature in features.split()}


def refuse(feature: str) -> NoReturn:
    """Raise for an argument or a method, named as in the table above."""
    raise NotImplementedError(f"wireloop does not support {feature}. {_INSTEAD[feature]}.")


def refuse_keywords(function: str, keywords: Iterable[str]) -> None:
    """Raise if `function` has any `keywords` left over."""
    for keyword in keywords:
        if f"{keyword}=" in _INSTEAD:
            refuse(f"{keyword}=")
        raise TypeError(f"{function}() got an unexpected keyword argument {keyword!r}")


def refuse_foreign(value: object, role: str) -> None:
    """Raise if `value` is one of LangGraph's own classes or an instance of one."""
    cls = value if isinstance(value, type) else type(value)
    if cls.__module__.startswith("langgraph."):
        raise TypeError(
            f"{role} is LangGraph's {cls.__name__}, which wireloop cannot use. "
            "Replace `langgraph` with `wireloop` in its import."
        )


def refuse_import(name: str) -> None:
    """Raise if the dotted `name` is a module or a name that is left out."""
    if name in _INSTEAD and name.startswith("wireloop."):
        raise ImportError(f"wireloop does not support {name}. {_INSTEAD[name]}.", name=name)


class _MissingModules:
    """Last on `sys.meta_path`, so it is asked only about modules that do not exist."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        refuse_import(name)


sys.meta_path.append(_MissingModules)
