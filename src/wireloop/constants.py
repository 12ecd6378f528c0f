"""Reserved node names and tags."""

from typing import Final

from wireloop.types import Interrupt, Send

__all__ = ["END", "START", "TAG_HIDDEN", "TAG_NOSTREAM", "Interrupt", "Send"]

START: Final = "__start__"
"""The source of a graph's first edges."""

END: Final = "__end__"
"""A target that ends one branch and leaves the others running."""

TAG_NOSTREAM: Final = "nostream"
"""Keeps a chat model's tokens out of the `messages` stream."""

TAG_HIDDEN: Final = "langsmith:hidden"
"""Keeps a node out of traces and streams."""
