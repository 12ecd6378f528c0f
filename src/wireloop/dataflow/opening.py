"""Decides where in its thread a call begins: a new run, the newest checkpoint, or an earlier one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import thaw
from wireloop.checkpoint.errors import UnknownCheckpointError, UnknownThreadError
from wireloop.dataflow.anatomy import are_alike
from wireloop.dataflow.keys import VERSION, Sections, by_section, key
from wireloop.dataflow.loading import load_containers, needed_transients, waiting_node
from wireloop.dataflow.transient import Lost
from wireloop.errors import BadInputError, JournalError
from wireloop.kernel.interrupts import answers_by_id, is_answer_map

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.checkpoint.writer import Writer
    from wireloop.dataflow.run import FlowRun


class Opening:
    """Claims the thread and sets `run.writer` on the checkpoint to start from. It writes nothing."""

    def __init__(self, run: FlowRun) -> None:
        self._run, self._inputs = run, run.inputs
        self._thread_id = str(run.thread_id)
        self._ns = run.ns
        self._from_step = run.options.get("from_step")
        self._resume = run.options.get("resume")
        self.is_rewind = self._from_step is not None
        self.leftover_keys: list[str] = []
        """Of the thread's previous run, if a new one begins."""
        self.answers: dict[str, list[Any]] = {}
        """What the call brings for the open questions: payload and answer, by id."""
        self.loose_answer: Any = None

    def find_start(self) -> Sections | None:
        """The stored state to go on from, as plain trees; None for a new run."""
        run = self._run
        if run.parent is None:
            if (source := run.options.get("from_thread")) is not None:
                self._fork(source)
            run.claim = run.saver.claim(
                self._thread_id, run.durability, graph=run.plan.graph.name, kind="dataflow"
            )
        head = self._open(None)
        must_continue = self.is_rewind or self._resume is not None
        if head is None:
            if must_continue:
                raise UnknownThreadError(f"There is no thread {self._thread_id!r} to resume.")
            return None
        sections = self._read(head)
        if run.parent is None and self._inputs and not self._has_inputs(sections):
            if must_continue:
                raise BadInputError(
                    f"Thread {self._thread_id!r} began with other inputs. Leave them out to continue it."
                )
            self.leftover_keys = list(head.trees())
            return None
        if head.stop is not None and not self.is_rewind:
            for node_id in head.stop.nodes:
                waiting_node(run, node_id)
        self._match_answers(head)
        if self._from_step is not None:
            sections = self._go_to(run.saver.find_step(self._thread_id, self._from_step))
        return self._go_back_for_transients(sections)

    def containers_loader(self) -> Callable[[int], bool]:
        """Lets `restore_step` reach the steps from before this call."""
        saver, thread_id, ns, containers = self._run.saver, self._thread_id, self._ns, self._run.containers

        def load(step: int) -> bool:
            try:
                stored = saver.load(thread_id, ns, saver.find_step(thread_id, step, ns))
            except UnknownCheckpointError:  # It has been pruned.
                return False
            load_containers(containers, by_section(stored.trees()), lambda name, tree, _: thaw(tree, name))
            return True

        return load

    def _fork(self, source: str) -> None:
        saver = self._run.saver
        if self._from_step is not None:
            saver.find_step(source, self._from_step)  # So that a wrong step leaves no copy behind.
        saver.copy_thread(source, self._thread_id)

    def _open(self, checkpoint_id: str | None) -> Checkpoint | None:
        run = self._run
        if run.writer is not None:
            run.writer.close(check=False)
        outer = run.parent and run.parent.run.writer
        writer: Writer = run.claim.writer(self._ns, checkpoint_id, parent=outer)
        run.writer = writer
        return writer.start

    def _go_to(self, checkpoint_id: str) -> Sections:
        start = self._open(checkpoint_id)
        assert start is not None
        return self._read(start)

    def _read(self, checkpoint: Checkpoint) -> Sections:
        if "~run" not in (trees := checkpoint.trees()):
            raise BadInputError(
                f"Thread {self._thread_id!r} is not a dataflow graph's. Use another thread_id."
            )
        if (version := trees["~run"][0]) > VERSION:
            raise JournalError(
                f"Thread {self._thread_id!r} holds a run of format {version}, and this wireloop reads "
                f"up to {VERSION}. Upgrade wireloop."
            )
        return by_section(trees)

    def _has_inputs(self, sections: Sections) -> bool:
        stored = {name: thaw(tree, key("inputs", name)) for (name,), tree in sections.get("inputs", ())}
        given = self._run.plan.storable_inputs(self._inputs)
        return stored.keys() == given.keys() and all(are_alike(stored[name], given[name]) for name in given)

    def _match_answers(self, head: Checkpoint) -> None:
        run = self._run
        questions = {asked.id: asked.value for task in head.tasks.values() for asked in task.interrupts}
        given: Mapping[str, Any] = {}
        if run.parent is not None:
            inherited = {asked: run.parent.run.take_answer(run.parent, asked) for asked in questions}
            given = {asked: answer for asked, answer in inherited.items() if answer is not None}
        elif self._resume is None:
            pass
        elif self.is_rewind and not is_answer_map(self._resume):
            self.loose_answer = self._resume
        elif not (given := answers_by_id(self._resume, {} if self.is_rewind else questions)):
            warnings.warn(
                f"Thread {self._thread_id!r} has no open question, so the answer went unused.", stacklevel=1
            )
        self.answers = {asked: [questions[asked], answer] for asked, answer in given.items()}

    def _go_back_for_transients(self, sections: Sections) -> Sections:
        """Go back until no value is needed that was not stored. Answers given since then still hold."""
        run = self._run
        if not run.plan.transient_places:
            return sections
        first, answers = run.writer.start, sections.get("~answer", ())
        while places := [
            place
            for place in needed_transients(run, run.writer.start, sections)
            if place.node not in run.flow.pending
        ]:
            made = {node_id: before for (node_id,), before in sections.get("~made", ())}
            makers = [maker for place in places for maker in run.plan.transient_places.get(place, ())]
            origins = [made[maker.id] for maker in makers if maker.id in made]
            reason = Lost(places[0])
            refusal = f"Thread {self._thread_id!r} needs {reason}, which was not stored."
            if not origins:
                raise BadInputError(f"{refusal} Give the run its inputs again.")
            try:
                sections = self._go_to(max(origins))
            except UnknownCheckpointError:
                raise BadInputError(f"{refusal} Nor is the step that made it. Start a new thread.") from None
        if run.writer.start is not first:
            self.answers |= {asked: thaw(pair, "answer") for (asked,), pair in answers}
            run.warn(
                "went_back", f"The run goes back to step {run.writer.start.step} to make {reason} again."
            )
        return sections
