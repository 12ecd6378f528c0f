"""Pydantic models in the codec. A conversation has thousands of them, nearly all of a few forms.

A payload holds a model's fields by name. Usually it leaves out the blank ones, and `~form` lists them all,
each followed by `!` if it was set explicitly, and then by a mark:

    (none)   an untagged atom   -    None, left out
    *        any other value    {}   an empty dict, left out
                                []   an empty list, left out

A model with more to it has all its fields, and `~set`, `~extra`, `~private` and `~absent` as needed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from wireloop.checkpoint.codec import ATOMS, Kind, Matcher, Unfit, matches, thaw_part

FORM = "~form"
_BLANKS: dict[str, Any] = {"-": None, "{}": {}, "[]": []}


class _Form:
    """A `~form`, parsed."""

    __slots__ = ("blanks", "empties", "given", "names", "nested", "stored", "template")

    def __init__(self, text: str) -> None:
        marks: dict[str, str] = {}
        self.given: set[str] = set()
        for word in text.split():
            name = sys.intern(word.rstrip("!*-{}[]"))
            marks[name] = word[len(name) :].removeprefix("!")
            if "!" in word:
                self.given.add(name)
        self.names = tuple(marks)
        self.template = {name: _BLANKS.get(mark) for name, mark in marks.items()}
        self.stored = [name for name, mark in marks.items() if mark not in _BLANKS]
        self.nested = [name for name, mark in marks.items() if mark == "*"]
        self.blanks = [(name, type(_BLANKS[mark])) for name, mark in marks.items() if mark in _BLANKS]
        self.empties = [(name, blank) for name, blank in self.template.items() if blank is not None]


_forms: dict[str, _Form] = {}
"""A dict answers in half the time of `lru_cache`."""


def _parsed(text: str) -> _Form:
    if len(_forms) >= 1024:
        _forms.clear()
    return _forms.setdefault(text, _Form(text))


@lru_cache(maxsize=1024)
def _form_text(names: tuple[str, ...], marks: tuple[str, ...], given: frozenset[str]) -> str | None:
    if not (given.issubset(names) and all(type(name) is str and name.isidentifier() for name in names)):
        return None
    return " ".join(f"{name}{'!' * (name in given)}{mark}" for name, mark in zip(names, marks, strict=True))


def all_fields(payload: dict[str, Any]) -> dict[str, Any]:
    """An object's payload with its blank fields, and without the record of which were set."""
    fields = _Form(payload[FORM]).template | payload if type(payload.get(FORM)) is str else payload
    return {name: tree for name, tree in fields.items() if name not in (FORM, "~set")}


def missing_field(cls: type, name: str) -> Unfit:
    return Unfit(f"{cls.__qualname__} has gained the field {name!r} since it was stored. Give it a default.")


def model_kind(cls: Any) -> Kind:
    declared = tuple(cls.model_fields)
    return Kind("", partial(_encode, declared), _builder(cls), "fields", _matcher, thaws_payload=True)


def _encode(declared: tuple[str, ...], model: Any) -> dict[str, Any]:
    fields: dict[str, Any] = model.__dict__
    extra, private = model.__pydantic_extra__, model.__pydantic_private__
    if not (extra or private) and tuple(fields) == declared:
        payload, marks = {}, []
        for name, item in fields.items():
            if item is None:
                marks.append("-")
            elif (cls := type(item)) in ATOMS:
                marks.append("*" if cls is int and item.bit_length() > 63 else "")  # Packing may tag it.
                payload[name] = item
            elif (cls is dict or cls is list) and not item:
                marks.append("{}" if cls is dict else "[]")
            else:
                marks.append("*")
                payload[name] = item
        if form := _form_text(declared, tuple(marks), frozenset(model.__pydantic_fields_set__)):
            payload[FORM] = form
            return payload
    if not fields.keys().isdisjoint((FORM, "~set", "~absent", "~extra", "~private")):
        raise Unfit("it has a field whose name starts with '~', as the journal's own do. Rename the field.")
    payload = {**fields, "~set": sorted(model.__pydantic_fields_set__)}
    if absent := [name for name in declared if name not in fields]:  # `model_construct` allows that.
        payload["~absent"] = absent
    if extra:
        payload["~extra"] = extra
    if private:
        payload["~private"] = private
    return payload


def _matcher(tag: str, by_encoding: Matcher) -> Matcher:
    def model_matches(model: Any, tree: Any) -> bool:
        payload = tree["v"]
        if tree["$"] != tag or FORM not in payload:
            return by_encoding(model, tree)
        form = _forms.get(payload[FORM]) or _parsed(payload[FORM])
        fields = model.__dict__
        for name in form.stored:
            if fields[name] is not payload[name] and not matches(fields[name], payload[name]):
                return False
        for name, cls in form.blanks:
            if type(item := fields[name]) is not cls or item:
                return False
        return (
            len(fields) == len(form.names)
            and model.__pydantic_fields_set__ == form.given
            and not (model.__pydantic_extra__ or model.__pydantic_private__)
        )

    return model_matches


def _builder(cls: Any) -> Callable[[dict[str, Any], dict[str, Kind]], Any]:
    usual_names = None if cls.__private_attributes__ else tuple(cls.model_fields)
    allows_extra = cls.model_config.get("extra") == "allow"
    base = vars(sys.modules["pydantic.main"].BaseModel)
    set_fields, set_given, set_extra, set_private = (
        base[name].__set__
        for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
    )
    new = object.__new__

    def build(payload: dict[str, Any], kinds: dict[str, Kind]) -> Any:
        try:
            if FORM in payload:
                form = _forms.get(payload[FORM]) or _parsed(payload[FORM])
                fields = form.template | payload
                del fields[FORM]
                for name, blank in form.empties:
                    fields[name] = blank.copy()
                for name in form.nested:
                    try:
                        if type(tree := fields[name]) is not int:
                            fields[name] = thaw_part(tree, kinds)
                    except Unfit as unfit:
                        raise unfit.inside(name) from unfit.__cause__
                given, is_usual = form.given.copy(), form.names == usual_names
            else:
                fields = thaw_part(payload, kinds)
                given, is_usual = {*fields.pop("~set")}, False
            extra = private = None
            if not is_usual:
                extra, private = _complete(cls, fields)
        except Unfit as unfit:
            raise unfit.inside_payload("fields") from unfit.__cause__
        except Exception as error:
            raise Unfit(f"rebuilding it raised {error!r}.") from error
        model = new(cls)
        set_given(model, given)
        set_extra(model, {} if allows_extra and extra is None else extra)
        set_private(model, private)
        set_fields(model, fields)
        return model

    return build


def _complete(cls: Any, stored: dict[str, Any]) -> tuple[Any, Any]:
    """Add the fields that the class has gained. Takes out the extra and the private attributes."""
    extra, private = stored.pop("~extra", None), None
    if cls.__private_attributes__ or "~private" in stored:
        private = _private_attributes(cls, stored.pop("~private", {}))
    absent = stored.pop("~absent", ())
    for name, field in cls.model_fields.items():
        if name not in stored and name not in absent:
            if field.is_required():
                raise missing_field(cls, name)
            stored[name] = field.get_default(call_default_factory=True, validated_data=stored)
    return extra, private


def _private_attributes(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    undefined = sys.modules["pydantic_core"].PydanticUndefined
    for name, attribute in cls.__private_attributes__.items():
        if name not in stored:
            default = attribute.default_factory() if attribute.default_factory else attribute.get_default()
            if default is not undefined:
                stored[name] = default
    return stored
