"""`wireloop eval`: one graph over many episodes."""

from __future__ import annotations

import signal
import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wireloop.cli import DONE, FAILED
from wireloop.cli.options import hooks_options, json_option, nodes_option, target_argument
from wireloop.cli.output import print_json, print_table, say
from wireloop.kernel.files import json_or_text

if TYPE_CHECKING:
    from wireloop.batch import EvalResult
    from wireloop.kernel.hooks import Hook

FAILURES_SHOWN = 5
COUNT = click.IntRange(min=1)


def _seed_range(context: click.Context, option: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    try:
        first, end = map(int, text.split(":"))
    except ValueError:
        raise click.BadParameter(f"expected A:B, such as 0:50 for the seeds 0 to 49, not {text!r}.") from None
    if end <= first:
        raise click.BadParameter(f"{text} is empty: the seeds run from A up to, but not including, B.")
    return range(first, end)


def _selectors(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    if odd := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"expected NAME=VALUE, not {odd[0]!r}.")
    return {name: json_or_text(value) for name, _, value in (pair.partition("=") for pair in pairs)}


@click.command("eval")
@target_argument
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The results folder."
)
@click.option("--episodes", metavar="FILE", help="JSON Lines or CSV, with a row of inputs for each episode.")
@click.option(
    "--seeds", metavar="A:B", callback=_seed_range, help="Give the input `seed` the values A to B-1."
)
@click.option("--env", "env_nodeset", metavar="NODESET", help="Run this environment's own episodes.")
@click.option(
    "--select", "selectors", metavar="NAME=VALUE", multiple=True, callback=_selectors, help="For --env."
)
@click.option("--count", type=COUNT, metavar="N", help="Run only the first N of the environment's episodes.")
@click.option(
    "--workers", "worker_count", type=COUNT, metavar="N", help="Processes: 1, or one per Dask worker."
)
@click.option("--concurrency", type=COUNT, metavar="M", help="Episodes at once in each worker.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Fail an episode that takes longer.")
@click.option("--retries", type=click.IntRange(min=0), metavar="N", help="Try a failed episode N more times.")
@click.option("--step-budget", type=COUNT, metavar="N", help="Override the graph's step budget.")
@click.option("--against", type=click.Path(path_type=Path), metavar="DIR", help="Compare with these results.")
@click.option("--record", is_flag=True, help="Keep each episode's journal, for `wireloop show`.")
@nodes_option
@hooks_options
@json_option
def command(
    target: str,
    nodes: tuple[str, ...],
    hooks: tuple[Hook, ...],
    allow_hooks: bool,
    as_json: bool,
    count: int | None,
    **options: Any,
) -> None:
    """Score a graph over many episodes, on worker processes.

    Results are stored as they arrive, and the same command again runs only what is missing.
    The exit status is 1 if any episode failed.
    """
    from wireloop.batch import GraphSource, evaluate

    if options["episodes"] is None and options["seeds"] is None:
        options["episodes"] = count or -1
    elif count is not None:
        raise click.UsageError("--count is for an environment's own list, not for --episodes or --seeds.")
    # A job scheduler's SIGTERM then closes the workers and writes the report, as Ctrl-C does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    result = evaluate(GraphSource(target, nodes, allow_hooks), global_hooks=hooks, progress=True, **options)
    if as_json:
        print_json(result.summary)
    else:
        _print_result(result)
    sys.exit(FAILED if result.failed else DONE)


def _print_result(result: EvalResult) -> None:
    from wireloop.batch.folder import REPORT
    from wireloop.batch.report import describe_pairing, episode_name, show_command

    summary = result.summary
    earlier = f" ({summary['resumed_count']:,} from before)" if summary["resumed_count"] else ""
    say(f"{summary['completed_count']:,} episodes{earlier}, {result.failed:,} failed\n")
    _print_figures(summary["statistics"], "mean", ("count", "failed"))
    if comparison := summary["comparison"]:
        say(f"Against {comparison['other']}: {describe_pairing(comparison)}\n")
        _print_figures(comparison["metrics"], "difference", ("higher", "lower", "same"))
    failures = (record for record in result.records() if record["cause"])
    for record in islice(failures, min(result.failed, FAILURES_SHOWN)):
        say(f"{episode_name(record)}, {record['cause']}: {' '.join(record['error'].split())[:300]}")
        if record["journal"]:
            say(f"  {show_command(result.folder, record)}")
    say(f"Report: {result.folder / REPORT}")


def _print_figures(metrics: dict[str, dict[str, Any]], figure: str, counts: tuple[str, ...]) -> None:
    from wireloop.batch.plots import number
    from wireloop.batch.report import describe_interval

    if not metrics:
        return
    if any(each.get("not_finite") for each in metrics.values()):
        counts += ("not_finite",)
    rows = [
        (name, number(each[figure]), describe_interval(each), *(each[count] for count in counts))
        for name, each in metrics.items()
    ]
    print_table(("metric", figure, "95% interval", *counts), rows)
    say()
