"""The atlas: every prototype with its source, its nearest photos and its faults."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from pinet_timm.data.augment import NOISE_SIGMA, with_noise
from pinet_timm.data.decoding import to_image
from pinet_timm.data.photos import Photo
from pinet_timm.explanation.previews import preview
from pinet_timm.models.guidance import highest_peak, self_similarity
from pinet_timm.pages import rendering
from pinet_timm.pages.pictures import spot
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.survey import Survey
from pinet_timm.runs.patches import Patches

_NEAREST = 3
_THUMBNAIL = 176


@torch.no_grad()
def atlas_page(scanner: Scanner, patches: Patches | None, photos: Sequence[Photo], held_out: Sequence[Photo]) -> str:
    """The page for the model of `scanner`, which was trained on `photos`."""
    model = scanner.model
    survey = Survey.of(scanner, photos)
    twins, strays = survey.twins(), survey.strays()
    album = rendering.Album(model.geometry, patches)

    classes = []
    groups = zip(model.label_names, scanner.by_class(held_out), scanner.by_class(photos))
    for label, (name, new, known) in enumerate(groups):
        own = torch.tensor(model.head.members[label])
        weights = model.head.class_weights(slice(label, label + 1))[0]
        prototypes = [
            {
                "index": index,
                "weight": float(weights[index]),
                "twin": twins.get(index),
                "stray": index in strays,
                "source": album.source(index),
                "nearest": _nearest(scanner, survey, photos, index, album),
            }
            for index in own.tolist()
        ]
        classes.append({"label": name, "prototypes": prototypes, "own": own, "photo": (new or known or photos)[0]})
    _add_comparisons(scanner, classes, album)
    about = rendering.about_model(model, album.patches)
    return rendering.render("atlas", "Prototypes", {"model": about, "classes": classes, "pictures": album.pictures})


def thumbnail(scanner: Scanner, photo: Photo, pixels: Tensor | None = None) -> Image.Image:
    x0, y0, x1, y1 = scanner.loader.region(photo)
    image = to_image(scanner.loader.pixels(photo) if pixels is None else pixels)
    return preview(scanner.model.geometry.from_input(image, (x1 - x0) / (y1 - y0)), _THUMBNAIL)


def _nearest(
    scanner: Scanner, survey: Survey, photos: Sequence[Photo], prototype: int, album: rendering.Album
) -> list[dict[str, Any]]:
    source = album.patches.sources[prototype].name if album.patches else None
    best = survey.scores[:, prototype].topk(min(_NEAREST + 1, len(photos))).indices.tolist()
    return [
        {
            "picture": album.add(photos[index], partial(thumbnail, scanner, photos[index]), 75),
            "label": photos[index].label,
            "similarity": float(survey.scores[index, prototype]),
            **spot(album.geometry, survey.centres[int(survey.cells[index, prototype])].long()),
        }
        for index in best
        if photos[index].name != source
    ][:_NEAREST]


def _add_comparisons(scanner: Scanner, classes: list[dict[str, Any]], album: rendering.Album) -> None:
    """On one photo of each class, held out if possible: clean beside noisy, and z beside z-hat."""
    model, geometry, kinds = scanner.model, album.geometry, iter(classes)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(-1, 1, 1) for key in ("mean", "std"))
    for group, pixels in scanner.batches([kind.pop("photo") for kind in classes]):
        x = scanner.inputs(pixels)
        noisy = with_noise(x, group, NOISE_SIGMA, 0)
        z, z_noisy = scanner.encode(x), scanner.encode(noisy)
        z_hat = model.imagine(x) if model.head.has_uncertain_bank else None
        for row, (photo, kind) in enumerate(zip(group, kinds)):
            one, own = slice(row, row + 1), kind.pop("own")
            noisy_pixels = ((noisy[row].cpu() * std + mean) * 255).clamp(0, 255).byte().expand(3, -1, -1)
            kind["sample"] = album.add(photo, partial(thumbnail, scanner, photo))
            kind["noisy"] = album.add((photo, "noisy"), partial(thumbnail, scanner, photo, noisy_pixels), 90)
            maps = {"clean": model.compare(z[one]), "noisy": model.compare(z_noisy[one])}
            for view, every in maps.items():
                scores, shown = model.head.scores(every)[0, own].tolist(), every[0, own]
                for prototype, score, single, point in zip(kind["prototypes"], scores, shown, geometry.peaks(shown)):
                    prototype[view] = {"similarity": score, **spot(geometry, point, single)}
            if z_hat is not None:
                r = highest_peak(maps["clean"][:, own])
                rows = [self_similarity(features[one], r).view(z.shape[2:]) for features in (z, z_hat)]
                kind["imagined"] = {
                    name: spot(geometry, geometry.peaks(rows[0][None])[0], one_row)
                    for name, one_row in zip(("real", "empty"), rows)
                }
