"""Decodes photos ahead of the model, and keeps them while memory allows."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from pinet_timm.data.decoding import View, decode, decode_file
from pinet_timm.data.identity import Identity, identify, short_hash
from pinet_timm.data.photos import Photo
from pinet_timm.data.pixels import reading
from pinet_timm.data.scale import PixelScale
from pinet_timm.devices import laid_out, send

CACHE_MB = 1024
_THREADS = min(8, os.cpu_count() or 1)


def ahead[T, R](function: Callable[[T], R], items: Iterable[T], depth: int = 64) -> Iterator[R]:
    """Map `function` over `items` in threads and in order, never more than `depth` results ahead of the reader."""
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


def chunks[T](items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def normalise(pixels: Tensor, cfg: dict[str, Any]) -> Tensor:
    """Turn RGB values from 0 to 255, (batch, 3, h, w), into the input of a model with the config `cfg`."""
    mean, std = (send(torch.tensor(cfg[key]).view(-1, 1, 1), pixels.device) for key in ("mean", "std"))
    x = pixels / 255
    if len(mean) == 1:
        x = 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]
    return laid_out((x - mean) / std)


class Loader:
    """How one model reads photos: at which size, whether cropped to their boxes, and on which pixel scale.

    The first `cache_mb` megabytes of photos are decoded only once.
    """

    def __init__(
        self, size: tuple[int, ...], crop: bool = False, cache_mb: int = CACHE_MB, scale: PixelScale | None = None
    ) -> None:
        self.size, self.crop, self.scale = size, crop, scale
        self._room = cache_mb * 2**20 // (3 * size[0] * size[1])
        self._cache: dict[Photo, Tensor] = {}
        self._regions: dict[Photo, tuple[int, int, int, int]] = {}

    def resized(self, size: tuple[int, ...]) -> Loader:
        """Return a loader that reads photos in the same way, at `size`."""
        return self if size == self.size else Loader(size, self.crop, scale=self.scale)

    def view(self, photo: Photo, at_least: int | None = None) -> View:
        """Decode a photo without keeping it, with enough detail for the model or for a side of `at_least` pixels."""
        return decode(photo, self.crop, at_least or max(self.size), self.scale)

    def load(self, photo: Photo) -> tuple[View, Tensor]:
        view = self.view(photo)
        return view, self._keep(photo, view)

    def examine(self, photo: Photo) -> tuple[Identity, str]:
        """Decode a photo once, both to keep it and to identify it. Returns its identity and its file's hash."""
        with reading(photo.name):
            content = photo.read()
            view, whole = decode_file(photo, content, self.crop, max(self.size), self.scale)
            # Training chooses the scale only after this check, so a photo that depends on it is not kept yet.
            if len(self._cache) < self._room and (whole.deep is None or self.scale is not None):
                self._keep(photo, view)
            return identify(content, whole), short_hash(content)

    def _keep(self, photo: Photo, view: View) -> Tensor:
        pixels = view.pixels(self.size)
        self._regions[photo] = view.region
        if len(self._cache) < self._room:
            self._cache[photo] = pixels
        return pixels

    def region(self, photo: Photo) -> tuple[int, int, int, int]:
        """Return the part of the upright original that `pixels` shows."""
        return self._regions.get(photo) or self.load(photo)[0].region

    def pixels(self, photo: Photo) -> Tensor:
        """Return the photo as uint8 (3, height, width)."""
        return self._cache[photo] if photo in self._cache else self.load(photo)[1]

    def batches(self, groups: Sequence[Sequence[Photo]]) -> Iterator[Tensor]:
        """Yield one (batch, 3, height, width) tensor for each group."""
        depth = 2 * max(map(len, groups), default=1)
        stream = ahead(self.pixels, (photo for group in groups for photo in group), depth)
        for group in groups:
            yield torch.stack([next(stream).permute(1, 2, 0) for _ in group]).permute(0, 3, 1, 2)
