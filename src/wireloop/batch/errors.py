"""How an evaluation fails as a whole. An episode that fails is a result, not an exception."""

from wireloop.errors import BadInputError


class EvalError(BadInputError):
    """An evaluation cannot start or go on. What had finished stays in its folder."""
