"""The before-and-after page of a refinement."""

from functools import partial
from typing import Any

from pinet_timm.pages import rendering
from pinet_timm.pages.album import Album
from pinet_timm.pages.pictures import as_seen, spot
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.outcome import STAGE_WORDS, Stages

_SHOWN = 24


def refinement_page(scanner: Scanner, stages: Stages, report: dict[str, Any]) -> str:
    """Shows the changed prototypes that began worst, each on a photo where it was as good as it typically was."""
    model, album, labels = scanner.model, Album(scanner.model.geometry), scanner.labels(stages.photos)
    typical, altered = {}, {*report["changed"], *report["moved"]}
    for label in labels.unique().tolist():
        rows = (labels == label).nonzero()[:, 0]
        for slot, prototype in enumerate(model.head.members[label]):
            if prototype in altered:
                middle = stages.seen[0][1][rows, slot].median(0)
                typical[prototype] = (float(middle.values), prototype, int(rows[middle.indices]), slot)
    examples = []
    for _, prototype, row, slot in sorted(typical.values())[:_SHOWN]:
        photo = stages.photos[row]
        before, after = (
            {
                "reward": float(rewards[row, slot]),
                **spot(model.geometry, model.geometry.peaks(maps[row])[slot], maps[row, slot]),
            }
            for maps, rewards in stages.seen
        )
        about = {"prototype": prototype, "name": model.prototype_names[prototype], "label": photo.label}
        picture = album.add(photo, partial(as_seen, scanner, photo))
        examples.append(about | {"picture": picture, "before": before, "after": after})
    data = report | {"name": model.pretrained_cfg["architecture"], "examples": examples, "pictures": album.pictures}
    # As a list, because the page's JSON has its keys sorted.
    data["stages"] = [{"title": STAGE_WORDS[stage], **figures} for stage, figures in stages.figures.items()]
    return rendering.render("refine", "Repair", data)
