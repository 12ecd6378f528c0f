"""Workers on a dask.distributed cluster.

Each is the same process as a local worker, started by an actor on a Dask worker, which relays its bytes.
So a crash or a hang never takes a Dask worker down, and Dask has no episode that it could rerun unseen:
when a Dask worker is lost, the driver itself queues its episodes again.
"""

from __future__ import annotations

import asyncio
import weakref
from collections import Counter
from contextlib import suppress
from typing import Any

from wireloop.batch.errors import EvalError
from wireloop.batch.pool import HostGone, WorkerGone, WorkerProcess
from wireloop.errors import MissingExtraError

try:
    import distributed
except ModuleNotFoundError as missing:
    raise MissingExtraError("Evaluation on a cluster", "dask") from missing

POLL_SECONDS = 1.0
SILENCE_SECONDS = 3.0
"""How long a relay waits for its worker's next word, before it answers that there is none."""

MAX_CONNECTIONS = 16_384
"""Each worker keeps one call waiting, so Dask's default of 512 would hold up a large cluster."""

ANSWER_SECONDS = 120.0
"""How long a Dask worker that the scheduler still lists may leave a call unanswered."""

GATHER_SECONDS = 0.02
"""A round trip through the scheduler costs far more than a short episode, so results travel in batches."""


class Relay:
    """The actor. It lives on a Dask worker's event loop and holds none of that worker's threads."""

    async def start(self) -> None:
        self._worker = await WorkerProcess.start()
        # Dask drops the actor when the driver disconnects, as it does when it is killed.
        weakref.finalize(
            self, asyncio.get_running_loop().call_soon_threadsafe, self._worker.hang_up
        ).atexit = False

    async def send(self, data: bytes) -> None:
        self._worker.send(bytes(data))

    async def receive(self) -> bytes | WorkerGone:
        """Always answers soon, because a call in progress keeps the actor alive."""
        await asyncio.sleep(GATHER_SECONDS)
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                return await self._worker.receive()
        except TimeoutError:
            return b""
        except WorkerGone as gone:
            return gone.with_traceback(None)

    async def kill(self) -> None:
        self._worker.kill()

    async def close(self) -> None:
        await self._worker.close()


class DaskPool:
    def __init__(self, client: Any, workers: int | None) -> None:
        self._client = client
        self._workers = workers
        self.hosts: dict[str, int] = {}
        """The Dask workers by address. `load` has how many of our workers each hosts."""
        self.load: Counter[str] = Counter()

    @classmethod
    async def connect(cls, address: str, workers: int | None) -> DaskPool:
        """With no number of `workers`, each Dask worker gets one, also if it joins later."""
        client_class: Any = distributed.Client
        client = client_class(
            address,
            asynchronous=True,
            set_as_default=False,
            name="wireloop",
            connection_limit=MAX_CONNECTIONS,
        )
        try:
            await client
        except (OSError, ValueError) as error:
            await client.close()
            raise EvalError(f"Cannot reach the Dask scheduler at {address}: {error}") from None
        return cls(client, workers)

    async def size(self) -> int:
        """The driver asks every second, which keeps `hosts` fresh and tells it when the scheduler is lost."""
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                self.hosts = dict(await self._client.nthreads())
        except Exception as error:
            raise EvalError(f"The Dask scheduler was lost ({error!r}). Run again to finish.") from None
        return self._workers or len(self.hosts)

    async def start(self) -> DaskLink:
        vacant = [host for host in self.hosts if self._workers or not self.load[host]]
        if not vacant or self._client.status != "running":
            await asyncio.sleep(POLL_SECONDS)
            raise HostGone("found no Dask worker")
        return await DaskLink(self, self._client, min(vacant, key=self.load.__getitem__)).start()

    async def close(self) -> None:
        await self._client.close()


class DaskLink:
    def __init__(self, pool: DaskPool, client: Any, host: str) -> None:
        self._pool, self._client, self._host = pool, client, host
        self._unsent = bytearray()
        self._doomed = False
        self._news = asyncio.Event()
        self._gone: HostGone | None = None
        self._future = client.submit(Relay, actor=True, pure=False, workers=[host])
        pool.load[host] += 1

    async def start(self) -> DaskLink:
        try:
            if error := await self._answer(asyncio.ensure_future(self._future.exception())):
                raise EvalError(
                    f"The Dask worker at {self._host} cannot host episodes ({error!r}). "
                    "Install the same wireloop there."
                )
            # Else the actor would speak through the program's default client.
            with self._client.as_current():
                self._actor: Any = distributed.Actor(Relay, self._host, self._future.key)  # type: ignore[no-untyped-call]
            await self._call("start")
        except BaseException:
            self._release()
            raise
        self._sender = asyncio.create_task(self._send_all())
        return self

    def send(self, data: bytes) -> None:
        self._unsent += data
        self._news.set()

    def kill(self) -> None:
        self._doomed = True
        self._news.set()

    async def _send_all(self) -> None:
        with suppress(HostGone):  # `receive` reports it.
            while await self._news.wait() and not self._doomed:
                self._news.clear()
                data, self._unsent = bytes(self._unsent), bytearray()
                await self._call("send", data)
            await self._call("kill")

    async def receive(self) -> bytes:
        while not (answer := await self._call("receive")):
            pass
        if isinstance(answer, WorkerGone):
            raise answer
        return bytes(answer)

    async def close(self) -> None:
        self._sender.cancel()
        try:
            with suppress(HostGone):
                await self._call("close")
        finally:
            self._release()

    def _release(self) -> None:
        self._pool.load[self._host] -= 1
        self._actor = None
        self._future.release()

    async def _call(self, method: str, *arguments: Any) -> Any:
        """No call is tried twice, since the first may have been carried out."""
        if self._gone is None:
            try:
                return await self._answer(asyncio.ensure_future(getattr(self._actor, method)(*arguments)))
            except (OSError, RuntimeError, HostGone):
                self._gone = HostGone(f"was lost with the Dask worker at {self._host}")
        raise self._gone

    async def _answer(self, call: asyncio.Future[Any]) -> Any:
        """Dask leaves some calls to a dead worker waiting for ever, so watch the worker meanwhile."""
        try:
            for _ in range(int(ANSWER_SECONDS / POLL_SECONDS)):
                await asyncio.wait([call], timeout=POLL_SECONDS)
                if call.done():
                    return call.result()
                if self._host not in self._pool.hosts or self._client.status != "running":
                    break
            raise HostGone
        finally:
            call.cancel()
