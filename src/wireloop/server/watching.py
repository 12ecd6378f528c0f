"""A thread as the API shows it: from its run while that is in memory, and else from the journal."""

from collections import Counter
from typing import Any

from wireloop.checkpoint.codec import dumps
from wireloop.checkpoint.records import ThreadInfo
from wireloop.kernel.jsonable import to_json
from wireloop.server.board import Board
from wireloop.server.display import display
from wireloop.server.feed import Bell, Frame
from wireloop.server.history import StoredThread, activity_of
from wireloop.server.live import LiveRun
from wireloop.server.service import Service


def thread_entry(service: Service, info: ThreadInfo) -> dict[str, Any]:
    """One line of a listing."""
    if run := service.runs.by_thread.get(info.thread_id):
        return _entry_of(run)
    return _stored_entry(service, StoredThread(service.runs.saver, info.thread_id, info))


def _stored_entry(service: Service, stored: StoredThread) -> dict[str, Any]:
    return {
        "thread_id": stored.id,
        "graph": service.library.name_for(stored.info.graph),
        "status": stored.status,
        "step": stored.step,
        "updated_at": stored.info.updated_at,
    }


def _entry_of(run: LiveRun) -> dict[str, Any]:
    return {
        "thread_id": run.launch.thread_id,
        "graph": run.launch.graph,
        "status": run.status,
        "step": run.step,
        "updated_at": run.updated_at.isoformat(),
    }


def describe_thread(service: Service, thread_id: str, *, for_display: bool = False) -> dict[str, Any]:
    if run := service.runs.by_thread.get(thread_id):
        return describe_run(service, run, for_display=for_display)
    stored = StoredThread(service.runs.saver, thread_id)
    return {
        **_stored_entry(service, stored),
        "outputs": (display if for_display else to_json)(stored.outputs()),
        "error": stored.error,
        "interrupts": stored.interrupts,
        "unresumable": stored.info.note or None,
        "waiting": {},
    }


def describe_run(service: Service, run: LiveRun, *, for_display: bool = False) -> dict[str, Any]:
    """The journal is read only for a run that waits or has failed."""
    entry, executor = _entry_of(run), run.steering.executor
    is_going = entry["status"] in ("running", "paused")
    can_be_answered = entry["status"] in ("waiting", "error") and not run.unresumable
    return {
        **entry,
        "outputs": None if is_going else display(run.report.outputs) if for_display else run.json_outputs,
        "error": run.report.error,
        "interrupts": StoredThread(service.runs.saver, entry["thread_id"]).interrupts
        if can_be_answered
        else [],
        "unresumable": run.unresumable,
        "waiting": executor.waiting() if executor and entry["status"] != "running" else {},
    }


def describe_step(service: Service, thread_id: str, step: int) -> dict[str, Any]:
    stored = StoredThread(service.runs.saver, thread_id)
    after, before = stored.read(step), stored.state_before(step)
    run = service.runs.by_thread.get(thread_id)
    shots = {shot.node_id: shot for shot in run.board.shots_until(step)} if run else {}
    counts = Counter(result.node for result in after.firings)
    latest = {result.node: result for result in after.firings}
    return {
        "step": step,
        "firings": [activity_of(result, counts[node]).detail() for node, result in latest.items()],
        "viewers": [{"node_id": node_id, "fields": shot.shown} for node_id, shot in shots.items()],
        "state": [_state_entry(key, value, before) for key, value in after.state.items()],
    }


def _state_entry(key: str, value: Any, before: dict[str, Any]) -> dict[str, Any]:
    # Encoded, since `==` is no answer for arrays, and what is displayed may leave the change out.
    changed = key not in before or dumps(before[key]) != dumps(value)
    entry = {"key": key, "value": display(value), "changed": changed}
    return {**entry, "before": display(before[key])} if changed and key in before else entry


def board_of(service: Service, thread_id: str) -> Board:
    run = service.runs.by_thread.get(thread_id)
    return run.board if run else Board(StoredThread(service.runs.saver, thread_id).recall())


class ThreadWatch:
    """What one socket has been told of a thread."""

    def __init__(self, service: Service, thread_id: str) -> None:
        self._service, self._thread_id = service, thread_id
        self._board: Board | None = None
        self._version = -1
        self._thread: dict[str, Any] | None = None
        self._seen_at_rest: object = None

    def bells(self) -> tuple[Bell, Bell]:
        """One that rings when there may be news, and one for news that should not wait."""
        runs = self._service.runs
        run = runs.by_thread.get(self._thread_id)
        return (run.bell, run.status_bell) if run and run.is_live else (runs.thread_feed.bell, Bell())

    def news(self) -> str | None:
        """A frame with what has changed since the last, if anything has."""
        runs = self._service.runs
        run = runs.by_thread.get(self._thread_id)
        if run is not None and (run.is_superseded or not run.has_begun):
            return None
        if run is not None:
            run.steering.watch()
        if run is None or not run.is_live:
            mark = (run.updated_at, run.step) if run else runs.saver.thread(self._thread_id)
            if mark is not None and mark == self._seen_at_rest:
                return None
            self._seen_at_rest = mark
        # The thread first: once it reads as ended, the board is sure to be complete.
        thread = describe_thread(self._service, self._thread_id, for_display=True)
        board = board_of(self._service, self._thread_id)
        reset, version = board is not self._board, board.version
        nodes = board.changed_since(-1 if reset else self._version)
        if not (reset or nodes or thread != self._thread):
            return None
        self._board, self._version, self._thread = board, version, thread
        data = {"reset": reset, "thread": thread, "nodes": [activity.summary() for activity in nodes]}
        return Frame("thread", data, self._thread_id).text()
