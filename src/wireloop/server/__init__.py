"""The HTTP and WebSocket server, and the canvas that it serves.

`routes` turn requests into calls on a `Service`. That holds the `Library` of served graphs and the `Runs`.
Each `LiveRun` has a thread of its own; its events update a `Board` and append frames to a `Feed`, both
of which sockets read at their own pace.
"""

from wireloop.errors import MissingExtraError

try:
    from wireloop.server.app import create_app
except ModuleNotFoundError as error:
    raise MissingExtraError("The server", "server") from error

__all__ = ["create_app"]
