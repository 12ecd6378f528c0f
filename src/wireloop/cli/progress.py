"""The live line that shows, on a terminal, what a run is doing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from wireloop.cli.output import console, printable
from wireloop.kernel.events import RunEvent


class Progress:
    """Only counts; rich's own thread draws, so a fast run is not held to the terminal's pace."""

    kinds = frozenset({"node_start", "node_retry"})

    def __init__(self, title: str) -> None:
        self.title, self.doing = title or "Running", "starting"
        self.step = self.firings = 0
        self._began = monotonic()
        self._spinner = Spinner("dots", style="cyan")

    def __call__(self, event: RunEvent) -> None:
        if not event.namespace:
            self.step = event.step
        if event.kind == "node_start":
            self.firings += 1
            self.doing = str(event.node_label)
        else:
            self.doing = f"{event.node_label}: attempt {event.attempt} failed, retrying in {event.data:.1f} s"

    def __rich__(self) -> Spinner:
        counts = f"  step {self.step:,}  {self.firings:,} firings  {monotonic() - self._began:.1f} s  "
        self._spinner.text = Text.assemble(
            (printable(self.title), "bold"), (counts, "dim"), printable(self.doing)
        )
        return self._spinner


@contextmanager
def live_progress(title: str) -> Iterator[Progress]:
    progress = Progress(title)
    # What a node prints must go above the line, unless it is going elsewhere anyway.
    with Live(
        progress,
        console=console(),
        transient=True,
        refresh_per_second=10,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield progress
