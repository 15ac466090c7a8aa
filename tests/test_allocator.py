"""On a CPU, the memory of one batch serves the next, and what cannot serve is given back."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")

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


PEAK_MEGABYTES_WITH_HOLES = """
import resource, time
from pinet_timm.allocator import reuse_freed_memory

reuse_freed_memory()
before, kept = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
for turn in range(30):
    batch = b"x" * ((40 + turn) * 2**20)  # larger than every hole so far
    kept.append(bytes((40 + turn) * 2**20))  # never written to, so it takes no memory
    del batch
    time.sleep(0.1)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


def number_from(program, own_settings):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    env |= own_settings | {"ACCELERATE_USE_CPU": "true"}
    return int(subprocess.check_output([sys.executable, "-c", program], env=env))


@pytest.mark.parametrize(("own_settings", "reused"), [({}, True), ({"MALLOC_ARENA_MAX": "2"}, False)])
def test_freed_memory_is_reused_unless_the_user_has_tuned_the_allocator(own_settings, reused):
    assert (number_from(FAULTS_OF_LATER_BATCHES, own_settings) < 30) == reused


def test_holes_between_kept_results_do_not_add_up():
    """Together they are 1,635 MB."""
    assert number_from(PEAK_MEGABYTES_WITH_HOLES, {}) < 900
