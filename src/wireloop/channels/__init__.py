"""Markers that change how a state key lives: `Annotated[list[str], Topic]`."""

from wireloop.channels.ephemeral_value import EphemeralValue
from wireloop.channels.topic import Topic
from wireloop.channels.untracked_value import UntrackedValue
from wireloop.unsupported import refuse_names

__all__ = ["EphemeralValue", "Topic", "UntrackedValue"]

refuse_names(globals())
