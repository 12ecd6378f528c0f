"""Batch evaluation: scaling, the cost beside a bare pool, waiting episodes, and the driver's own costs.

Times are of whole commands, so they include starting the workers and, for wireloop, writing the report.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from distributed import LocalCluster

from benchmarks.episodes import WAIT_SECONDS
from benchmarks.harness import OURS, Row, faster, within

ROOT = Path(__file__).parents[1]
POOL = "multiprocessing.Pool"
BUSY, WAITING, NAPPING, EMPTY = (
    f"benchmarks.episodes:{name}" for name in ("busy", "waiting", "napping", "empty")
)
DOORKEY, DOORKEY_NODES = "examples/doorkey.json", "examples/doorkey_nodes.py"


class Measured(NamedTuple):
    output: str
    seconds: float
    megabytes: float
    """The peak memory of the command's own process."""
    cpu_seconds: float
    """Likewise without its workers."""
    processes: int


def measure(*arguments: object) -> Measured:
    began, peak, cpu, processes = time.perf_counter(), 0, 0.0, 0
    command = [sys.executable, "-m", *map(str, arguments)]
    with psutil.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as driver:
        while driver.status() != psutil.STATUS_ZOMBIE:
            peak, cpu = max(peak, driver.memory_info().rss), sum(driver.cpu_times()[:2])
            if not processes and time.perf_counter() - began > 1:
                processes = 1 + len(driver.children(recursive=True))
            time.sleep(0.01)
        return Measured(driver.stdout.read(), time.perf_counter() - began, peak / 1e6, cpu, processes)


def evaluate(target: str, count: int, *options: object) -> Measured:
    with tempfile.TemporaryDirectory() as out:
        run = measure("wireloop", "eval", target, "--seeds", f"0:{count}", "--out", out, "--json", *options)
    summary = json.loads(run.output)
    assert (summary["completed_count"], summary["error_count"]) == (count, 0), summary
    assert target == DOORKEY or summary["aggregate_metrics"] == {"score": (count - 1) / 2}, summary
    return run


def beside_pool(workload: str, ours: Measured, target: str, count: int, metric: str, *nodes: str) -> Row:
    pool = measure("benchmarks.episodes", target, count, metric, *nodes)
    assert float(pool.output) == json.loads(ours.output)["aggregate_metrics"][metric], pool.output
    return Row(
        f"eval: {workload}, 2 workers", "s", {OURS: ours.seconds, POOL: pool.seconds}, within(1.2, POOL)
    )


def throughput() -> Iterator[Row]:
    one, two = evaluate(BUSY, 400), evaluate(BUSY, 400, "--workers", 2)
    figures = {OURS: two.seconds, "1 worker": one.seconds}
    yield Row("eval: 400 CPU-bound episodes, 2 workers beside 1", "s", figures, faster(1.7, "1 worker"))
    yield beside_pool("400 CPU-bound episodes", two, BUSY, 400, "score")
    doorkey = evaluate(DOORKEY, 2000, "--workers", 2, "--nodes", DOORKEY_NODES)
    yield beside_pool("2,000 DoorKey episodes", doorkey, DOORKEY, 2000, "steps", DOORKEY_NODES)


def overlap() -> Row:
    run = evaluate(WAITING, 64, "--concurrency", 64)
    workload = f"eval: 64 episodes that wait {WAIT_SECONDS} s, 64 slots"
    figures = {OURS: run.seconds, "one wait": WAIT_SECONDS}
    return Row(workload, "s", figures, within(1.5, "one wait"), note=f"{run.processes} processes in all")


def driver_costs() -> Iterator[Row]:
    small, large = (evaluate(EMPTY, count, "--workers", 2) for count in (10_000, 100_000))
    memory = {OURS: large.megabytes, "10,000 episodes": small.megabytes}
    yield Row(
        "eval: the driver's peak memory, 100,000 episodes", "MB", memory, within(1.1, "10,000 episodes")
    )
    cpu = (large.cpu_seconds - small.cpu_seconds) / 90_000
    yield Row("eval: the driver's CPU time; per episode", "µs", {OURS: cpu * 1e6})


def cluster_costs(count: int = 400) -> Iterator[Row]:
    """The dearest case: episodes so long that each travels alone. The scheduler runs in this process."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        options = ("--scheduler", cluster.scheduler_address, "--workers", 16)
        costs = []
        for episodes in (16, 16 + count):
            before = time.process_time()
            driver = evaluate(NAPPING, episodes, *options).cpu_seconds
            costs.append((driver, time.process_time() - before))
    for part, base, total in zip(("driver", "scheduler"), *costs, strict=True):
        yield Row(
            f"eval on Dask: the {part}'s CPU time; per episode", "µs", {OURS: (total - base) / count * 1e6}
        )


def rows() -> Iterator[Row]:
    yield from throughput()
    yield overlap()
    yield from driver_costs()
    yield from cluster_costs()
