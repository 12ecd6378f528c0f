"""Plain trees to bytes and back, with a checksum for bytes that leave the process."""

from __future__ import annotations

import threading
from typing import Any
from zlib import crc32

import msgpack

from wireloop.checkpoint.errors import DamagedJournalError

_LARGEST_KEPT_BUFFER = 1 << 24
_CRC_OF_SEALED = 0x2144DF1C
"""The CRC-32 of any bytes that are followed by their own."""


def _tag_big_int(number: int) -> dict[str, str]:
    return {"$": "int", "v": hex(number)}


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.pack = msgpack.Packer(default=_tag_big_int, unicode_errors="surrogatepass").pack


_per_thread = _PerThread()


def pack(tree: Any) -> bytes:
    """The bytes of a plain tree. Two trees have the same bytes only if they agree in type and order too."""
    data: bytes = _per_thread.pack(tree)
    if len(data) > _LARGEST_KEPT_BUFFER:
        _PerThread.__init__(_per_thread)  # A packer never gives its buffer back.
    return data


def unpack(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, unicode_errors="surrogatepass")
    except (ValueError, OverflowError, msgpack.UnpackException) as error:
        raise DamagedJournalError(f"Stored bytes are damaged: {error!r}.") from error


def same(left: Any, right: Any) -> bool:
    """Unlike `==`, this tells `1` from `True` and `0.0` from `-0.0`, and finds NaN equal to itself."""
    return left is right or pack(left) == pack(right)


def seal(data: bytes, position: int = 0) -> bytes:
    """Add a checksum that also covers `position`, so that sound bytes in the wrong place are caught."""
    return data + crc32(data, position).to_bytes(4, "little")


def unseal(sealed: bytes, position: int = 0) -> bytes:
    if type(sealed) is bytes and crc32(sealed, position) == _CRC_OF_SEALED:
        return sealed[:-4]
    raise DamagedJournalError("Stored bytes are damaged: their checksum is wrong. Restore a backup.")
