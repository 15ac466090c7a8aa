"""What every benchmark needs: a clock, a table, the hardware, and the command as a process."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch

from pinet_timm import runtime


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(rounds: int, *works: Callable[[], Any]) -> list[float]:
    """The median seconds of each, taking turns so that a slow spell hits all alike. A first round warms up."""
    times = [[seconds(work) for work in works] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*times[1:])]


def command(*args: Any) -> tuple[float, float]:
    """Run `pinet`, and return its seconds and its peak memory in GB."""
    start = time.perf_counter()
    job = subprocess.Popen([sys.executable, "-m", "pinet_timm", *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"pinet {args[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def hardware() -> str:
    device, name = runtime.processes().device, platform.processor()
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif sys.platform == "linux" and (found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())):
        name = found[1]
    precision = runtime.resolve_precision("auto", device)
    return f"{name}, {torch.get_num_threads()} threads, auto precision {precision}, torch {torch.__version__}"
