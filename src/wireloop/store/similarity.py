"""Similarity search: which texts of a value are embedded, and how vectors are kept and scored."""

import json
import math
import operator
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, NotRequired, TypedDict

Fields = list[str] | Literal[False] | None
Vector = Sequence[float]

_PATH_STEP = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^.\[{]+")


class IndexConfig(TypedDict):
    """Turns on similarity search.

    `embed` is a function, plain or async, from texts to vectors of `dims` numbers, or LangChain `Embeddings`.
    `fields` are the paths to embed, such as "title", "pages[*].text" or "{title,body}"; "$" is all of it.
    """

    embed: Any
    dims: NotRequired[int]
    fields: NotRequired[list[str] | None]


class Index:
    """Turns values and queries into packed vectors, with a store's `IndexConfig`."""

    def __init__(self, config: IndexConfig) -> None:
        from inspect import iscoroutinefunction

        if unknown := config.keys() - IndexConfig.__annotations__.keys():
            raise ValueError(f"A store's index takes 'embed', 'dims' and 'fields', not {sorted(unknown)}.")
        model = config.get("embed")
        if isinstance(model, str):
            from wireloop.graph.interop import from_provider

            model = from_provider("embeddings", "init_embeddings", model)
        if not callable(model) and not hasattr(model, "embed_documents"):
            raise ValueError(f"The index needs 'embed', a function from texts to vectors; found {model!r}.")
        self._model: Any = model
        self._is_async = callable(model) and any(map(iscoroutinefunction, (model, model.__call__)))
        self._dims = config.get("dims")
        self._fields = config.get("fields") or ["$"]

    def texts(self, value: dict[str, Any], fields: Fields) -> list[str]:
        """The distinct texts to embed for a value. `fields` replaces the configured ones."""
        paths = self._fields if fields is None else fields or []
        paths = [paths] if isinstance(paths, str) else paths
        found = (part for path in paths for part in _follow(value, _steps(path)) if part is not None)
        return list(dict.fromkeys(map(_as_text, found)))

    def embed(self, texts: list[str], *, is_query: bool = False) -> bytes:
        if self._is_async:
            raise TypeError("This store's 'embed' is an async function, so use aput and asearch.")
        if not hasattr(self._model, "embed_documents"):
            return self._pack(texts, self._model(texts))
        vectors = [self._model.embed_query(texts[0])] if is_query else self._model.embed_documents(texts)
        return self._pack(texts, vectors)

    async def aembed(self, texts: list[str], *, is_query: bool = False) -> bytes:
        from asyncio import to_thread

        model = self._model
        if self._is_async:
            return self._pack(texts, await model(texts))
        if not hasattr(model, "aembed_documents"):
            return await to_thread(self.embed, texts, is_query=is_query)
        vectors = [await model.aembed_query(texts[0])] if is_query else await model.aembed_documents(texts)
        return self._pack(texts, vectors)

    def _pack(self, texts: list[str], vectors: Sequence[Vector]) -> bytes:
        """The length of one vector, then all of them as little-endian 32-bit floats."""
        lengths = [len(vector) for vector in vectors]
        dims = self._dims or max(lengths, default=0)
        if not dims or lengths != [dims] * len(texts):
            raise ValueError(
                f"'embed' should give {len(texts)} vector(s) of {dims} numbers, but gave {len(lengths)} "
                f"of {sorted(set(lengths))}. Set the index's 'dims' to the model's."
            )
        return struct.pack("<I", dims) + b"".join(struct.pack(f"<{dims}f", *vector) for vector in vectors)


def split_pack(pack: bytes, counts: Iterable[int]) -> Iterator[bytes | None]:
    """A pack for each of `counts` in turn, of that many of `pack`'s vectors."""
    header, end = pack[:4], 4
    for count in counts:
        start, end = end, end + count * 4 * int.from_bytes(header, "little")
        yield header + pack[start:end] if count else None


def _steps(path: str) -> list[str]:
    return _PATH_STEP.findall(path.strip().removeprefix("$"))


def _follow(value: Any, steps: list[str]) -> Iterator[Any]:
    """The parts of `value` that a path leads to."""
    if not steps:
        yield value
        return
    step, *rest = steps
    if step.startswith("{"):
        for choice in step[1:-1].split(","):
            yield from _follow(value, _steps(choice) + rest)
        return
    for part in _children(value, step):
        yield from _follow(part, rest)


def _children(value: Any, step: str) -> Sequence[Any]:
    if isinstance(value, dict):
        return list(value.values()) if step == "*" else [value.get(step)]
    if isinstance(value, list | tuple):
        if step in ("*", "[*]"):
            return value
        if re.fullmatch(r"\[-?\d+\]", step) and -len(value) <= int(step[1:-1]) < len(value):
            return [value[int(step[1:-1])]]
    return []


def _as_text(part: Any) -> str:
    if not isinstance(part, dict | list | tuple):
        return str(part)
    try:
        return json.dumps(part, sort_keys=True, ensure_ascii=False, default=str)
    except TypeError:  # Keys that JSON cannot hold or sort.
        return str(part)


def similarities(query: bytes, packs: list[bytes]) -> list[float]:
    """For each pack of vectors, the greatest cosine similarity of one of them to the query."""
    header, size = query[:4], len(query) - 4
    if not all(pack.startswith(header) for pack in packs):
        raise ValueError(
            f"Some items were not embedded with {size // 4} dimensions, as this query is. "
            "After changing the embedding model, put them again."
        )
    cosines = _cosines(query[4:], b"".join([memoryview(pack)[4:] for pack in packs]))
    if len(cosines) == len(packs):
        return cosines
    each = iter(cosines)
    return [max(next(each) for _ in range((len(pack) - 4) // size)) for pack in packs]


@cache
def _has_numpy() -> bool:
    return find_spec("numpy") is not None


def _cosines(query: bytes, vectors: bytes) -> list[float]:
    dims = len(query) // 4
    wanted = struct.unpack(f"<{dims}f", query)
    length = math.hypot(*wanted)
    if _has_numpy():
        import numpy

        matrix = numpy.frombuffer(vectors, "<f4").reshape(-1, dims)
        # Not `@`, which may score equal rows differently.
        products = numpy.einsum("ij,j->i", matrix, numpy.frombuffer(query, "<f4"))
        dots, norms = products.tolist(), numpy.sqrt(numpy.einsum("ij,ij->i", matrix, matrix)).tolist()
    else:
        rows = list(struct.iter_unpack(f"<{dims}f", vectors))
        dots = [sum(map(operator.mul, row, wanted)) for row in rows]
        norms = [math.hypot(*row) for row in rows]
    return [dot / (norm * length) if norm and length else 0.0 for dot, norm in zip(dots, norms, strict=True)]
