"""Tunes the C library's allocator, where that is glibc's."""

import ctypes
import mmap
import os
import platform
import threading
import time
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # their numbers in malloc.h
_MOST_GROWTH = 256 * 2**20
_SECONDS_BETWEEN_LOOKS = 0.2


def reuse_freed_memory() -> None:
    """By default glibc gives each large freed block back, so every batch pays to have its pages zeroed again."""
    tuned_by_user = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned_by_user:
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 256 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, 512 * 2**20)
        threading.Thread(target=_give_back_holes, args=(libc,), daemon=True).start()


def _give_back_holes(libc: ctypes.CDLL) -> None:
    """Small results that are kept between large freed blocks leave holes that nothing fits, and that add up.

    They are given back only when the process has outgrown what it ever needed, so a steady loop keeps its memory.
    """
    needed = _resident_bytes()
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if _resident_bytes() > needed + _MOST_GROWTH:
            libc.malloc_trim(0)
            needed = max(needed, _resident_bytes())


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
