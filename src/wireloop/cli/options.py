"""The arguments and options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from wireloop.kernel.hooks import Hook, load_hooks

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
