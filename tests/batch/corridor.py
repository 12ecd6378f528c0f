"""A node set whose environment is a server in a process of its own, with an episode list and a panel."""

import os
import subprocess
import sys
from xmlrpc.client import ServerProxy

from wireloop import Graph, Node, Port
from wireloop.dataflow import NodeSet, register_nodeset
from wireloop.dataflow.nodeset import WorkerEnv

SERVER = """
import os, sys
from xmlrpc.server import SimpleXMLRPCServer
server, state = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False), {}
server.register_function(lambda index: state.update(episode=index) or True, "play")
server.register_function(lambda: {**state, "server": int(sys.argv[1]), "pid": os.getpid()}, "observe")
print(server.server_address[1], flush=True)
server.serve_forever()
"""


class Panel:
    def __init__(self, url=None):
        self.url, self.fields = url, {}

    async def on_field_change(self, name, value):
        self.fields[name] = value

    async def on_action(self, name, params):
        if self.url:
            with ServerProxy(self.url) as server:
                server.play(self.fields["episode_index"])
        return {"ok": self.fields.get("split") != "broken"}

    async def on_load(self):
        name = f"{self.fields.get('split')}-{self.fields.get('episode_index')}"
        episode = {"episode_id": name, "scene_id": "hall", "instruction": "walk"}
        return {"episode_count": 12, "current_episode": episode, "step_budget": 3}


def for_worker(number):
    if os.environ.get("CORRIDOR_BROKEN") == str(number):
        raise OSError("no GPU left")
    process = subprocess.Popen([sys.executable, "-S", "-c", SERVER, str(number)], stdout=subprocess.PIPE)
    url = f"http://127.0.0.1:{int(process.stdout.readline())}"
    return WorkerEnv(Panel(url), url, close=process.kill)


class Model:
    """A costly resource, which counts its uses and says when it is closed."""

    uses = 0

    def close(self):
        if folder := os.environ.get("CORRIDOR_CLOSED"):
            open(os.path.join(folder, f"closed-{os.getpid()}-{id(self)}-{self.uses}"), "x").close()


class Observe(Node):
    node_type = "corridor__observe"
    input_ports = [Port("tick", "ANY")]
    output_ports = [Port("metrics", "METRICS")]

    def forward(self, inputs, ctx):
        ctx.executor.resource("corridor").uses += 1
        ctx.firings = (ctx.firings or 0) + 1
        ctx.graph_state.write("visits", 1)
        seen = {"firings": ctx.firings, "visits": ctx.graph_state.read("visits")}
        if url := ctx.executor.get_server_url("corridor"):
            with ServerProxy(url) as server:
                seen |= server.observe()
        return {"metrics": seen}


corridor = register_nodeset(
    NodeSet("corridor", [Observe], resource=Model, panel=Panel(), for_worker=for_worker)
)

graph = Graph(name="corridor", eval_graph=True)
_observe, _loop = graph.add("corridor__observe"), graph.loop(init=["tick"], carry=["metrics"])
graph.container("graph_state", states={"visits": {"type": "counter", "lifetime": "episode"}})
graph.grant(_observe, "graph_state")
_loop.seed("tick", graph.add("nullSource").out("value"))
_loop.feed("tick", _observe.in_("tick"))
_loop.carry("metrics", _observe.out("metrics"))
_loop.final("metrics") >> graph.graph_out("metrics").in_("value")
