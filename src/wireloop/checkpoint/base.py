"""What every saver offers. The savers differ only in where they keep records."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn, Self

from wireloop.checkpoint.closing import Closable
from wireloop.checkpoint.errors import NONSENSE, UnknownCheckpointError
from wireloop.checkpoint.records import CheckpointTuple, ThreadInfo
from wireloop.lazy import loaded
from wireloop.typing import Durability
from wireloop.unsupported import refuse

if TYPE_CHECKING:
    from wireloop.checkpoint.claim import Claim, OnRefusal
    from wireloop.checkpoint.reader import Reader
    from wireloop.checkpoint.storage import Storage, ThreadRow
    from wireloop.checkpoint.view import Checkpoint

__all__ = ["BaseCheckpointSaver", "CheckpointMetadata", "CheckpointTuple"]

Config = Mapping[str, Any]
CheckpointMetadata = dict[str, Any]


@cache
def _claim_class() -> type[Claim]:
    """Loaded on first need. An import statement would take as long as the rest of a claim in memory."""
    from wireloop.checkpoint.claim import Claim

    return Claim


class BaseCheckpointSaver(Closable):
    """A journal of threads. It serves sync and async callers alike, from any number of threads."""

    on_refusal: OnRefusal | None = None
    """If set, a value that cannot be stored does not fail its run. This is called once with the thread id
    and the error, the rest of the run is not recorded, and the thread's status becomes `unrecorded`."""

    def __init__(self, storage: Storage | None = None, *, serde: object = None) -> None:
        if serde is not None:
            refuse("serde=")
        if storage is None:
            raise NotImplementedError(
                "Custom savers are not supported. Use InMemorySaver, SqliteSaver or PostgresSaver, and "
                "wireloop.checkpoint.import_threads to bring threads from another."
            )
        self.storage = storage
        self.blocking = storage.blocking

    def __class_getitem__(cls, _: object) -> type[Self]:
        return cls

    @cached_property
    def reader(self) -> Reader:
        from wireloop.checkpoint.reader import Reader

        return Reader(self.storage)

    def claim(
        self, thread_id: object, durability: Durability = "async", *, graph: str = "", kind: str = ""
    ) -> Claim:
        """Become the thread's one writer, or raise `ThreadBusyError`. `graph` and `kind` are for listings."""
        return _claim_class()(
            self.storage, self.reader, str(thread_id), durability, graph, kind, self.on_refusal
        )

    def load(
        self, thread_id: object, ns: str = "", checkpoint_id: str | None = None, plain: bool = False
    ) -> Checkpoint | None:
        """The head of a namespace, or the checkpoint named; `None` if nothing is stored there.

        With `plain`, values are views that are fit for JSON and need none of the user's classes.
        """
        if not (checkpoint_id or plain):
            head = self.reader.latest(str(thread_id), ns)
            return head and head.copy()
        return self.reader.open(str(thread_id), ns, checkpoint_id, live=not checkpoint_id, plain=plain)[1]

    def history(
        self,
        thread_id: object,
        ns: str = "",
        *,
        before: str | None = None,
        limit: int | None = None,
        filter: Mapping[str, Any] | None = None,
        plain: bool = False,
    ) -> Iterator[Checkpoint]:
        """A namespace's checkpoints on all branches, newest first. `filter` matches metadata."""
        return self.reader.history(str(thread_id), ns, before, limit, filter or {}, plain)

    def find_step(self, thread_id: object, step: int, ns: str = "") -> str:
        """The id of the checkpoint of `step` on the head's branch."""
        return self.reader.find_step(str(thread_id), ns, step).id

    def namespaces(self, thread_id: object) -> Sequence[str]:
        """The thread's namespaces, oldest first."""
        return [log.ns for log in self.storage.logs(str(thread_id)) if log.last]

    def thread(self, thread_id: object) -> ThreadInfo | None:
        row = self.storage.thread(str(thread_id))
        return row and self._describe(row)

    def threads(
        self, *, status: str | None = None, limit: int | None = None, offset: int = 0
    ) -> Sequence[ThreadInfo]:
        """A page of threads, the last written first."""
        if status is None:
            return [self._describe(row) for row in islice(self.storage.threads(offset), limit)]
        matching = (
            info for info in map(self._describe, self.storage.threads(0, status)) if info.status == status
        )
        return [*islice(matching, offset, None if limit is None else offset + limit)]

    def _describe(self, row: ThreadRow) -> ThreadInfo:
        from wireloop.checkpoint import claim, layout

        status = row.status
        if row.owner:
            status = (
                "paused" if row.parked else "running" if claim.is_held(self.storage, row.owner) else "crashed"
            )
        return ThreadInfo(
            row.name, status, layout.iso_time(row.updated), row.step, row.graph, row.kind, row.note
        )

    def delete_thread(self, thread_id: object) -> None:
        """Remove a thread with all its history. Raise `ThreadBusyError` if a run is writing to it."""
        claim = self.claim(thread_id)
        try:
            self.storage.drop_logs(claim.lease, [log.id for log in self.storage.logs(claim.thread_id)])
            self.reader.forget()
        finally:
            claim.close("deleted")

    def copy_thread(self, source_thread_id: object, target_thread_id: object) -> None:
        """Copy a thread, as far as it has been written, to an id that is not in use."""
        from wireloop.checkpoint.copying import copy_thread

        copy_thread(self, str(source_thread_id), self, str(target_thread_id))

    def get_tuple(self, config: Config) -> CheckpointTuple | None:
        where = config["configurable"]
        thread, ns = str(where["thread_id"]), where.get("checkpoint_ns", "")
        try:
            wanted = where.get("checkpoint_id")
            found = self.load(thread, ns, wanted) if wanted else self.reader.latest(thread, ns)
        except UnknownCheckpointError:
            return None
        return _as_tuple(found) if found else None

    def get(self, config: Config) -> dict[str, Any] | None:
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    def list(
        self,
        config: Config | None,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first: of every namespace unless one is named, and every thread for `None`."""
        where = (config or {}).get("configurable", {})
        wanted = where.get("checkpoint_id")
        before_id = before["configurable"].get("checkpoint_id") if before else None
        most = None if wanted else limit

        def histories_of(thread: str, below: str | None = before_id) -> Sequence[Iterator[Checkpoint]]:
            places = [where["checkpoint_ns"]] if "checkpoint_ns" in where else self.namespaces(thread) or [""]
            # Of several histories, most of what is looked at may not be listed.
            is_lazy = len(places) > 1 or wanted is not None or "thread_id" not in where
            return [
                self.reader.history(thread, ns, below, most, filter or {}, False, is_lazy) for ns in places
            ]

        listing = loaded("checkpoint.listing")
        if "thread_id" in where:
            found = listing.of_one_thread(histories_of(str(where["thread_id"])))
        else:
            found = listing.of_all_threads(self.storage, histories_of)
        if wanted is not None:
            found = (checkpoint for checkpoint in found if checkpoint.id == wanted)
        return map(_as_tuple, islice(found, limit))

    async def aget_tuple(self, config: Config) -> CheckpointTuple | None:
        return await self._off_loop(self.get_tuple, config)

    async def aget(self, config: Config) -> dict[str, Any] | None:
        return await self._off_loop(self.get, config)

    async def alist(self, config: Config | None, **selection: Any) -> AsyncIterator[CheckpointTuple]:
        found = await self._off_loop(lambda: self.list(config, **selection))
        while page := await self._off_loop(lambda: [*islice(found, 32)]):
            for item in page:
                yield item

    async def adelete_thread(self, thread_id: object) -> None:
        await self._off_loop(self.delete_thread, thread_id)

    async def acopy_thread(self, source_thread_id: object, target_thread_id: object) -> None:
        await self._off_loop(self.copy_thread, source_thread_id, target_thread_id)

    def put(self, *arguments: object, **keywords: object) -> NoReturn:
        refuse("put()")

    put_writes = aput = aput_writes = get_next_version = put

    def close(self) -> None:
        """Close what the saver opened itself. A connection or pool that it was given stays open."""
        self.storage.close()


def _as_tuple(found: Checkpoint) -> CheckpointTuple:
    own_id, parent_id, created_at = found.names()
    thread_id, ns = found.log.thread, found.log.info.ns
    config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": own_id}}
    parent_config = parent_id and {
        "configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": parent_id}
    }
    try:
        checkpoint = {"id": own_id, "ts": created_at, "channel_values": found.new_values(private=False)}
        return tuple.__new__(CheckpointTuple, (config, checkpoint, found.new_metadata(), parent_config))
    except NONSENSE as error:
        found.log.blame(error)
