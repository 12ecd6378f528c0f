"""Checks what tools return, and puts it together as one node's result."""

import json
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage

from wireloop.graph.message import REMOVE_ALL_MESSAGES
from wireloop.graph.message_forms import to_message
from wireloop.types import Command, Send
from wireloop.unsupported import refuse_foreign

Reply = ToolMessage | Command[Any]


def replies_in(returned: Any, call: ToolCall, key: str | None) -> list[Reply]:
    """What a tool returned, checked to answer its call. `key` is None when the state is a bare list."""
    tool = call["name"]
    if isinstance(returned, ToolMessage):
        if isinstance(returned.content, list) and not all(
            isinstance(part, dict) for part in returned.content
        ):
            # LangChain takes a list of texts for content blocks, which providers reject.
            returned.content = json.dumps(returned.content, ensure_ascii=False, default=str)
        return [returned]
    replies = returned if isinstance(returned, list) else [returned]
    answers = 0
    for reply in replies:
        if not isinstance(reply, ToolMessage | Command):
            refuse_foreign(reply, f"What the tool {tool!r} returned")
            raise TypeError(f"The tool {tool!r} returned {reply!r:.80}, not a ToolMessage or a Command.")
        for message in [reply] if isinstance(reply, ToolMessage) else _written(reply, tool, key):
            if isinstance(message, ToolMessage) and message.tool_call_id == call["id"]:
                answers += 1
                if message is not reply:
                    message.name = tool
    if isinstance(returned, list) and answers != 1:
        raise ValueError(
            f"The tool {tool!r} returned a list with {answers} messages bound to tool_call_id "
            f"{call['id']!r}; expected exactly one ToolMessage for the call."
        )
    if not answers and _must_answer(returned, tool, key):
        answer = '[ToolMessage("Done", tool_call_id=runtime.tool_call_id)]'
        update = answer if key is None else f'{{"{key}": {answer}}}'
        raise ValueError(
            f"Expected to have a matching ToolMessage in the Command of the tool {tool!r}: a model needs a "
            f"reply to each of its calls. Return Command(update={update}, ...)."
        )
    return replies


def _written(command: Command[Any], tool: str, key: str | None) -> list[Any]:
    """The messages in a command's update."""
    update = command.update
    if not isinstance(update, dict | list):
        return []
    if isinstance(update, list) != (key is None):
        expected = "a list of messages" if key is None else f"a dict, with its messages under {key!r}"
        raise ValueError(
            f"The Command.update of the tool {tool!r} must be like the ToolNode's input: {expected}."
        )
    messages = update if isinstance(update, list) else update.get(key, [])
    return [to_message(message) for message in (messages if isinstance(messages, list) else [messages])]


def _must_answer(command: Command[Any], tool: str, key: str | None) -> bool:
    if command.graph is not None or not isinstance(command.update, dict | list):
        return False
    return all(message.id != REMOVE_ALL_MESSAGES for message in _written(command, tool, key))


def node_result(replies: list[Reply], key: str | None) -> Any:
    """One update with all the messages; or, if there are commands, a list of updates and commands."""
    if not any(isinstance(reply, Command) for reply in replies):
        return replies if key is None else {key: replies}
    result: list[Any] = []
    sends: list[Send] = []
    for reply in replies:
        if not isinstance(reply, Command):
            result.append([reply] if key is None else {key: [reply]})
        elif _only_sends_in_parent(reply):
            sends += reply.goto  # type: ignore[arg-type]
        else:
            result.append(reply)
    return [*result, Command(graph=Command.PARENT, goto=sends)] if sends else result


def _only_sends_in_parent(command: Command[Any]) -> bool:
    goto = command.goto
    if command.graph != Command.PARENT or command.update is not None or not isinstance(goto, list):
        return False
    return bool(goto) and all(isinstance(target, Send) for target in goto)
