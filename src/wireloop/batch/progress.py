"""The progress bar: how far, how fast, how long to go, and the means so far."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from wireloop.batch.plots import number

if TYPE_CHECKING:
    from wireloop.batch.evaluation import Evaluation

LOG_SECONDS = 10.0
"""Where standard error is no terminal, a line is printed this often in place of the bar."""

MAX_MEANS = 6


@contextmanager
def progress_bar(evaluation: Evaluation) -> Iterator[None]:
    """Draw from another thread, by looking at the evaluation, so that an episode pays nothing for it."""
    console, gauge = Console(stderr=True, highlight=False), _Gauge(evaluation)
    if console.is_terminal or console.is_jupyter:
        with Live(console=console, get_renderable=gauge.bar, transient=True, redirect_stdout=False):
            yield
        return
    ended = threading.Event()

    def log() -> None:
        while not ended.wait(LOG_SECONDS):
            console.print(Text("  ").join([gauge.pace(), gauge.means()]), soft_wrap=True)

    threading.Thread(target=log, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        if evaluation.total:
            console.print(Text("  ").join([gauge.pace(), gauge.means()]), soft_wrap=True)


class _Gauge:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._began = monotonic()

    def bar(self) -> RenderableType:
        evaluation, row = self._evaluation, Table.grid(padding=(0, 2))
        row.add_row(
            ProgressBar(evaluation.total or None, evaluation.tally.overall.count, width=24), self.pace()
        )
        return Group(row, self.means())

    def pace(self) -> Text:
        evaluation = self._evaluation
        if not evaluation.total:
            return Text("waiting for the workers to start")
        finished, failed = evaluation.tally.overall.count, evaluation.tally.overall.failed
        text = Text(f"{finished:,}/{evaluation.total:,}  ")
        text.append(f"{failed:,} failed", style="bold red" if failed else "dim")
        if rate := (finished - evaluation.resumed) / (monotonic() - self._began):
            left = timedelta(seconds=round((evaluation.total - finished) / rate))
            text.append(f"  {number(float(f'{rate:.3g}'))}/s  {left} left")
        return text

    def means(self) -> Text:
        samples = list(self._evaluation.tally.overall.samples.items())[:MAX_MEANS]
        return Text(
            "  ".join(f"{name} {number(sample.mean)}" for name, sample in samples if sample.count), "cyan"
        )
