"""Fires the children of a `FireList`, and combines their results into their parent's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.dataflow.config import Config
from wireloop.dataflow.firing import CONTROL_FLOW, NOWHERE, OFF_LOOP, Firing, Habits, complete, habits_of
from wireloop.dataflow.flat import BOUNDARIES, PIVOTS, FlatNode
from wireloop.dataflow.plan import PlannedNode
from wireloop.dataflow.policy import has_policy
from wireloop.dataflow.ports import are_fixed
from wireloop.errors import NodeCancelledError
from wireloop.kernel.hooks import Hook, hooks_for_node
from wireloop.kernel.invoker import cancelled_itself
from wireloop.kernel.policies import retry_policies
from wireloop.kernel.wording import message_of

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.node import FireList, FireSpec, Node, Port

_RECIPES = ("passthrough_last", "passthrough_index", "merge_all", "rename")


class _Kind(NamedTuple):
    """What the children of one type have in common."""

    cls: type[Node]
    habits: Habits
    place: str
    fixed_outputs: dict[str, Port] | None
    hooks: tuple[Hook, ...]
    """Those that might match."""


def _kind_of(parent: Firing, spec: FireSpec, position: int) -> _Kind:
    if spec.node_type in (*PIVOTS, *BOUNDARIES):
        child_id = f"{parent.name}::dyn{position}"
        raise TypeError(f"child {child_id} has the type {spec.node_type!r}, which works only on wires.")
    graph = parent.run.plan.graph
    cls = graph.find_type(spec.node_type)
    habits = habits_of(cls)
    outputs = {port.name: port for port in cls.output_ports} if are_fixed(cls) else None
    place = NOWHERE if has_policy(cls) else habits.place
    return _Kind(cls, habits, place, outputs, graph.hooks + parent.node.flat.hooks)


class Child(PlannedNode):
    """A node on no wire, which fires once. It has only what a firing asks of a node."""

    __slots__ = ("_parent", "_spec", "outputs")

    def __init__(self, parent: PlannedNode, position: int, spec: FireSpec, kind: _Kind) -> None:
        self._parent, self._spec, self._invoker = parent, spec, None
        self.id = f"{parent.id}::dyn{position}"
        self.cls, self.habits, self.place, outputs, hooks = kind
        self.config = Config(spec.config)
        if outputs is None:
            outputs = {port.name: port for port in self.cls.resolve_ports(self.config)[1]}
        self.outputs, self.reports_errors = outputs, "error" in outputs
        self.hooks = hooks and hooks_for_node(hooks, spec.node_type, self.id)
        if self.hooks:
            self.place = NOWHERE
        self.has_lifecycle = self.habits.has_lifecycle
        self.needs_own_config = self.config.is_nested if spec.config else False
        self.is_control = False

    @property
    def flat(self) -> FlatNode:  # type: ignore[override]
        cls, spec, parent = self.cls, self._spec, self._parent.flat
        flat = FlatNode(self.id, spec.node_type, spec.label or self.id, self.config, parent.path, cls=cls)
        flat.outputs, flat.grants = self.outputs, parent.grants
        flat.retry, flat.cache, flat.timeout = retry_policies(cls.retry_policy), cls.cache_policy, cls.timeout
        return flat


async def fire_children(parent: Firing, fire_list: FireList) -> Values:
    if parent.parent_node_id is not None:
        raise TypeError("it returned a FireList, which the child of a FireList may not.")
    run, results = parent.run, []
    kinds: dict[str, _Kind] = {}
    for position, spec in enumerate(fire_list.specs):
        if spec.node_type not in kinds:
            kinds[spec.node_type] = _kind_of(parent, spec, position)
        node = Child(parent.node, position, spec, kinds[spec.node_type])
        if run.journal is None:
            result = await _fire_child(parent, spec, node)
        else:
            result = await _fire_unless_stored(parent, spec, node, position)
        wanted = spec.capture_outputs
        results.append(result if wanted is None else {key: result[key] for key in wanted if key in result})
    if fire_list.aggregator:
        combined = _combine(fire_list.aggregator, results)
    else:
        instance = parent.run.instances[parent.node]
        combined = await parent.run.call_plain_or_async(instance.aggregate, results)
    return {**fire_list.spawner_outputs, **(combined or {})}


async def _fire_unless_stored(parent: Firing, spec: FireSpec, node: Child, position: int) -> Values:
    from wireloop.dataflow.children import signature

    journal, signed = parent.run.journal, signature(spec)
    assert journal is not None
    result: Values | None = journal.children.take(parent.name, position, signed)
    if result is not None:
        parent.used_answer = True  # The child may have, so the parent's result must not be cached.
        return result
    with journal.watching_shared_state() as was_used:
        result = await _fire_child(parent, spec, node)
        # Shared state is stored with the parent's firing, so a child that has used it must run again.
        can_be_skipped = not (was_used() or any(port.transient for port in node.outputs.values()))
    if signed is not None and can_be_skipped:
        await journal.commit_child(parent, position, signed, result)
    return result


async def _fire_child(parent: Firing, spec: FireSpec, node: Child) -> Values:
    run, child_id = parent.run, node.id
    if run.controls is not None:
        await run.controls.hold_within_firing()
    child = Firing(run, node, dict(spec.inputs))
    child.parent_node_id = parent.node.id
    if run.journal is not None:
        child.path, child.detour = parent.path and (*parent.path, child_id), parent.detour
        run.journal.answers.give(child)
    try:
        if node.place is OFF_LOOP and run.plain and not (child.answers or run.is_on_loop()):
            result = _call(child)
            if type(result) is not dict:
                result = await complete(child, result)
        else:
            result = await node.invoker.perform(child)
    except CONTROL_FLOW:
        raise
    except Exception as error:
        parent.reopened, parent.left_open = child.reopened, child.left_open
        if child.reopened is not None:
            raise
        if not node.reports_errors:
            raise RuntimeError(f"child {child_id} ({spec.node_type}) failed: {message_of(error)}") from error
        result = {"error": str(error)}
    finally:
        if child.used_answer:
            parent.used_answer = True
        if node.has_lifecycle:
            await run.retire(node)
        run.instances.pop(node, None)
        run.contexts.pop(node, None)
    if "error" in result and (message := child.error_in(result)) is not None:
        raise RuntimeError(f"child {child_id} ({spec.node_type}) failed: {message}")
    return result  # type: ignore[no-any-return]


def _call(child: Firing) -> Any:
    run, node = child.run, child.node
    try:
        return child.enter().run(run.instantiate(node).forward, child.input, run.contexts[node])
    except BaseException as error:
        if cancelled_itself(child, error):
            raise NodeCancelledError(node.id) from error
        raise


def _combine(recipe: dict[str, Any], results: list[Values]) -> Values:
    kind = recipe.get("kind")
    if kind == "passthrough_last":
        return results[-1] if results else {}
    if kind == "passthrough_index":
        index = recipe.get("index", 0)
        return results[index] if 0 <= index < len(results) else {}
    if kind == "merge_all":
        return {key: value for result in results for key, value in result.items()}
    if kind == "rename":
        names = recipe.get("map") or {}
        inner = _combine(recipe.get("inner") or {"kind": "passthrough_last"}, results)
        return {names.get(key, key): value for key, value in inner.items()}
    raise ValueError(f"a FireList's aggregator has the kind {kind!r}; the kinds are {', '.join(_RECIPES)}.")
