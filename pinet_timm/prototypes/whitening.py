"""Fits the denoiser and the fused neck in closed form, so that z keeps what photos vary in and noise does not."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.augment import add_noise
from pinet_timm.data.photos import Photo
from pinet_timm.models.geometry import cell_centres
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.training.recipes import Recipe

_SAMPLE = 96
_RIDGE = 0.3
_TIED_AT_MOST = 0.25


@torch.no_grad()
def fit_features(scanner: Scanner, photos: Sequence[Photo], recipe: Recipe, seed: int) -> Tensor:
    """Fit on a sample of `photos`. Returns z for that sample, (sample, channels, h, w)."""
    model, generator = scanner.model, runtime.seeded(seed, "features")
    sample = [photos[index] for index in torch.randperm(len(photos), generator=generator)[:_SAMPLE]]
    batches = [scanner.inputs(pixels) for _, pixels in scanner.batches(sample)]
    if model.denoiser is not None and recipe.denoise:
        model.denoiser.fit(torch.cat(batches), recipe.denoise**2, recipe.grain, generator)

    def maps_of(inputs: list[Tensor]) -> list[Tensor]:
        return [torch.cat(level).float() for level in zip(*map(scanner.backbone_maps, inputs))]

    clean = maps_of(batches)
    noisy = maps_of([add_noise(x, recipe.noise_sigma, generator) for x in batches])
    model.neck.centre.copy_(torch.cat([level.mean((0, 2, 3)) for level in clean]))
    signal, disturbed = (as_patches(model.neck.unmixed(maps)) for maps in (clean, noisy))
    *earlier, last = signal.split(model.neck.channels, 2)
    useful = [torch.full(level.shape[2:], _tied_to_place(level) < _TIED_AT_MOST) for level in earlier]
    columns = torch.cat([*useful, torch.full(last.shape[2:], True)]).to(signal.device)
    signal, disturbed = (rows.flatten(0, 1)[:, columns] for rows in (signal, disturbed))
    directions = quiet_directions(signal, disturbed - signal, model.num_features)
    model.neck.mix.weight.zero_()[: len(directions), columns] = directions
    runtime.agree(model)
    return model.fuse(clean)


def _tied_to_place(patches: Tensor) -> float:
    """The share of the variation in `patches` (photos, cells, channels) that position alone explains.

    Some transformers' middle layers are mostly a map of positions, and their landmarks would be fixed places.
    """
    explained = float(patches.mean(0).square().mean() / patches.square().mean().clamp(min=1e-30))
    return explained - 1 / len(patches)  # what the mean of so few photos keeps by chance


def quiet_directions(signal: Tensor, noise: Tensor, count: int) -> Tensor:
    """(up to `count`, channels): the directions with the most `signal` for their `noise`, both (patches, channels)."""
    signal_cov, noise_cov = ((rows.T @ rows).cpu().double() / len(rows) for rows in (signal, noise))
    values, vectors = torch.linalg.eigh(noise_cov / noise_cov.diag().mean().clamp(min=1e-30))
    whiten = vectors * (values + _RIDGE).rsqrt()
    strongest = torch.linalg.eigh(whiten.T @ signal_cov @ whiten)[1][:, -count:]
    directions = (whiten @ strongest).T
    return (directions / directions.norm(dim=1).mean()).to(signal)


def subject_direction(z: Tensor) -> Tensor:
    """(channels + 1,): a linear score, with its bias, of how much a patch looks like what is far from the border.

    Subjects lie nearer the middle of photos than backgrounds do, and padding marks the border itself.
    """
    patches = as_patches(z)
    inwardness = -(cell_centres(*z.shape[2:]).to(z) - 0.5).square().sum(1)
    direction = (inwardness - inwardness.mean()) @ patches.mean(0)
    scores = patches @ direction
    return torch.cat([direction, -scores.mean()[None]]) * 2 / scores.std().clamp(min=1e-12)
