import os
import re
import subprocess
import sys

import pytest

from tests.limits import excesses


@pytest.mark.parametrize("name", excesses.EXCESSES)
def test_input_past_a_limit_is_refused_by_name_in_little_memory_and_time(name, tmp_path):
    # Each of glibc's arenas would take 64 MiB of the address space.
    environment = os.environ | {"MALLOC_ARENA_MAX": "1", "XDG_CONFIG_HOME": str(tmp_path)}
    command = [sys.executable, excesses.__file__, name]
    ended = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stderr
    assert re.search(excesses.EXCESSES[name][1], ended.stdout), ended.stdout[-500:]
