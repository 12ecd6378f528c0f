"""Drives the kernel without a scheduler."""

import asyncio

import pytest

from wireloop.kernel.driver import drive
from wireloop.kernel.loops import drive_async
from wireloop.kernel.task import Task

both_drivers = pytest.mark.parametrize("mode", ["sync", "async"])


def play(mode, steps, run, **options):
    if mode == "sync":
        return drive(steps, run)
    run.use_async()
    return asyncio.run(drive_async(steps, run, **options))


def fire(run, invoker, given=None):
    return invoker.invoke(Task(run, invoker, given, 0))
