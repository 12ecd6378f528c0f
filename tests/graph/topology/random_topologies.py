"""Seeded random topologies and calls, in the format of the conformance cases."""

import copy

NAMES = ["a", "b", "c", "D", "e:1"]
CHANNELS = {
    "log": {"reducer": "append"},
    "n": {},
    "x": {"initial": "x0"},
    "total": {"reducer": "sum", "initial": 1},
    "recent": {"reducer": "append", "retention": "bounded", "retention_limit": 2, "initial": [1, 2, 3]},
    "last": {"retention": "latest"},
    "answers": {"reducer": "append"},
    "__route__": {},
}
WRITES = [
    {"n": {"$inc": "n"}},
    {"x": "$total"},
    {"total": 2},
    {"recent": ["$n", "$x"]},
    {"last": [1, 2, 3]},
    {"log": None},
    {"log": ["$x"]},
    {"__route__": "left"},
    {"__route__": "elsewhere"},
]


def topology(rng, depth=0, suffix=""):
    strict = rng.random() < 0.6
    names = [name + suffix for name in NAMES[: rng.randint(2, 5 - 2 * bool(depth))]]
    document = {
        "channels": copy.deepcopy(CHANNELS),
        "nodes": {name: node(rng, name, names, depth) for name in names},
        "edges": [{"from": "__start__", "to": rng.choice(names)} for _ in range(rng.choice([1, 1, 2, 3]))],
        "conditional_edges": [],
    }
    add_sends(rng, document["nodes"], suffix)
    if any(config.keys() & {"definition", "fail"} for config in document["nodes"].values()):
        # Ready twice, a subgraph runs once on NeoGraph, and a failing node races itself for its count.
        document["edges"] = list({edge["to"]: edge for edge in document["edges"]}.values())
    for position, name in enumerate(names):
        add_edges(rng, document, name, names if rng.random() < 0.2 else names[position + 1 :], strict)
    for name in names:
        add_barrier(rng, document, name, strict)
    for key in ("interrupt_before", "interrupt_after"):
        if rng.random() < 0.25:
            document[key] = rng.sample(names, rng.randint(1, 2))
    if rng.random() < 0.3:
        document["channels"]["messages"] = {"reducer": "append"}
    if rng.random() < 0.1:
        document["channels"]["x"]["persistence"] = "ephemeral"
    if rng.random() < 0.3:
        document["retry_policy"] = {"max_retries": rng.randint(1, 2), "initial_delay_ms": 0}
    return {"schema_version": 1, **document} if strict else document


def node(rng, name, names, depth):
    if depth < 2 and rng.random() < 0.12:
        config = {"type": "subgraph", "definition": topology(rng, depth + 1, suffix=f"/{name}")}
        if rng.random() < 0.3:
            config["input_map"] = {"total": "n", "log": "log"}
        if rng.random() < 0.3:
            config["output_map"] = {"log": "answers", "n": "total"}
        return config
    config = {"type": "script", "write": {"log": name, **rng.choice(WRITES)}}
    options = {
        "fail": rng.randint(1, 3),
        "ask": "answers",
        "replace": rng.choice([{"log": ["reset"]}, {"total": 0}, {"recent": [7, 8, 9]}, {"log": "text"}]),
        "goto": rng.choice([*names, "__end__"]),
        "update": rng.choice(WRITES),
    }
    return config | {key: value for key, value in options.items() if rng.random() < 0.13}


def add_sends(rng, nodes, suffix):
    # On NeoGraph, an answer never reaches a Send to a node that was also ready in that step.
    targets = [name for name, config in nodes.items() if not config.keys() & {"ask", "definition", "fail"}]
    senders = [config for config in nodes.values() if config["type"] == "script" and rng.random() < 0.15]
    worker = f"w{suffix}"
    for config in senders:
        chosen = rng.choices([*targets, worker, worker], k=rng.randint(1, 3))
        config["sends"] = [[name, {"x": i, "log": "sent", "stray": 1}] for i, name in enumerate(chosen)]
    if senders:
        # In a subgraph, NeoGraph passes a sender's writes on again with each resume.
        troubles = [{}] if suffix else [{}, {"ask": "answers"}, {"fail": 1}]
        nodes[worker] = {"type": "script", "write": {"log": ["$x"], "total": 1}}
        nodes[worker] |= rng.choice(troubles)


def add_edges(rng, document, name, later, strict):
    targets = [*later, "__end__"]
    conditional = rng.random() < 0.35
    if conditional:
        condition, labels = rng.choice([("n_below_3", ["yes", "no"]), ("route_channel", ["left", "default"])])
        routes = {label: rng.choice(targets) for label in labels if rng.random() < 0.9} or {"z": targets[0]}
        section = rng.choice(["edges", "conditional_edges"])
        document[section].append({"from": name, "condition": condition, "routes": routes})
    if not (conditional and strict):
        document["edges"] += [{"from": name, "to": rng.choice(targets)} for _ in range(rng.randint(0, 3))]


def add_barrier(rng, document, name, strict):
    edges = document["edges"] + document["conditional_edges"]
    sources = {edge["from"] for edge in edges if name in (edge.get("to"), *edge.get("routes", {}).values())}
    members = sorted(sources - {"__start__", name})
    if members and rng.random() < 0.4:
        slots = rng.sample(members, rng.randint(1, len(members)))
        if strict and len(slots) > 1 and rng.random() < 0.3:
            slots[:2] = [{"any_of": slots[:2]}]
        document["nodes"][name]["barrier"] = {"wait_for": slots}


def calls(rng):
    # After a run that starts afresh on a used thread, NeoGraph reads back values of the earlier run.
    def run():
        given = rng.choice([{}, {"log": "in", "total": 5}, {"__route__": "left", "stray": 1}])
        options = {"max_steps": rng.choice([1, 2, 6, 6, 6]), "resume_if_exists": True}
        return {"op": "run", "input": given, **options}

    def resume(number):
        return {
            "op": "resume",
            "value": rng.choice([None, f"answer {number}", f"answer {number}", {"k": [0]}]),
        }

    return [run(), *(run() if rng.random() < 0.15 else resume(number) for number in range(6))]


def damaged(rng, document):
    """`document` with one value removed, renamed or replaced."""
    document = copy.deepcopy(document)
    places = list(places_in(document))
    container, key = rng.choice(places)
    junk = [
        None,
        True,
        0,
        -1,
        2,
        1.5,
        "",
        "nope",
        "__start__",
        "__end__",
        "conditional",
        [],
        {},
        ["a"],
        {"a": "b"},
    ]
    action = rng.random()
    if action < 0.2:
        del container[key]
    elif action < 0.4 and isinstance(container, dict):
        container[rng.choice(["", "typo", "_note", "x-note", "type", "to", "barrier", "routes"])] = (
            rng.choice(junk)
        )
    else:
        container[key] = rng.choice(junk)
    return document


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        is_config = key in ("write", "replace", "update", "sends", "initial")
        if isinstance(value[key], dict | list) and not is_config:
            yield from places_in(value[key])
