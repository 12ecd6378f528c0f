"""The few rows that the README repeats, as a table and as a chart."""

from pathlib import Path

from benchmarks.harness import OURS, Row

# A row's title in the README, by how its workload begins.
TITLES = {
    "seq:": "3-node chain, per run",
    "par:": "5 workers and a join, per run",
    "loop:": "Loop with a condition, per step",
    "map: 1,000": "1,000 Sends, per task",
    "many:": "1,000 concurrent async runs",
    "chat, in memory": "1 KB messages kept in memory, per step",
    "the same; file size": "SQLite file for 1 MB of messages",
    "cold import": "Cold import",
}
COLOURS = {OURS: "#4f46e5", "PocketFlow": "#d1d5db", "NeoGraph": "#9ca3af", "LangGraph": "#4b5563"}


def pick(rows: list[Row]) -> dict[str, Row]:
    return {
        title: next(row for row in rows if row.workload.startswith(start)) for start, title in TITLES.items()
    }


def draw(headlines: dict[str, Row], labels: dict[str, dict[str, str]], path: Path) -> None:
    """One panel for each row, each on its own linear scale, so that a bar's length is its cost."""
    from matplotlib.figure import Figure

    shown = [[engine for engine in COLOURS if engine in row.figures] for row in headlines.values()]
    heights = [max(map(len, shown[start : start + 2])) for start in range(0, len(shown), 2)]
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    figure.suptitle("Engine cost (shorter is better)", x=0.01, ha="left", fontweight="bold")
    panels = figure.subplots(len(heights), 2, height_ratios=heights).flat
    for number, (title, row) in enumerate(headlines.items()):
        axes, engines = panels[number], shown[number]
        costs = [row.figures[engine] for engine in engines]
        colours = [COLOURS[engine] for engine in engines]
        bars = axes.barh(engines, costs, color=colours, edgecolor=colours, height=0.7)
        axes.bar_label(bars, [labels[title][engine] for engine in engines], padding=4, fontsize=9)
        axes.set(xlim=(0, 1.25 * max(costs)), ylim=(heights[number // 2] - 0.4, -0.6), xticks=[])
        axes.set_title(title, loc="left", fontsize=10)
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=150)
