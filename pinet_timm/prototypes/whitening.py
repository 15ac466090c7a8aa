"""Fits the denoiser and the fused neck in closed form, so that z keeps what photos vary in and noise does not."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.augment import NOISE_SIGMA, add_noise
from pinet_timm.data.photos import Photo
from pinet_timm.geometry import cell_centres
from pinet_timm.prototypes.scan import Scanner, as_patches

_SAMPLE = 96
_RIDGE = 0.3
_TIED_AT_MOST = 0.4


@torch.no_grad()
def fit_features(
    scanner: Scanner,
    photos: Sequence[Photo],
    seed: int,
    denoise: float = 0,
    grain: float = 0,
    noise_sigma: float = NOISE_SIGMA,
) -> Tensor:
    """Fit on a sample of `photos`. Returns z for that sample, (sample, channels, h, w)."""
    model, generator = scanner.model, runtime.seeded(seed, "features")
    sample = [photos[index] for index in torch.randperm(len(photos), generator=generator)[:_SAMPLE]]
    loaded = list(scanner.batches(sample))
    batches = [scanner.inputs(pixels) for _, pixels in loaded]
    if model.denoiser is not None and denoise:
        model.denoiser.fit(torch.cat(batches), denoise**2, grain, generator)

    def joined(maps: Iterable[list[Tensor]]) -> list[Tensor]:
        return [torch.cat(level).float() for level in zip(*maps)]

    clean = joined(scanner.clean_maps(*batch) for batch in loaded)
    noisy = joined(scanner.backbone_maps(add_noise(x, noise_sigma, generator)) for x in batches)
    model.neck.centre.copy_(torch.cat([level.mean((0, 2, 3)) for level in clean]))
    signal, disturbed = (as_patches(model.neck.unmixed(maps)) for maps in (clean, noisy))
    columns = _useful_channels(scanner, batches[0], clean, generator).to(signal.device)
    signal, disturbed = (rows.flatten(0, 1)[:, columns] for rows in (signal, disturbed))
    directions = quiet_directions(signal, disturbed - signal, model.num_features)
    model.neck.mix.weight.zero_()[: len(directions), columns] = directions
    runtime.share_weights(model)
    return model.fuse(clean)


def _useful_channels(scanner: Scanner, x: Tensor, maps: list[Tensor], generator: torch.Generator) -> Tensor:
    """(all channels,): false for earlier levels that add no finer grid, and are mostly a map of positions.

    Some transformers' middle layers are, and their landmarks would be fixed places.
    """
    neck = scanner.model.neck
    # Rolled, or subjects that are always framed alike would look like a fault of the backbone.
    shifts = torch.randint(max(x.shape[2:]), (len(x), 2), generator=generator).tolist()
    rolled = torch.stack([one.roll(shift, (1, 2)) for one, shift in zip(x, shifts)])
    levels = as_patches(neck.unmixed([level.float() for level in scanner.backbone_maps(rolled)])).split(
        neck.channels, 2
    )
    useful = [
        level is levels[-1] or grid.shape[2:] != maps[-1].shape[2:] or _tied_to_place(level) < _TIED_AT_MOST
        for level, grid in zip(levels, maps)
    ]
    return torch.tensor(useful).repeat_interleave(torch.tensor(neck.channels))


def _tied_to_place(patches: Tensor) -> float:
    """The share of the variation in `patches` (photos, cells, channels) that position alone explains."""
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
