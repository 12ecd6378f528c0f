import asyncio
import queue
import time

import pytest

from tests.graph.running.support import chain
from wireloop.graph import END
from wireloop.graph.blocking import may_block
from wireloop.prebuilt import tools_condition
from wireloop.types import Send

INBOX, LIMIT = queue.Queue(), 3


def is_long(items):
    return len(items) > LIMIT


def waits(state):
    return INBOX.get()


@pytest.mark.parametrize(
    "router",
    [
        lambda state: END if state.get("done") else state["next"].lower(),
        lambda state: "on" if is_long(state.items) else END,
        lambda state: [Send("work", item) for item in state["items"]],
        (lambda check: lambda state: "on" if check(state["items"]) else END)(is_long),
        tools_condition,
    ],
)
def test_a_router_that_only_looks_at_data_may_stay_on_the_loop(router):
    assert not may_block(router)


@pytest.mark.parametrize(
    "router",
    [
        waits,
        lambda state: waits(state),
        lambda state: time.sleep(1),
        lambda state: input(),
        lambda state: state["model"].invoke("Which way?"),
        lambda state: state["choose"](),
        lambda state: [waits(item) for item in state["items"]],
        lambda state: max(state["items"], key=waits),
        lambda state, inbox=INBOX: inbox.get(),
        (lambda inbox: lambda state: inbox.get())(INBOX),
        (lambda check: lambda state: check(state))(waits),
        (lambda checks: lambda state: checks[0](state))([waits]),
        INBOX.get,
    ],
)
def test_any_other_router_may_block(router):
    assert may_block(router)


def test_a_router_that_is_usually_quick_never_blocks_the_loop():
    async def choose():
        return END

    async def node(state):
        return None

    def router(state):
        return asyncio.run(choose()) if state["value"] else END  # This raises on a running loop.

    async def main():
        graph = chain(a=node).add_conditional_edges("a", router).compile()
        return [await graph.ainvoke({"value": value}) for value in [False] * 50 + [True]]

    assert asyncio.run(main())[-1]["value"]
