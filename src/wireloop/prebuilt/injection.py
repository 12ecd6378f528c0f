"""Arguments of a tool that the graph fills in, and that the model neither sees nor can set."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, get_args, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import _DirectlyInjectedToolArg, get_all_basemodel_annotations
from langchain_core.utils.pydantic import get_fields
from pydantic_core import core_schema
from typing_extensions import TypeVar

from wireloop.runtime import ExecutionInfo
from wireloop.store.base import BaseStore
from wireloop.types import StreamWriter
from wireloop.unsupported import refuse_foreign

ContextT = TypeVar("ContextT", default=Any)
StateT = TypeVar("StateT", default=Any)


class InjectedState(InjectedToolArg):
    """`Annotated[dict, InjectedState]` gets the graph's state, and `InjectedState("key")` one key of it."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore()]` gets the graph's store."""


@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[ContextT, StateT]):
    """What a tool gets for a parameter of this type, or one named `runtime`."""

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: StreamWriter
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: None = None

    def __class_getitem__(cls, _: Any) -> Any:
        """Only type checkers need the arguments, and with them pydantic would pass over the method below."""
        return cls

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """A tool validates and dumps its arguments; spare it a walk through the whole state."""
        return core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(id))


class Injections:
    """Which of one tool's arguments are injected, read once from its annotations."""

    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool.name
        self.hidden: set[str] = set()
        """The arguments that are not the model's to give, whoever fills them."""
        self.wanted: dict[str, Any] = {}
        """For each argument that the graph fills, `ToolRuntime` or its marker."""
        schema = tool.get_input_schema()
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        for name, hint in (_hints(function) | get_all_basemodel_annotations(schema)).items():
            self._read(name, hint)
        self._optional = {name for name, info in get_fields(schema).items() if _has_default(info)}

    def _read(self, name: str, hint: Any) -> None:
        role = f"The annotation of the argument {name!r} of the tool {self._tool!r}"
        markers = list(_markers(hint))
        for marker in markers:
            refuse_foreign(marker, role)
        ours = [m for m in markers if issubclass(_class_of(m), InjectedState | InjectedStore | ToolRuntime)]
        if len(ours) > 1:
            raise ValueError(f"{role} asks for injection more than once; keep one of {ours}.")
        if ours or name == "runtime":
            self.wanted[name] = ours[0] if ours else ToolRuntime
        if markers or name == "runtime":
            self.hidden.add(name)

    def values(self, state: Any, messages_key: str, runtime: Callable[[], ToolRuntime]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, marker in self.wanted.items():
            if issubclass(_class_of(marker), ToolRuntime):
                values[name] = runtime()
            elif issubclass(_class_of(marker), InjectedStore):
                values[name] = runtime().store
                if values[name] is None:
                    raise ValueError(
                        f"Cannot inject store into the tool {self._tool!r}, as there is none. "
                        "Give one to compile(store=...)."
                    )
            else:
                values |= self._from_state(name, getattr(marker, "field", None), state, messages_key)
        return values

    def _from_state(self, name: str, key: str | None, state: Any, messages_key: str) -> dict[str, Any]:
        if isinstance(state, list):
            if key not in (None, messages_key):
                raise ValueError(
                    f"The tool {self._tool!r} needs the state key {key!r}, but got only messages."
                )
            state = {messages_key: state}
        if key is None:
            return {name: state}
        try:
            return {name: state[key] if isinstance(state, dict) else getattr(state, key)}
        except (KeyError, AttributeError) as error:
            if name in self._optional:
                return {}
            error.add_note(
                f"The tool {self._tool!r} needs this state key. Set it, or give {name!r} a default."
            )
            raise


def _hints(function: Any) -> dict[str, Any]:
    try:
        hints = get_type_hints(function, include_extras=True)
    except (TypeError, NameError):  # No plain function, or one whose schema is given apart.
        return {}
    return {name: hint for name, hint in hints.items() if name != "return"}


def _has_default(info: Any) -> bool:
    return not (info.is_required() if hasattr(info, "is_required") else info.required)


def _class_of(marker: Any) -> type:
    return marker if isinstance(marker, type) else type(marker)


def _markers(hint: Any) -> Iterator[Any]:
    """The injection markers in an annotation, as classes or instances."""
    origin = get_origin(hint)
    bare = hint if origin in (None, Annotated) else origin
    if issubclass(_class_of(bare), InjectedToolArg | _DirectlyInjectedToolArg):
        yield bare
    elif origin is Annotated or type(None) in get_args(hint):
        for part in get_args(hint):
            yield from _markers(part)
