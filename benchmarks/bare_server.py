"""The floor for the server's rows: bare Starlette routes on uvicorn, each making one call of the library."""

import socket
import sys
from uuid import uuid4

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.server import graphs
from wireloop import load_nodes
from wireloop.checkpoint import open_saver, timeline
from wireloop.types import Command

load_nodes(graphs.__name__)

LONG = 1000
short, long, approval = graphs.tally(3), graphs.tally(LONG), graphs.approval()
STATE_GRAPHS = {f"benchmarks.bare_server:{name}": globals()[name] for name in ("short", "long", "approval")}
FLOWS = {"short.json": graphs.counter(3), "long.json": graphs.counter(LONG, budget=2 * LONG)}


def ignore(event) -> None:
    pass


ignore.kinds = {"node_start", "node_finish", "step_end"}


def application(saver) -> Starlette:
    compiled = {name: graph.copy({"checkpointer": saver}) for name, graph in STATE_GRAPHS.items()}

    def run(graph, inputs=None, id=None, listens=False, **_):
        id, on_event = id or uuid4().hex, ignore if listens else None
        if graph in FLOWS:
            outputs = FLOWS[graph].run({}, checkpointer=saver, thread_id=id, on_event=on_event).outputs
        else:
            config = {"configurable": {"thread_id": id}, "recursion_limit": 2 * LONG}
            outputs = compiled[graph].invoke(inputs, config, on_event=on_event)
            outputs.pop("__interrupt__", None)
        return {"thread_id": id, "outputs": outputs}

    def list_threads(limit):
        return {"threads": [info._asdict() for info in saver.threads(limit=int(limit))]}

    def route(method, path, call):
        async def endpoint(request):
            fields = await request.json() if method == "POST" else request.query_params
            return JSONResponse(await run_in_threadpool(call, **fields, **request.path_params))

        return Route(f"/api/threads{path}", endpoint, methods=[method])

    return Starlette(
        routes=[
            route("POST", "", run),
            route(
                "POST", "/{id}/answer", lambda answer, **fields: run(inputs=Command(resume=answer), **fields)
            ),
            route("GET", "", list_threads),
            route("GET", "/{id}", lambda id: {"outputs": saver.load(id).values}),
            route("GET", "/{id}/history", lambda id, limit: timeline(saver, id, limit=int(limit))),
        ]
    )


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener, open_saver(sys.argv[1], create=True) as journal:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(application(journal), log_level="warning")).run([listener])
