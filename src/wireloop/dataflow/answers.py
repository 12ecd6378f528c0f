"""The answers that a dataflow thread holds for the firing at which it halted."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wireloop.dataflow.keys import key
from wireloop.kernel.interrupts import interrupt_id

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from wireloop.dataflow.changes import Changes
    from wireloop.dataflow.firing import Firing
    from wireloop.kernel.interrupts import Interrupt


class Answers(dict[str, list[Any]]):
    """Each question's payload and answer, by its id."""

    loose: Any = None
    """An answer for whichever question comes first."""

    def give(self, task: Firing) -> None:
        while len(task.answers) < len(self) and (pair := self.get(interrupt_id(task, len(task.answers)))):
            task.answers = [*task.answers, (pair[0], pair[1])]

    def take(self, task: Firing, asked: str) -> Any:
        """The answer to a question of `task`, or of a graph that it runs; None if there is none."""
        if asked in self:
            return self[asked][1]
        if self.loose is None or getattr(task, "is_early", False):
            return None
        answer, self.loose = self.loose, None
        return answer

    def store(self, changes: Changes, answers: Mapping[str, list[Any]]) -> None:
        for asked, pair in answers.items():
            self[asked] = changes.values[key("~answer", asked)] = pair

    def settle(self, changes: Changes, task: Firing, still_open: Iterable[Interrupt]) -> None:
        """Keep the answers that a halting task came by on its way, and forget those that it refused."""
        changes.remove([key("~answer", question.id) for question in still_open if question.id in self])
        held = {interrupt_id(task, position): list(pair) for position, pair in enumerate(task.answers)}
        self.store(changes, {asked: pair for asked, pair in held.items() if asked not in self})

    def forget(self, changes: Changes) -> None:
        changes.remove([key("~answer", asked) for asked in self])
        self.clear()
