"""A timm backbone, a neck and a prototype head, as one timm model."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from timm.layers import to_2tuple
from timm.models import group_parameters
from torch import Tensor, nn

from pinet_timm.errors import PinetError
from pinet_timm.models import backbone as backbones
from pinet_timm.models.denoiser import Denoiser
from pinet_timm.models.guidance import batch_statistics, empty_input, guided
from pinet_timm.models.heads import PINetHead, ProtoPNetHead
from pinet_timm.models.necks import FusedNeck, SigmoidNeck
from pinet_timm.models.record import Record, RecordedModule
from pinet_timm.models.timm_private import feature_take_indices

# The mean cosines of two classes differ by a few tenths; this makes that a decisive logit.
COSINE_SCALE = 20.0


def no_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """Necks and heads keep their own precision: in bf16, neighbouring cells tie and peaks jump."""
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return nullcontext()
    return torch.autocast(x.device.type, enabled=False)


def _reaching(x: Tensor, parameters: Iterable[Tensor]) -> Tensor:
    """`x`, made to give `parameters` a gradient of zero: DDP stops if any gets none."""
    return x + 0 * sum(parameter[(0,) * parameter.ndim] for parameter in parameters)


class PrototypeNet(RecordedModule):
    """A part-prototype classifier. Make one with `timm.create_model("pinet_<name>")`.

    Args:
        backbone: from `create_backbone`.
        head: "pinet" or "protopnet".
        neck: "fused", which the landmark start needs, or "sigmoid", the published layers. By default the first
            for PINet's head and the second for ProtoPNet's.
        prototypes_per_class: one count for all classes, or one for each.
        prototype_dim: channels of z; by default 256 (fused), 64 (PINet's sigmoid) or 128 (ProtoPNet's).
        levels: the backbone's feature levels that the neck reads.
        guidance: whether `imagine` is guided; off for the paper's ablation.
        denoiser: whether a fitted linear filter comes before the backbone; by default with the fused neck.
    """

    pretrained_cfg: dict[str, Any]
    backbone_args: dict[str, Any]
    feature_info: list[dict[str, Any]]
    head: Any

    def __init__(
        self,
        backbone: Any,
        num_classes: int,
        in_chans: int,
        img_size: int | Sequence[int],
        head: str = "pinet",
        neck: str | None = None,
        prototypes_per_class: int | Sequence[int] = 10,
        prototype_dim: int | None = None,
        levels: Sequence[int] | None = None,
        guidance: bool = True,
        denoiser: bool | None = None,
        global_pool: str = "max",
        **factory: Any,
    ) -> None:
        super().__init__()
        neck = neck or ("fused" if head == "pinet" else "sigmoid")
        if head not in ("pinet", "protopnet") or neck not in ("fused", "sigmoid"):
            raise PinetError(f"head must be 'pinet' or 'protopnet' and neck 'fused' or 'sigmoid', not {head}, {neck}.")
        fused = neck == "fused"
        self.head_kind, self.neck_kind, self.guidance = head, neck, guidance
        self.in_chans, self.img_size = in_chans, tuple(to_2tuple(img_size))
        self.num_features = self.head_hidden_size = prototype_dim or (256 if fused else 64 if head == "pinet" else 128)
        self.feature_info = [level | {"module": f"backbone.{level['module']}"} for level in backbones.levels(backbone)]
        self.levels = list(levels or (backbones.landmark_levels(backbone) if fused else [len(self.feature_info) - 1]))
        self.quirk = backbones.quirk_of(backbone.pretrained_cfg["architecture"])
        self.uses_uncertain = False
        self.record = Record()

        self.denoiser: Any = Denoiser(in_chans, **factory) if (fused if denoiser is None else denoiser) else None
        self.backbone = backbone
        read = [self.feature_info[level] for level in self.levels]
        widths = [level.get("num_chs_norm", level["num_chs"]) for level in read]
        self.neck: Any = (
            FusedNeck(widths, self.num_features, **factory)
            if fused
            else SigmoidNeck(widths[-1], self.num_features, 1 if head == "pinet" else 2, **factory)
        )
        self._new_head(num_classes, prototypes_per_class, global_pool)

    def _new_head(self, num_classes: int, per_class: int | Sequence[int], global_pool: str) -> None:
        counts = [per_class] * num_classes if isinstance(per_class, int) else list(per_class)
        if len(counts) != num_classes or min(counts, default=1) < 1:
            raise PinetError(
                f"prototypes_per_class must be a positive count, or one for each of {num_classes} classes."
            )
        if global_pool not in ("max", ""):
            raise PinetError(f"A prototype's score is its peak, so global_pool is 'max' or '', not {global_pool!r}.")
        self.num_classes, self.global_pool = num_classes, global_pool
        self.prototypes_per_class = max(counts) if len(set(counts)) == 1 else counts or per_class
        like = next(self.neck.parameters())
        factory = {"device": like.device, "dtype": like.dtype}
        if not num_classes:
            self.head = nn.Identity()
        elif self.head_kind == "protopnet":
            self.head = ProtoPNetHead(counts, self.num_features, **factory)
        else:
            # Published SA weights sum to the number of prototypes in a class.
            scale = COSINE_SCALE if self.neck_kind == "fused" else 10.0
            self.head = PINetHead(counts, self.num_features, scale, **factory)
        self.head.train(self.training)

    def model_args(self) -> dict[str, Any]:
        """The arguments that rebuild this model, defaults spelt out so that a saved one outlives a change to them."""
        return {
            "img_size": list(self.img_size),
            "head": self.head_kind,
            "neck": self.neck_kind,
            "prototypes_per_class": self.prototypes_per_class,
            "prototype_dim": self.num_features,
            "levels": self.levels,
            "guidance": self.guidance,
            "denoiser": self.denoiser is not None,
        }

    @property
    def prototype_classes(self) -> Tensor:
        """(prototypes,), the class of each."""
        return self.head.classes

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def label_names(self) -> list[str]:
        return list(self.pretrained_cfg.get("label_names") or map(str, range(self.num_classes)))

    def backbone_maps(self, x: Tensor, levels: Sequence[int]) -> list[Tensor]:
        """The backbone's feature maps at `levels`, in that order, each (batch, channels, h, w)."""
        return self._raw_maps(x if self.denoiser is None else self.denoiser(x), levels)

    def _raw_maps(self, x: Tensor, levels: Sequence[int]) -> list[Tensor]:
        rising = sorted(set(levels))
        maps = self.backbone.forward_intermediates(
            x, indices=rising, norm=self.quirk.norm, output_fmt="NCHW", intermediates_only=True
        )
        if self.training and self.quirk.dead_ends:
            maps[-1] = _reaching(maps[-1], self.backbone.parameters())
        return [maps[rising.index(level)] for level in levels]

    def fuse(self, maps: Sequence[Tensor]) -> Tensor:
        """z, from the backbone's maps at `self.levels`."""
        dtype = next(self.neck.parameters()).dtype
        with no_autocast(maps[0]):
            return self.neck([level.to(dtype) for level in maps])

    def forward_features(self, x: Tensor) -> Tensor:
        """The map z, (batch, channels, h, w)."""
        return self.fuse(self.backbone_maps(x, self.levels))

    @torch.no_grad()
    def imagine(self, x: Tensor) -> Tensor:
        """z-hat: the map of an empty input guided by `x`, in the shape of z. It has no gradient."""
        layers = [self.backbone.get_submodule(name) for name in backbones.first_layers(self.backbone)]
        mean, std = self.pretrained_cfg["mean"], self.pretrained_cfg["std"]
        black = -sum(mean) / sum(std) or 1.0  # where black is zero, white has to do
        encode = partial(self.backbone_maps, levels=self.levels)
        with batch_statistics(self.backbone), guided(encode, x, layers) if self.guidance else nullcontext():
            return self.fuse(self._raw_maps(empty_input(x, layers[0], black), self.levels))

    def use_uncertain_prototypes(self, enable: bool = True) -> None:
        """Compare real images with the uncertain prototypes, as in the paper's Table 3."""
        if enable and self.head_kind != "pinet":
            raise PinetError("Only PINet's head has uncertain prototypes.")
        self.uses_uncertain = enable

    def bank(self) -> Tensor:
        """The prototypes in use, (prototypes, channels)."""
        return self.head.bank(uncertain=True) if self.uses_uncertain else self.head.bank()

    def compare(self, z: Tensor, prototypes: Tensor | None = None) -> Tensor:
        """Similarity maps of z with every prototype, or with those at the indices `prototypes` ([batch,] n)."""
        with no_autocast(z):
            return self.head.similarity(z, self.bank() if prototypes is None else self.bank()[prototypes])

    def similarity_maps(self, x: Tensor) -> Tensor:
        """(batch, prototypes, h, w)."""
        return self.compare(self.forward_features(x))

    def forward_head(self, z: Tensor, pre_logits: bool = False) -> Tensor:
        """Logits; with `pre_logits` or no classes, z pooled, which does not depend on the prototypes."""
        if pre_logits or not self.num_classes:
            return z.amax((2, 3)) if self.global_pool else z
        # A logit needs a peak's height and not its place, so cosines may follow autocast here.
        cosines = (self.head_kind, self.neck_kind) == ("pinet", "fused")
        maps = self.head.similarity(z, self.bank()) if cosines else self.compare(z)
        with no_autocast(z):
            if not self.global_pool:
                return self.head(maps.permute(0, 2, 3, 1).to(z)).permute(0, 3, 1, 2)
            logits = self.head(maps.amax((2, 3)).to(z))
        if self.training and self.head_kind == "pinet":
            logits = _reaching(logits, self.head.uncertain.parameters())  # for a loop with no empty pass
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> Any:
        """z and the backbone's own intermediate maps."""
        filtered = x if self.denoiser is None else self.denoiser(x)
        maps = self.backbone.forward_intermediates(
            filtered, indices=indices, norm=norm, stop_early=stop_early, output_fmt=output_fmt, intermediates_only=True
        )
        return maps if intermediates_only else (self.forward_features(x), maps)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        taken, last = feature_take_indices(len(self.feature_info), indices)
        self.backbone.prune_intermediate_layers(taken, prune_norm=prune_norm, prune_head=True)
        if prune_head or last < max(self.levels):
            self.reset_classifier(0)
        if prune_norm or last < max(self.levels):
            self.neck = nn.Identity()
        return taken

    def get_classifier(self) -> nn.Module:
        return self.head

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """A new head, with no labels and none of the old one's history."""
        per_class = self.prototypes_per_class
        per_class = per_class if isinstance(per_class, int) else max(per_class)
        self._new_head(num_classes, per_class, self.global_pool if global_pool is None else global_pool)
        self.pretrained_cfg.pop("label_names", None)
        self.record = Record()

    def keep_prototypes(self, kept: Tensor) -> None:
        """Drop all prototypes but those at the rising indices `kept`."""
        old = self.head
        counts = torch.bincount(old.classes[kept], minlength=self.num_classes).tolist()
        self._new_head(self.num_classes, counts, self.global_pool)
        old.copy_subset_to(self.head, kept)

    def no_weight_decay(self) -> set[str]:
        own = {f"head.{name}" for name, _ in self.head.named_parameters()}
        exempt: Callable[[], set[str]] = getattr(self.backbone, "no_weight_decay", set)
        present = dict(self.backbone.named_parameters())
        return own | {f"backbone.{name}" for name in exempt() if name in present or "*" in name}

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        """The backbone's own layer groups, then the neck and head as the last."""
        groups = group_parameters(self.backbone, self.backbone.group_matcher(coarse=coarse), reverse=True)
        last = max(groups.values()) + 1
        return lambda name: groups.get(name.removeprefix("backbone."), last) if name.startswith("backbone.") else last

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        try:
            self.backbone.set_grad_checkpointing(enable)
        except (AssertionError, NotImplementedError) as error:
            raise PinetError("timm has no gradient checkpointing for this backbone.") from error
