"""Reweighing and reselection, on features that were computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.geometry import upsample
from pinet_timm.models.heads import Head
from pinet_timm.models.heads.usual import UsualHead
from pinet_timm.progress import progress
from pinet_timm.prototypes.highlights import GRID, reward
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.refinement.selection import class_sample
from pinet_timm.refinement.verdicts import Verdicts

# Rewards are on the rubric's scale: what is short of a 5 is reweighed, and what is then short of it is reselected.
REWEIGH_BELOW = 0.9
RESELECT_BELOW = 0.85
# The default model's prototypes were chosen to tell classes apart, so only one that is mostly off the object goes.
RESELECT_DEFAULT_BELOW = 0.3
_LEAST_GAIN = 0.05
# Ten views of one well-rated spot explain little, so a place of its own is worth this much reward to a prototype.
_ROOM_WEIGHT = 0.33
_REGIONS = 7  # a side
_DISTANCE_WEIGHT = 100.0
STEPS, _RATE = 30, 0.04  # the rate is a share of how much the features vary
CANDIDATES = 200


@dataclass
class ClassView:
    """One class's photos: z, (photos, channels, h, w), and the reward model's approval, (photos, GRID, GRID)."""

    head: Head
    z: Tensor
    approval: Tensor

    def rewards(self, bank: Tensor) -> Tensor:
        """(photos, n) for the prototypes `bank` (n, channels)."""
        return reward(self.approval, self.head.similarity(self.z, bank))

    def regions(self, bank: Tensor) -> Tensor:
        """(photos, n): the region of the photo that each peak lies in."""
        place = upsample(self.head.similarity(self.z, bank), GRID).flatten(2).argmax(2)
        return place // GRID * _REGIONS // GRID * _REGIONS + place % GRID * _REGIONS // GRID

    def worth(self, bank: Tensor, index: int, gains: Tensor, regions: Tensor) -> Tensor:
        """(n,): how much better than the prototype `index` its stand-ins would be.

        Args:
            gains: (n,), by how much their mean rewards exceed its own.
            regions: (photos, n), where they peak.
        """
        taken = self.regions(bank)
        shared = torch.cat([taken[:, index, None], regions], 1)[:, :, None] == taken[:, None]
        shared[:, :, index] = False
        crowding = shared.any(2).float().mean(0)
        return gains + _ROOM_WEIGHT * (crowding[0] - crowding[1:])


@torch.no_grad()
def repair(
    scanner: Scanner, photos: Sequence[Photo], approval: Tensor, verdicts: Verdicts, seed: int
) -> tuple[dict[str, Tensor], dict[int, str]]:
    """The bank of prototypes after each of the two steps, and what was done to which prototype."""
    head, index_of = scanner.model.head, {photo: index for index, photo in enumerate(photos)}
    groups, bank = class_sample(scanner, photos), head.bank().detach()
    found, poor_below = [], RESELECT_DEFAULT_BELOW if isinstance(head, UsualHead) else RESELECT_BELOW
    for label in progress(runtime.my_share(range(len(groups))), "Repairing"):
        if len(own := head.sourced_from(label)):
            z = torch.cat([z for _, z in scanner.features(groups[label])])
            view = ClassView(head, z, approval[[index_of[photo] for photo in groups[label]]].to(z))
            reweighed, moved = reweigh(view, bank[own], verdicts.rewards(own, view.rewards(bank[own]).mean(0)))
            poor = verdicts.rewards(own, view.rewards(reweighed).mean(0)) < poor_below
            reselected, replaced = reselect(view, reweighed, poor, runtime.seeded(seed, "reselect", label))
            found.append([result.cpu() for result in (own, reweighed, moved, reselected, replaced)])
    indices, *results = map(torch.cat, zip(*runtime.from_all(found)))
    reweighed, moved, reselected, replaced = (result[indices.argsort()] for result in results)
    actions = {
        index: "reselected" if replaced[index] else "reweighed" for index in (moved | replaced).nonzero()[:, 0].tolist()
    }
    return {"Reweighed": reweighed, "Reselected": reselected}, actions


def reweighing_objective(view: ClassView, bank: Tensor) -> Tensor:
    """The poster's Eq. 1 for each prototype, (n,), with the head's own distance."""
    nearest = view.head.distance(view.z, bank).amin((2, 3))
    return (view.rewards(bank) / (_DISTANCE_WEIGHT * nearest + 1)).sum(0)


def reweigh(view: ClassView, bank: Tensor, verdicts: Tensor) -> tuple[Tensor, Tensor]:
    """Move each weak prototype up Eq. 1, all at once. Returns the new bank, and which ones gained by it."""
    before = view.rewards(bank).mean(0)
    weak = (verdicts < REWEIGH_BELOW).nonzero()[:, 0].to(bank.device)
    moved, bank = torch.zeros_like(before, dtype=torch.bool), bank.clone()
    if len(weak):
        with torch.enable_grad():
            free = bank[weak].requires_grad_()
            spread = view.z.std((0, 2, 3)).mean()
            optimizer = torch.optim.Adam([free], _RATE * float(spread), maximize=True, eps=1e-12)
            for _ in range(STEPS):
                optimizer.zero_grad()
                reweighing_objective(view, view.head.as_prototypes(free)).sum().backward()
                optimizer.step()
        proposals = view.head.as_prototypes(free.detach())
        for index, proposal, gain in zip(weak.tolist(), proposals, view.rewards(proposals).mean(0) - before[weak]):
            if gain > 0 and view.worth(bank, index, gain, view.regions(proposal[None])) > 0:
                bank[index], moved[index] = proposal, True
    return bank, moved


def reselect(view: ClassView, bank: Tensor, is_poor: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Replace each poor prototype with the worthiest candidate that is not yet taken; if none is better, keep it."""
    current = view.rewards(bank).mean(0)
    replaced, bank = torch.zeros_like(current, dtype=torch.bool), bank.clone()
    poor = [index for index in current.argsort().tolist() if is_poor[index]]
    branches = view.head.branches(bank).tolist()
    for branch in sorted({branches[index] for index in poor}):
        candidates = _candidates(view, bank[branches.index(branch)], generator)
        rewards, regions = view.rewards(candidates).mean(0), view.regions(candidates)
        for index in (index for index in poor if branches[index] == branch):
            gains = rewards - current[index]
            worth = view.worth(bank, index, gains, regions) * (gains > _LEAST_GAIN)
            if worth.max() > 0:
                best = int(worth.argmax())
                bank[index], replaced[index], rewards[best] = candidates[best], True, -1
    return bank, replaced


def _candidates(view: ClassView, like: Tensor, generator: torch.Generator) -> Tensor:
    """(n, channels), all different: approved patches, each as the mean of its best match in every photo.

    A lone patch carries its own photo's accidents, which cost accuracy. Projection makes the winners patches again.
    They are in the branch of the prototype `like`.
    """
    patches, head = as_patches(view.z), view.head
    approved = F.interpolate(view.approval[:, None].cpu(), view.z.shape[2:], mode="area").flatten()
    drawn = torch.multinomial(approved**4 + 1e-9, min(CANDIDATES, len(approved)), generator=generator)
    matches = head.similarity(view.z, head.as_prototypes(patches.flatten(0, 1)[drawn], like)).flatten(2).argmax(2)
    return head.as_prototypes(patches[torch.arange(len(patches))[:, None], matches.cpu().unique(dim=1)].mean(0), like)
