from collections.abc import Callable
from typing import Annotated


class Managed:
    """Marks a key whose value follows from the number of steps left."""

    def __init__(self, compute: Callable[[int], object]) -> None:
        self.compute = compute


RemainingSteps = Annotated[int, Managed(int)]
"""How many steps the call has left before its recursion limit."""

IsLastStep = Annotated[bool, Managed(lambda remaining: remaining == 1)]
"""Whether this is the last step that the recursion limit allows."""
