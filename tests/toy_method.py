"""A whole method from outside the package: Gaussian similarity, and neighbouring classes that share a prototype."""

from dataclasses import dataclass

import torch

from pinet_timm import Head, Method, Recipe, register_method, setting


class GaussianHead(Head):
    title = "a Gaussian"
    default_neck = "fused"

    def __init__(self, members, *args, **kwargs):
        members = [sorted({*own, members[label - 1][-1]}) if label else own for label, own in enumerate(members)]
        super().__init__(members, *args, **kwargs)

    def measure(self, z, bank):
        distance = self.distance(z, bank)
        return 4 * torch.exp(-distance), -distance


class Gaussian(Method):
    def start(self, scanner, photos, seed):
        super().start(scanner, photos, seed)
        scanner.model.head.prototypes.weight.data.normal_(0, 0.05)

    def losses(self, batch):
        return super().losses(batch) | {"quiet": batch.maps.mean()}


@dataclass(frozen=True, kw_only=True)
class GaussianRecipe(Recipe):
    quiet: float = setting(0.1, "weight of the loss that keeps maps low")

    def method(self):
        return Gaussian(self)


def register():
    register_method("gaussian", GaussianRecipe, {"gaussian": {"lr_prototypes": 0.01}}, GaussianHead)
