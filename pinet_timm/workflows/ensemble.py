"""The answers of one model, or of several with the same labels, whose logits are summed."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pinet_timm.errors import PinetError, listing
from pinet_timm.explanation.review import Prediction, ReviewRule
from pinet_timm.models.network import PrototypeNet
from pinet_timm.runs.store import ModelLike, load_model


def load_members(model: ModelLike, others: Sequence[ModelLike]) -> list[PrototypeNet]:
    members = [load_model(member) for member in (model, *others)]
    for member in members[1:]:
        if differing := set(member.label_names) ^ set(members[0].label_names):
            raise PinetError(f"An ensemble's models need the same labels, but {listing(sorted(differing))} differ.")
    return members


def summed_logits(members: Sequence[PrototypeNet], logits: Sequence[Tensor]) -> Tensor:
    """(photos, classes) in the first member's order of labels."""
    total = logits[0].clone()
    for member, own in zip(members[1:], logits[1:]):
        place = {name: index for index, name in enumerate(member.label_names)}
        total += own[:, [place[name] for name in members[0].label_names]]
    return total


@dataclass
class Answer:
    """What the members say of one photo.

    Attributes:
        probabilities: (classes,), from the summed logits.
        sureness: the answer's probability from the mean logits, since a sum is surer than its calibrated members.
        margins: how far the photo is above the threshold for unfamiliar photos of each member that has one.
    """

    probabilities: Tensor
    sureness: float
    margins: Tensor

    def prediction(self, image: str, names: list[str], rule: ReviewRule, every_class: bool = False) -> Prediction:
        probability, label = self.probabilities.max(0)
        unfamiliar = bool((self.margins < 0).float().mean() > 0.5) if len(self.margins) else None
        probabilities = dict(zip(names, self.probabilities.tolist())) if every_class else {}
        return Prediction(
            image, names[label], float(probability), unfamiliar, rule.doubts(self.sureness), probabilities
        )


def answers(members: Sequence[PrototypeNet], logits: Sequence[Tensor], matches: Sequence[Tensor]) -> list[Answer]:
    """From each member's `logits` (photos, classes) and `matches` (photos,), on the CPU."""
    total = summed_logits(members, logits).double()
    thresholds = [member.record.familiar_above for member in members]
    margins = [match[:, None] - threshold for match, threshold in zip(matches, thresholds) if threshold is not None]
    sureness = (total / len(members)).softmax(1).amax(1).tolist()
    return list(map(Answer, total.softmax(1), sureness, torch.cat([torch.empty(len(total), 0), *margins], 1)))
