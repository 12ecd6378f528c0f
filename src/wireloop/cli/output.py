"""Results go to standard output; progress and errors go to standard error."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import click

from wireloop.errors import GraphValidationError, Issue
from wireloop.kernel.jsonable import to_json

if TYPE_CHECKING:
    from rich.console import Console

# A terminal would obey these, and a lone surrogate cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@cache
def console() -> Console:
    """Standard error, for progress. Text that is given to it stays text."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def printable(text: object) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object = "", *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def print_json(value: Any) -> None:
    click.echo(json.dumps(to_json(value), indent=2))


def brief(value: Any, width: int = 200) -> str:
    return cut(json.dumps(to_json(value), ensure_ascii=False), width)


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = [[printable(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))


def report_error(error: Exception, *, as_json: bool) -> None:
    message = "\n".join([str(error), *getattr(error, "__notes__", ())])
    say(f"Error: {message}", err=True)
    if as_json:
        issues: list[Issue] = error.issues if isinstance(error, GraphValidationError) else []
        status = "invalid" if isinstance(error, ValueError) else "error"
        print_json({"status": status, "outputs": {}, "error": message, "issues": issues})


def print_traceback(error: BaseException) -> None:
    """Show where the user's code raised, without the engine's frames above it."""
    from traceback import format_exception

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("wireloop."):
        frames = frames.tb_next
    if frames:
        say("".join(format_exception(type(error), error, frames)), err=True)
