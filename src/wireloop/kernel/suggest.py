"""Did-you-mean for error messages."""

from collections.abc import Iterable


def did_you_mean(name: object, known: Iterable[object], *, cutoff: float = 0.6) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or "" if none is near."""
    from difflib import get_close_matches

    by_folded = {str(candidate).casefold(): candidate for candidate in known}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=cutoff)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
