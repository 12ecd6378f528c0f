class EphemeralValue:
    """Marks a key that is absent again after a step that does not write it.

    With `guard=False`, the last of several writes in one step wins instead of raising.
    """

    def __init__(self, typ: object = None, guard: bool = True) -> None:
        self.guard = guard
