"""A prediction and everything that it is made of."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from pinet_timm.data.augment import NOISE_SIGMA, with_noise
from pinet_timm.data.decoding import View
from pinet_timm.data.inputs import OnError, readable_batches
from pinet_timm.data.photos import Photo
from pinet_timm.explanation.previews import preview
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.patches import Patches

NOISE_TRIALS = 5
ROWS = 10  # shown for a class; any further evidence is one remainder
MOST_PIXELS = 25_000_000  # of the picture that an explanation keeps
_SMALL_PICTURE = 2_000_000


@dataclass
class Evidence:
    """One prototype's share of a logit.

    Attributes:
        of_class: the class that the prototype belongs to; if it has several, the one being argued for, or its first.
        classes: every class that it belongs to.
        similarity: how far its best match in the photo exceeds `usual`, the level that other classes reach.
        box, peak: in the upright original's pixels.
        stability: the share of the noisy copies in which the peak stays put; None if there were none.
        name: what a person has called the prototype, if anything.
    """

    prototype: int
    of_class: str
    similarity: float
    weight: float
    contribution: float
    box: list[int]
    peak: list[float]
    stability: float | None
    usual: float
    classes: list[str]
    name: str | None = None


@dataclass
class Case:
    """The evidence for one class, largest contribution first. The contributions sum to `logit`."""

    label: str
    logit: float
    probability: float
    evidence: list[Evidence]


@dataclass
class ExplanationData(Case):
    """The case for the predicted class, and for the runner-up.

    Attributes:
        match: how like the known photos it is. The photo is `unfamiliar` if this is under the model's threshold.
        region: the part of the original that the model saw, which `picture` shows.
        maps: (h, w) similarity maps of the first `ROWS` prototypes of each case.
    """

    image: str
    runner_up: Case | None
    match: float
    unfamiliar: bool | None
    region: list[int]
    picture: Image.Image = field(repr=False)
    maps: dict[int, Tensor] = field(repr=False)
    model: PrototypeNet = field(repr=False)
    patches: Patches | None = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        case = Case(self.label, self.logit, self.probability, self.evidence)
        return {
            "image": self.image,
            **asdict(case),
            "match": self.match,
            "unfamiliar": self.unfamiliar,
            "region": self.region,
            "runner_up": asdict(self.runner_up) if self.runner_up else None,
        }


def explanations(
    model: PrototypeNet,
    photos: Sequence[Photo],
    already_cropped: bool = False,
    on_error: OnError = None,
    source_names: bool = True,
    pixels: int = MOST_PIXELS,
    argue_for: Mapping[Photo, Sequence[int]] | None = None,
    quick: bool = False,
) -> Iterator[ExplanationData]:
    """Explain each readable photo. Its `picture` has the original's resolution, up to `pixels` pixels.

    `argue_for` gives the classes whose cases a photo gets in place of the two best, such as its true class.
    With `quick` there are no noisy copies, and the backbone runs in the precision that `predict` starts with.
    """
    scanner = Scanner.for_data(model, photos, "auto" if quick and model.head.bounded else "fp32", already_cropped)
    patches = Patches.of(model)
    if patches and not source_names:
        patches = patches.anonymous()

    def load(photo: Photo) -> tuple[View, Tensor]:
        view = sharp = scanner.loader.view(photo)
        (x0, y0, x1, y1), (width, height) = view.region, view.image.size
        if 1.5 * width * height < min(pixels, (x1 - x0) * (y1 - y0)):  # a JPEG that was reduced for the model
            sharp = scanner.loader.view(photo, math.isqrt(pixels) // 2)
        return replace(view, image=preview(sharp.image, pixels)), view.pixels(model.img_size)

    # The noisy copies multiply a batch, and each photo may keep a large picture.
    size = scanner.batch_size if quick and pixels <= _SMALL_PICTURE else 4
    for batch in readable_batches(photos, load, size, on_error):
        group, x = [photo for photo, _ in batch], scanner.inputs(torch.stack([inputs for _, (_, inputs) in batch]))
        z, noisy = scanner.encode(x), [None] * len(x) if quick else _noisy_features(scanner, group, x).unbind(1)
        for index, (photo, (view, _)) in enumerate(batch):
            yield _explanation(model, patches, photo, view, z[index], noisy[index], (argue_for or {}).get(photo, ()))


def _noisy_features(scanner: Scanner, photos: list[Photo], x: Tensor) -> Tensor:
    """(trials, photos, channels, h, w): z of noisy copies, which need not be exact."""
    noisy = torch.cat([with_noise(x, photos, NOISE_SIGMA, trial) for trial in range(NOISE_TRIALS)])
    return replace(scanner, precision="auto").encode(noisy).unflatten(0, (NOISE_TRIALS, -1))


@torch.no_grad()
def _explanation(
    model: PrototypeNet,
    patches: Patches | None,
    photo: Photo,
    view: View,
    z: Tensor,
    noisy: Tensor | None,
    asked: Sequence[int],
) -> ExplanationData:
    names, classes = model.label_names, dict(enumerate(model.prototype_classes.tolist()))
    geometry, maps = model.geometry, model.compare(z[None])[0]
    scores = model.head.scores(maps[None])[0]
    match = float(familiarity(model, scores[None], z[None]))
    logits = model.head(scores)
    best = logits.topk(min(2, len(logits))).indices
    ranked = best.new_tensor(list(dict.fromkeys([*asked, *best.tolist()]))[:2])
    weights = model.head.class_weights(ranked)
    used = (weights != 0).any(0).nonzero()[:, 0]
    points = geometry.peaks(maps[used]).cpu()
    steady: list[Any] = [None] * len(used)
    if noisy is not None:
        steady = geometry.stays_put(points, geometry.peaks(model.compare(noisy, used)).cpu()).double().mean(0).tolist()

    corners = geometry.in_original(geometry.boxes(points).view(-1, 2, 2), view.region)
    corners = corners.clamp(min=0).minimum(torch.tensor(view.size)).round().long().flatten(1)
    centres = geometry.in_original(points + 0.5, view.region)

    usual, users = model.head.usual_levels().tolist(), defaultdict(list)
    for name, own in zip(names, model.head.members):
        for index in own:
            users[index].append(name)
    places = {
        index: (box, peak, stability, usual[index], users[index], model.prototype_names[index] or None)
        for index, box, peak, stability in zip(used.tolist(), corners.tolist(), centres.tolist(), steady)
    }

    def case(label: int, row: list[float]) -> Case:
        owners = classes | dict.fromkeys(model.head.members[label], label)
        evidence = [
            Evidence(index, names[owners[index]], score, row[index], score * row[index], *places[index])
            for index, score in zip(places, scores[used].tolist())
            if row[index]
        ]
        evidence.sort(key=lambda piece: -abs(piece.contribution))
        return Case(names[label], float(logits[label]), float(logits.softmax(0)[label]), evidence)

    cases = [case(label, row) for label, row in zip(ranked.tolist(), weights.tolist())]
    threshold = model.record.familiar_above
    return ExplanationData(
        **vars(cases[0]),
        image=photo.name,
        runner_up=cases[1] if len(cases) > 1 else None,
        match=match,
        unfamiliar=None if threshold is None else match < threshold,
        region=list(view.region),
        picture=view.image,
        maps={piece.prototype: maps[piece.prototype].cpu().clone() for one in cases for piece in one.evidence[:ROWS]},
        model=model,
        patches=patches,
    )
