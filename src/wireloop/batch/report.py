"""`report.html`: one page that needs no script and no network. All text in it is escaped."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from wireloop.batch.folder import COMPARISON, RESULTS, SUMMARY, TABLE, Record
from wireloop.batch.job import THREAD_ID
from wireloop.batch.plots import Convergence, Histogram, Strip, can_plot, interval_bar, number
from wireloop.batch.statistics import Tally

MAX_PLOTTED, MAX_TASKS, MAX_FAILURES = 40, 200, 50


class Report:
    """Takes the records, in list order, of an evaluation whose tally is already known."""

    def __init__(self, summary: dict[str, Any], tally: Tally, folder: Path) -> None:
        self._summary, self._tally, self._folder = summary, tally, folder
        plottable = ((name, sample) for name, sample in tally.overall.samples.items() if can_plot(sample))
        self._plots = {name: (Histogram(s), Convergence(s)) for name, s in islice(plottable, MAX_PLOTTED)}
        self._seconds = Histogram(tally.seconds) if tally.seconds.count else None
        self._strip = Strip(summary["total_episodes"])
        self._failures: list[Record] = []

    def add(self, record: Record) -> None:
        self._strip.add(record["position"], failed=bool(record["cause"]))
        if self._seconds:
            self._seconds.add(record["elapsed_sec"])
        if not record["cause"]:
            for name, value in record["metrics"].items():
                if value is not None:
                    for plot in self._plots.get(name, ()):
                        plot.add(value)
        elif len(self._failures) < MAX_FAILURES:
            self._failures.append(record)

    def html(self) -> str:
        name = escape(self._summary["graph_name"] or "Unnamed graph")
        style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
        parts = (
            self._overview(),
            self._comparison(),
            self._metrics(),
            self._tasks(),
            self._failed(),
            self._time(),
        )
        body = "\n".join(piece for part in parts for piece in part)
        links = " · ".join(f'<a href="{file}">{file}</a>' for file in (TABLE, RESULTS, SUMMARY))
        begun = escape(self._summary["created_at"][:16].replace("T", " "))
        return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: evaluation</title><style>{style}</style>
<main><header><p class="eyebrow">wireloop evaluation</p><h1>{name}</h1></header>
{body}
<footer>Means are over completed episodes. Intervals are 95%: Wilson's for rates, Student's t otherwise.<br>
{links} · run {escape(self._summary["run_id"])} · begun {begun} UTC
</footer></main></html>
"""

    def _overview(self) -> Iterator[str]:
        total, finished, failed = (
            self._summary[key] for key in ("total_episodes", "completed_count", "error_count")
        )
        causes = ", ".join(f"{count:,} {escape(cause)}" for cause, count in self._tally.causes.most_common())
        yield f'<section class="card"><p class="legend"><b>{total:,} episodes</b>'
        yield f'<span><i class="done"></i>{finished - failed:,} completed</span>'
        yield f'<span><i class="failed"></i>{failed:,} failed{f" ({causes})" if causes else ""}</span>'
        if finished < total:
            yield f'<span><i class="missing"></i>{total - finished:,} not run yet</span>'
        yield f"</p>{self._strip.svg()}</section>"

    def _metrics(self) -> Iterator[str]:
        yield "<h2>Metrics</h2>"
        if not self._summary["statistics"]:
            yield '<p class="note">No completed episode gave a number or a boolean.</p>'
        for name, figures in self._summary["statistics"].items():
            left_out = (
                f'<span class="{"bad" if figures["failed"] else ""}">{figures["failed"]:,} failed</span>'
            )
            if figures["not_finite"]:
                left_out += f' · <span class="bad">{figures["not_finite"]:,} not finite</span>'
            yield f'<section class="card metric"><div><h3>{escape(name)}</h3>'
            yield f'<p class="figure">{number(figures["mean"])}</p>'
            yield f"<p>{describe_interval(figures)} <small>(95%)</small></p>"
            yield f'<p class="note">{figures["count"]:,} episodes · {left_out}</p></div>'
            if name in self._plots:
                histogram, convergence = self._plots[name]
                yield _figure("Distribution", histogram.svg(name))
                yield _figure("Running mean", convergence.svg(name))
            yield "</section>"

    def _comparison(self) -> Iterator[str]:
        comparison = self._summary.get("comparison")
        if not comparison:
            return
        yield f'<h2>Against {escape(Path(comparison["other"]).name)}</h2><section class="card">'
        yield from _table(
            ("Metric", "This", "Other", "Difference", "95% interval", "", "Higher", "Lower", "Same"),
            (_compared(name, figures) for name, figures in comparison["metrics"].items()),
        )
        yield f'<p class="note">{describe_pairing(comparison)}'
        yield f'Each change is in <a href="{COMPARISON}">{COMPARISON}</a>.</p></section>'

    def _tasks(self) -> Iterator[str]:
        groups, names = self._tally.by_task, list(self._plots)
        if len(groups) < 2:
            return
        rows = []
        for task, group in islice(groups.items(), MAX_TASKS):
            figures = group.describe()
            means = [
                f"{number(figures[name]['mean'])}<br><small>{describe_interval(figures[name])}</small>"
                if name in figures
                else ""
                for name in names
            ]
            rows.append([escape(task), f"{group.count:,}", f"{group.failed:,}", *means])
        yield '<h2>By task</h2><section class="card">'
        yield from _table(("Task", "Episodes", "Failed", *map(escape, names)), rows)
        yield _rest(len(groups) - MAX_TASKS, SUMMARY) + "</section>"

    def _failed(self) -> Iterator[str]:
        if not self._failures:
            return
        yield '<h2>Failures</h2><section class="card">'
        for record in self._failures:
            details = [
                f"inputs: {json.dumps(record['inputs'], ensure_ascii=False)[:1000]}",
                f"worker {record['worker_id']}, attempt {record['attempts']}",
                record["journal"] and show_command(self._folder, record),
                "\n" + (record["traceback"] or record["error"]),
            ]
            text = "\n".join(filter(None, details))
            yield f"<details><summary><b>{escape(episode_name(record))}</b>"
            yield f'<span class="tag">{escape(record["cause"])}</span>'
            yield f"<span>{escape(record['error'][:300])}</span>"
            yield f"</summary><pre>{escape(text)}</pre></details>"
        yield _rest(self._summary["error_count"] - MAX_FAILURES, TABLE) + "</section>"

    def _time(self) -> Iterator[str]:
        seconds = self._tally.seconds
        if self._seconds:
            yield '<h2>Time</h2><section class="card metric"><div><h3>seconds an episode</h3>'
            yield f'<p class="figure">{number(seconds.mean)}</p>'
            yield f'<p class="note">slowest {number(seconds.high)} · failed episodes included</p></div>'
            yield _figure("Distribution", self._seconds.svg("time")) + "</section>"


def episode_name(record: Record) -> str:
    return f"Episode {record['episode_index']}" + (
        f" ({record['episode_id']})" if record["episode_id"] else ""
    )


def show_command(folder: Path, record: Record) -> str:
    return shlex.join(["wireloop", "show", THREAD_ID, "--db", str(folder / record["journal"])])


def describe_pairing(comparison: dict[str, Any]) -> str:
    return (
        "{paired:,} episodes are in both, {only_here:,} only here and {only_there:,} only there. "
        "Left out as failed: {failed_only_here:,} here, {failed_only_there:,} there, "
        "{failed_in_both:,} in both."
    ).format_map(comparison)


def _compared(name: str, figures: dict[str, Any]) -> list[str]:
    bounds = [figures[key] for key in ("difference", "ci_low", "ci_high")]
    return [
        escape(name),
        number(figures["mean"]),
        number(figures["other_mean"]),
        f"<b>{'+' if (figures['difference'] or 0) > 0 else ''}{number(figures['difference'])}</b>",
        describe_interval(figures),
        "" if None in bounds else interval_bar(*bounds),
        *(f"{figures[key]:,}" for key in ("higher", "lower", "same")),
    ]


def describe_interval(figures: dict[str, Any]) -> str:
    return (
        "n/a" if figures["ci_low"] is None else f"{number(figures['ci_low'])} to {number(figures['ci_high'])}"
    )


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    """The cells are markup, so the caller escapes them."""
    yield "<table><tr>" + "".join(f"<th>{cell}</th>" for cell in header) + "</tr>"
    for row in rows:
        yield "<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>"
    yield "</table>"


def _figure(caption: str, svg: str) -> str:
    return svg and f"<figure><figcaption>{caption}</figcaption>{svg}</figure>"


def _rest(count: int, file: str) -> str:
    return f'<p class="note">{count:,} more are in <a href="{file}">{file}</a>.</p>' if count > 0 else ""
