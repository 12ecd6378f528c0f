"""Names that a module offers without importing them, so that a program pays only for those it uses."""

from importlib import import_module
from typing import Any

from wireloop.unsupported import refuse_import


def offer(namespace: dict[str, Any], homes: dict[str, str]) -> None:
    """Have the module with these globals fetch each name, on first use, from its home under `wireloop`.

    It also explains the names of LangGraph's that it leaves out.
    """
    module = namespace["__name__"]

    def fetch(name: str) -> Any:
        if name not in homes:
            refuse_import(f"{module}.{name}")
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        namespace[name] = value = getattr(import_module(f"wireloop.{homes[name]}"), name)
        return value

    namespace["__getattr__"] = fetch
