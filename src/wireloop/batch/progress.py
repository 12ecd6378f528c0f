"""The progress bar: how far, how fast, how long to go, and the means so far."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING

from wireloop.batch.plots import number

if TYPE_CHECKING:
    from rich.console import RenderableType

    from wireloop.batch.evaluation import Evaluation

LOG_SECONDS = 10.0
"""Where standard error is no terminal, a line is printed this often in place of the bar."""

MAX_MEANS = 6


@contextmanager
def progress_bar(evaluation: Evaluation) -> Iterator[None]:
    """Draw from another thread, by looking at the evaluation, so that an episode pays nothing for it."""
    gauge, ended = _Gauge(evaluation), threading.Event()
    drawing = threading.Thread(target=gauge.draw if sys.stderr.isatty() else gauge.log, args=[ended])
    drawing.start()
    try:
        yield
    finally:
        ended.set()
        drawing.join()


class _Gauge:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._began = monotonic()

    def draw(self, ended: threading.Event) -> None:
        from rich.console import Console
        from rich.live import Live

        with Live(
            console=Console(stderr=True), get_renderable=self._bar, transient=True, redirect_stdout=False
        ):
            ended.wait()

    def log(self, ended: threading.Event) -> None:
        while not ended.wait(LOG_SECONDS):
            print(self._pace(), self._means(), sep="  ", file=sys.stderr)
        if self._evaluation.total:
            print(self._pace(), self._means(), sep="  ", file=sys.stderr)

    def _bar(self) -> RenderableType:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        evaluation, row, pace = self._evaluation, Table.grid(padding=(0, 2)), Text(self._pace())
        pace.highlight_regex(r"[1-9][\d,]* failed", "bold red")
        bar = ProgressBar(evaluation.total or None, evaluation.tally.overall.count, 24, complete_style="cyan")
        row.add_row(bar, pace)
        return Group(row, Text(self._means(), "cyan"))

    def _pace(self) -> str:
        evaluation = self._evaluation
        if not evaluation.total:
            return "waiting for the workers to start"
        finished, failed = evaluation.tally.overall.count, evaluation.tally.overall.failed
        text = f"{finished:,}/{evaluation.total:,}  {failed:,} failed"
        if finished <= evaluation.resumed:
            return text
        rate = (finished - evaluation.resumed) / (monotonic() - self._began)
        left = timedelta(seconds=round((evaluation.total - finished) / rate))
        return f"{text}  {number(rate)}/s  {left} left"

    def _means(self) -> str:
        samples = list(self._evaluation.tally.overall.samples.items())[:MAX_MEANS]
        return "  ".join(f"{name} {number(sample.mean)}" for name, sample in samples if sample.count)
