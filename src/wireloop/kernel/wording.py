"""The phrases that messages about errors are made of."""

from collections.abc import Iterable


def message_of(error: BaseException) -> str:
    """What the error says, or its type if it says nothing."""
    return str(error) or type(error).__name__


def headline(error: BaseException) -> str:
    """The error as a traceback's last line has it."""
    return f"{type(error).__name__}: {error}"


def quoted(names: Iterable[object]) -> str:
    """As in "'a', 'b'"; or "none"."""
    return ", ".join(map(repr, names)) or "none"
