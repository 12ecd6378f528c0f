"""The request fields that several routes take."""

from typing import Annotated, Any

GraphName = Annotated[str | None, "The name of a served graph. It may be left out if only one is served."]
Definition = Annotated[
    dict[str, Any] | None, "A dataflow graph, as in a file, to run in place of a served one."
]
Inputs = Annotated[dict[str, Any] | None, "The run's inputs by name."]
Delay = Annotated[float, "Milliseconds to wait after each step.", {"minimum": 0, "maximum": 3_600_000}]
Steps = Annotated[
    int | None, "Pause after this many steps; 0 pauses at once.", {"minimum": 0, "maximum": 10_000}
]
Budget = Annotated[int | None, "The most steps, in place of the graph's own budget.", {"minimum": 1}]
Step = Annotated[int, "How many steps had finished; 0 is the start.", {"minimum": 0}]
