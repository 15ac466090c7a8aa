"""A timm backbone, a neck and a prototype head, as one timm model."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from timm.layers import to_2tuple
from timm.models import group_parameters
from torch import Tensor, nn

from pinet_timm.errors import PinetError, listing
from pinet_timm.geometry import Geometry
from pinet_timm.models import backbone as backbones
from pinet_timm.models.denoiser import Denoiser
from pinet_timm.models.guidance import batch_statistics, empty_input, guided
from pinet_timm.models.heads import HEADS, head_class
from pinet_timm.models.heads.base import Members
from pinet_timm.models.necks import NECKS
from pinet_timm.models.record import Record, RecordedModule
from pinet_timm.models.timm_private import feature_take_indices

_FUSED_CHANNELS = 256
_FINE_REACH = 43  # boxes of 15% of the photo, within which the locality loss keeps the evidence


def no_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """Keeps necks and heads in their own precision, because in bf16 neighbouring cells tie and peaks jump."""
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return nullcontext()
    return torch.autocast(x.device.type, enabled=False)


def _with_zero_gradients(x: Tensor, parameters: Iterable[Tensor]) -> Tensor:
    """`x`, changed so that its backward pass gives `parameters` zeros. DDP stops if a parameter gets no gradient."""
    return x + 0 * sum(parameter[(0,) * parameter.ndim] for parameter in parameters)


def _in_class_order(counts: Iterable[int]) -> Members:
    return [list(range(start, stop)) for start, stop in pairwise(accumulate(counts, initial=0))]


def _members_of(num_classes: int, per_class: int | Sequence[int]) -> Members:
    counts = [per_class] * num_classes if isinstance(per_class, int) else list(per_class)
    if len(counts) != num_classes or min(counts, default=1) < 1:
        raise PinetError(f"prototypes_per_class must be a positive count, or one for each of {num_classes} classes.")
    return _in_class_order(counts)


class PrototypeNet(RecordedModule):
    """A part-prototype classifier. Make one with `timm.create_model("pinet_<name>")`.

    Args:
        backbone: from `create_backbone`.
        head: the name of a registered head.
        neck: "fine", the coarser "fused", or the published "sigmoid" or "twin". By default the head's own.
        prototypes_per_class: one count for all classes, or one for each.
        members: in place of that, the indices of each class's prototypes, where classes share some.
        prototype_dim: channels of z; by default the head's published number, or 256 with the first two necks.
        levels: the backbone's feature levels that the neck reads.
        guidance: whether `imagine` is guided; off for the paper's ablation.
        denoiser: whether a fitted linear filter comes before the backbone; by default with the fused neck.
        prototype_names: what people have called each prototype; "" for one with no name.
        forbidden_looks: how many looks no prototype may take on. `forbidden` holds them.
    """

    pretrained_cfg: dict[str, Any]
    backbone_args: dict[str, Any]
    feature_info: list[dict[str, Any]]
    head: Any
    prototype_names: list[str]
    forbidden: Tensor | None

    def __init__(
        self,
        backbone: Any,
        num_classes: int,
        in_chans: int,
        img_size: int | Sequence[int],
        head: str = "pinet",
        neck: str | None = None,
        prototypes_per_class: int | Sequence[int] = 10,
        members: Members | None = None,
        prototype_dim: int | None = None,
        levels: Sequence[int] | None = None,
        guidance: bool = True,
        denoiser: bool | None = None,
        global_pool: str = "max",
        prototype_names: Sequence[str] = (),
        forbidden_looks: int = 0,
        **factory: Any,
    ) -> None:
        super().__init__()
        if head not in HEADS or neck not in (None, *NECKS):
            raise PinetError(f"head is one of {listing(HEADS)} and neck one of {listing(NECKS)}, not {head}, {neck}.")
        kind = HEADS[head]
        neck = neck or kind.default_neck
        fused = NECKS[neck].unit_length
        stride = getattr(NECKS[neck], "finest_stride", 0)
        self.head_kind, self.neck_kind, self.guidance = head, neck, guidance
        self.in_chans, self.img_size = in_chans, tuple(to_2tuple(img_size))
        self.num_features = self.head_hidden_size = prototype_dim or (_FUSED_CHANNELS if fused else kind.neck_channels)
        self.feature_info = [level | {"module": f"backbone.{level['module']}"} for level in backbones.levels(backbone)]
        last = [len(self.feature_info) - 1]
        self.levels = list(levels or (backbones.landmark_levels(backbone, stride) if fused else last))
        self.quirk = backbones.quirk_of(backbone.pretrained_cfg["architecture"])
        self.uses_uncertain = False
        self.record = Record()

        filtered = neck == "fused" if denoiser is None else denoiser
        self.denoiser: Any = Denoiser(in_chans, **factory) if filtered else None
        self.backbone = backbone
        read = [self.feature_info[level] for level in self.levels]
        widths = [level.get("num_chs_norm", level["num_chs"]) for level in read]
        self.neck: Any = NECKS[neck](widths, self.num_features, kind.neck_layers, **factory)
        self.prototypes_per_class = prototypes_per_class
        if members is None or len(members) != num_classes:
            members = _members_of(num_classes, prototypes_per_class)
        self._new_head(members, global_pool)
        if prototype_names:
            if len(prototype_names) != len(self.prototype_names) or {*map(type, prototype_names)} != {str}:
                raise PinetError("prototype_names must be one text for each prototype.")
            self.prototype_names = list(prototype_names)
        # Each row is a vector like a prototype, and then the similarity from which a place counts as that look.
        looks = torch.zeros(forbidden_looks, self.num_features + 1, **factory)
        self.register_buffer("forbidden", looks if forbidden_looks else None)

    def _new_head(self, members: Members, global_pool: str) -> None:
        if global_pool not in ("max", ""):
            raise PinetError(f"A prototype's score is its peak, so global_pool is 'max' or '', not {global_pool!r}.")
        self.num_classes, self.global_pool, self.head = len(members), global_pool, nn.Identity()
        if counts := [len(own) for own in members]:
            self.prototypes_per_class = counts if len(set(counts)) > 1 else counts[0]
            like = next(self.neck.parameters())
            self.head = head_class(self.head_kind, self.neck_kind)(
                members, self.num_features, self.neck.unit_length, device=like.device, dtype=like.dtype
            )
        self.head.train(self.training)
        self.prototype_names = [""] * (len(self.head.classes) if counts else 0)

    def model_args(self) -> dict[str, Any]:
        """The arguments that rebuild this model, defaults spelt out so that a saved one outlives a change to them."""
        edits = {
            "prototype_names": list(self.prototype_names) if any(self.prototype_names) else None,
            "forbidden_looks": None if self.forbidden is None else len(self.forbidden),
        }
        return (
            {name: value for name, value in edits.items() if value}
            | {
                "img_size": list(self.img_size),
                "head": self.head_kind,
                "neck": self.neck_kind,
                "prototypes_per_class": self.prototypes_per_class,
                "prototype_dim": self.num_features,
                "levels": self.levels,
                "guidance": self.guidance,
                "denoiser": self.denoiser is not None,
            }
            | ({"members": self.head.members} if self._has_own_members() else {})
        )

    def _has_own_members(self) -> bool:
        return bool(self.num_classes) and self.head.members != _in_class_order(map(len, self.head.members))

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.img_size, reach=_FINE_REACH) if self.neck_kind == "fine" else Geometry(self.img_size)

    @property
    def prototype_classes(self) -> Tensor:
        """(prototypes,), the class of each one's training patch. `head.membership` has every class that uses it."""
        return self.head.classes

    @property
    def most_prototypes(self) -> int:
        """The number of prototypes in the class that has the most."""
        counts = self.prototypes_per_class
        return counts if isinstance(counts, int) else max(counts)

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
            maps[-1] = _with_zero_gradients(maps[-1], self.backbone.parameters())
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
        if enable and not self.head.has_uncertain_bank:
            raise PinetError("Only PINet's head has uncertain prototypes.")
        self.uses_uncertain = enable

    def bank(self) -> Tensor:
        """The prototypes in use, (prototypes, channels)."""
        return self.head.bank(self.uses_uncertain)

    def compare(self, z: Tensor, prototypes: Tensor | None = None) -> Tensor:
        """Similarity maps of z with every prototype, or with those at the indices `prototypes` ([batch,] n)."""
        with no_autocast(z):
            return self.head.similarity(z, self.bank() if prototypes is None else self.bank()[prototypes])

    def scores(self, z: Tensor) -> Tensor:
        """(batch, prototypes): what each prototype brings to the logits, before its weight."""
        return self.head.scores(self.compare(z))

    def similarity_maps(self, x: Tensor) -> Tensor:
        """(batch, prototypes, h, w)."""
        return self.compare(self.forward_features(x))

    def forward_head(self, z: Tensor, pre_logits: bool = False) -> Tensor:
        """Logits; with `pre_logits` or no classes, z pooled, which does not depend on the prototypes."""
        if pre_logits or not self.num_classes:
            return z.amax((2, 3)) if self.global_pool else z
        # A logit needs a peak's height and not its place, so cosines may follow autocast here.
        maps = self.head.similarity(z, self.bank()) if self.head.bounded else self.compare(z)
        with no_autocast(z):
            if not self.global_pool:
                return self.head(maps.permute(0, 2, 3, 1).to(z) - self.head.usual_levels()).permute(0, 3, 1, 2)
            logits = self.head(self.head.scores(maps).to(z))
        if self.training and self.head.has_uncertain_bank:
            logits = _with_zero_gradients(logits, self.head.uncertain.parameters())  # for a loop with no empty pass
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool | None = None,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> Any:
        """z and the backbone's own intermediate maps, from one pass.

        By default the maps are as the neck reads them, with the backbone's final norm. In any other form, z needs a
        pass of its own.
        """
        norm = self.quirk.norm if norm is None else norm
        if not intermediates_only and (norm, output_fmt) == (self.quirk.norm, "NCHW"):
            taken = feature_take_indices(len(self.feature_info), indices)[0]
            maps = self.backbone_maps(x, [*taken, *self.levels])
            return self.fuse(maps[len(taken) :]), maps[: len(taken)]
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
        members = _members_of(num_classes, self.most_prototypes)
        self._new_head(members, self.global_pool if global_pool is None else global_pool)
        self.pretrained_cfg.pop("label_names", None)
        self.record = Record()

    def keep_prototypes(self, kept: Tensor) -> None:
        """Drop all prototypes but those at the rising indices `kept`."""
        old, new_index = self.head, {index: place for place, index in enumerate(kept.tolist())}
        members = [[new_index[i] for i in own if i in new_index] for own in old.members]
        self.copy_prototypes(kept, members)

    def copy_prototypes(self, origins: Tensor, members: Members) -> None:
        """A new head whose prototypes, with their weights and names, are copies of those at the indices `origins`."""
        names = [self.prototype_names[index] for index in origins.tolist()]
        self.replace_head(members, self.head.subset(origins) | {"classes": self.head.classes[origins]})
        self.prototype_names = names

    def replace_head(self, members: Members, state: dict[str, Tensor]) -> None:
        """A head of the same kind for the same classes, with new tensors. `state` is all or part of its state dict."""
        self._new_head(members, self.global_pool)
        self.head.load_state_dict(self.head.state_dict() | state)

    def fit_head_to(self, state: dict[str, Tensor]) -> None:
        """Make the head ready to load the model's state dict `state`, from a run that may have changed `members`."""
        members = [[index for index in own if index >= 0] for own in state["head.slots"].tolist()]
        if members != self.head.members:
            self.replace_head(members, {})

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
