"""Dataflow graphs wired by hand, in an order fixed beforehand: what would remain with no scheduler.

Each run still makes its nodes and their `ctx`, gives each firing context variables of its own, and looks
at each result for an error.
"""

from contextvars import copy_context
from types import SimpleNamespace

from benchmarks.flow_workloads import AddOne, Total

ATOMS = frozenset({type(None), bool, int, float, str, bytes})


def fire(node, inputs, ctx):
    result = copy_context().run(node.forward, inputs, ctx)
    if type(result) is not dict or "error" in result or "metrics" in result:
        raise AssertionError(result)
    return result


def chain():
    n = 0
    for _ in range(3):
        n = fire(AddOne(), {"n": n}, SimpleNamespace())["n"]
    return {"n": n}


def fan_out():
    items = [fire(AddOne(), {"n": 0}, SimpleNamespace())["n"] for _ in range(5)]
    return fire(Total(), {"items": items}, SimpleNamespace())


class Memory(dict):
    read, write = dict.get, dict.__setitem__


def doorkey_episode(agent, seed, env):
    """The example's own nodes, with the copy of the map that `restore_step` needs of each step."""
    observe, plan, memory = agent.Observe(), agent.Plan(), Memory()
    ctx = SimpleNamespace(place=None, containers={"memory": memory})
    observation, _ = env.reset(seed=seed)
    action, total, checkpoints = None, 0.0, []
    while True:
        pose = fire(observe, {"observation": observation, "last_action": action}, ctx)["pose"]
        action = fire(plan, {"pose": pose}, ctx)["action"]
        observation, reward, terminated, truncated, _ = copy_context().run(env.step, action)
        total += float(reward)
        if not ATOMS.issuperset(map(type, memory["map"].values())):
            raise AssertionError("A shallow copy would not do.")
        checkpoints.append(memory["map"].copy())
        if terminated or truncated:
            return {"success": total > 0, "steps": len(checkpoints)}
