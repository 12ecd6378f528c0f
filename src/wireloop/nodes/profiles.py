"""Where model calls go. Only the environment and the user's own profile file decide that."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from wireloop.errors import BadInputError
from wireloop.kernel import keys
from wireloop.kernel.suggest import did_you_mean
from wireloop.nodes.reply import ModelError

_OPENAI_URL = "https://api.openai.com/v1"
_KEYS: dict[str, tuple[type, ...]] = {
    "base_url": (str,),
    "model": (str,),
    "api_key_env": (str,),
    "timeout": (int, float),
}


@dataclass(frozen=True)
class Endpoint:
    base_url: str = field(repr=False)
    api_key: str = field(repr=False)
    model: str | None
    timeout: float = 600.0
    """The seconds that the server may stay silent."""
    is_foreign: bool = False
    """Whether it is another server than the one that the `OPENAI_` variables are meant for."""

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def address(self) -> str:
        """The host and port, without any password."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def is_openai(self) -> bool:
        return self.host.endswith(".openai.com")

    def conceal(self, text: str) -> str:
        """`text` without this endpoint's secrets, which servers repeat in their errors."""
        for secret in filter(None, (self.api_key, urlsplit(self.base_url).password)):
            text = text.replace(secret, "***")
        return text


def find_endpoint(profile: str | None) -> Endpoint:
    """The named profile; else `OPENAI_BASE_URL`; else the profile `default`; else OpenAI itself."""
    if profile or not os.environ.get("OPENAI_BASE_URL"):
        try:
            path, profiles = keys.profiles_path(), keys.read_profiles()
        except BadInputError as error:
            raise ModelError(str(error)) from None
        if (profile or "default") in profiles:
            return _from_profile(profiles[profile or "default"], f"{path}: profile {profile or 'default'!r}")
        if profile:
            raise ModelError(f"There is no profile {profile!r} in {path}.{did_you_mean(profile, profiles)}")
        if not os.environ.get("OPENAI_API_KEY"):
            raise ModelError(
                "There is no model to call. Set OPENAI_BASE_URL or OPENAI_API_KEY, "
                f"add a profile to {path}, or give the run an `llm`."
            )
    url = os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
    return Endpoint(
        _checked_url(url, "OPENAI_BASE_URL"), _key("OPENAI_API_KEY"), os.environ.get("OPENAI_MODEL")
    )


def _from_profile(table: Any, place: str) -> Endpoint:
    # No value is quoted in these messages: it could be a key, put in the wrong place.
    if not isinstance(table, dict):
        raise ModelError(f"{place} must be a table with {', '.join(_KEYS)}.")
    for key, value in table.items():
        if key not in _KEYS:
            raise ModelError(
                f"{place} has {key!r}, but may have only {', '.join(_KEYS)}.{did_you_mean(key, _KEYS)}"
            )
        if type(value) not in _KEYS[key] or (key == "timeout" and not 0 < value < 2**31):
            raise ModelError(
                f"{place}: {key!r} must be {'seconds above 0' if key == 'timeout' else 'a string'}."
            )
    # The OpenAI key goes to another server only where the profile says so.
    variable = table.get("api_key_env", None if "base_url" in table else "OPENAI_API_KEY")
    api_key = _key(variable) if variable else ""
    if variable and not api_key:
        name = variable if variable.isidentifier() and variable.isupper() else "that 'api_key_env' names"
        raise ModelError(f"{place} needs its key in the environment variable {name}, which is not set.")
    url = _checked_url(table.get("base_url", _OPENAI_URL), f"{place}: 'base_url'")
    return Endpoint(
        url, api_key, table.get("model"), table.get("timeout", Endpoint.timeout), "base_url" in table
    )


def _key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"The key in {variable} has a character that cannot be sent. Copy it again.")
    return key


def _checked_url(url: str, place: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.strip()
    except ValueError:
        pass
    raise ModelError(f"{place} must be an address such as http://127.0.0.1:8080/v1.")
