"""The headline workloads by hand: each node gets its own state and context, and nothing is checked."""

from contextvars import ContextVar, copy_context

from benchmarks.graph_workloads import add_one

_task = ContextVar("task")


def _results(calls, variables):
    for node, given in calls:
        context = variables.copy()
        context.run(_task.set, node)
        yield context.run(node, given)


def chain():
    state, variables = {"n": 0}, copy_context()
    for node in (add_one, add_one, add_one):
        context = variables.copy()
        context.run(_task.set, node)
        state |= context.run(node, state.copy())
    return state


def _joined(calls):
    variables, items = copy_context(), []
    for result in _results(calls, variables):
        items += result["items"]
    return next(_results([(lambda state: {"n": len(state["items"])}, {"items": items})], variables))


def fan_out():
    state = {"n": 0, "items": []}
    return _joined([(lambda state: {"items": [1]}, state.copy()) for _ in range(5)])


def sends(send, width):
    def work(item):
        return {"items": [item]}

    return lambda: _joined((work, one.arg) for one in [send("work", item) for item in range(width)])
