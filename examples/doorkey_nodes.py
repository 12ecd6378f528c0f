"""The policy of doorkey.json: an agent that finds the key, unlocks the door and walks to the goal.

    wireloop run examples/doorkey.json --nodes examples/doorkey_nodes.py --input seed=7

It knows only what its 7x7 view has shown it. Places are (x, y) from where it started, and the map is a dict
from each place that it has seen to what is there.
"""

from collections import deque

from wireloop import Node, Port, node

TURN_LEFT, TURN_RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
ACTION_NAMES = {
    TURN_LEFT: "left",
    TURN_RIGHT: "right",
    FORWARD: "forward",
    PICK_UP: "pick up",
    TOGGLE: "open",
}
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))

# MiniGrid shows each cell as (object, colour, state).
UNSEEN, DOOR, KEY = 0, 4, 5
THINGS = {1: "floor", 2: "wall", DOOR: "door", KEY: "key", 8: "goal"}
OPEN = 0


def look(view, place, heading):
    """What the view shows, by place. The agent stands in the middle of its last row, facing up."""
    (x, y), (dx, dy) = place, HEADINGS[heading]
    seen = {}
    for right, column in enumerate(view.tolist(), -(len(view) // 2)):
        for ahead, (thing, _, state) in enumerate(reversed(column)):
            if thing != UNSEEN:
                is_doorway = thing == DOOR and state == OPEN
                cell = x + ahead * dx - right * dy, y + ahead * dy + right * dx
                seen[cell] = "floor" if is_doorway else THINGS.get(thing, "wall")
    seen[place] = "floor"  # The view shows what the agent carries there.
    return seen


def first_move(known, place, heading, wanted, turns):
    """The first action on a shortest way to face `wanted` (None is the unknown), if there is a way."""
    queue, visited = deque([(place, heading, None)]), {(place, heading)}
    while queue:
        here, facing, first = queue.popleft()
        ahead = here[0] + HEADINGS[facing][0], here[1] + HEADINGS[facing][1]
        if known.get(ahead) == wanted:
            return {"key": PICK_UP, "door": TOGGLE}.get(wanted, FORWARD) if first is None else first
        moves = [(FORWARD, (ahead, facing))] if known.get(ahead) == "floor" else []
        moves += [(turn, (here, (facing + (1 if turn == TURN_RIGHT else -1)) % 4)) for turn in turns]
        for action, pose in moves:
            if pose not in visited:
                visited.add(pose)
                queue.append((*pose, action if first is None else first))
    return None


def decide(known, pose, turns=(TURN_LEFT, TURN_RIGHT)):
    """The next action, and what it is for."""
    things = set(known.values())
    for wanted in ("goal", "door" if pose["has_key"] else "key", None):
        if wanted is None or wanted in things:
            action = first_move(known, pose["place"], pose["heading"], wanted, turns)
            if action is not None:
                return action, f"go to the {wanted}" if wanted else "explore"
    raise RuntimeError("The agent has seen all that it can reach, and there is no way to a goal.")


def locate(observation, place, last_action):
    """The agent's pose, by dead reckoning: it steps only onto free cells, so each step succeeds."""
    heading, view = int(observation["direction"]), observation["image"]
    if last_action == FORWARD:
        place = place[0] + HEADINGS[heading][0], place[1] + HEADINGS[heading][1]
    return {"place": place, "heading": heading, "has_key": int(view[len(view) // 2, -1, 0]) == KEY}


class Observe(Node):
    """Works out where the agent is, and adds what it sees to the map."""

    node_type = "doorkey__observe"
    input_ports = [Port("observation"), Port("last_action", "ACTION", optional=True)]
    output_ports = [Port("pose")]

    def forward(self, inputs, ctx):
        observation, memory = inputs["observation"], ctx.containers["memory"]
        pose = locate(observation, ctx.place or (0, 0), inputs.get("last_action"))
        ctx.place = pose["place"]
        known, seen = memory.read("map") or {}, look(observation["image"], pose["place"], pose["heading"])
        if not seen.items() <= known.items():
            memory.write("map", known | seen)
        return {"pose": pose}


class Plan(Node):
    """Heads for the goal if it can; else for the key or the door; else for the unknown."""

    node_type = "doorkey__plan"
    input_ports = [Port("pose")]
    output_ports = [Port("action", "ACTION"), Port("thought", "TEXT")]
    config_schema = [
        {
            "name": "turns",
            "type": "choice",
            "default": "both ways",
            "choices": ["both ways", "left only", "right only"],
            "description": "Which ways the agent may turn.",
        }
    ]
    TURNS = {"both ways": (TURN_LEFT, TURN_RIGHT), "left only": (TURN_LEFT,), "right only": (TURN_RIGHT,)}

    def forward(self, inputs, ctx):
        turns = self.TURNS[self.config.get("turns", "both ways")]
        action, aim = decide(ctx.containers["memory"].read("map"), inputs["pose"], turns)
        return {"action": action, "thought": f"{aim}: {ACTION_NAMES[action]}"}


@node(node_type="doorkey__score", outputs=[("success", "BOOL"), "steps", ("metrics", "METRICS")])
def score(episode):
    """MiniGrid gives a reward only at the goal."""
    success = episode["reward"] > 0
    return success, episode["steps"], {"success": success, **episode}
