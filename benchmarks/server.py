"""The server on loopback: what watching costs, many runs at once, and a large graph in a browser."""

import asyncio
import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

from playwright.sync_api import sync_playwright
from websockets.asyncio.client import connect

from benchmarks.harness import OURS, Row, at_most, race, within
from tests.server import graphs
from tests.server.serving import CHROMIUM, CHROMIUM_FLAGS, DOORKEY, Client, frames_until, serve_command
from wireloop import Graph

RUNS, WATCHERS, STEPS = 200, 50, 20
NODES, WIDTH = 500, 20


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        graphs.counter(STEPS).save(Path(folder, "counter.json"))
        _large_graph().save(Path(folder, "large.json"))
        with serve_command(
            folder, *DOORKEY, "counter.json", "large.json", "--nodes", graphs.__name__
        ) as server:
            yield from _watching(server)
            yield _many_runs(server)
            yield _opening(server)


def _watching(server: Client) -> Iterator[Row]:
    """Each episode is timed until its result is in hand, or its watcher has been told of the end."""
    episode = {"graph": "doorkey.json", "inputs": {"seed": 0}}

    def unwatched(*, pictures: bool) -> bool:
        return server.post("/threads", **episode, current=pictures, wait=True)["outputs"]["success"]

    def on_the_canvas() -> bool:
        thread_id = server.post("/threads", **episode, current=True)["thread_id"]
        with server.socket(f"/ws/threads/{thread_id}") as socket:
            frames = frames_until(socket, lambda frame: frame["data"]["thread"]["status"] == "done")
        has_picture = any(
            node["node_id"] == "view" and node["viewer"] for f in frames for node in f["data"]["nodes"]
        )
        return has_picture and frames[-1]["data"]["thread"]["outputs"]["success"]

    def frame_by_frame() -> bool:
        with server.socket() as socket:
            server.post("/threads", **episode, current=True)
            frames = frames_until(socket, "nav_complete")
        pictures = [f for f in frames if f["type"] == "viewer_data" and f["data"]["node_id"] == "view"]
        return len(pictures) == frames[-1]["data"]["step"]

    baselines = {
        "unwatched": lambda: unwatched(pictures=True),
        "unwatched, drawing no pictures": lambda: unwatched(pictures=False),
    }
    watched = {"through the canvas's socket": on_the_canvas, "through every frame of /ws": frame_by_frame}
    times = race(watched | baselines, bool, unit="ms", batches=30)
    for way in watched:
        figures = {OURS: times[way]} | {name: times[name] for name in baselines}
        yield Row(f"a journaled DoorKey episode, watched {way}", "ms", figures, within(1.5, "unwatched"))


def _many_runs(server: Client) -> Row:
    """All the runs are started paused, so that they are live together, and are then let go at once."""
    thread_ids = [f"many-{number}" for number in range(RUNS)]

    def start_all() -> None:
        with ThreadPoolExecutor(16) as pool:
            list(
                pool.map(
                    lambda id: server.post("/threads", graph="counter.json", thread_id=id, steps=0),
                    thread_ids,
                )
            )
            list(pool.map(lambda id: server.post(f"/threads/{id}/resume"), thread_ids))

    async def results_seen(socket) -> dict[str, int]:
        results = {}
        while len(results) < RUNS:
            data = json.loads(await socket.recv())["data"]
            if data["thread_id"].startswith("many-") and data["status"] not in ("running", "paused"):
                results[data["thread_id"]] = data["outputs"].get("result")
        await socket.close()
        return results

    async def watch_all() -> tuple[float, list[dict[str, int]]]:
        address = f"{server.base.replace('http', 'ws')}/ws/threads?token={server.token}"
        sockets = [await connect(address, proxy=None) for _ in range(WATCHERS)]
        began = perf_counter()
        _, *seen = await asyncio.gather(asyncio.to_thread(start_all), *map(results_seen, sockets))
        return perf_counter() - began, seen

    seconds, seen = asyncio.run(asyncio.wait_for(watch_all(), 60))
    stored = {id: server.get(f"/threads/{id}")["outputs"].get("result") for id in thread_ids}
    lost = sum(results[id] != STEPS for results in (*seen, stored) for id in thread_ids)
    workload = f"{RUNS} runs of {STEPS} steps at once, with {WATCHERS} watchers"
    return Row(workload, "results lost", {OURS: lost}, at_most(0), note=f"All were told in {seconds:.1f} s.")


def _large_graph() -> Graph:
    """No node has a position, so the page has to lay them out."""
    graph = Graph(name="large")
    sources = [graph.add("served__constant").out("value") for _ in range(WIDTH)]
    for index in range(NODES - WIDTH):
        node = graph.add("served__count")
        sources[index] >> node.in_("n")
        sources[index + 1] >> node.in_("n")
        sources.append(node.out("n"))
    return graph


def _opening(server: Client) -> Row:
    """From asking for the page, with an empty cache, until a click on a node has opened its panel."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        for _ in range(3):
            with browser.new_page(viewport={"width": 1600, "height": 900}) as page:
                began = perf_counter()
                page.goto(f"{server.base}/?graph=large.json#token={server.token}")
                page.locator('[data-node="served__count_250"]').click()
                page.locator(".inspector h2", has_text="served__count_250").wait_for()
                times.append(perf_counter() - began)
                assert page.locator(".card").count() == NODES
    return Row(f"a graph of {NODES} nodes, until it answers a click", "s", {OURS: min(times)}, at_most(2))
