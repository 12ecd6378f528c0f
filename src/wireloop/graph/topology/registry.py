"""The node types, reducers and conditions that a topology may name."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

State = dict[str, Any]
NodeFactory = Callable[[str, dict[str, Any]], Callable[..., Any]]
Reducer = Callable[[Any, Any], Any]
Condition = Callable[[State], str]

SUBGRAPH = "subgraph"


def overwrite(old: Any, new: Any) -> Any:
    return new


def append(old: Any, new: Any) -> list[Any]:
    return (old if isinstance(old, list) else []) + (new if isinstance(new, list) else [new])


def route_channel(state: State) -> str:
    route = state.get("__route__")
    return route if isinstance(route, str) else "default"


def has_tool_calls(state: State) -> str:
    messages = state.get("messages")
    for message in reversed(messages) if isinstance(messages, list) else ():
        if isinstance(message, dict) and message.get("role") == "assistant":
            return "true" if message.get("tool_calls") else "false"
    return "false"


vars(has_tool_calls)["labels"] = ("true", "false")


class Registry:
    """What the application registers, over what is built in."""

    def __init__(
        self,
        node_types: Mapping[str, NodeFactory] | None,
        conditions: Mapping[str, Condition] | None,
        reducers: Mapping[str, Reducer] | None,
    ) -> None:
        self.node_types = dict(node_types or {})
        self.type_names = {SUBGRAPH, *self.node_types}
        self.conditions: dict[str, Condition] = {
            "route_channel": route_channel,
            "has_tool_calls": has_tool_calls,
        }
        self.conditions.update(conditions or {})
        self.reducers: dict[str, Reducer] = {"overwrite": overwrite, "append": append, **(reducers or {})}

    def config_keys(self, node_type: str) -> Collection[str] | None:
        """The keys that a node type takes, if it declares them."""
        if node_type == SUBGRAPH and SUBGRAPH not in self.node_types:
            return ("definition", "input_map", "output_map")
        return getattr(self.node_types.get(node_type), "config_keys", None)

    def labels(self, condition: str) -> set[str] | None:
        """All that a closed condition can give; None for an open one."""
        labels = getattr(self.conditions.get(condition), "labels", None)
        return None if labels is None else set(labels)
