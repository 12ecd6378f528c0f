"""Python may raise KeyboardInterrupt at any line, yet handing work to a thread cannot be left half done."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wireloop.kernel.driver import running_loop


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Keep it short: it must wait for none of the user's code."""
    import signal
    import threading

    # Under an event loop, Ctrl-C comes as a cancellation.
    can_strike = threading.current_thread() is threading.main_thread() and running_loop() is None
    if not (can_strike and callable(handler := signal.getsignal(signal.SIGINT))):
        yield
        return
    pressed: list[tuple[Any, ...]] = []
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed.pop())
