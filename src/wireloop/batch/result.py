"""What an evaluation leaves: files for people and programs, and an object for its caller."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from wireloop.batch.comparison import compare
from wireloop.batch.folder import COMPARISON, FORMAT, REPORT, SUMMARY, TABLE, Folder, Record, Results
from wireloop.batch.report import Report
from wireloop.batch.statistics import Tally
from wireloop.batch.table import ENCODING, Columns, row_writer
from wireloop.kernel.files import replacing


class EvalResult:
    """The outcome of an evaluation. `result["success"]` is that metric's mean over the completed episodes."""

    def __init__(
        self, summary: dict[str, Any], folder: Path, records: Callable[[], Iterator[Record]]
    ) -> None:
        self.summary = summary
        self.folder = folder
        self.records = records
        """Reads the episodes' full records from the folder, one at a time."""
        self.status: str = summary["status"]
        self.failed: int = summary["error_count"]
        """How many episodes failed, and so are in no mean."""
        self.metrics: dict[str, float] = summary["aggregate_metrics"]
        self.by_task: dict[str, dict[str, float]] = summary["aggregate_by_task"]

    def __getitem__(self, name: str) -> float:
        if name not in self.metrics:
            raise KeyError(f"No completed episode has the metric {name!r}: {self!r}")
        return self.metrics[name]

    @cached_property
    def episodes(self) -> list[Record]:
        """Every record by index, with `index`, `scene` and `steps` as short names."""
        return [
            {
                "index": record["episode_index"],
                "scene": record["scene_id"],
                "steps": record["step_count"],
                **record,
            }
            for record in self.records()
        ]

    def __repr__(self) -> str:
        finished = f"{self.summary['completed_count']} of {self.summary['total_episodes']} episodes"
        return f"<EvalResult {self.status}: {finished}, {self.failed} failed, {self.metrics}>"


def publish(folder: Folder, summary: dict[str, Any], tally: Tally, against: Results | None) -> dict[str, Any]:
    """Write all that is derived from the folder's records. Return the summary, with any comparison."""
    folder.sync()
    results = folder.results
    if against is None:
        (folder.path / COMPARISON).unlink(missing_ok=True)
    else:
        with replacing(folder.path / COMPARISON, ENCODING) as file:
            summary = {**summary, "comparison": compare(results, against, row_writer(file))}
    columns, report = Columns(), Report(summary, tally, folder.path)
    for record in results:
        columns.add(record)
        report.add(record)
    with replacing(folder.path / TABLE, ENCODING) as file:
        write_row = row_writer(file)
        write_row(columns.header())
        for record in results:
            write_row(columns.row(record))
    with replacing(folder.path / REPORT) as file:
        file.write(report.html())
    folder.write_json(SUMMARY, {"format": FORMAT, **summary})
    return summary
