"""Fires the children of a `FireList`, and combines their results into their parent's."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.config import Config
from wireloop.dataflow.firing import CONTROL_FLOW, Firing, habits_of
from wireloop.dataflow.flat import BOUNDARIES, PIVOTS
from wireloop.dataflow.plan import PlannedNode
from wireloop.kernel.policies import retry_policies
from wireloop.kernel.wording import message_of

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.node import FireList, FireSpec

_RECIPES = ("passthrough_last", "passthrough_index", "merge_all", "rename")


async def fire_children(parent: Firing, fire_list: FireList) -> Values:
    if parent.parent_node_id is not None:
        raise TypeError("it returned a FireList, which the child of a FireList may not.")
    results = []
    for position, spec in enumerate(fire_list.specs):
        result = await _result_of_child(parent, spec, position)
        wanted = spec.capture_outputs
        results.append(result if wanted is None else {key: result[key] for key in wanted if key in result})
    if fire_list.aggregator:
        combined = _combine(fire_list.aggregator, results)
    else:
        instance = parent.run.instances[parent.node]
        combined = await parent.run.call_plain_or_async(instance.aggregate, results)
    return {**fire_list.spawner_outputs, **(combined or {})}


async def _result_of_child(parent: Firing, spec: FireSpec, position: int) -> Values:
    node, journal = _plan_child(parent, spec, f"{parent.name}::dyn{position}"), parent.run.journal
    if journal is None:
        return await _fire_child(parent, spec, node)
    from wireloop.dataflow.children import signature

    signed = signature(spec)
    result: Values | None = journal.children.take(parent.name, position, signed)
    if result is not None:
        parent.used_answer = True  # The child may have, so the parent's result must not be cached.
        return result
    with journal.watching_shared_state() as was_used:
        result = await _fire_child(parent, spec, node)
        # Shared state is stored with the parent's firing, so a child that has used it must run again.
        can_be_skipped = not (was_used() or any(port.transient for port in node.flat.outputs.values()))
    if signed is not None and can_be_skipped:
        await journal.commit_child(parent, position, signed, result)
    return result


async def _fire_child(parent: Firing, spec: FireSpec, node: PlannedNode) -> Values:
    run, child_id = parent.run, node.id
    if run.controls is not None:
        await run.controls.hold_within_firing()
    child = Firing(run, node, dict(spec.inputs))
    child.parent_node_id = parent.name
    child.path = parent.path and (*parent.path, child_id)
    if run.journal is not None:
        run.journal.give_answers(child)
    try:
        result: Values = await node.invoker.perform(child)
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
        parent.used_answer |= child.used_answer
        await run.retire(node)
        run.contexts.pop(node, None)
    if (message := child.error_in(result)) is not None:
        raise RuntimeError(f"child {child_id} ({spec.node_type}) failed: {message}")
    return result


def _plan_child(parent: Firing, spec: FireSpec, child_id: str) -> PlannedNode:
    if spec.node_type in (*PIVOTS, *BOUNDARIES):
        raise TypeError(f"child {child_id} has the type {spec.node_type!r}, which works only on wires.")
    graph = parent.run.plan.graph
    cls = graph.find_type(spec.node_type)
    config = Config(spec.config)
    flat = replace(
        parent.node.flat,
        id=child_id,
        type=spec.node_type,
        label=spec.label or child_id,
        config=config,
        cls=cls,
        inputs={},
        outputs={port.name: port for port in cls.resolve_ports(config)[1]},
        retry=retry_policies(cls.retry_policy),
        cache=cls.cache_policy,
        timeout=cls.timeout,
    )
    return PlannedNode(flat, graph, habits_of(cls))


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
