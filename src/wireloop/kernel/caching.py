"""Which cache entry belongs to a task. When in doubt, it misses."""

from __future__ import annotations

import io
import marshal
import os
import pickle
import warnings
import weakref
from hashlib import sha256
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wireloop.cache.base import BaseCache
    from wireloop.kernel.policies import CachePolicy
    from wireloop.kernel.task import Task

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_TEXT = frozenset({str})
_identities: dict[int, str] = {}


def identity(owner: object) -> str:
    """A name for this very object. Two closures from one factory share all else, their code too."""
    if isinstance(owner, MethodType):
        return identity(owner.__self__) + identity(owner.__func__)
    if isinstance(owner, tuple):
        return "".join(part if isinstance(part, str) else identity(part) for part in owner)
    if (known := _identities.get(id(owner))) is not None:
        return known
    fresh = os.urandom(12).hex()
    try:
        weakref.finalize(owner, _identities.pop, id(owner), None)
    except TypeError:  # We could not tell when its address is reused.
        return fresh
    return _identities.setdefault(id(owner), fresh)


class Unkeyable(Exception):
    """The default key cannot be made for this input."""


class _KeyPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and "<" in value.__qualname__:
            return str, (identity(value),)  # Local classes and lambdas have no importable name.
        return NotImplemented


def _is_flat(fields: dict[Any, Any]) -> bool:
    return _ATOMS.issuperset(map(type, fields.values())) and _TEXT.issuperset(map(type, fields))


def fingerprint(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    if len(args) == 1 and not kwargs and type(fields := args[0]) is dict and _is_flat(fields):
        return marshal.dumps(sorted(fields.items()), 2)  # This version has no memo. No pickle begins alike.
    parts = []
    for part in (*args, kwargs) if kwargs else args:
        # The order of a state's keys is an accident of which was written first.
        is_dict = type(part) is dict
        parts.append((is_dict, [(key, part[key]) for key in sorted(part, key=repr)] if is_dict else part))
    try:
        return _pickled(pickle.Pickler, (len(args), parts))
    except Exception:
        pass  # Only then is it worth a call of `reducer_override` for every object.
    try:
        return _pickled(_KeyPickler, (len(args), parts))
    except Exception as error:
        raise Unkeyable(str(error)) from error


def _pickled(kind: type[pickle.Pickler], value: Any) -> bytes:
    pickler = kind(buffer := io.BytesIO(), protocol=5)
    pickler.fast = True  # Without the memo, equal values give equal bytes.
    pickler.dump(value)
    return buffer.getvalue()


class NodeCache:
    """One node's entries, in whichever cache the run has."""

    def __init__(self, policy: CachePolicy, name: str, owner: object) -> None:
        self.policy = policy
        self.namespace = (identity(owner), name)

    def look_up(self, cache: BaseCache[Any], task: Task) -> None:
        try:
            key = self.policy.key_func(task.input)
        except Unkeyable as error:
            task.cache_key = ""
            reason = f"no key can be made of its input ({error}). Give its CachePolicy a key_func."
            warnings.warn(f"Node '{task.name}' is not cached: {reason}", stacklevel=1)
            return
        tagged = b"s" + key.encode(errors="surrogatepass") if isinstance(key, str) else b"b" + key
        task.cache_key = sha256(tagged).hexdigest()
        for value in cache.get([(self.namespace, task.cache_key)]).values():
            task.cached, task.cached_value = True, value

    def store(self, cache: BaseCache[Any], task: Task, value: Any) -> None:
        if task.cache_key and not task.used_answer:
            cache.set({(self.namespace, task.cache_key): (value, self.policy.ttl)})
