"""A run's Gymnasium environments, and how they are rebuilt when the run is resumed.

An environment cannot be stored. So a journaled run logs each seed and action, with a checksum of what came
back, and an environment that is behind that log catches up by replaying it.
"""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from enum import EnumMeta
from functools import cache
from importlib.util import find_spec
from typing import Any, NoReturn
from zlib import crc32

from wireloop.dataflow.config import copy_data
from wireloop.errors import MissingExtraError, WireloopError


class ReplayError(WireloopError, RuntimeError):
    """An environment did not repeat what the journal recorded."""


@dataclass(slots=True)
class _Episode:
    env: Any
    steps: int = 0
    reward: float = 0.0


class Simulator:
    """The `gym` set's resource. Runs may use it one after another: they share environments, not episodes."""

    def __init__(self) -> None:
        self._envs: dict[str, tuple[tuple[str, Mapping[str, Any]], Any]] = {}
        self._episodes: dict[str, _Episode] = {}
        self._run: weakref.ref[Any] | None = None
        self._log: list[dict[str, Any]] | None = None
        self._applied = 0

    def follow(self, run: Any, log: list[dict[str, Any]] | None) -> None:
        """Serve `run` from now on, first catching up with its log if it has one."""
        if self._run is None or self._run() is not run:
            self._run, self._applied = weakref.ref(run), 0
            self._episodes.clear()
        if log is not None and len(log) != self._applied:
            self._log = None  # What is replayed is in the log already.
            self._replay(log)
        self._log = log

    def reset(self, name: str, env_id: Any, arguments: Mapping[str, Any], seed: Any) -> dict[str, Any]:
        if seed is not None:
            seed = _whole_number(seed)
        elif name not in self._episodes:
            seed = int.from_bytes(os.urandom(4))  # Chosen here, so that it can be logged.
        result = self._reset(name, env_id, arguments, seed)
        if self._log is not None:
            self._record(
                self._log, result, name=name, env_id=env_id, arguments=copy_data(dict(arguments)), seed=seed
            )
        return result

    def step(self, name: str, action: Any) -> dict[str, Any]:
        episode = self._episodes.get(name) or _refuse_unstarted(name)
        observation, reward, terminated, truncated, info = episode.env.step(action)
        reward, terminated, truncated = float(reward), bool(terminated), bool(truncated)
        episode.steps += 1
        episode.reward += reward
        result = {
            "observation": observation,
            "reward": reward,
            "done": terminated or truncated,
            "terminated": terminated,
            "truncated": truncated,
            "info": info,
            "episode": {"steps": episode.steps, "reward": episode.reward},
        }
        if self._log is not None:
            self._record(
                self._log, result, name=name, action=action.copy() if hasattr(action, "copy") else action
            )
        return result

    def render(self, name: str) -> Any:
        env = (self._episodes.get(name) or _refuse_unstarted(name)).env
        if env.render_mode != "rgb_array":
            raise ValueError(
                f"{env.spec.id} has the render_mode {env.render_mode!r}; an image needs 'rgb_array'."
            )
        return env.render()

    def action_names(self) -> dict[int, str]:
        """The first environment's names for its actions, where it has any."""
        env = next((episode.env.unwrapped for episode in self._episodes.values()), None)
        actions: Any = getattr(env, "actions", None)
        if isinstance(actions, EnumMeta):
            return {action.value: action.name for action in actions}  # type: ignore[var-annotated]
        return dict(enumerate(getattr(env, "get_action_meanings", list)()))

    def close(self) -> None:
        self._episodes.clear()
        while self._envs:
            _, (_, env) = self._envs.popitem()
            env.close()

    def _reset(
        self, name: str, env_id: Any, arguments: Mapping[str, Any], seed: int | None
    ) -> dict[str, Any]:
        if name in self._envs and self._envs[name][0] != (env_id, arguments):
            self._envs.pop(name)[1].close()
        if name not in self._envs:
            self._envs[name] = (env_id, arguments), _make(env_id, arguments)
        env = self._envs[name][1]
        observation, info = env.reset(seed=seed)
        self._episodes[name] = _Episode(env)
        return {"observation": observation, "info": info}

    def _record(self, log: list[dict[str, Any]], result: dict[str, Any], **entry: Any) -> None:
        log.append({**entry, "checksum": _checksum(result)})
        self._applied = len(log)

    def _replay(self, log: list[dict[str, Any]]) -> None:
        start = self._applied if self._applied < len(log) else 0
        last_seeded = {e["name"]: at for at, e in enumerate(log[start:], start) if e.get("seed") is not None}
        self._applied = 0  # Should the replay fail, the next use starts it over and fails again.
        for position, entry in enumerate(log[start:], start):
            name = entry["name"]
            if position < last_seeded.get(name, 0):
                continue
            if "action" in entry:
                result = self.step(name, entry["action"])
            else:
                result = self._reset(name, entry["env_id"], entry["arguments"], entry["seed"])
            if _checksum(result) != entry["checksum"]:
                episode = self._episodes[name]
                raise ReplayError(
                    f"{episode.env.spec.id} disagrees with the journal after {episode.steps} actions: "
                    "the same seed and actions gave another observation or reward. The environment has "
                    "changed, or is not deterministic, so this run cannot be continued with it."
                )
        self._applied = len(log)


def _refuse_unstarted(name: str) -> NoReturn:
    raise RuntimeError(f"The environment {name!r} has not been reset. A gym__reset node must fire first.")


def _make(env_id: Any, arguments: Mapping[str, Any]) -> Any:
    # Gymnasium would import the module in "module:Name", and a graph file must not name code.
    if not env_id or not isinstance(env_id, str) or ":" in env_id:
        raise ValueError(
            f"'env_id' must be a registered id such as 'CartPole-v1', not {env_id!r}. "
            "Register an environment of your own in a module given to --nodes."
        )
    try:
        import gymnasium
    except ModuleNotFoundError as error:
        raise MissingExtraError("The gym node set", "gym") from error
    if env_id not in gymnasium.registry:
        if find_spec("minigrid"):
            import minigrid  # noqa: F401  Importing it registers its environments.
        env_id = _with_version(env_id)
    defaults: dict[str, Any] = (
        {"render_mode": "rgb_array"} if _can_draw(gymnasium.spec(env_id).entry_point) else {}
    )
    return gymnasium.make(env_id, **{**defaults, **arguments})


def _with_version(env_id: str) -> str:
    """As `make` adds the latest version, but `spec` does not."""
    from gymnasium.envs.registration import find_highest_version, parse_env_id

    namespace, name, version = parse_env_id(env_id)
    latest = find_highest_version(namespace, name) if version is None else None
    return env_id if latest is None else f"{env_id}-v{latest}"


def _can_draw(entry_point: Any) -> bool:
    creator = _creator_named(entry_point) if isinstance(entry_point, str) else entry_point
    return "rgb_array" in getattr(creator, "metadata", {}).get("render_modes", ())


@cache
def _creator_named(entry_point: str) -> Any:
    from gymnasium.envs.registration import load_env_creator

    return load_env_creator(entry_point)


def _whole_number(seed: Any) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise ValueError(f"The seed must be a whole number of at least 0, not {seed!r}.")
    return operator.index(seed)


def _checksum(result: dict[str, Any]) -> int:
    """Of what an agent acts on. `info` is left out, since it may hold timings."""
    return _fold((result["observation"], result.get("reward"), result.get("done")), 0)


def _fold(value: Any, checksum: int) -> int:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        for item in value:
            checksum = _fold(item, checksum)
        return checksum
    if getattr(value, "ndim", 0):
        return _fold(value.tolist(), checksum) if value.dtype.hasobject else crc32(value.tobytes(), checksum)
    if hasattr(value, "item"):
        value = value.item()
    # The text of any other object may hold its address.
    return (
        crc32(ascii(value).encode(), checksum) if isinstance(value, str | bytes | int | float) else checksum
    )
