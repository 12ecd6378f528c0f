"""Runs one hook's command and reads its reply."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from wireloop import workers
from wireloop.errors import BadInputError
from wireloop.kernel.ctrl_c import ctrl_c_deferred
from wireloop.kernel.files import parse_json
from wireloop.kernel.keys import environment_without_keys

MAX_REPLY_BYTES = 16 * 2**20


class HookFailure(Exception):
    """Says what went wrong, as the rest of a sentence about the hook."""


def ask_command(command: str, payload: dict[str, Any], seconds: float) -> dict[str, Any] | None:
    """Return the changes that the command asks for, or None if it blocks."""
    return read_reply(_output_of(command, payload, seconds))


def read_reply(output: bytes) -> dict[str, Any] | None:
    if not output.strip():
        return {}
    try:
        reply = parse_json(output, "its output")
    except BadInputError as error:
        raise HookFailure(f"failed: {error}") from None
    if not isinstance(reply, dict):
        raise HookFailure("printed JSON that is not an object.")
    match reply.get("action"), reply.get("modified_data", {}):
        case None | "continue", _:
            return {}
        case "block", _:
            return None
        case "modify", dict(changes):
            return changes
        case "modify", _:
            raise HookFailure("gave a 'modified_data' that is not an object.")
    raise HookFailure(f"gave the action {reply['action']!r:.40}; expected 'continue', 'block' or 'modify'.")


def _output_of(command: str, payload: dict[str, Any], seconds: float) -> bytes:
    done: SimpleQueue[workers.Outcome] = SimpleQueue()
    process = None
    try:
        try:
            with ctrl_c_deferred():
                process = _start(command, payload)
                workers.borrow().submit(partial(_read_and_reap, process), done.put)
            output: bytes = done.get(timeout=seconds).unwrap()
        except Exception:
            _kill_with_children(process)
            raise
    except Empty:
        raise HookFailure(f"was killed after its timeout of {seconds * 1000:g} ms.") from None
    except Exception:
        raise
    except BaseException:  # Ctrl-C, which may have cut the kill above short.
        _kill_with_children(process)
        raise
    return output


def _start(command: str, payload: dict[str, Any]) -> subprocess.Popen[bytes]:
    try:
        if not (words := shlex.split(command)):
            raise ValueError("it is empty")
        # A file as standard input cannot fill up or break, whether or not the command reads it.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(json.dumps(payload).encode() + b"\n")
            stdin.seek(0)
            return subprocess.Popen(
                words,
                stdin=stdin,
                stdout=subprocess.PIPE,
                env=environment_without_keys(),
                start_new_session=True,
            )
    except (OSError, ValueError, BadInputError) as error:
        raise HookFailure(f"could not start: {str(error).rstrip('.')}.") from None


def _read_and_reap(process: subprocess.Popen[bytes]) -> bytes:
    assert process.stdout is not None
    with process.stdout:
        output = process.stdout.read(MAX_REPLY_BYTES + 1)
    if len(output) > MAX_REPLY_BYTES:
        raise HookFailure(f"printed more than the limit of {MAX_REPLY_BYTES // 2**20} MiB.")
    process.wait()
    return output


def _kill_with_children(process: subprocess.Popen[bytes] | None) -> None:
    if process is None:
        return
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
