"""Where workers run: the interface that every pool offers, and the pool of this machine's processes."""

from __future__ import annotations

import asyncio
import signal
import sys
from contextlib import suppress
from typing import Protocol

from wireloop.batch.lifetime import CLOSING_SECONDS, kill_group


class WorkerGone(Exception):
    """A worker will send nothing more. The message says what happened to it."""


class HostGone(WorkerGone):
    """The worker was lost together with the machine or Dask worker that hosted it."""


class Link(Protocol):
    """The two byte streams between the driver and one worker process."""

    def send(self, data: bytes) -> None:
        """Queue `data` for the worker without waiting."""

    async def receive(self) -> bytes:
        """The next bytes from the worker; `WorkerGone` once all that it sent has been read."""

    def kill(self) -> None:
        """End the worker at once, and whatever it started."""

    async def close(self) -> None:
        """Let the worker close its resources and end; kill it if that takes too long."""


class Pool(Protocol):
    """Starts workers somewhere. Timeouts, retries and results are the driver's, and the same on any pool."""

    async def size(self) -> int:
        """How many workers there should be now."""

    async def start(self) -> Link:
        """Start one more worker; `HostGone` if there is no place for it just now."""

    async def close(self) -> None: ...


class LocalPool:
    def __init__(self, workers: int) -> None:
        self._workers = workers

    async def size(self) -> int:
        return self._workers

    async def start(self) -> WorkerProcess:
        return await WorkerProcess.start()

    async def close(self) -> None:
        pass


class WorkerProcess(asyncio.SubprocessProtocol):
    """A worker on this machine.

    It is a fresh interpreter, since a fork would inherit the driver's threads and GPU state, and it leads
    its own process group, so that the simulators it starts end with it and Ctrl-C reaches only the driver.
    """

    _process: asyncio.SubprocessTransport
    _input: asyncio.WriteTransport

    def __init__(self) -> None:
        self._received = bytearray()
        self._readable = asyncio.Event()
        self._ended = asyncio.Event()

    @classmethod
    async def start(cls) -> WorkerProcess:
        command = (sys.executable, "-P", "-c", "from wireloop.batch.worker import main; main()")
        loop = asyncio.get_running_loop()
        process, worker = await loop.subprocess_exec(cls, *command, stderr=None, start_new_session=True)
        worker._input = process.get_pipe_transport(0)  # type: ignore[assignment]
        return worker

    def send(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    async def receive(self) -> bytes:
        while not self._received:
            if self._ended.is_set():
                raise WorkerGone(_describe_exit(self._process.get_returncode() or 0))
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._received)
        self._received.clear()
        return data

    def hang_up(self) -> None:
        self._input.close()

    async def close(self) -> None:
        self.hang_up()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), CLOSING_SECONDS)
        finally:
            self.kill()
        await self._ended.wait()

    def kill(self) -> None:
        if not self._ended.is_set():
            kill_group(self._process.get_pid())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._process = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._received += data
        self._readable.set()

    def process_exited(self) -> None:
        self.kill()  # What the worker started may still be running.

    def connection_lost(self, exc: Exception | None) -> None:
        self._process.close()
        self._ended.set()
        self._readable.set()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
