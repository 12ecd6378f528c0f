"""Set WIRELOOP_KILLS to kill each workload more often than the seeded default."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.checkpoint.workloads import WORKLOADS

KILLS = int(os.environ.get("WIRELOOP_KILLS", 20))


def play(scenario, *arguments):
    command = [sys.executable, "-m", "tests.checkpoint.processes", scenario, *map(str, arguments)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


@pytest.mark.timeout(120 + KILLS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_killed_run_resumes_to_the_same_result_and_repeats_no_recorded_task(location, workload):
    play("kills", location, workload, KILLS, 1)


def test_of_eight_processes_on_one_thread_one_wins_each_time(location):
    play("race_for_thread", location, 4)


def test_of_eight_answers_to_one_question_one_is_accepted(location):
    play("race_for_approval", location, 4)


def test_eight_processes_on_their_own_threads_never_find_the_database_locked(location):
    play("separate_threads", location, 60)


def test_a_dead_writers_thread_can_be_taken_over_at_once(location):
    play("takeover", location)


def test_a_stream_that_nobody_reads_gives_way_to_another_process(location):
    play("unread_stream", location)
