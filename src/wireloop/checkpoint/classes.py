"""The user's data classes in the codec: dataclasses, named tuples, enums and pydantic models.

A class is stored by name and found again only among those that the program has loaded. Instances are rebuilt
field by field, so no initialiser, validator or hook runs; only the default of a field added since is made.
"""

from __future__ import annotations

import dataclasses
import enum
import os
import sys
import threading
import types
import weakref
from collections.abc import Iterator, KeysView
from functools import lru_cache, partial
from typing import Any
from zlib import crc32

from wireloop.checkpoint.codec import Kind, Unfit
from wireloop.checkpoint.models import missing_field, model_kind

_unreachable: dict[str, dict[int, weakref.ref[type]]] = {}
"""Classes that no module holds, such as those made inside a function: by name and outline, then by serial."""
_naming = threading.Lock()
_HOLDERS = (types.ModuleType, type)


def kind_of(cls: type) -> Kind | None:
    """How to store an instance of `cls`, if that is a data class."""
    recipe = _recipe(cls)
    return recipe and recipe.tagged(_name_for(cls))


def kind_named(name: str) -> Kind:
    cls = _held_by_module(name) if "#" not in name else _find_unreachable(name)
    if cls is None and name.startswith("langchain_core.messages.") and "langchain_core" in sys.modules:
        import langchain_core.messages.utils  # noqa: F401  LangChain loads each message class only on use.

        cls = _held_by_module(name)
    if cls is None:
        raise Unfit(
            f"its class, {name.partition('#')[0].replace(':', '.')}, is not loaded. Import the module that "
            "defines it before reading; if it was renamed or moved, leave an alias under the old name."
        )
    recipe = _recipe(cls)
    if recipe is None:
        raise Unfit(f"{name} is not a dataclass, named tuple, enum or pydantic model, so it is not rebuilt.")
    return recipe


# Names.


def _script_name() -> str:
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    return spec.name if spec else os.path.splitext(os.path.basename(getattr(main, "__file__", "")))[0]


def _plain_name(cls: type) -> str:
    """A script's classes also carry its module name: it may be imported, not run, when they are read."""
    in_script = cls.__module__ in ("__main__", "__mp_main__")
    return f"{f'__main__/{_script_name()}' if in_script else cls.__module__}:{cls.__qualname__}"


def _name_for(cls: type) -> str:
    name = _plain_name(cls)
    if _held_by_module(name) is cls:
        return name
    name += f"#{_outline(cls)}"
    with _naming:
        namesakes = _unreachable.setdefault(name, {})
        serial = next((n for n, known in namesakes.items() if known() is cls), max(namesakes, default=-1) + 1)
        for dead in [n for n, known in namesakes.items() if known() is None]:
            del namesakes[dead]
        namesakes[serial] = weakref.ref(cls)
    return f"{name}.{serial}"


def _outline(cls: Any) -> str:
    """Tells apart, in any process, the classes that one function makes with different fields."""
    listings = ("__members__", "_fields", "__dataclass_fields__", "model_fields")
    names = next((getattr(cls, listing) for listing in listings if hasattr(cls, listing)), ())
    return f"{crc32(ascii([*names]).encode()):08x}"


@lru_cache(maxsize=1024)
def _places(name: str) -> tuple[list[str], list[str]]:
    module, _, qualname = name.partition(":")
    modules = module.split("/")
    return [*modules, "__main__"] if module == _script_name() else modules, qualname.split(".")


def _held_by_module(name: str) -> type | None:
    modules, attributes = _places(name)
    for module in modules:
        found: Any = sys.modules.get(module)
        for attribute in attributes:
            # Not getattr: a module's `__getattr__` may import.
            found = found.__dict__.get(attribute) if isinstance(found, _HOLDERS) else None
        if isinstance(found, type):
            return found
    return None


def _find_unreachable(name: str) -> type | None:
    """The very class if this process stored it; or else the newest namesake, if possible with its fields."""
    outlined, _, serial = name.rpartition(".")
    plain, _, outline = outlined.rpartition("#")
    if not serial.isdecimal() or len(serial) > 9:
        return None
    known = _unreachable.get(outlined, {}).get(int(serial))
    found = known() if known else None
    if found is None:
        modules, attributes = _places(plain)
        qualname = ".".join(attributes)
        namesakes = [c for c in _loaded_classes() if c.__qualname__ == qualname and c.__module__ in modules]
        if not namesakes:
            return None
        found = ([c for c in namesakes if _outline(c) == outline] or namesakes)[-1]
        with _naming:
            _unreachable.setdefault(outlined, {})[int(serial)] = weakref.ref(found)
    return found


def _loaded_classes() -> Iterator[type]:
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                classes.append(subclass)
                yield subclass


# Recipes.


@lru_cache(maxsize=1024)
def _recipe(cls: Any) -> Kind | None:
    if issubclass(cls, enum.Flag):
        return Kind("", lambda member: member.value, lambda bits: cls(int.__index__(bits)))
    if issubclass(cls, enum.Enum):
        return Kind("", _enum_name, partial(_enum_member, cls))
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return Kind("", _named_tuple_fields, partial(_build_named_tuple, cls), "fields")
    pydantic = sys.modules.get("pydantic.main")
    if pydantic and pydantic.BaseModel in cls.__mro__:
        return model_kind(cls)
    if dataclasses.is_dataclass(cls) and _is_pure_python(cls):
        slots = _slots(cls)
        declared = dict.fromkeys(field.name for field in dataclasses.fields(cls)).keys()
        return Kind(
            "",
            partial(_attributes, slots, declared),
            partial(_build_dataclass, cls, slots, declared),
            "fields",
        )
    if cls.__module__.startswith(("pydantic.", "pydantic_core.")):
        return _pydantic_value(cls)
    if (cls.__module__, cls.__name__) == ("langchain_core.messages.base", "TextAccessor"):
        return Kind("", str.__str__, partial(str.__new__, cls))  # What `message.text` gives.
    return None


def _is_pure_python(cls: Any) -> bool:
    """False for a subclass of `dict`, `Exception` and the like, whose content is not in its attributes."""
    return not any(
        isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in cls.__mro__[:-1]
    )


def _pydantic_value(cls: Any) -> Kind | None:
    """The types that validation leaves in a model's fields."""
    bases = {base.__name__ for base in cls.__mro__}
    if "TzInfo" in bases:
        return Kind("", lambda zone: zone.utcoffset(None).total_seconds(), cls)
    if bases & {"SecretStr", "SecretBytes"}:
        return Kind("", cls.get_secret_value, cls)
    if bases & {"Url", "_BaseUrl", "MultiHostUrl", "_BaseMultiHostUrl"}:
        return Kind("", str, cls)
    return None


def _enum_name(member: Any) -> str:
    if type(member)._member_map_.get(member._name_) is not member:
        raise Unfit(f"{member!r} is not a declared member of its enum. Store its value instead.")
    return str(member._name_)


def _enum_member(cls: Any, name: str) -> Any:
    if name not in cls._member_map_:
        raise Unfit(f"the enum {cls.__qualname__} no longer has the member {name!r}. Add it back.")
    return cls._member_map_[name]


def _removed_field(cls: type, name: str) -> Unfit:
    return Unfit(f"{cls.__qualname__} no longer has the field {name!r}, which was stored. Add it back.")


def _named_tuple_fields(value: Any) -> dict[str, Any]:
    fields = dict(zip(value._fields, value, strict=True))
    if getattr(value, "__dict__", None):
        fields["~attributes"] = vars(value)
    return fields


def _build_named_tuple(cls: Any, stored: dict[str, Any]) -> Any:
    attributes = stored.pop("~attributes", None)
    if tuple(stored) != cls._fields:
        fields = cls._field_defaults | stored
        for name in fields.keys() ^ set(cls._fields):
            raise (_removed_field if name in fields else missing_field)(cls, name)
        stored = {name: fields[name] for name in cls._fields}
    value = tuple.__new__(cls, stored.values())
    if attributes:
        vars(value).update(attributes)
    return value


def _slots(cls: Any) -> dict[str, Any]:
    return {
        name: member
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def _attributes(slots: dict[str, Any], declared: KeysView[str], value: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = getattr(value, "__dict__", {})
    if not slots and attributes.keys() == declared:
        return attributes
    attributes = attributes.copy()
    attributes.pop("__orig_class__", None)  # Left by `Box[int](...)`; it is typing, not content.
    for name in slots:
        if hasattr(value, name):
            attributes[name] = getattr(value, name)
    if not declared <= attributes.keys():  # Or they would pass for fields that the class has gained since.
        attributes["~absent"] = [name for name in declared if name not in attributes]
    return attributes


def _build_dataclass(cls: Any, slots: dict[str, Any], declared: KeysView[str], stored: dict[str, Any]) -> Any:
    value = object.__new__(cls)
    if not slots and stored and stored.keys() == declared:
        vars(value).update(stored)
        return value
    absent = stored.pop("~absent", ())
    if not declared <= stored.keys():
        for field in dataclasses.fields(cls):
            if field.name in stored or field.name in absent:
                continue
            if field.default_factory is not dataclasses.MISSING:
                stored[field.name] = field.default_factory()
            elif field.default is not dataclasses.MISSING and (field.init or field.name in slots):
                stored[field.name] = field.default
            elif field.init and (field.name in slots or not hasattr(cls, field.name)):
                raise missing_field(cls, field.name)
    for name, slot in slots.items():
        if name in stored:
            slot.__set__(value, stored.pop(name))
    if stored and not hasattr(value, "__dict__"):
        raise _removed_field(cls, next(iter(stored)))
    if stored:
        vars(value).update(stored)
    return value
