"""Runs the suites, each in a fresh process, and prints their tables."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import click

from benchmarks import report

SUITES = {
    "stategraph": "StateGraph",
    "shapes": "StateGraph features together",
    "growth": "StateGraph growth",
    "workflows": "Workflows and topologies",
    "dataflow": "Dataflow",
    "flow_journal": "Journaled dataflow",
    "storage": "Storage",
    "payloads": "Large values",
    "conversations": "Conversations on SQLite",
    "reading": "Reading",
    "editing": "Edits and async runs on SQL",
    "agents": "Agents",
    "stores": "Long-term store",
    "evaluation": "Evaluation",
    "server": "Server",
    "routes": "HTTP routes",
    "commands": "Command line",
}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--publish", is_flag=True, help="Rewrite the tables of docs/performance.md, and the chart.")
def main(suites: tuple[str, ...], publish: bool) -> None:
    """Time SUITES (all by default). The exit status is 1 if a row misses its "must"."""
    if publish and suites:
        raise click.UsageError("Published figures come from one run of all the suites.")
    tables = {}
    for suite in suites or SUITES:
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
            tables[SUITES[suite]] = process.submit(report.measure, suite).result()
    print(report.tables(tables))
    if publish:
        report.publish(tables)
    rows = [row for table in tables.values() for row in table]
    sys.exit(any(row.must and not row.meets(row.must) for row in rows))


if __name__ == "__main__":
    main()
