"""`@node`: a node type from a plain function."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial, update_wrapper
from types import CoroutineType, NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    overload,
)

from wireloop.dataflow.node import Node, Port

if TYPE_CHECKING:
    from wireloop.kernel.policies import CachePolicy, RetryPolicy

F = TypeVar("F", bound=Callable[..., Any])
PortLike = str | tuple[str, str] | Port


@overload
def node(function: F, /) -> F: ...
@overload
def node(
    *,
    outputs: Sequence[PortLike] = ("value",),
    node_type: str | None = None,
    independent: bool = False,
    retry: RetryPolicy | Sequence[RetryPolicy] | None = None,
    cache: CachePolicy | None = None,
    timeout: Any = None,
) -> Callable[[F], F]: ...
def node(
    function: Any = None,
    /,
    *,
    outputs: Sequence[PortLike] = ("value",),
    node_type: str | None = None,
    independent: bool = False,
    retry: Any = None,
    cache: Any = None,
    timeout: Any = None,
) -> Any:
    """Make a function, plain or async, usable as a node type. It can still be called as before.

    Each parameter is an input, but for `ctx`. One with a default is optional, and the node's config can
    set it. With one output the function returns its value; with several, a tuple or a dict by name.
    """

    def decorate(function: F) -> F:
        if not inspect.isfunction(function) or hasattr(function, "node_class"):
            # A method takes no attribute, and a function that is a node already must stay as it is.
            function = cast(F, update_wrapper(partial(function), function))
        parameters = _parameters(function)
        name = getattr(function, "__name__", type(function).__name__)
        output_ports = _output_ports(function, [outputs] if isinstance(outputs, str) else outputs)
        attributes = {
            "__module__": function.__module__,
            # The path at which pickle finds the class.
            "__qualname__": f"{getattr(function, '__qualname__', name)}.node_class",
            "__doc__": function.__doc__,
            "function": staticmethod(function),
            "takes_ctx": parameters.pop("ctx", None) is not None,
            "node_type": node_type or name,
            "input_ports": [_input_port(function, parameter) for parameter in parameters.values()],
            "output_ports": output_ports,
            "output_names": tuple(port.name for port in output_ports),
            "independent": independent,
            "retry_policy": retry,
            "cache_policy": cache,
            "timeout": timeout,
        }
        base = _AsyncFunctionNode if inspect.iscoroutinefunction(function) else FunctionNode
        function.node_class = type(name, (base,), attributes)  # type: ignore[attr-defined]
        return function

    if function is not None and not callable(function):
        raise TypeError(f"@node takes keywords only, as in @node(outputs=[...]); it got {function!r}.")
    return decorate if function is None else decorate(function)


class FunctionNode(Node):
    """The base of the classes that `@node` makes."""

    function: ClassVar[Callable[..., Any]]
    takes_ctx: ClassVar[bool]
    output_names: ClassVar[tuple[str, ...]]
    _settings: dict[str, Any] | None = None
    """The arguments that its config gives."""

    def forward(self, inputs: dict[str, Any], ctx: Any) -> Any:
        arguments = self._arguments(inputs, ctx) if self.config or self.takes_ctx else inputs
        result = type(self).function(**arguments)
        if type(result) is CoroutineType:  # An async function behind a sync decorator shows itself only now.
            return self._awaited(result)
        return {names[0]: result} if len(names := self.output_names) == 1 else self._outputs(result)

    async def _awaited(self, result: Awaitable[Any]) -> Any:
        return self._outputs(await result)

    def _arguments(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        if (settings := self._settings) is None:
            config = self.config
            settings = self._settings = {p.name: config[p.name] for p in self.input_ports if p.name in config}
        return {"ctx": ctx, **settings, **inputs} if self.takes_ctx else settings | inputs

    def _outputs(self, result: Any) -> Any:
        names = self.output_names
        if len(names) == 1:
            return {names[0]: result}
        if result is None or not names:
            return {}
        if isinstance(result, tuple) and len(result) == len(names):
            return dict(zip(names, result, strict=True))
        if isinstance(result, dict) and all(key in names or key == "error" for key in result):
            return result
        raise TypeError(
            f"{self.node_type} has the outputs {[*names]}, so it must return a tuple of {len(names)} values "
            f"or a dict with those keys; it returned {result!r:.80}."
        )


class _AsyncFunctionNode(FunctionNode):
    async def forward(self, inputs: dict[str, Any], ctx: Any) -> Any:
        return self._outputs(await type(self).function(**self._arguments(inputs, ctx)))


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = dict(inspect.signature(function).parameters)
    for parameter in parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(
                f"@node makes a port of each parameter by name, so {function!r} cannot have the "
                f"{parameter.kind.description} parameter {parameter.name!r}. Subclass Node instead."
            )
    return parameters


def _input_port(function: Callable[..., Any], parameter: inspect.Parameter) -> Port:
    wire_type = _wire_type(_evaluated(parameter.annotation, function))
    return Port(parameter.name, wire_type, optional=parameter.default is not parameter.empty)


def _output_ports(function: Callable[..., Any], outputs: Sequence[PortLike]) -> list[Port]:
    returned = _evaluated(inspect.signature(function).return_annotation, function)
    inferred = _wire_type(returned) if len(outputs) == 1 else "ANY"
    return [as_port(output, inferred) for output in outputs]


def as_port(item: PortLike, default_type: str = "ANY") -> Port:
    """A port from "name" or ("name", "TYPE")."""
    if isinstance(item, Port):
        return item
    return Port(item, default_type) if isinstance(item, str) else Port(*item)


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    if not isinstance(annotation, str):
        return annotation
    namespace: Mapping[str, Any] = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return eval(annotation, dict(namespace))
    except Exception:  # One name that exists only for type checkers must not untype the other ports.
        return Any


def _wire_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((note for note in arguments[1:] if isinstance(note, str)), _wire_type(arguments[0]))
    if origin in (Union, UnionType):
        types = {_wire_type(argument) for argument in arguments if argument is not NoneType}
        return types.pop() if len(types) == 1 else "ANY"
    if annotation is list or origin is list:
        return f"LIST[{_wire_type(arguments[0]) if arguments else 'ANY'}]"
    return "TEXT" if annotation is str else "BOOL" if annotation is bool else "ANY"
