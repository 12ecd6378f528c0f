"""Markers that change how a state key lives: `Annotated[list[str], Topic]`."""

from wireloop.channels.ephemeral_value import EphemeralValue
from wireloop.channels.topic import Topic
from wireloop.channels.untracked_value import UntrackedValue
from wireloop.lazy import offer

__all__ = ["EphemeralValue", "Topic", "UntrackedValue"]

offer(globals(), {})  # Explains the names that are left out.
