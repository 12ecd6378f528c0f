"""What can go wrong with a journal. Every error here is a `JournalError`."""

from wireloop.errors import BadInputError, JournalError

NONSENSE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
"""What reading raises if a record is sound as bytes, but makes no sense."""


class ThreadBusyError(JournalError):
    """Another run is writing to the thread. Nothing was changed."""


class ThreadTakenError(JournalError):
    """Another run has taken the thread over, so this one may write no more."""


class UnknownThreadError(JournalError, BadInputError):
    """The journal has no such thread."""


class UnknownCheckpointError(JournalError, BadInputError):
    """The thread has no such checkpoint or step."""


class ForeignThreadError(JournalError):
    """The thread was written by LangGraph and has not been imported."""


class UnstorableValueError(JournalError, TypeError):
    """A value would not come back exactly, so it was not stored."""


class UnreadableValueError(JournalError):
    """A stored value cannot be rebuilt in this program, usually because its class is not loaded."""


class DamagedJournalError(JournalError):
    """Stored bytes are not what was written."""


class JournalFormatError(JournalError):
    """The database was written in a format that this release does not know."""


class StorageError(JournalError):
    """The database failed: a full disk, a lock that is never freed, a server that stays away."""
