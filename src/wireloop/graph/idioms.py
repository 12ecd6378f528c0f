"""Tells that a reducer only joins lists, dicts or sets, so that a step may cost the size of its write.

Code made of these few instructions has no effects, and cannot tell two containers of one type apart except by
whether they are empty. So four trials show all that it does.
"""

from __future__ import annotations

import dis
import operator
from functools import lru_cache
from itertools import product
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

_BLIND = (
    *("RESUME", "NOP", "NOT_TAKEN", "POP_TOP", "COPY", "SWAP", "PUSH_NULL", "PRECALL", "CALL"),
    *("LOAD_CONST", "RETURN_VALUE", "RETURN_CONST", "TO_BOOL", "UNARY_NOT", "JUMP_FORWARD"),
    *("BUILD_LIST", "BUILD_MAP", "BUILD_TUPLE", "LIST_EXTEND", "DICT_UPDATE"),
)
_BLIND_FAMILIES = ("LOAD_FAST", "STORE_FAST", "POP_JUMP_IF_", "POP_JUMP_FORWARD_IF_", "JUMP_IF_")
_BUILT_INS = frozenset({"isinstance", "list", "dict", "set", "tuple", "str"})
_METHODS = frozenset({"append", "copy", "extend", "union", "update"})
# No constant in the code equals one of these items. A list's cannot pass through a set, which would drop
# repeats, and of two keys that are equal it shows which was kept.
_ITEMS = [SimpleNamespace(number=number) for number in range(4)]
_A, _B, _C, _D, _LIKE_B = ((number, object, object) for number in (1, 2, 3, 4, 2.0))
_TRIALS: dict[type, tuple[Any, Any, Any]] = {
    list: (operator.add, _ITEMS[:2], _ITEMS[2:]),
    dict: (operator.or_, {_A: 1, _B: 2, _C: 3}, {_D: 4, _LIKE_B: 5, _A: 6}),
    set: (operator.or_, {_A, _B}, {_LIKE_B, _C}),
}


def joined_types(reducer: Any, in_place: bool = False) -> frozenset[type]:
    """Has `list` if `reducer` is `+` for two lists, and `dict` or `set` if it is `|` for two of those.

    With `in_place`, it may also be `+=` or `|=`.
    """
    if in_place and reducer in (operator.iadd, operator.ior):
        return frozenset({list} if reducer is operator.iadd else {dict, set})
    if type(reducer) is not FunctionType or not reducer.__globals__.keys().isdisjoint(_BUILT_INS):
        return frozenset()
    return _joined_by(reducer.__code__, in_place)


@lru_cache(maxsize=256)
def _joined_by(code: CodeType, in_place: bool) -> frozenset[type]:
    if not all(map(_is_blind, dis.get_instructions(code))):
        return frozenset()
    function = FunctionType(code, {})  # With no defaults, which might keep state.
    return frozenset(cls for cls in _TRIALS if _joins(function, cls, in_place))


def _is_blind(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    if name == "LOAD_GLOBAL":
        return instruction.argval in _BUILT_INS
    if name in ("LOAD_METHOD", "LOAD_ATTR"):
        return instruction.argval in _METHODS
    if name == "BINARY_OP":
        return instruction.argrepr in ("+", "|", "+=", "|=")
    return name in _BLIND or name.startswith(_BLIND_FAMILIES)


def _joins(function: FunctionType, cls: type, in_place: bool) -> bool:
    join, known, written = _TRIALS[cls]
    for left, right in product((cls(), known), (cls(), written)):
        given = left.copy(), right.copy()
        try:
            result = function(*given)
        except Exception:
            return False
        if given[1] != right or not (in_place or given[0] == left):
            return False
        # `==` overlooks a dict's order, and which of two equal keys it has.
        if repr(result) != repr(join(left, right)):
            return False
    return True
