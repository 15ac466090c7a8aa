"""A prediction, and the one rule for which predictions a person should look at."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pinet_timm.data.tables import as_text
from pinet_timm.explanation.evidence import ExplanationData
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.confidence import MAX_ERROR, sure_above
from pinet_timm.prototypes.familiarity import calibration_caveat

logger = logging.getLogger(__name__)


@dataclass
class Prediction:
    """The answer for one photo.

    Attributes:
        unfamiliar: None if the model has no threshold; in an ensemble, it holds if most members say so.
        doubtful: whether the answer is too unsure for the error rate that was asked for.
        probabilities: of every class, in the model's order, if they were asked for.
    """

    image: str
    label: str
    probability: float
    unfamiliar: bool | None
    doubtful: bool = False
    probabilities: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def reasons(self) -> list[str]:
        """Why a person should look: "unfamiliar", "doubtful", both or neither."""
        return [reason for reason in ("unfamiliar", "doubtful") if getattr(self, reason)]

    @property
    def needs_review(self) -> bool:
        return bool(self.reasons)

    def cells(self) -> dict[str, str]:
        """Its row of a CSV file, by column."""
        return {
            "image": as_text(self.image),
            "label": as_text(self.label),
            "probability": f"{self.probability:.4f}",
            "unfamiliar": "" if self.unfamiliar is None else str(self.unfamiliar).lower(),
            "needs_review": str(self.needs_review).lower(),
        }


def class_cells(probabilities: Mapping[str, float]) -> dict[str, str]:
    """The further cells of a row, one for each class."""
    return {f"probability_{name}": f"{value:.6g}" for name, value in probabilities.items()}


@dataclass(frozen=True)
class ReviewRule:
    """An answer is doubtful if its probability is under `sure_above`.

    Attributes:
        max_error: the share of wrong answers that is tolerated among those that pass.
        caveats: why the models cannot promise that, if they cannot.
    """

    max_error: float
    sure_above: float
    caveats: tuple[str, ...]

    @classmethod
    def of(cls, models: Sequence[PrototypeNet], max_error: float = MAX_ERROR) -> ReviewRule:
        """The rule of one model, or the strictest of an ensemble's."""
        records = [model.record for model in models]
        caveats = dict.fromkeys(filter(None, map(calibration_caveat, records)))
        return cls(max_error, max(sure_above(record.calibration, max_error) for record in records), tuple(caveats))

    def warn(self) -> None:
        for caveat in self.caveats:
            logger.warning(caveat)

    def doubts(self, probability: float) -> bool:
        return probability < self.sure_above

    def applied_to(self, found: ExplanationData) -> Prediction:
        return Prediction(found.image, found.label, found.probability, found.unfamiliar, self.doubts(found.probability))

    @property
    def doubtful_means(self) -> str:
        digits = 3 if self.sure_above < 0.999 else 6
        return f"the answer's probability is under {100 * self.sure_above:.{digits}g}%"
