class Topic:
    """Marks a key that holds the list of the last step's writes, or of all writes with `accumulate=True`."""

    def __init__(self, typ: object = None, accumulate: bool = False) -> None:
        self.accumulate = accumulate
