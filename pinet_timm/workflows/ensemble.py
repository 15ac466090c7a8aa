"""Several models with the same labels, whose logits are summed."""

from collections.abc import Sequence

from torch import Tensor

from pinet_timm.errors import PinetError, listing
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
