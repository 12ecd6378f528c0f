"""How a node is retried, timed out and cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from wireloop.kernel.jsonable import is_a
from wireloop.lazy import loaded
from wireloop.values import Value

if TYPE_CHECKING:
    from datetime import timedelta

_PROGRAM_FAULTS = (
    ValueError,
    TypeError,
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    SyntaxError,
    RuntimeError,
    ReferenceError,
    StopIteration,
    StopAsyncIteration,
    OSError,
)


def default_retry_on(error: Exception) -> bool:
    """Retry lost connections, HTTP 5xx and unfamiliar errors, but not what signals a bug."""
    if isinstance(error, ConnectionError):
        return True
    for module, name in (("httpx", "HTTPStatusError"), ("requests", "HTTPError")):
        if is_a(error, module, name):
            response = getattr(error, "response", None)
            return response is None or 500 <= response.status_code < 600
    return not isinstance(error, _PROGRAM_FAULTS)


class RetryPolicy(NamedTuple):
    """Exponential backoff, in seconds. `retry_on` is a class, several, or a predicate."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = default_retry_on

    def matches(self, error: Exception) -> bool:
        rule = self.retry_on
        if isinstance(rule, type):
            return isinstance(error, rule)
        return isinstance(error, tuple(rule)) if isinstance(rule, Sequence) else rule(error)

    def delay(self, failures: int) -> float:
        """Seconds to wait after that many failures."""
        from random import SystemRandom  # The shared generator may be seeded for an experiment.

        try:
            wait = min(self.max_interval, self.initial_interval * self.backoff_factor ** (failures - 1))
        except OverflowError:
            wait = self.max_interval
        return wait + SystemRandom().random() if self.jitter else wait


RetryLookup = Callable[[str], RetryPolicy | Sequence[RetryPolicy] | None]


def retry_policies(given: RetryPolicy | Sequence[RetryPolicy] | None) -> tuple[RetryPolicy, ...]:
    policies = (given,) if isinstance(given, RetryPolicy) else given or ()
    if not isinstance(policies, Sequence) or not all(isinstance(one, RetryPolicy) for one in policies):
        raise TypeError(f"A retry policy is wireloop's RetryPolicy or a sequence of them, not {given!r}.")
    return tuple(policies)


class TimeoutPolicy(Value):
    """Limits on one attempt of an async node: its whole time, and its time without a sign of life."""

    _fields = ("run_timeout", "idle_timeout", "refresh_on")

    def __init__(
        self,
        *,
        run_timeout: float | timedelta | None = None,
        idle_timeout: float | timedelta | None = None,
        refresh_on: Literal["auto", "heartbeat"] = "auto",
    ) -> None:
        self.run_timeout, self.idle_timeout, self.refresh_on = run_timeout, idle_timeout, refresh_on

    @classmethod
    def coerce(cls, given: float | timedelta | TimeoutPolicy | None) -> TimeoutPolicy | None:
        """Check any form of `timeout=` and return it as a policy in seconds."""
        if given is None:
            return None
        policy = given if isinstance(given, TimeoutPolicy) else cls(run_timeout=given)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on must be 'auto' or 'heartbeat', not {policy.refresh_on!r}.")
        if policy.run_timeout is None and policy.idle_timeout is None:
            raise ValueError("A TimeoutPolicy needs a run_timeout or an idle_timeout.")
        return cls(
            run_timeout=_seconds("run_timeout", policy.run_timeout),
            idle_timeout=_seconds("idle_timeout", policy.idle_timeout),
            refresh_on=policy.refresh_on,
        )


def _seconds(name: str, given: float | timedelta | None) -> float | None:
    if given is None:
        return None
    seconds = float(given.total_seconds() if hasattr(given, "total_seconds") else given)
    if not seconds > 0:
        raise ValueError(f"{name} must be greater than 0, not {given!r}.")
    return seconds


def default_cache_key(*args: Any, **kwargs: Any) -> bytes:
    """Bytes that differ whenever the input differs in type or content."""
    return loaded("kernel.caching").fingerprint(args, kwargs)  # type: ignore[no-any-return]


class CachePolicy(Value):
    """Reuse a node's result for equal `key_func(input)`, for `ttl` seconds or for ever."""

    _fields = ("key_func", "ttl")

    def __init__(
        self, *, key_func: Callable[..., str | bytes] = default_cache_key, ttl: float | None = None
    ) -> None:
        self.key_func, self.ttl = key_func, ttl
