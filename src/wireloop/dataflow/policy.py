"""A node's `policy` (retry, cache and timeout), between its JSON form and the kernel's types."""

from __future__ import annotations

import inspect
import math
from collections.abc import Collection, Mapping
from typing import Any

from wireloop.dataflow.flat import FlatNode
from wireloop.dataflow.node import Node
from wireloop.dataflow.report import Report, listing
from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy, retry_policies

_RETRY_KEYS = ("initial_interval", "backoff_factor", "max_interval", "max_attempts", "jitter")


def has_policy(cls: type[Node]) -> bool:
    return bool(cls.retry_policy or cls.cache_policy or cls.timeout is not None)


def apply_policy(node: FlatNode, policy: Mapping[str, Any], report: Report) -> None:
    """Give the node its retries, cache and timeout: those of `policy`, else those of its class."""
    cls = node.cls
    if not (policy or has_policy(cls)):
        return
    retry, cache, timeout = policy.get("retry"), policy.get("cache"), policy.get("timeout")
    try:
        node.retry = retry_policies(cls.retry_policy if retry is None else _retry(retry, node, report))
        node.cache = _cache(cls.cache_policy if cache is None else cache)
        node.timeout = _timeout(cls.timeout if timeout is None else timeout, node)
    except (TypeError, ValueError, OverflowError) as error:
        report.node_error("bad_format", node, f"has a bad policy: {error}")
    _check_keys(policy, ("retry", "cache", "timeout"), node, report)
    if isinstance(cache, dict):
        _check_keys(cache, ("ttl",), node, report)


def policy_as_data(value: Any) -> Any:
    """The JSON form of a retry, cache or timeout setting. One that holds code stays as it is."""
    if isinstance(value, RetryPolicy) and value.retry_on is RetryPolicy().retry_on:
        return {key: getattr(value, key) for key in _RETRY_KEYS}
    if isinstance(value, CachePolicy) and value.key_func is CachePolicy().key_func:
        return {"ttl": value.ttl}
    return value.total_seconds() if hasattr(value, "total_seconds") else value


def _retry(given: Any, node: FlatNode, report: Report) -> Any:
    if isinstance(given, RetryPolicy | list | tuple):
        return given
    if not isinstance(given, dict):
        raise ValueError(f"'retry' must be an object such as {{\"max_attempts\": 3}}, not {given!r:.40}.")
    _check_keys(given, _RETRY_KEYS, node, report)
    settings = {key: given[key] for key in _RETRY_KEYS if given.get(key) is not None}
    for key, value in settings.items():
        if key == "jitter":
            _expect(isinstance(value, bool), key, "true or false", value)
        elif key == "max_attempts":
            _expect(type(value) is int and value >= 1, key, "an integer of at least 1", value)
        else:
            _expect(_is_number(value), key, "a number of at least 0", value)
    return RetryPolicy(**settings)


def _cache(given: Any) -> CachePolicy | None:
    if given is None or isinstance(given, CachePolicy):
        return given
    _expect(isinstance(given, dict), "cache", 'an object such as {"ttl": 60}, or a CachePolicy', given)
    ttl = given.get("ttl")
    _expect(ttl is None or _is_number(ttl), "ttl", "a number of seconds, or null", ttl)
    return CachePolicy(ttl=ttl)


def _timeout(given: Any, node: FlatNode) -> TimeoutPolicy | None:
    if given is None:
        return None
    given = policy_as_data(given)
    _expect(
        isinstance(given, TimeoutPolicy) or (_is_number(given) and given > 0),
        "timeout",
        "seconds above 0",
        given,
    )
    if not inspect.iscoroutinefunction(node.cls.forward):
        raise ValueError("a timeout needs an async node, since a running sync function cannot be stopped.")
    return TimeoutPolicy.coerce(given)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and value >= 0


def _expect(holds: bool, key: str, expected: str, found: Any) -> None:
    if not holds:
        raise ValueError(f"{key!r} must be {expected}, not {found!r:.40}.")


def _check_keys(given: Mapping[str, Any], known: Collection[str], node: FlatNode, report: Report) -> None:
    """Unknown keys are kept, as anywhere in a file, but a misspelt one must not pass unseen."""
    for key in given:
        if key not in known:
            hint = report.suggest(key, known) or f" It reads {listing(known)}."
            report.warn("unknown_key", f"Node {node.place} ignores {key!r} in its policy.{hint}", node.id)
