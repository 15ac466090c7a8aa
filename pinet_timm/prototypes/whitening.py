"""Fits the neck in closed form, so that z keeps what patches vary in, and not what their position alone does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.scan import Scanner, as_patches

SAMPLE = 64
_RIDGE = 0.3
_WHITENING = 0.25  # the power by which the strongest directions are damped; 0.5 would make all equal


@torch.no_grad()
def fit_features(scanner: Scanner, photos: Sequence[Photo], seed: int, denoise: float = 0, grain: float = 0) -> None:
    """Fit the neck, and with `denoise` the input filter, on a sample of `photos`."""
    model, generator = scanner.model, runtime.seeded(seed, "features")
    sample = scanner.sample(photos, SAMPLE, seed)
    loaded = list(scanner.batches(sample))
    if model.denoiser is not None and denoise:
        model.denoiser.fit(torch.cat([scanner.inputs(pixels) for _, pixels in loaded]), denoise**2, grain, generator)
    sums = [torch.cat([level.float().mean((2, 3)) for level in scanner.clean_maps(*one)], 1).sum(0) for one in loaded]
    model.neck.centre.copy_(torch.stack(sums).sum(0) / len(sample))

    # In the mean of randomly rolled photos, only the marks of padding and of position embeddings are left.
    rolled = (scanner.backbone_maps(_rolled(scanner.inputs(pixels), generator)) for _, pixels in loaded)
    by_place = sum(as_patches(model.neck.unmixed(maps)).sum(0) for maps in rolled)
    directions = quiet_directions(patch_moments(scanner, sample), _moments(by_place), model.num_features)
    model.neck.mix.weight.zero_()[: len(directions)] = directions.to(model.neck.mix.weight)
    runtime.share_weights(model)


def _rolled(x: Tensor, generator: torch.Generator) -> Tensor:
    shifts = torch.randint(max(x.shape[2:]), (len(x), 2), generator=generator).tolist()
    return torch.stack([one.roll(shift, (1, 2)) for one, shift in zip(x, shifts)])


def _moments(rows: Tensor) -> Tensor:
    return (rows.T @ rows).cpu().double() / len(rows)


def patch_moments(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """(channels, channels): the second moments of what the neck mixes, from every third cell of `photos`."""
    total = torch.zeros((), dtype=torch.float64)
    for group, pixels in scanner.batches(photos):
        patches = as_patches(scanner.model.neck.unmixed(scanner.clean_maps(group, pixels)))
        total = total + _moments(patches[:, ::3].flatten(0, 1)) * len(group)
    return total / len(photos)


def quiet_directions(signal: Tensor, nuisance: Tensor, count: int) -> Tensor:
    """(up to `count`, channels): the directions with the most `signal` for their `nuisance`, both second moments."""
    values, vectors = torch.linalg.eigh(nuisance / nuisance.diag().mean().clamp(min=1e-30))
    quiet = vectors * (values + _RIDGE).rsqrt()
    values, vectors = (part[..., -count:] for part in torch.linalg.eigh(quiet.T @ signal @ quiet))
    directions = (quiet @ vectors * (values / values[-1].clamp(min=1e-30)).clamp(min=1e-4) ** -_WHITENING).T
    return directions / directions.norm(dim=1).mean()
