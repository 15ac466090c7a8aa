"""Cases and their evidence in the form that `scripts/evidence.js` draws."""

from typing import Any

from pinet_timm.explanation import summary
from pinet_timm.explanation.evidence import NOISE_TRIALS, Case, Evidence, ExplanationData
from pinet_timm.pages.album import Album
from pinet_timm.pages.pictures import numbered_boxes, spot


class Cases:
    """Turns cases into page data, and stores what is known of each prototype once.

    With `leading_only`, a case keeps just the rows that are shown first, so that a page has room for more photos.
    """

    def __init__(self, album: Album, leading_only: bool = False) -> None:
        self.album, self.leading_only = album, leading_only
        self.prototypes: dict[str, dict[str, Any]] = {}

    def add_photo(self, explanation: ExplanationData, owner: str = "") -> dict[str, Any]:
        """The `picture` and both `cases`. On a page of several models, `owner` tells their prototypes apart."""
        picture = self.album.add(object(), lambda: explanation.picture)
        self.album.pictures[picture]["original"] = explanation.region[2] - explanation.region[0]
        cases = [self.add(explanation, case, owner) for case in (explanation, explanation.runner_up) if case]
        return {"picture": picture, "cases": cases}

    def add(self, explanation: ExplanationData, case: Case, owner: str = "") -> dict[str, Any]:
        """One case of `explanation`. Its `points` are whole hundredths, and `lead` lists the rows to show first."""
        won = case is explanation
        points, total = summary.hundredths(case)
        lead = summary.leading(case) if won else summary.best_and_worst(case)
        kept = lead if self.leading_only else list(range(len(points)))
        rows = {at: self._row(explanation, case.evidence[at], won, owner) | {"points": points[at]} for at in kept}
        sizes = [abs(piece.contribution) for piece in case.evidence]
        return {
            "label": case.label,
            "probability": case.probability,
            "percent": summary.percent(case.probability),
            "points": total,
            "rows": list(rows.values()),
            "count": len(case.evidence),
            "lead": [kept.index(place) for place in lead],
            "lead_share": round(sum(sizes[place] for place in lead) / (sum(sizes) or 1), 3),
            "outlines": numbered_boxes([case.evidence[place] for place in lead], [rows[place] for place in lead]),
        }

    def shared(self) -> dict[str, Any]:
        """What a page's data must hold beside its cases."""
        geometry = self.album.geometry
        noise = {"trials": NOISE_TRIALS, "within": round(100 * geometry.stays_within / geometry.frame)}
        return {"prototypes": self.prototypes, "noise": noise, "pictures": self.album.pictures}

    def _row(self, explanation: ExplanationData, piece: Evidence, won: bool, owner: str) -> dict[str, Any]:
        geometry, index = self.album.geometry, piece.prototype
        if (key := f"{owner}{index}") not in self.prototypes:
            source = self.album.source(explanation.patches, index, owner)
            self.prototypes[key] = {
                "classes": piece.classes,
                "name": piece.name,
                "usual": piece.usual,
                "source": source,
            }
        return {
            "prototype": index,
            "key": key,
            "finding": summary.finding(piece, won),
            **{name: round(getattr(piece, name), 4) for name in ("similarity", "weight")},
            "stability": piece.stability,
            **spot(geometry, geometry.in_frame(piece.peak, explanation.region), explanation.maps[index]),
        }
