"""A forked child inherits none of its parent's threads, and must not use its connections."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object], **other_hooks: Callable[[], object]) -> None:
    """Call `reset` in every forked child, where the system can fork. See `os.register_at_fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset, **other_hooks)
