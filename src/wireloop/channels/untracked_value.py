class UntrackedValue:
    """Marks a key that is never stored, so it may hold any object and is absent after a resume.

    With `guard=False`, the last of several writes in one step wins instead of raising.
    """

    def __init__(self, typ: object = None, guard: bool = True) -> None:
        self.guard = guard
