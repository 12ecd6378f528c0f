"""Which of a tool's errors the model is told of, and in what words."""

import inspect
from collections.abc import Callable, Collection, Mapping
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from langchain_core.tools import ToolException
from pydantic import ValidationError

ErrorClasses = tuple[type[Exception], ...]
HandleErrors = bool | str | Callable[..., str] | type[Exception] | ErrorClasses

TOOL_CALL_ERROR_TEMPLATE = "Error: {error}\n Please fix your mistakes."


class ToolInvocationError(ToolException):
    """The model called a tool with arguments that its schema rejects."""

    def __init__(
        self,
        tool_name: str,
        source: ValidationError,
        tool_kwargs: Mapping[str, Any],
        hidden: Collection[str] = (),
    ) -> None:
        self.tool_name, self.source, self.tool_kwargs = tool_name, source, tool_kwargs
        self.filtered_errors = [
            e for e in source.errors(include_input=False) if not e["loc"] or e["loc"][0] not in hidden
        ]
        """The problems that are the model's to fix."""
        problems = "\n".join(
            f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
            for problem in self.filtered_errors
        )
        self.message = (
            f"Error invoking tool '{tool_name}' with kwargs {tool_kwargs} with error:\n {problems}\n"
            " Please fix the error and try again."
        )
        super().__init__(self.message)


def explain_bad_arguments(error: ToolInvocationError) -> str:
    """The default handling: the model hears of its own mistakes, and a tool's failure fails the node."""
    return error.message


def error_policy(setting: HandleErrors) -> tuple[ErrorClasses, Callable[[Exception], str]]:
    """The classes that a value of `handle_tool_errors` catches, and what words their message."""
    if isinstance(setting, bool):
        return ((Exception,) if setting else ()), _ask_to_fix
    if isinstance(setting, str):
        return (Exception,), lambda _: setting
    if isinstance(setting, tuple | list | type):
        return _error_classes((setting,) if isinstance(setting, type) else setting), _ask_to_fix
    if callable(setting):
        return _annotated_classes(setting), setting
    raise ValueError(
        f"handle_tool_errors is a bool, a text, exception classes or a function, not {setting!r}."
    )


def _ask_to_fix(error: Exception) -> str:
    return TOOL_CALL_ERROR_TEMPLATE.format(error=repr(error))


def _annotated_classes(handler: Callable[..., str]) -> ErrorClasses:
    names = [name for name in inspect.signature(handler).parameters if name not in ("self", "cls")]
    hints = get_type_hints(handler) if inspect.isroutine(handler) else {}
    hint = hints.get(names[0], Exception) if names else Exception
    return _error_classes(get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,))


def _error_classes(candidates: Collection[Any]) -> ErrorClasses:
    for candidate in candidates:
        if not (isinstance(candidate, type) and issubclass(candidate, Exception)):
            raise ValueError(
                f"handle_tool_errors names {candidate!r}, which is not a subclass of Exception. "
                "Annotate a handler like this: `def handle(error: ValueError | KeyError) -> str`."
            )
    return tuple(candidates)
