"""The served graphs and the node types that they can use."""

from collections.abc import Mapping
from typing import Annotated, Any

from starlette.exceptions import HTTPException

from wireloop.dataflow import catalog, describe
from wireloop.kernel.jsonable import to_json
from wireloop.server.library import GraphFile
from wireloop.server.operations import Operations
from wireloop.server.outline import drawing_of, outline_of
from wireloop.server.service import Service

route = Operations()

Document = Annotated[dict[str, Any], "A dataflow graph, as in a file. It need not be valid."]


@route("GET", "/server")
async def describe_server(service: Service) -> dict[str, Any]:
    """What is served.

    The names of the `graphs`, `allow_hooks`, and the `current_thread` and `current_graph`, or null.
    """
    library, current = service.library, service.runs.current
    return {
        "graphs": list(library.graphs),
        "allow_hooks": library.allow_hooks,
        "current_thread": current and current.launch.thread_id,
        "current_graph": current and current.launch.graph,
    }


@route("GET", "/nodes")
def list_node_types(service: Service) -> dict[str, Any]:
    """The node catalogue.

    `nodes`: each type's name, category, description, ports and settings.
    """
    return {"nodes": [to_json(_with_listed_settings(describe(name))) for name in catalog()]}


def _with_listed_settings(entry: dict[str, Any]) -> dict[str, Any]:
    settings = entry["config"]
    if isinstance(settings, Mapping):
        settings = [
            {**(about if isinstance(about, Mapping) else {}), "name": n} for n, about in settings.items()
        ]
    return {**entry, "config": settings}


@route("GET", "/graphs/{name:path}")
def read_graph(service: Service, name: str) -> dict[str, Any]:
    """A served graph. A file is read afresh.

    `name`, `kind` (dataflow or state), `editable`, `revision`, `definition` and `outline`.
    """
    served = service.library.find(name)
    if not isinstance(served, GraphFile):
        return {"name": served.name, "editable": False, "revision": None, **drawing_of(served.target())}
    definition, revision = served.read()
    data = definition.to_dict()
    return {
        "name": served.name,
        "editable": True,
        "revision": revision,
        "kind": "dataflow",
        "definition": data,
        "outline": outline_of(data, service.library.allow_hooks),
    }


@route("PUT", "/graphs/{name:path}")
def save_graph(
    service: Service,
    name: str,
    definition: Document,
    revision: Annotated[str, "The revision that was read, and that the file must still have."],
) -> dict[str, Any]:
    """Replace a served dataflow file, whole or not at all.

    The new `revision`. 409 if the file has changed since it was read.
    """
    served = service.library.find(name)
    if not isinstance(served, GraphFile):
        raise HTTPException(400, f"{served.name!r} is no dataflow file, so it cannot be saved.")
    return {"revision": served.save(definition, revision)}


@route("POST", "/outline")
def outline_graph(service: Service, definition: Document) -> dict[str, Any]:
    """Analyse a dataflow graph without running it.

    The ports of its `nodes`, its `loops` and its `problems`.
    """
    return outline_of(definition, service.library.allow_hooks)
