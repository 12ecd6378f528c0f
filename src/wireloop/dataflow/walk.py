"""Graph searches that take linear time and no recursion."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def search(starts: Iterable[T], following: Callable[[T], Iterable[T]], seen: set[T]) -> Iterator[None]:
    """Add `starts` and all that they reach to `seen`, yielding at each link so that searches can race."""
    stack = list(starts)
    seen.update(stack)
    while stack:
        for item in following(stack.pop()):
            if item not in seen:
                seen.add(item)
                stack.append(item)
            yield


def reach(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts` and all that they reach."""
    seen: set[T] = set()
    for _ in search(starts, following, seen):
        pass
    return seen


def post_order(items: Iterable[T], following: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Each item after all that it reaches, as far as cycles allow."""
    seen: set[T] = set()
    for root in items:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(following(root)))]
        while stack:
            for item in stack[-1][1]:
                if item not in seen:
                    seen.add(item)
                    stack.append((item, iter(following(item))))
                    break
            else:
                yield stack.pop()[0]


def components(
    items: Iterable[T], following: Callable[[T], Iterable[T]], preceding: Callable[[T], Iterable[T]]
) -> dict[T, T]:
    """For each item, the leader of its strongly connected component, upstream ones first (Kosaraju)."""
    leaders: dict[T, T] = {}

    def unassigned_before(item: T) -> list[T]:
        return [other for other in preceding(item) if other not in leaders]

    for leader in reversed(list(post_order(items, following))):
        if leader not in leaders:
            leaders.update(dict.fromkeys(reach([leader], unassigned_before), leader))
    return leaders
