"""Finds copies of photos: re-saved, resized, mirrored, turned, slightly cropped or darkened.

A known photo is kept only as a signature, the lowest spatial frequencies of the photo and of its middle. All the
work of undoing a change is done on the thumbnail of the photo in question, so the known ones need not be at hand.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.progress import progress

# Distances are between unit vectors: 0 for the same picture, and about 1.4 for unrelated ones.
_FARTHEST_COPY = 0.3
# Lining up also brings different photos of one rigid object close, so a match that needed it must be closer.
_FARTHEST_CROP = 0.17
# A copy is also 3 or 4 times nearer than the photo's twelfth nearest, which in a fixed-camera set is very near.
_NEIGHBOURS = 12
# That would miss a photo with a dozen copies, so this share of the set's usual distance is always near enough.
_ALWAYS_A_COPY = 0.02
_MIDDLE, _SIDE = 0.75, 24  # The middle is this share of the width and height, sampled at this many points.
_ROUGH = 64  # The first search uses this many of the lowest frequencies, as a shift changes those least.
_SMALLEST_WARP, _LARGEST_WARP = 0.01, 0.3

# Each number of a signature is a (band, row, column) of the cosine transform, in brightness and two colour bands.
_TERMS = sorted(
    ((band, u, v) for band, top in enumerate((13, 6, 6)) for u in range(14) for v in range(14) if 0 < u + v <= top),
    key=lambda term: (term[1] + term[2] + 4 * bool(term[0]), term),
)
TERMS = len(_TERMS)
_PLACES = torch.tensor([196 * band + 14 * u + v for band, u, v in _TERMS])
_WEIGHTS = torch.tensor([math.hypot(u, v) for _, u, v in _TERMS])  # Photos have less contrast in finer detail.
_BANDS = torch.tensor([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
_STEPS = (torch.arange(_SIDE) + 0.5) / _SIDE
_COSINES = torch.cos(math.pi * _STEPS[:, None] * torch.arange(14))
_POINTS = torch.stack([*torch.meshgrid(2 * _STEPS - 1, 2 * _STEPS - 1, indexing="xy"), torch.ones(_SIDE, _SIDE)])

# A warp is a 3 x 3 matrix from points of the signature's window to points of the thumbnail, both from -1 to 1.
_TURNS = torch.stack(
    [torch.diag(torch.tensor([x, y, 1.0]))[order] for order in ([0, 1, 2], [1, 0, 2]) for x in (1, -1) for y in (1, -1)]
)
# The search for a crop starts from each of these windows, given as a zoom, an angle in radians and a shift.
_STARTS: list[tuple[float, ...]] = [(1, 0, 0, 0), (0.88, 0, 0, 0), (1.16, 0, 0, 0), (1, 0.1, 0, 0), (1, -0.1, 0, 0)]
_STARTS += [(1.06, 0, x, y) for x in (-0.09, 0, 0.09) for y in (-0.09, 0, 0.09) if x or y]
_WINDOWS = torch.tensor(
    [[[_MIDDLE * zoom, -_MIDDLE * a, x], [_MIDDLE * a, _MIDDLE * zoom, y], [0, 0, 1]] for zoom, a, x, y in _STARTS]
)


def signatures(thumbnails: Sequence[np.ndarray]) -> Tensor:
    """Return int8 (photos, 2, TERMS), for each whole photo and its middle. They hold only a coarse blur."""
    found = torch.empty(len(thumbnails), 2, TERMS)
    for start in range(0, len(thumbnails), 512):
        images = _as_bands(thumbnails[start : start + 512])
        for part, warp in enumerate((_TURNS[0], _WINDOWS[0])):
            found[start : start + 512, part] = _spectrum(_sample(images, warp))
    return (127 * F.normalize(found, math.inf, dim=2, eps=1.0)).round().to(torch.int8)


def find_copies(thumbnails: Sequence[np.ndarray], known: Tensor, themselves: bool = False) -> list[tuple[int, int]]:
    """Return each pair of a place in `thumbnails` and a row of the signatures `known` that show the same photo.

    With `themselves`, the signatures are those of the thumbnails, and a photo is not its own copy.
    """
    if not len(known) or not len(thumbnails):
        return []
    whole, middle = (_Index(known[:, part]) for part in (0, 1))
    rough = _Index(known[:, 1, :_ROUGH])
    sample = whole.vectors[:: len(known) // 256 + 1]
    floor = _ALWAYS_A_COPY * float(torch.pdist(sample).quantile(0.25)) if len(known) > 2 else _FARTHEST_COPY
    pairs = set()
    for start in progress(range(0, len(thumbnails), 512), "Looking for copies"):
        images = _as_bands(thumbnails[start : start + 512])
        own = torch.arange(start, start + len(images)) if themselves else torch.full((len(images),), -1)
        coverage, richness = _detail(images)
        # Simple pictures are alike by chance, so they must be closer.
        leeway = torch.minimum(coverage, richness).clamp(0.25, 1)
        # On a plain background, an object that has moved looks just like a crop. Such photos are only compared whole.
        searches = _uncropped(images, whole, own), _cropped(images, rough, middle, own, coverage > 1)
        for (photos, rows, distances), farthest in zip(searches, (_FARTHEST_COPY, _FARTHEST_CROP)):
            spread = distances.masked_fill(rows < 0, 0).amax(1, keepdim=True)
            limit = (spread * (spread / 2).clamp(1 / 4, 1 / 3)).clamp(min=floor)
            limit = limit.minimum(farthest * leeway[photos, None])
            hit, column = ((distances < limit) & (rows >= 0)).nonzero().T
            pairs |= set(zip((start + photos[hit]).tolist(), rows[hit, column].tolist()))
    return sorted(pairs)


def _detail(images: Tensor) -> tuple[Tensor, Tensor]:
    """Measure how much of each image has edges, and how many frequencies it uses. Most photos are above 1 in both."""

    def share_in_use(values: Tensor) -> Tensor:
        return values.abs().mean(1).square() / values.square().mean(1).clamp(min=1e-6)

    window = _sample(images, _WINDOWS[0])
    edges = torch.stack(torch.gradient(window, dim=(2, 3))).square().sum((0, 2)).sqrt().flatten(1)
    return share_in_use(edges) / 0.25, share_in_use(_spectrum(window)) / 0.3


def _uncropped(images: Tensor, whole: _Index, own: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compare whole images, in each of their 8 orientations, with the known photos.

    Returns the image of each comparison, and the rows and distances (comparisons, neighbours) of its nearest photos.
    """
    views = F.normalize(_spectrum(_sample(images, _TURNS[0])) @ _TURNED, dim=2, eps=1.0).flatten(0, 1)
    photos = torch.arange(len(images)).repeat(len(_TURNS))
    cosines, rows = whole.nearest(views, own[photos], _NEIGHBOURS)
    return photos, rows, _distance(cosines)


def _cropped(
    images: Tensor, rough: _Index, middle: _Index, own: Tensor, wanted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Line the `wanted` images up with the middles of known photos, to undo a crop or a small turn.

    Returns what `_uncropped` does.
    """
    photos, rows, warps = _candidates(images, rough, own, wanted)
    distances, warps = _align(images[photos], warps, middle.vectors[rows], steps=6)
    # A photo that needs no warp is judged as a whole, since it may differ from the other only near its edge.
    kept = (distances < _FARTHEST_COPY) & (_size_of(warps) > _SMALLEST_WARP)
    photos, warps = photos[kept], warps[kept]
    _, rows = middle.nearest(F.normalize(_spectrum(_sample(images[photos], warps))), own[photos], _NEIGHBOURS)
    columns = [_align(images[photos], warps, middle.vectors[column], steps=2)[0] for column in rows.T]
    return photos, rows, torch.stack(columns, 1)


def _candidates(images: Tensor, index: _Index, skip: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find the likeliest known photo for each `wanted` image in each of its 8 orientations, if it is at all alike.

    Returns the image, the known row and the warp of each such pair.
    """
    spectra = torch.stack([_spectrum(_sample(images, window)) for window in _WINDOWS], 1)
    views = F.normalize(torch.einsum("nwi,tij->ntwj", spectra, _TURNED[..., :_ROUGH]), dim=3)
    likeness, rows = index.nearest(views.flatten(0, 2), skip.repeat_interleave(len(_TURNS) * len(_WINDOWS)), 1)
    likeness, window = likeness.view(views.shape[:3]).max(2)
    photos, turns = ((likeness > 0.65) & wanted[:, None]).nonzero().T
    window = window[photos, turns]
    return photos, rows.view(views.shape[:3])[photos, turns, window], _WINDOWS[window] @ _TURNS[turns]


def _align(images: Tensor, warps: Tensor, targets: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Improve each warp by Gauss-Newton steps, as Lucas and Kanade do. Returns the distances and the warps."""
    best, best_warps = torch.full((len(images),), 2.0), warps.clone()
    active = torch.arange(len(images))
    for step in range(steps + 1):
        window = _sample(images[active], warps)
        spectrum = _spectrum(window)
        length = spectrum.norm(dim=1, keepdim=True).clamp(min=1.0)
        spectrum, wanted = spectrum / length, targets[active]
        distance = _distance((spectrum * wanted).sum(1))
        better = (_size_of(warps) < _LARGEST_WARP) & (distance < best[active])
        best[active[better]], best_warps[active[better]] = distance[better], warps[better]
        going = better & (distance < 1.0 - 0.12 * step)  # Most pairs are not copies, and soon show it.
        if step == steps or not going.any():
            break
        active, warps, spectrum, wanted = active[going], warps[going], spectrum[going], wanted[going]
        slopes = torch.stack(torch.gradient(window[going], spacing=2 / _SIDE, dim=(3, 2)), 1)
        jacobian = _spectrum(slopes[:, :, None] * _POINTS[:, None]).flatten(1, 2) / length[going, None]
        jacobian -= jacobian @ spectrum[..., None] * spectrum[:, None]
        normal = jacobian @ jacobian.mT + 0.01 * torch.eye(6)
        change = torch.linalg.solve(normal, jacobian @ (wanted - spectrum)[..., None])
        warps = warps @ (torch.eye(3) + F.pad(0.8 * change.view(-1, 2, 3), (0, 0, 0, 1)))
    return best, best_warps


def _size_of(warps: Tensor) -> Tensor:
    """Measure how far each warp is from the plain middle in its nearest orientation."""
    return (warps[:, None, :2] / _MIDDLE - _TURNS[:, :2]).abs().amax((2, 3)).amin(1)


def _distance(cosines: Tensor) -> Tensor:
    return (2 - 2 * cosines).clamp(min=0).sqrt()


def _as_bands(thumbnails: Sequence[np.ndarray]) -> Tensor:
    return torch.einsum("bc,nchw->nbhw", _BANDS, torch.from_numpy(np.stack(thumbnails)).float()).contiguous()


def _sample(images: Tensor, warps: Tensor) -> Tensor:
    """Cut a window of (3, 24, 24) from each image, by one warp for all or by one for each."""
    grid = torch.einsum("nij,jhw->nhwi", warps.expand(len(images), 3, 3)[:, :2], _POINTS)
    return F.grid_sample(images, grid, "bicubic", "border", align_corners=False)


def _spectrum(windows: Tensor) -> Tensor:
    """Transform (..., 3, 24, 24) to (..., TERMS)."""
    return ((windows @ _COSINES).mT @ _COSINES).mT.flatten(-3)[..., _PLACES] * _WEIGHTS


def _turned(turn: Tensor) -> Tensor:
    """Return the matrix that takes a spectrum to that of the same window after `turn`."""
    (x, y), matrix = turn[:, :2].sum(0).tolist(), torch.zeros(TERMS, TERMS)
    for place, (band, u, v) in enumerate(_TERMS):
        matrix[_TERMS.index((band, u, v) if turn[0, 0] else (band, v, u)), place] = y**u * x**v
    return matrix


_TURNED = torch.stack([_turned(turn) for turn in _TURNS])


class _Index:
    """Searches unit vectors in cells of about 1,000, so that a query costs much the same in a set of any size."""

    def __init__(self, vectors: Tensor) -> None:
        vectors = F.normalize(vectors.float())
        self.vectors, self.mean = vectors, vectors.mean(0)
        # Cells go by direction from the mean, which keeps them even in size when all photos look alike.
        self.centres = F.normalize(vectors[:: 333 if len(vectors) > 5000 else len(vectors)] - self.mean)
        homes = ((vectors - self.mean) @ self.centres.T).topk(min(3, len(self.centres))).indices
        sizes = homes.flatten().bincount(minlength=len(self.centres)).tolist()
        self.cells = (homes.flatten().argsort(stable=True) // homes.shape[1]).split(sizes)

    def nearest(self, queries: Tensor, skip: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return the cosines and rows, (queries, count), of the nearest vectors but `skip`. A row of -1 is none."""
        cosines, rows = torch.full((len(queries), count), -2.0), torch.full((len(queries), count), -1)
        homes = ((queries - self.mean) @ self.centres.T).numpy().argmax(1)
        for cell, members in enumerate(self.cells):
            vectors, most = self.vectors[members], min(count, len(members))
            for asking in torch.from_numpy(np.flatnonzero(homes == cell)).split(1024) if most else ():
                scores = queries[asking] @ vectors.T
                place = torch.searchsorted(members, skip[asking]).clamp(max=len(members) - 1)
                itself = (members[place] == skip[asking]).nonzero()[:, 0]
                scores[itself, place[itself]] = -2
                # NumPy finds a single largest value several times faster than PyTorch does.
                top = scores.topk(most).indices if count > 1 else torch.from_numpy(scores.numpy().argmax(1))[:, None]
                cosines[asking, :most], rows[asking, :most] = scores.gather(1, top), members[top]
        return cosines, rows.masked_fill(cosines == -2, -1)
