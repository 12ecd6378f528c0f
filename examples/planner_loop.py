"""A dataflow loop that walks a maze, with a `StateGraph` inside it that plans each move.

    python examples/planner_loop.py

The planner's input and output keys become the ports of its node.
"""

from typing import TypedDict

from wireloop import Graph, node
from wireloop.graph import START, StateGraph

MAZE = [
    "..#....",
    ".##.##.",
    "....#G.",
]
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
CELLS = {(row, column): cell for row, line in enumerate(MAZE) for column, cell in enumerate(line)}


def moved(place, move):
    return place[0] + MOVES[move][0], place[1] + MOVES[move][1]


class Question(TypedDict):
    place: tuple[int, int]


class Decision(TypedDict):
    move: str


class Search(Question, Decision):
    first_moves: dict[tuple[int, int], str | None]
    """For each place reached so far, the move that sets out for it."""


def widen(search):
    known = search.get("first_moves") or {tuple(search["place"]): None}
    beside = {moved(place, move): first or move for place, first in known.items() for move in MOVES}
    return {
        "first_moves": {place: first for place, first in beside.items() if CELLS.get(place, "#") != "#"}
        | known
    }


def way_to_goal(search):
    return next((first for place, first in search["first_moves"].items() if CELLS[place] == "G"), None)


def decide(search):
    return {"move": way_to_goal(search)}


planner = StateGraph(Search, input_schema=Question, output_schema=Decision).add_node(widen).add_node(decide)
planner.add_edge(START, "widen")
planner.add_conditional_edges("widen", lambda search: "decide" if way_to_goal(search) else "widen")


@node(outputs=["place", "route", "arrived"])
def walk(place, move, route=()):
    place = moved(place, move)
    return {"place": place, "route": [*route, move], "arrived": CELLS[place] == "G"}


graph = Graph(name="maze")
loop = graph.loop(carry=["place", "route"])
plan, act = graph.add(planner.compile(name="planner")), graph.add(walk)
loop.seed("place", graph.graph_in("start").out("value"))
loop.feed("place", plan.in_("place"))
plan.out("move") >> act.in_("move")
for name in ("place", "route"):
    loop.feed(name, act.in_(name))
    loop.carry(name, act.out(name))
loop.stop(act.out("arrived"))
loop.final("route") >> graph.graph_out("route").in_("value")

if __name__ == "__main__":
    print(" ".join(graph.run({"start": (0, 0)})["route"]))
