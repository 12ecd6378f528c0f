"""Where the user keeps model keys: the profile file names them, and the environment holds them."""

import os
import tomllib
from pathlib import Path
from typing import Any

from wireloop.errors import BadInputError

MAX_FILE_BYTES = 2**20
# The address may hold a password, and the openai SDK sends the other two as credentials.
_SDK_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_ADMIN_KEY", "OPENAI_CUSTOM_HEADERS")


def profiles_path() -> Path:
    import click

    return Path(click.get_app_dir("wireloop"), "profiles.toml")


def read_profiles() -> dict[str, Any]:
    """The tables of the profile file, unchecked; none if there is no such file."""
    path = profiles_path()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadInputError(f"{path}: the file is over the limit of 1 MiB.")
        return tomllib.loads(data.decode("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise BadInputError(f"{path}: the file is not UTF-8; save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInputError(f"{path}: cannot be read as TOML: {error}") from None


def environment_without_keys() -> dict[str, str]:
    """This process's environment, less every variable that may hold a model's key."""
    named = [table.get("api_key_env") for table in read_profiles().values() if isinstance(table, dict)]
    withheld = {str(name).upper() for name in (*named, *_SDK_VARIABLES)}
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper() not in withheld and not name.upper().endswith("_API_KEY")
    }
