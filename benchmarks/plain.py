"""The baseline for `evaluate`: each step in plain float32 PyTorch, as research code does it."""

from collections.abc import Iterator, Sequence

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import normalize, to_tensor

from pinet_timm import runtime
from pinet_timm.data.annotations import parts_in_frame
from pinet_timm.data.photos import Photo


class PlainNet(nn.Module):
    """EvalProtoPNet's model: the last stage, 64 sigmoid channels, and 10 unit prototypes a class."""

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__()
        self.backbone = timm.create_model(backbone, features_only=True, out_indices=[-1])
        self.neck = nn.Conv2d(self.backbone.feature_info.channels()[-1], 64, 1)
        self.prototypes = nn.Parameter(torch.rand(classes * 10, 64, 1, 1))
        self.aggregation = nn.Parameter(torch.zeros(classes, 10))
        self.device = runtime.processes().device
        self.to(self.device)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and maps (batch, classes, 10, h, w)."""
        z = self.neck(self.backbone(x.to(self.device))[0]).sigmoid()
        maps = F.conv2d(z, F.normalize(self.prototypes, dim=1)).unflatten(1, (-1, 10))
        return (maps.amax((3, 4)) * 10 * self.aggregation.softmax(1)).sum(2), maps


def batches(photos: Sequence[Photo], crop: bool) -> Iterator[tuple[Sequence[Photo], Tensor]]:
    def load(photo: Photo) -> Tensor:
        image = Image.open(str(photo.source)).convert("RGB")
        image = image.crop(photo.box) if crop else image
        return normalize(to_tensor(image.resize((224, 224))), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    for start in range(0, len(photos), 16):
        yield photos[start : start + 16], torch.stack([load(photo) for photo in photos[start : start + 16]])


@torch.no_grad()
def predict(model: PlainNet, photos: Sequence[Photo], crop: bool = False) -> list[int]:
    return [label for _, x in batches(photos, crop) for label in model.eval()(x)[0].argmax(1).tolist()]


@torch.no_grad()
def part_hits(model: PlainNet, photos: Sequence[Photo], noise: float) -> list[list[bool]]:
    """One pass, then one map at a time: upsample, find the peak, and see which parts are near."""
    hits = []
    for group, x in batches(photos, crop=True):
        maps = model.eval()(x + (noise * torch.randn_like(x)).clamp(-0.25, 0.25) if noise else x)[1].cpu()
        for photo, own in zip(group, maps[:, 0]):
            x0, y0, x1, y1 = map(int, photo.box or ())
            parts = parts_in_frame(photo, (x0, y0, x1, y1), 224).tolist()
            for single in own:
                row, column = divmod(int(F.interpolate(single[None, None], 224, mode="bicubic").argmax()), 224)
                hits.append([seen > 0 and abs(px - column) <= 36 and abs(py - row) <= 36 for px, py, seen in parts])
    return hits


def evaluate(model: PlainNet, photos: Sequence[Photo]) -> None:
    """The passes of three scripts: one for accuracy, one for consistency, and two for stability."""
    predict(model, photos, crop=True)
    for noise in (0, 0, 0.2):
        part_hits(model, photos, noise)
