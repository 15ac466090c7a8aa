"""On a CPU, the memory of one batch serves the next."""

import os
import platform
import subprocess
import sys

import pytest

FAULTS_OF_LATER_BATCHES = """
import resource
from pinet_timm import runtime

runtime.processes()
faults = []
for _ in range(4):
    batch = bytearray(100 * 2**20)
    del batch
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
print(faults[-1] - faults[0])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize(("own_settings", "reused"), [({}, True), ({"MALLOC_ARENA_MAX": "2"}, False)])
def test_freed_memory_is_reused_unless_the_user_has_tuned_the_allocator(own_settings, reused):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    env |= own_settings | {"ACCELERATE_USE_CPU": "true"}
    faults = int(subprocess.check_output([sys.executable, "-c", FAULTS_OF_LATER_BATCHES], env=env))
    assert (faults < 30) == reused
