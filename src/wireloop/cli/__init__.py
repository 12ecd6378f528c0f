"""The `wireloop` command. A subcommand's module loads only when it is called.

`--help` loads them all, so they import what is heavy inside their functions.
"""

from importlib import import_module
from typing import Any

import click

from wireloop.errors import WireloopError

DONE, FAILED, BAD_INPUT, WAITING, CTRL_C = 0, 1, 2, 3, 130

_COMMANDS = {
    "run": "running:run",
    "check": "inspecting:check",
    "draw": "inspecting:draw",
    "nodes": "inspecting:nodes",
    "threads": "threads:threads",
    "show": "threads:show",
    "resume": "running:resume",
    "prune": "threads:prune",
    "serve": "serve:command",
    "eval": "evaluate:command",
    "examples": "examples:examples",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"wireloop.cli.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WireloopError as error:
            from wireloop.cli.output import report_error

            report_error(error, as_json=ctx.meta.get("json", False))
            ctx.exit(BAD_INPUT if isinstance(error, ValueError | ImportError) else FAILED)
        except KeyboardInterrupt:
            click.echo("\nStopped by Ctrl-C.", err=True)
            ctx.exit(CTRL_C)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="wireloop")
def main() -> None:
    """Run, check and inspect agent graphs.

    A TARGET is a graph file (dataflow or NeoGraph JSON), or file.py:name or module:name for a graph
    built in Python. The exit status is 0 for done, 1 for a failed run, 2 for bad input, and 3 for a
    run that waits on an interrupt.
    """
