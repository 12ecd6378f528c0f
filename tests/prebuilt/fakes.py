"""A scripted chat model, and one way to make each call both sync and async."""

import asyncio

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableLambda


class Scripted(BaseChatModel):
    """Gives `replies` in turn: a text, which it can stream word by word, or a list of tool calls."""

    replies: list
    prompts: list = []
    _llm_type = "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.prompts.append(messages)
        reply = self.replies[(len(self.prompts) - 1) % len(self.replies)]
        message = AIMessage(reply) if isinstance(reply, str) else AIMessage("", tool_calls=reply)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        message = self._generate(messages).generations[0].message
        parts = message.content.replace(" ", " \0").split("\0")
        for number, part in enumerate(parts, 1):
            last = (
                {"tool_calls": message.tool_calls, "chunk_position": "last"} if number == len(parts) else {}
            )
            yield ChatGenerationChunk(message=AIMessageChunk(part, **last))

    def bind_tools(self, tools, **options):
        return self.bind(tools=[{"name": getattr(tool, "name", None) or tool["type"]} for tool in tools])

    def with_structured_output(self, schema, **options):
        return RunnableLambda(lambda messages: schema(answer=messages[-1].content))


def call(name, id="1", /, **args):
    return {"name": name, "args": args, "id": id, "type": "tool_call"}


def asking(*calls):
    return {"messages": [AIMessage("", tool_calls=list(calls))]}


class Sync:
    def invoke(self, runnable, *args, **options):
        return runnable.invoke(*args, **options)

    def stream(self, runnable, *args, **options):
        return list(runnable.stream(*args, **options))


class Async:
    def invoke(self, runnable, *args, **options):
        return asyncio.run(runnable.ainvoke(*args, **options))

    def stream(self, runnable, *args, **options):
        async def collect():
            return [chunk async for chunk in runnable.astream(*args, **options)]

        return asyncio.run(collect())


both_ways = pytest.mark.parametrize("way", [Sync(), Async()], ids=["sync", "async"])
