"""Rows as Markdown tables, and their place in the manual."""

import importlib
import os
import platform
import re
import sys
from math import inf
from pathlib import Path
from statistics import geometric_mean

from benchmarks import headlines
from benchmarks.harness import FLOOR_FACTOR, OURS, Row, Target, within

DOCS = Path(__file__).parent.parent / "docs"
HEADER = "| Workload | wireloop | Beside it (its figure ÷ ours) | Must | Goal |\n|---|--:|---|---|---|"
PEERS = ("LangGraph", "NeoGraph", "PocketFlow")
TIMES = ("µs", "ms", "s")


def measure(suite: str) -> list[Row]:
    """Run a suite, showing each row as it comes."""
    rows = []
    for row in importlib.import_module(f"benchmarks.{suite}").rows():
        print(line(row), file=sys.stderr, flush=True)
        rows.append(row)
    return rows


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(row: Row, target: Target | None) -> str:
    if target is None:
        return ""
    if target.floor and not row.meets(target._replace(floor=None)):
        target = within(FLOOR_FACTOR, target.floor)
    text = f"{target.text}: {'met' if row.meets(target) else '**missed**'}"
    if target.peer and target.factor >= 1:  # A ceiling, which the column before gives upside down.
        text += f" at {figure(row.figures[OURS] / row.figures[target.peer])}x"
    return text


def line(row: Row) -> str:
    ours = row.figures[OURS]
    others = [
        f"{name} {figure(value)}" + (f" ({figure(value / ours)}x)" if ours else "")
        for name, value in row.figures.items()
        if name != OURS
    ]
    workload = f"{row.workload} ({row.note})" if row.note else row.workload
    cells = (
        workload,
        f"{figure(ours)} {row.unit}",
        ", ".join(others),
        verdict(row, row.must),
        verdict(row, row.goal),
    )
    return f"| {' | '.join(cells)} |"


def tables(by_title: dict[str, list[Row]]) -> str:
    sections = ["\n".join([f"### {title}\n", HEADER, *map(line, rows)]) for title, rows in by_title.items()]
    return "\n\n".join([summary([row for rows in by_title.values() for row in rows]), *sections])


def summary(rows: list[Row]) -> str:
    machine = f"{platform.python_implementation()} {platform.python_version()}"
    musts = [row.meets(row.must) for row in rows if row.must]
    sentences = [
        f"Measured with {machine} on {os.cpu_count()} {platform.machine()} cores.",
        f'{sum(musts)} of the {len(musts)} rows with a "must" meet it.',
    ]
    timed = [row for row in rows if row.unit in TIMES and "LangGraph" in row.figures]
    unbound = [row for row in timed if not (row.must and row.must.floor)]
    if timed:
        sentences.append(
            f"Over the {len(timed)} timed rows that LangGraph can run, the geometric mean of its time over"
            f" ours is {_mean_lead(timed)}."
        )
    if 0 < len(unbound) < len(timed):
        sentences.append(
            f"Without the {len(timed) - len(unbound)} whose time is mostly a database's, a thread hop's or"
            f" LangChain's, it is {_mean_lead(unbound)}."
        )
    return " ".join(sentences)


def _mean_lead(rows: list[Row]) -> str:
    return figure(geometric_mean(row.figures["LangGraph"] / row.figures[OURS] for row in rows))


def peers_ahead(rows: list[Row]) -> str:
    lines = [
        f"- {row.workload}: {peer} by {figure(row.figures[OURS] / row.figures[peer])}x"
        for row in rows
        for peer in PEERS
        if row.figures.get(peer, inf) < row.figures[OURS]
    ]
    return "\n".join(["### Where a peer is ahead\n", *(lines or ["In no row."])])


def publish(by_title: dict[str, list[Row]]) -> None:
    every_row = [row for rows in by_title.values() for row in rows]
    _fill_in(DOCS / "performance.md", f"{tables(by_title)}\n\n{peers_ahead(every_row)}")
    chosen = headlines.pick(every_row)
    labels = {
        title: {engine: f"{figure(cost)} {row.unit}" for engine, cost in row.figures.items()}
        for title, row in chosen.items()
    }
    headlines.draw(chosen, labels, DOCS / "images" / "speed.png")
    lines = [
        f"| {title} | {labels[title][OURS]} | {labels[title]['LangGraph']} "
        f"| {figure(row.figures['LangGraph'] / row.figures[OURS])}x |"
        for title, row in chosen.items()
    ]
    chart = "![Engine cost beside PocketFlow, NeoGraph and LangGraph](docs/images/speed.png)\n"
    _fill_in(
        DOCS.parent / "README.md",
        "\n".join([chart, "| | wireloop | LangGraph | |\n|---|--:|--:|--:|", *lines]),
    )


def _fill_in(page: Path, text: str) -> None:
    between_marks = re.compile(r"(?<=<!-- figures -->\n).*(?=\n<!-- end of figures -->)", re.DOTALL)
    page.write_text(between_marks.sub(lambda _: f"\n{text}\n", page.read_text("utf-8")), "utf-8")
