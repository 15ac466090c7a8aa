"""The atlas: every prototype with its source, its nearest photos and its faults."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from pinet_timm.data.augment import NOISE_SIGMA, with_noise
from pinet_timm.data.photos import Photo
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.models.guidance import highest_peak, self_similarity
from pinet_timm.pages import rendering
from pinet_timm.pages.album import Album
from pinet_timm.pages.pictures import as_seen, spot
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.survey import Survey
from pinet_timm.refinement import edits
from pinet_timm.runs.patches import Patches, fingerprint

_NEAREST = 3


@torch.no_grad()
def atlas_page(
    scanner: Scanner, record: SplitRecord | None, photos: Sequence[Photo], held_out: Sequence[Photo], names: bool
) -> str:
    """The page for the model of `scanner`, surveyed on `photos`. `record` tells which of them it was trained on."""
    model, patches = scanner.model, Patches.of(scanner.model)
    survey, count = Survey.of(scanner, photos), len(model.prototype_classes)
    twins, strays = survey.twins(), survey.strays()
    album = Album(model.geometry, min(len(photos), (_NEAREST + 1) * count) + 2 * model.num_classes)
    shown = patches if names or patches is None else patches.anonymous()

    prototypes: list[dict[str, Any]] = [
        {
            "index": index,
            "name": model.prototype_names[index],
            "weights": [],
            "twin": twins.get(index),
            "stray": index in strays,
            "source": album.source(shown, index),
            "nearest": _nearest(scanner, survey, photos, index, patches, album, names),
        }
        for index in range(count)
    ]
    classes, samples = [], {}
    for label, (new, known) in enumerate(zip(scanner.by_class(held_out), scanner.by_class(photos))):
        weights = model.head.class_weights(slice(label, label + 1))[0].tolist()
        for index in model.head.members[label]:
            prototypes[index]["weights"].append((label, weights[index]))
        classes.append({"label": model.label_names[label], "photos": len(known)})
        if new or known:
            samples[label] = (new or known)[0]
    _add_comparisons(scanner, samples, classes, prototypes, album)

    data = {
        "model": rendering.about_model(model, patches is not None),
        "photos": {
            "surveyed": len(photos),
            "trained_on": len(record.among(photos, record.train)) if record else None,
            "training_set": len(set(record.train)) if record else None,
        },
        "edits": {
            "key": fingerprint(model),
            "format_version": edits.FORMAT_VERSION,
            "longest_name": edits.LONGEST_NAME,
        },
        "classes": classes,
        "prototypes": prototypes,
        "pictures": album.pictures,
    }
    return rendering.render("atlas", "Prototypes", data)


def _nearest(
    scanner: Scanner,
    survey: Survey,
    photos: Sequence[Photo],
    prototype: int,
    patches: Patches | None,
    album: Album,
    names: bool,
) -> list[dict[str, Any]]:
    source = patches.sources[prototype].name if patches else None
    best = survey.scores[:, prototype].topk(min(_NEAREST + 1, len(photos))).indices.tolist()
    return [
        {
            "picture": album.add(photos[index], partial(as_seen, scanner, photos[index])),
            "label": photos[index].label,
            "name": photos[index].name if names else "",
            "similarity": float(survey.scores[index, prototype]),
            **spot(album.geometry, survey.centres[int(survey.cells[index, prototype])].long()),
        }
        for index in [index for index in best if photos[index].name != source][:_NEAREST]
    ]


def _add_comparisons(
    scanner: Scanner,
    samples: dict[int, Photo],
    classes: list[dict[str, Any]],
    prototypes: list[dict[str, Any]],
    album: Album,
) -> None:
    """On the one photo in `samples` of each class: clean beside noisy, and z beside z-hat."""
    model, geometry, labels = scanner.model, album.geometry, iter(samples)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(-1, 1, 1) for key in ("mean", "std"))
    for group, pixels in scanner.batches(list(samples.values())):
        x = scanner.inputs(pixels)
        noisy = with_noise(x, group, NOISE_SIGMA, 0)
        z, z_noisy = scanner.encode(x), scanner.encode(noisy)
        z_hat = model.imagine(x) if model.head.has_uncertain_bank else None
        for row, (photo, label) in enumerate(zip(group, labels)):
            one, own = slice(row, row + 1), model.head.members[label]
            noisy_pixels = ((noisy[row].cpu() * std + mean) * 255).clamp(0, 255).byte().expand(3, -1, -1)
            pictures = {
                "clean": album.add(photo, partial(as_seen, scanner, photo)),
                "noisy": album.add((photo, "noisy"), partial(as_seen, scanner, photo, noisy_pixels), 90),
            }
            maps = {"clean": model.compare(z[one]), "noisy": model.compare(z_noisy[one])}
            for view, every in maps.items():
                scores, shown = model.head.scores(every)[0, own].tolist(), every[0, own]
                for index, score, single, point in zip(own, scores, shown, geometry.peaks(shown)):
                    marks = {"picture": pictures[view], "similarity": score, **spot(geometry, point, single)}
                    prototypes[index].setdefault(view, marks)
            if z_hat is not None:
                r = highest_peak(maps["clean"][:, own])
                rows = [self_similarity(features[one], r).view(z.shape[2:]) for features in (z, z_hat)]
                classes[label]["imagined"] = [
                    {"picture": pictures["clean"], **spot(geometry, geometry.peaks(rows[0][None])[0], one_row)}
                    for one_row in rows
                ]
