"""Reading a conversation out of any kind of state, and routing on its last message."""

from typing import Any, Literal


def field(holder: Any, name: str) -> Any:
    """A key of a dict or an attribute of an object; None if it has none."""
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def messages_of(state: Any, messages_key: str) -> list[Any]:
    messages: list[Any] = state if isinstance(state, list) else field(state, messages_key)
    if not messages:
        raise ValueError(
            f"No messages found in the input, {state!r:.200}. Expected a list of messages, or a state with "
            f"one under {messages_key!r}; give `messages_key` if it is under another key."
        )
    return messages


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """Route to "tools" if the last message calls any, and otherwise to `END`."""
    return "tools" if field(messages_of(state, messages_key)[-1], "tool_calls") else "__end__"
