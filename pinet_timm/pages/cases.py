"""Cases and their evidence in the form that `scripts/evidence.js` draws."""

from typing import Any

from pinet_timm.explanation import summary
from pinet_timm.explanation.evidence import NOISE_TRIALS, Case, Evidence, ExplanationData
from pinet_timm.pages.album import Album
from pinet_timm.pages.pictures import numbered_boxes, spot


class Cases:
    """Turns cases into page data, and stores what is known of each prototype once."""

    def __init__(self, album: Album) -> None:
        self.album = album
        self.prototypes: dict[int, dict[str, Any]] = {}

    def add(self, explanation: ExplanationData, case: Case) -> dict[str, Any]:
        """One case of `explanation`. Its `points` are whole hundredths, and `lead` lists the rows to show first."""
        won = case is explanation
        points, total = summary.hundredths(case)
        rows = [self._row(explanation, piece, won) | {"points": n} for piece, n in zip(case.evidence, points)]
        lead = summary.leading(case) if won else summary.best_and_worst(case)
        sizes = [abs(piece.contribution) for piece in case.evidence]
        return {
            "label": case.label,
            "probability": case.probability,
            "percent": summary.percent(case.probability),
            "points": total,
            "rows": rows,
            "count": len(case.evidence),
            "lead": lead,
            "lead_share": round(sum(sizes[place] for place in lead) / (sum(sizes) or 1), 3),
            "outlines": numbered_boxes([case.evidence[place] for place in lead], [rows[place] for place in lead]),
        }

    def shared(self) -> dict[str, Any]:
        """What a page's data must hold beside its cases."""
        geometry = self.album.geometry
        noise = {"trials": NOISE_TRIALS, "within": round(100 * geometry.stays_within / geometry.frame)}
        return {"prototypes": self.prototypes, "noise": noise, "pictures": self.album.pictures}

    def _row(self, explanation: ExplanationData, piece: Evidence, won: bool) -> dict[str, Any]:
        geometry, index = self.album.geometry, piece.prototype
        if index not in self.prototypes:
            source = self.album.source(explanation.patches, index)
            self.prototypes[index] = {
                "classes": piece.classes,
                "name": piece.name,
                "usual": piece.usual,
                "source": source,
            }
        return {
            "prototype": index,
            "finding": summary.finding(piece, won),
            **{name: round(getattr(piece, name), 4) for name in ("similarity", "weight", "stability")},
            **spot(geometry, geometry.in_frame(piece.peak, explanation.region), explanation.maps[index]),
        }
