"""Plain functions as HTTP routes. One signature gives both the checks on a request and its OpenAPI entry."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from wireloop.errors import BadInputError
from wireloop.kernel.files import parse_json
from wireloop.kernel.suggest import did_you_mean

MAX_BODY_BYTES = 16 * 2**20

JSON_TYPES = {
    NoneType: "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}

Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operation:
    """A handler takes the service, then the path's values, then the query's (GET) or the body's fields."""

    method: str
    path: str
    handler: Callable[..., Any]

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.handler).parameters.values())[1:]

    def route(self, service: object) -> Route:
        schemas = {parameter.name: schema_of(parameter.annotation) for parameter in self.parameters}
        required = {parameter.name for parameter in self.parameters if parameter.default is parameter.empty}
        is_async = inspect.iscoroutinefunction(self.handler)
        call = self.handler if is_async else partial(run_in_threadpool, self.handler)

        async def endpoint(request: Request) -> Response:
            fields = {} if self.method == "GET" else await _read_body(request)
            for name, text in {**request.query_params, **request.path_params}.items():
                if name in schemas:
                    fields[name] = _from_text(text, schemas[name])
            _check(fields, schemas, required)
            return json_response(await call(service, **fields))

        return Route(self.path, endpoint, methods=[self.method], name=self.handler.__name__)


class Operations(list[Operation]):
    """The routes of one module, in the order in which they are tried."""

    def __call__(self, method: str, path: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler))
            return handler

        return register


def json_response(content: object, status: int = 200) -> Response:
    # Starlette's JSONResponse does not escape, and so fails on a lone surrogate.
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


def schema_of(annotation: Any) -> dict[str, Any]:
    """The JSON Schema of a type. `Annotated` adds a description, then any further keywords."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        inner, description, *keywords = arguments
        return {**schema_of(inner), "description": description, **dict(*keywords)}
    if annotation is Any:
        return {}
    members = arguments if origin in (Union, UnionType) else [annotation]
    return {"type": [JSON_TYPES[get_origin(member) or member] for member in members]}


async def _read_body(request: Request) -> dict[str, Any]:
    too_large = HTTPException(413, f"The request's body is over the limit of {MAX_BODY_BYTES // 2**20} MiB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    data = bytearray()
    try:
        async for chunk in request.stream():
            data += chunk
            if len(data) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise BadInputError("The request's body was cut short.") from None
    body = parse_json(bytes(data), "The request's body") if data else {}
    if not isinstance(body, dict):
        raise BadInputError(f"The request's body must be a JSON object, not {JSON_TYPES[type(body)]}.")
    return body


def _from_text(text: str, schema: Mapping[str, Any]) -> Any:
    return int(text) if "integer" in schema["type"] and re.fullmatch(r"-?[0-9]{1,18}", text) else text


def _check(fields: Mapping[str, Any], schemas: Mapping[str, Any], required: Iterable[str]) -> None:
    for name, value in fields.items():
        if name not in schemas:
            raise BadInputError(f"This route takes no field {name!r}.{did_you_mean(name, schemas)}")
        schema, found = schemas[name], JSON_TYPES[type(value)]
        expected = schema.get("type", [found])
        if found not in expected and not (found == "integer" and "number" in expected):
            raise BadInputError(f"The field {name!r} must be {' or '.join(expected)}, not {found}.")
        if value is not None and "minimum" in schema and not value >= schema["minimum"]:
            raise BadInputError(f"The field {name!r} must be at least {schema['minimum']}, not {value}.")
        if value is not None and "maximum" in schema and value > schema["maximum"]:
            raise BadInputError(f"The field {name!r} must be at most {schema['maximum']}, not {value}.")
    for name in required:
        if name not in fields:
            raise BadInputError(f"The request needs the field {name!r}.")
