"""Decodes photos ahead of the model, and keeps them while memory allows."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor

from pinet_timm.data.decoding import View, decode
from pinet_timm.data.photos import Photo
from pinet_timm.devices import laid_out, send

CACHE_MB = 1024
_THREADS = min(8, os.cpu_count() or 1)

T = TypeVar("T")
R = TypeVar("R")


def ahead(function: Callable[[T], R], items: Iterable[T], depth: int = 64) -> Iterator[R]:
    """`map` in threads, in order, never more than `depth` results ahead of the reader."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def normalise(pixels: Tensor, cfg: dict[str, Any]) -> Tensor:
    """RGB values from 0 to 255, (batch, 3, h, w), as the input of a model with the config `cfg`."""
    mean, std = (send(torch.tensor(cfg[key]).view(-1, 1, 1), pixels.device) for key in ("mean", "std"))
    x = pixels / 255
    if len(mean) == 1:
        x = 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]
    return laid_out((x - mean) / std)


class Loader:
    """Photos as uint8 pixels of one size. The first `cache_mb` megabytes are decoded only once."""

    def __init__(self, size: tuple[int, ...], crop: bool = False, cache_mb: int = CACHE_MB) -> None:
        self.size, self.crop = size, crop
        self._room = cache_mb * 2**20 // (3 * size[0] * size[1])
        self._cache: dict[Photo, Tensor] = {}
        self._regions: dict[Photo, tuple[int, int, int, int]] = {}

    def load(self, photo: Photo) -> tuple[View, Tensor]:
        view = decode(photo, self.crop, max(self.size))
        pixels = view.pixels(self.size)
        self._regions[photo] = view.region
        if len(self._cache) < self._room:
            self._cache[photo] = pixels
        return view, pixels

    def region(self, photo: Photo) -> tuple[int, int, int, int]:
        """The part of the upright original that `pixels` shows."""
        return self._regions.get(photo) or self.load(photo)[0].region

    def pixels(self, photo: Photo) -> Tensor:
        """(3, height, width)."""
        return self._cache[photo] if photo in self._cache else self.load(photo)[1]

    def batches(self, groups: Sequence[Sequence[Photo]]) -> Iterator[Tensor]:
        """One (batch, 3, height, width) tensor for each group."""
        depth = 2 * max(map(len, groups), default=1)
        stream = ahead(self.pixels, (photo for group in groups for photo in group), depth)
        for group in groups:
            yield torch.stack([next(stream).permute(1, 2, 0) for _ in group]).permute(0, 3, 1, 2)
