import asyncio
import gc
import os
import re
import subprocess
import sys

import pytest

from tests.limits import excesses
from wireloop.kernel.task import current_task


@pytest.mark.parametrize("name", excesses.EXCESSES)
def test_input_past_a_limit_is_refused_by_name_in_little_memory_and_time(name, tmp_path):
    # Of the address space, each of glibc's arenas would take 64 MiB, and a free-threaded build's 1 GiB.
    arenas = {"MALLOC_ARENA_MAX": "1", "MIMALLOC_ARENA_RESERVE": "0"}
    environment = os.environ | arenas | {"XDG_CONFIG_HOME": str(tmp_path)}
    command = [sys.executable, excesses.__file__, name]
    ended = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stderr
    assert re.search(excesses.EXCESSES[name][1], ended.stdout), ended.stdout[-500:]


@pytest.mark.parametrize("make", [excesses.state_graph, excesses.dataflow, excesses.topology])
@pytest.mark.parametrize("is_async", [False, True])
def test_subgraphs_that_have_ended_do_not_count_towards_the_limit(make, is_async, monkeypatch, request):
    monkeypatch.setattr("wireloop.kernel.run.MAX_DEEP_RUNS", 5)
    gc.disable()
    request.addfinalizer(gc.enable)
    depth, deepest = [0], []

    def descend(state=None):
        depth[0] += 1
        if depth[0] < 7:
            asyncio.run(arun()) if is_async else run()
        else:
            deepest.append(current_task())  # This keeps its run, and those around it.
        depth[0] -= 1

    def many(state=None):
        for _ in range(20):
            run()

    run, arun, _ = make(descend, 1, None)
    make(many, 1, None)[0]()
    assert len(deepest) == 20
