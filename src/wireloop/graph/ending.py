"""How a run ends: done, paused, stopped, failed or cancelled."""

from __future__ import annotations

from typing import Any

from wireloop.errors import GraphDrained, GraphInterrupt, ParentCommand
from wireloop.graph.run import StepRun
from wireloop.kernel.wording import message_of

_THREAD_STATUS = {"error": "failed", "stopped": "paused"}


async def end_early(run: StepRun, ending: BaseException) -> bool:
    """Record how the run ended, and say whether that is a pause that the caller gets as a result."""
    if isinstance(ending, GeneratorExit):  # Nobody drives this coroutine any more.
        run.release()
        return False
    if isinstance(ending, GraphInterrupt):
        if run.parent is None:
            _show_pause(run, ending)
        await end_run(run, "interrupted", ending)
        return run.parent is None
    if not run.plain:
        stopped = isinstance(ending, GraphDrained | ParentCommand)
        status = "stopped" if stopped else "error" if isinstance(ending, Exception) else "cancelled"
        await end_run(run, status, ending)
    return False


def _show_pause(run: StepRun, pause: GraphInterrupt) -> None:
    """A paused run's result has the finished siblings' writes, though they are not committed."""
    run.interrupts = pause.interrupts
    writes = [write for task in run.tasks if task.finished for write in task.writes]
    written = {key for key, _ in writes}
    if pause.interrupts:
        run.has_output, run.last_output = True, None
    if writes and (values := run.previewed(writes)) is not None:
        if not run.output_keys.isdisjoint(written):
            run.has_output, run.last_output = True, values
        run.emit("values", outputs=values, data=written)
    if not pause.interrupts:
        run.emit("breakpoint")


async def end_run(run: StepRun, status: str, ending: BaseException | None = None) -> None:
    """Free the thread, and only then tell hooks and listeners."""
    try:
        if run.claim is not None:
            if run.saver.blocking:
                await run.off_loop()
            _close_thread(run, status, ending)
    except Exception as error:
        status, ending = "error", error
        raise
    finally:
        if run.begun and ending is not None and status == "error":
            await announce(run, "graph_error", status=status, error=message_of(ending), exception=ending)
        elif run.begun:
            await announce(run, "graph_complete", status=status, terminated=status == "done")


def _close_thread(run: StepRun, status: str, ending: BaseException | None) -> None:
    if run.abandoned:
        return run.release()
    try:
        if run.journal is not None:
            run.journal.close(run, ending)
    finally:
        if run.parent is None:
            run.claim.close(_THREAD_STATUS.get(status, status))
        run.saver = run.claim = None  # A graph that a leftover asyncio Task runs later finds no open thread.


async def announce(run: StepRun, kind: str, **facts: Any) -> None:
    if run.hooks or run.graph_hooks or kind in run.wanted:
        from wireloop.kernel import hooks

        await hooks.announce(run, kind, run.graph_hooks, graph_name=run.name, **facts)
