import asyncio
import threading

import pytest

from tests.kernel.support import both_drivers, fire
from tests.waiting import PATIENCE
from wireloop.kernel.invoker import Invoker
from wireloop.kernel.run import Run
from wireloop.kernel.streaming import Outbox

either_leg = pytest.mark.parametrize("live", [False, True])


def read(mode, live, nodes, on_chunk):
    """Stream `nodes` one a step, until they end or `on_chunk` is truthy. Say whether the run unwound."""
    run, outbox, unwound = Run(), Outbox(), []

    async def steps():
        try:
            for node in nodes:
                await outbox.hand_over(run, live=live)
                await fire(run, Invoker("n", node), outbox)
        finally:
            await run.off_loop()
            unwound.append(True)

    async def read_async():
        run.use_async()
        chunks = outbox.aiterate(steps(), run)
        async for chunk in chunks:
            if on_chunk(chunk):
                await chunks.aclose()

    if mode == "async":
        asyncio.run(read_async())
    else:
        for chunk in (chunks := outbox.iterate(steps(), run)):
            if on_chunk(chunk):
                chunks.close()
    return bool(unwound)


@both_drivers
@either_leg
def test_a_step_starts_only_when_the_reader_wants_more(mode, live):
    order = []

    def node(task):
        order.append("ran")
        task.input.put("read")

    def on_chunk(chunk):
        order.append(chunk)
        return len(order) == 4

    assert read(mode, live, [node] * 5, on_chunk)
    assert order == ["ran", "read", "ran", "read"]


@both_drivers
def test_a_live_chunk_arrives_while_its_node_still_runs(mode):
    arrived, waited = threading.Event(), []

    def node(task):
        task.input.put("early")
        waited.append(arrived.wait(PATIENCE))

    read(mode, True, [node], lambda chunk: arrived.set())
    assert waited == [True]


@both_drivers
@either_leg
def test_chunks_made_before_an_error_arrive_before_it(mode, live):
    chunks = []

    def node(task):
        for number in range(2000):
            task.input.put(number)
        raise KeyError

    with pytest.raises(KeyError):
        read(mode, live, [node], chunks.append)
    assert chunks == list(range(2000))
