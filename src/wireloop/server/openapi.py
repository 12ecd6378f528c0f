"""The OpenAPI description, read off the routes themselves."""

import inspect
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from starlette.routing import compile_path

from wireloop.server.operations import Operation, schema_of

FAILURE = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}


def describe_api(operations: Iterable[Operation]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        _, template, in_path = compile_path(f"/api{operation.path}")
        paths.setdefault(template, {})[operation.method.lower()] = _describe(operation, set(in_path))
    return {
        "openapi": "3.1.0",
        "info": {"title": "wireloop", "version": version("wireloop")},
        "servers": [{"url": ".."}],  # Relative to this document, so it holds wherever the app is mounted.
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }


def _describe(operation: Operation, in_path: set[str]) -> dict[str, Any]:
    summary, _, answer = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    in_body = [p for p in operation.parameters if operation.method != "GET" and p.name not in in_path]
    in_address = [p for p in operation.parameters if p not in in_body]
    entry = {
        "operationId": operation.handler.__name__,
        "tags": [operation.handler.__module__.rpartition(".")[2]],
        "summary": summary,
        "parameters": [
            {
                "name": parameter.name,
                "in": "path" if parameter.name in in_path else "query",
                "required": parameter.default is parameter.empty,
                "schema": _schema(parameter),
            }
            for parameter in in_address
        ],
        "responses": {
            "200": {"description": answer, "content": _json({"type": "object"})},
            "default": {"description": "A refusal, with its cause.", "content": _json(FAILURE)},
        },
    }
    if in_body:
        required = [parameter.name for parameter in in_body if parameter.default is parameter.empty]
        properties = {parameter.name: _schema(parameter) for parameter in in_body}
        body = {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }
        entry["requestBody"] = {"required": bool(required), "content": _json(body)}
    return entry


def _schema(parameter: inspect.Parameter) -> dict[str, Any]:
    default = {} if parameter.default is parameter.empty else {"default": parameter.default}
    return schema_of(parameter.annotation) | default


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
