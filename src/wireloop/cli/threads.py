"""`wireloop threads`, `show` and `prune`: the journal, read without the user's code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import click

from wireloop.cli import options
from wireloop.cli.output import cut, print_json, print_table, say
from wireloop.errors import BadInputError

_ITEMS_SHOWN = 10
_SHOWN_BY_THEIR_TASKS = ("failed", "interrupted", "node_interrupt")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@click.command()
@options.db_option(required=True)
@click.option("--status", help="Only threads with this status, such as interrupted, failed or crashed.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@options.json_option
def threads(db: str, status: str | None, limit: int | None, as_json: bool) -> None:
    """List a journal's threads, newest first."""
    with options.open_journal(db) as saver:
        found = saver.threads(status=status, limit=limit)
    if as_json:
        print_json([info._asdict() for info in found])
        return
    if not found:
        say(f"No thread has the status {status!r}." if status else "The journal has no threads.", err=True)
    rows = [
        (i.thread_id, i.status, "" if i.step is None else i.step, _time(i.updated_at), i.graph) for i in found
    ]
    print_table(("THREAD", "STATUS", "STEP", "UPDATED (UTC)", "GRAPH"), rows)


@click.command()
@click.argument("thread")
@options.db_option(required=True)
@click.option("--step", type=int, metavar="N", help="Show the state as it was after this step.")
@click.option("--ns", default="", metavar="NAMESPACE", help="Show a nested graph of the thread.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="List only the last N checkpoints.")
@options.json_option
def show(thread: str, db: str, step: int | None, ns: str, last: int | None, as_json: bool) -> None:
    """Show a thread's timeline, what it waits for, and its state."""
    from wireloop.checkpoint import timeline

    with options.open_journal(db) as saver:
        options.find_thread(saver, thread)
        story = timeline(saver, thread, ns=ns, step=step, limit=last)
    if as_json:
        print_json(story)
        return
    say(f"Thread {story['thread_id']}: {story['status']}, updated {_time(story['updated_at'])} UTC\n")
    rows = _timeline_rows(story["steps"], is_head=step is None, is_dataflow=story["kind"] == "dataflow")
    print_table(("STEP", "NODE", "STATUS", "TIME", "DETAIL"), rows)
    say()
    if story["next"]:
        say(f"Next: {', '.join(story['next'])}")
    for barrier, arrived in (story["barriers"] or {}).items():
        say(f"Barrier {barrier} has heard from: {', '.join(arrived)}")
    for question in story["interrupts"]:
        say(f"Interrupt {question['id']} re-enters {question['node']} and asks {_brief(question['value'])}")
    for other in _last_few(
        [other for other in story["namespaces"] if other not in ("", ns)], "nested graphs"
    ):
        say(f"Nested graph: --ns {other}")
    say(f"State after step {story['step']}:")
    for key, value in (
        sorted(story["state"].items()) if story["kind"] == "dataflow" else story["state"].items()
    ):
        if type(value) is list and any(type(item) is dict for item in value[-_ITEMS_SHOWN:]):
            say(f"  {key}:")
            for item in _last_few(value, "items", indent="    "):
                say(f"    {_brief(item)}")
        else:
            say(f"  {key}: {_brief(value)}")


def _last_few(items: list[Any], noun: str, indent: str = "") -> list[Any]:
    if len(items) > _ITEMS_SHOWN:
        say(f"{indent}({len(items) - _ITEMS_SHOWN:,} earlier {noun}; --json has them all)")
    return items[-_ITEMS_SHOWN:]


def _brief(shown: Any, width: int = 200) -> str:
    from wireloop.checkpoint.display import spelled

    return cut(spelled(shown, width), width)


def _timeline_rows(
    checkpoints: Sequence[dict[str, Any]], is_head: bool, is_dataflow: bool
) -> Iterator[tuple[object, ...]]:
    """A row for each task, under the number of the checkpoint that it led to."""
    for checkpoint, following in zip(checkpoints, [*checkpoints[1:], None], strict=True):
        if checkpoint["source"] in ("update", "fork"):
            yield checkpoint["step"], "", checkpoint["source"], "", ", ".join(checkpoint["changed"])
        if following is None and not is_head:
            return
        number = following["step"] if following else "open"
        if (stop := checkpoint["stop"]) and stop["phase"] not in _SHOWN_BY_THEIR_TASKS:
            yield number, ", ".join(stop["nodes"]), f"stopped: {stop['phase']}", "", ""
        for task in checkpoint["tasks"]:
            duration = f"{task['duration'] * 1000:.1f} ms" if task["duration"] else ""
            yield number, task["node"], task["status"], duration, "; ".join(_details(task, is_dataflow))
        if following and not checkpoint["tasks"]:  # As with durability="exit", which keeps no results.
            yield from ((number, node, "done", "", "") for node in following["trace"])


def _details(task: dict[str, Any], is_dataflow: bool) -> Iterator[str]:
    if task["attempts"] > 1:
        yield f"{task['attempts']} attempts"
    if task["error"]:
        yield task["error"] if task["status"] == "failed" else f"after {cut(task['error'], 80)}"
    for question in task["interrupts"]:
        answered = task["answers"].get(question["id"])
        yield f"asks {_brief(question['value'], 80)}" + (
            f", told {_brief(answered[-1], 40)}" if answered else ""
        )
    if task["writes"]:
        # A dataflow node's writes are stored as out/NODE/PORT.
        writes = [(key.rpartition("/")[2] if is_dataflow else key, value) for key, value in task["writes"]]
        yield cut(", ".join(f"{key}={_brief(value, 60)}" for key, value in writes), 100)


def _time(iso: str) -> str:
    return iso[:19].replace("T", " ")


def _age(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhdw])", text.strip())):
        raise BadInputError(
            f"--older-than takes a number and a unit (s, m, h, d or w), as in 30d; not {text!r}."
        )
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2]])


@click.command()
@options.db_option(required=True)
@click.option(
    "--older-than", metavar="AGE", callback=_age, help="Delete finished threads this old, as in 30d."
)
@click.option("--keep-last", type=click.IntRange(min=1), metavar="N", help="Cut history to the last N steps.")
@click.option(
    "--thread", "thread_ids", multiple=True, metavar="ID", help="Only this thread. May be repeated."
)
@click.option(
    "--unfinished", is_flag=True, help="Let --older-than delete threads that could be resumed, too."
)
@options.json_option
def prune(
    db: str,
    older_than: timedelta | None,
    keep_last: int | None,
    thread_ids: Sequence[str],
    unfinished: bool,
    as_json: bool,
) -> None:
    """Delete old threads or old history, but never what a resume needs."""
    from wireloop.checkpoint import prune as prune_journal

    if older_than is None and keep_last is None:
        raise BadInputError("Say what to prune: --older-than AGE, --keep-last N, or both.")
    with options.open_journal(db) as saver:
        for thread in thread_ids:
            options.find_thread(saver, thread)
        pruned = prune_journal(
            saver,
            older_than=older_than,
            keep_last=keep_last,
            thread_ids=thread_ids or None,
            unfinished=unfinished,
        )
    if as_json:
        print_json(pruned._asdict())
        return
    say(f"Deleted {pruned.threads} threads and {pruned.checkpoints} checkpoints.")
    if pruned.busy:
        say(f"Left alone, as they are running: {', '.join(pruned.busy)}")
