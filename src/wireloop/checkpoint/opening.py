"""Opening a journal from what a user types."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from wireloop.checkpoint.database import redact
from wireloop.errors import BadInputError

if TYPE_CHECKING:
    from wireloop.checkpoint.sql import SqlSaver

_KEYWORDS = ("host=", "port=", "dbname=", "user=")


def open_saver(location: str | os.PathLike[str], create: bool = False, schema: str | None = None) -> SqlSaver:
    """The saver for a SQLite path or a `postgresql://` URL, to use in a `with` statement.

    Unless `create`, the journal must be there already, so a mistyped name leaves nothing behind.
    """
    saver = _saver_for(os.fspath(location), create, schema)
    try:
        if not create and not saver.storage.exists():
            advice = "Check the name."
            if saver.storage.foreign_table():
                advice = (
                    "It has LangGraph's tables; copy its threads with wireloop.checkpoint.import_threads."
                )
            raise BadInputError(f"{saver.database.name} holds no wireloop journal. {advice}")
        saver.setup()
    except BaseException:
        saver.close()
        raise
    return saver


def _saver_for(location: str, create: bool, schema: str | None) -> SqlSaver:
    scheme, is_url, rest = location.partition("://")
    if is_url and scheme.lower().partition("+")[0] in ("postgres", "postgresql"):
        from wireloop.checkpoint.postgres import PostgresSaver

        return PostgresSaver(f"postgresql://{rest}", schema=schema)
    if is_url and scheme.lower() == "sqlite":
        location = rest.removeprefix("/")
    elif is_url or not location or redact(location) != location or location.startswith(_KEYWORDS):
        raise BadInputError(f"{redact(location)!r} is neither a SQLite file nor a postgresql:// URL.")
    if not create and not os.path.isfile(os.path.expanduser(location)):
        raise BadInputError(f"There is no file {location!r}. Check the path.")
    from wireloop.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(location)
