"""The arguments and options that several commands share, and opening what they name."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, TypeVar

import click

from wireloop.errors import BadInputError
from wireloop.kernel.hooks import Hook, load_hooks
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.targets import Target

Command = TypeVar("Command", bound=Callable[..., Any])


def _note_json(ctx: click.Context, _: click.Parameter, as_json: bool) -> bool:
    ctx.meta["json"] = as_json  # So that an error is printed as JSON too.
    return as_json


def _last_hook_file(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> tuple[Hook, ...]:
    return [(), *map(load_hooks, paths)][-1]


target_argument = click.argument("target")
nodes_option = click.option(
    "--nodes",
    multiple=True,
    metavar="MODULE_OR_FILE",
    help="Load the node types that this defines. May be repeated.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=_note_json, help="Print the result as JSON."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Test a dataflow graph's wiring, with stand-ins for its nodes."
)
_hooks_option = click.option(
    "--hooks",
    multiple=True,
    metavar="FILE",
    callback=_last_hook_file,
    help="Run the shell hooks in this JSON list. A later file replaces an earlier one.",
)
_allow_hooks_option = click.option(
    "--allow-hooks", is_flag=True, help="Let the graph file's own shell hooks run. They are commands."
)


def hooks_options(command: Command) -> Command:
    return _hooks_option(_allow_hooks_option(command))


def db_option(*, required: bool) -> Callable[[Command], Command]:
    return click.option(
        "--db", required=required, metavar="PATH_OR_URL", help="The journal: a SQLite file or a Postgres URL."
    )


def load(target: str, nodes: Sequence[str], *, allow_hooks: bool, dry_run: bool = False) -> Target:
    from wireloop.targets import as_target, load_target

    with redirect_stdout(sys.stderr):  # Some libraries greet whoever imports them.
        loaded = load_target(target, nodes=nodes, allow_hooks=allow_hooks)
    if not dry_run:
        return loaded
    if loaded.kind != "dataflow":
        raise BadInputError(f"--dry-run is for dataflow graphs, and {target} is a {loaded.kind}.")
    return as_target(loaded.graph.with_stand_ins()[0], loaded.source)


def open_journal(db: str, *, create: bool = False) -> BaseCheckpointSaver:
    from wireloop.checkpoint import open_saver

    return open_saver(db, create=create)


def find_thread(saver: BaseCheckpointSaver, thread: str) -> None:
    """Raise, suggesting a near id, unless the journal has this thread."""
    if saver.thread(thread) is None:
        advice = did_you_mean(thread, [info.thread_id for info in saver.threads(limit=1000)])
        raise BadInputError(
            f"The journal has no thread {thread!r}.{advice or ' `wireloop threads` lists them.'}"
        )
