"""`MessagesState`, apart from its reducer so that only its users load `typing_extensions`."""

from typing import Annotated, Any

from wireloop.graph.message import add_messages

try:
    # Before Python 3.12 pydantic refuses the standard one, and so would any tool annotated with this state.
    from typing_extensions import TypedDict
except ImportError:
    from typing import TypedDict


class MessagesState(TypedDict):
    """A state that holds one conversation. Subclass it to add keys."""

    messages: Annotated[list[Any], add_messages]
