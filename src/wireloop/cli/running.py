"""`wireloop run` and `wireloop resume`."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from wireloop.cli import DONE, FAILED, WAITING, options
from wireloop.cli.output import brief, print_json, print_traceback, say
from wireloop.errors import BadInputError
from wireloop.kernel.events import OnEvent, combine
from wireloop.kernel.files import json_or_text
from wireloop.kernel.hooks import Hook

if TYPE_CHECKING:
    from wireloop.targets import RunReport, Target

_log_option = click.option("--log", metavar="FILE", help="Append a JSON line for each firing to this file.")
_budget_option = click.option(
    "--step-budget", type=click.IntRange(min=1), metavar="N", help="Replace the graph's limit on steps."
)


def _named_values(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (equals and name):
            raise BadInputError(f"--input takes NAME=VALUE, not {pair!r}.")
        if name in values:
            raise BadInputError(f"--input gives {name!r} twice. For several values, write a JSON list.")
        values[name] = json_or_text(text)
    return values


@click.command()
@options.target_argument
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_named_values,
    help="An input: JSON where it is JSON, and text otherwise. May be repeated.",
)
@options.nodes_option
@options.db_option(required=False)
@click.option("--thread", metavar="ID", help="The thread to journal to; a new one by default.")
@options.dry_run_option
@_budget_option
@options.hooks_options
@_log_option
@options.json_option
def run(
    target: str,
    inputs: dict[str, Any],
    nodes: Sequence[str],
    db: str | None,
    thread: str | None,
    dry_run: bool,
    allow_hooks: bool,
    **settings: Any,
) -> None:
    """Run a graph and print its outputs."""
    if thread is not None and db is None:
        raise BadInputError("--thread names a thread in a journal, so it needs --db.")
    loaded = options.load(target, nodes, allow_hooks=allow_hooks, dry_run=dry_run)
    if dry_run:
        inputs = dict.fromkeys(loaded.input_names or (), 0) | inputs
    if db is not None and thread is None:
        thread = os.urandom(6).hex()
        say(f"Thread {thread}", err=True)  # Before the run, since a killed one can print nothing.
    _execute(loaded, _resume_command(target, nodes, db, thread), db, thread, inputs=inputs, **settings)


@click.command()
@options.target_argument
@options.db_option(required=True)
@click.option("--thread", required=True, metavar="ID", help="The thread to continue.")
@click.option(
    "--answer", metavar="JSON", help="Answer the open interrupt; for several, give an object by their ids."
)
@click.option("--from-step", type=int, metavar="N", help="Go back to this step, on a new branch.")
@options.nodes_option
@_budget_option
@options.hooks_options
@_log_option
@options.json_option
def resume(
    target: str,
    db: str,
    thread: str,
    answer: str | None,
    nodes: Sequence[str],
    allow_hooks: bool,
    **settings: Any,
) -> None:
    """Continue a thread that was interrupted, failed or was killed."""
    value = None if answer is None else json_or_text(answer)
    if answer is not None and value is None:
        raise BadInputError("--answer null cannot be told from no answer. Give any other value.")
    loaded = options.load(target, nodes, allow_hooks=allow_hooks)
    _execute(
        loaded, _resume_command(target, nodes, db, thread), db, thread, resume=True, answer=value, **settings
    )


def _execute(
    target: Target,
    resume_command: str | None,
    db: str | None,
    thread: str | None,
    *,
    hooks: Sequence[Hook],
    log: str | None,
    as_json: bool,
    **request: Any,
) -> None:
    target.check()
    with ExitStack() as stack:
        if db is not None and thread is not None:
            resuming = request.get("resume", False)
            request["saver"] = saver = stack.enter_context(options.open_journal(db, create=not resuming))
            if resuming:
                options.find_thread(saver, thread)
        if as_json:
            stack.enter_context(redirect_stdout(sys.stderr))  # What nodes print is no part of the result.
        report = target.run(thread_id=thread, hooks=hooks, on_event=_listeners(stack, target, log), **request)
    if as_json:
        facts = {name: value for name, value in vars(report).items() if name != "exception"}
        print_json({**facts, "thread_id": thread})
    else:
        for name, value in report.outputs.items():
            say(f"{name}: {value if isinstance(value, str) else brief(value, sys.maxsize)}")
    if not (as_json and report.status == "done"):
        _explain(report, resume_command)
    sys.exit({"done": DONE, "interrupted": WAITING}.get(report.status, FAILED))


def _listeners(stack: ExitStack, target: Target, log: str | None) -> OnEvent | None:
    listeners: list[OnEvent] = []
    if log is not None:
        from wireloop.kernel.execution_log import ExecutionLog

        try:
            listeners.append(stack.enter_context(ExecutionLog(log)))
        except OSError as error:
            raise BadInputError(f"{log}: the log cannot be written: {error.strerror}.") from None
    if sys.stderr.isatty():
        from wireloop.cli.progress import live_progress

        listeners.append(stack.enter_context(live_progress(target.name)))
    return combine(*listeners) if listeners else None


def _explain(report: RunReport, resume_command: str | None) -> None:
    if report.exception is not None:
        print_traceback(report.exception)
    steps = f"{report.steps} step{'' if report.steps == 1 else 's'}"
    lines = [f"{report.status.replace('_', ' ').capitalize()} after {steps}."]
    if report.error:
        lines = [f"Error: {report.error}"]
    lines += [f"  {question.id}  asks {brief(question.value)}" for question in report.interrupts]
    if report.usage:
        lines.append(f"Model usage: {json.dumps(report.usage)}")
    if report.status != "done" and resume_command:
        lines.append(f"To go on: {resume_command}{' --answer JSON' if report.interrupts else ''}")
    elif report.status == "interrupted":
        lines.append("To be able to go on from here, run it with --db.")
    say("\n".join(lines), err=True)


def _resume_command(target: str, nodes: Sequence[str], db: str | None, thread: str | None) -> str | None:
    if db is None or thread is None:
        return None
    from wireloop.checkpoint import redact

    sources = [word for source in nodes for word in ("--nodes", source)]
    return shlex.join(["wireloop", "resume", target, *sources, "--db", redact(db), "--thread", thread])
