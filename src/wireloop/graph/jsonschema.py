"""JSON Schemas of a graph's input, output and context, as pydantic writes them."""

from __future__ import annotations

from typing import Any, get_args, get_type_hints, is_typeddict

from wireloop.graph.schema import NO_DEFAULT, ROOT, is_model, read_schema

try:
    import pydantic
    import typing_extensions
except ImportError as error:
    raise ImportError("JSON Schemas are made by pydantic. Install it with `pip install pydantic`.") from error


def json_schema(annotation: Any, title: str, *, titled: bool = False) -> dict[str, Any]:
    """A model or a TypedDict keeps its own name as the title, and with `titled` so does a dataclass."""
    if is_typeddict(annotation):
        annotation = _portable(annotation)
    if is_model(annotation) or typing_extensions.is_typeddict(annotation) or titled:
        return pydantic.TypeAdapter(annotation).json_schema()
    schema = read_schema(annotation)
    if ROOT in schema.channels:
        return {**pydantic.TypeAdapter(schema.channels[ROOT].annotation).json_schema(), "title": title}
    fields: dict[str, Any] = {}
    for key, channel in schema.channels.items():
        if (default := schema.default(key)) is NO_DEFAULT:
            default = None if type(None) in get_args(channel.annotation) else ...
        fields[key] = (channel.annotation, default)
    return pydantic.TypeAdapter(pydantic.create_model(title, **fields)).json_schema()


def _portable(schema: Any) -> Any:
    """The same TypedDict from typing_extensions, the only kind that pydantic takes on Python 3.11."""
    hints = get_type_hints(schema, include_extras=True)
    made = typing_extensions.TypedDict(schema.__name__, hints)  # type: ignore[misc]
    made.__required_keys__, made.__doc__ = schema.__required_keys__, schema.__doc__
    return made
