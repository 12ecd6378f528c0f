import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

from tests.kernel.support import both_drivers, fire, play
from tests.waiting import PATIENCE
from wireloop.errors import NodeCancelledError
from wireloop.kernel.driver import run_sync
from wireloop.kernel.invoker import Invoker
from wireloop.kernel.loops import drive_async
from wireloop.kernel.run import Run


async def in_turn(run, *invokers):
    return [await fire(run, invoker) for invoker in invokers]


async def asyncio_task(task):
    async with asyncio.timeout(PATIENCE):
        await asyncio.sleep(0)
    return asyncio.current_task()


where = Invoker("where", lambda task: threading.get_ident())
awaited = Invoker("awaited", afunction=asyncio_task)


def test_sync_nodes_stay_on_the_callers_thread_around_an_async_one():
    run = Run()
    before, strand, after = play("sync", in_turn(run, where, awaited, where), run)
    assert before == after == threading.get_ident()
    assert isinstance(strand, asyncio.Task)


def test_a_pinned_async_run_keeps_one_thread_that_is_not_the_loops():
    run = Run()
    first, _, second, _, third = play("async", in_turn(run, *[where, awaited] * 2, where), run, pinned=True)
    assert first == second == third != threading.get_ident()


def test_async_nodes_run_in_the_callers_own_task():
    async def main():
        run = Run()
        run.use_async()
        assert await drive_async(in_turn(run, awaited), run) == [asyncio.current_task()]

    asyncio.run(main())


def test_a_sync_run_with_async_nodes_works_inside_a_running_loop():
    async def notebook():
        run = Run()
        [strand] = play("sync", in_turn(run, awaited), run)
        assert strand.get_loop() is not asyncio.get_running_loop()

    asyncio.run(notebook())


def test_sync_runs_reuse_a_loop_so_that_async_clients_stay_usable():
    async def loop():
        return asyncio.get_running_loop()

    assert run_sync(loop()) is run_sync(loop())


def test_a_lent_loop_ends_with_the_thread_that_used_it():
    async def host():
        return threading.current_thread()

    hosts = []
    caller = threading.Thread(target=lambda: hosts.append(run_sync(host())))
    caller.start()
    caller.join()
    hosts[0].join(PATIENCE)
    assert not hosts[0].is_alive()


@both_drivers
def test_each_node_gets_its_own_copy_of_the_callers_context(mode):
    variable = contextvars.ContextVar("variable")
    variable.set("caller")

    def swap(task):
        seen = variable.get()
        variable.set("node")
        return seen

    async def aswap(task):
        await asyncio.sleep(0)
        return swap(task)

    run = Run()
    nodes = [Invoker("a", swap), Invoker("b", afunction=aswap)] * 2
    assert play(mode, in_turn(run, *nodes), run) == ["caller"] * 4
    assert variable.get() == "caller"


def test_a_cancelled_call_leaves_a_blocking_node_behind_and_starts_no_other():
    started, finish, unwound, ran = threading.Event(), threading.Event(), threading.Event(), []

    class Releasing(Run):
        def release(self):
            ran.append("release")

    async def steps(run):
        try:
            blocking = Invoker("blocking", lambda task: (started.set(), finish.wait(PATIENCE)))
            ran.append(await in_turn(run, blocking, Invoker("next", ran.append)))
        finally:
            unwound.set()

    async def main():
        run = Releasing()
        run.use_async()
        call = asyncio.create_task(drive_async(steps(run), run))
        await asyncio.to_thread(started.wait, PATIENCE)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(main())
    assert not unwound.is_set()
    finish.set()
    assert unwound.wait(PATIENCE)
    assert ran == ["release"]


@both_drivers
def test_a_node_that_raises_cancelled_error_itself_has_failed(mode):
    async def gives_up(task):
        raise asyncio.CancelledError

    run = Run()
    with pytest.raises(NodeCancelledError, match="quitter"):
        play(mode, fire(run, Invoker("quitter", afunction=gives_up)), run)


def test_ctrl_c_cancels_an_async_node_and_leaves_no_thread():
    program = """
        import asyncio, threading
        from tests.kernel.support import fire, play
        from wireloop.kernel.invoker import Invoker
        from wireloop.kernel.run import Run

        async def nap(task):
            try:
                await asyncio.sleep(0.2)
                print("napping", flush=True)
                await asyncio.sleep(60)
            finally:
                print("cleaned up")

        run = Run()
        try:
            play("sync", fire(run, Invoker("nap", afunction=nap)), run)
        except KeyboardInterrupt:
            print(threading.active_count(), "thread")
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(program)], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"napping\n"
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == b"cleaned up\n1 thread\n"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_workers_and_a_loop_of_its_own():
    def use_both():
        for mode in ("sync", "async"):
            run = Run()
            play(mode, in_turn(run, where, awaited), run)

    use_both()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        try:
            use_both()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
