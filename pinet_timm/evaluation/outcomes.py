"""What was answered for each test photo, by one model, an ensemble or the models of several folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pinet_timm.data.photos import Photo
from pinet_timm.explanation.review import Prediction


@dataclass
class Outcomes:
    """Each array has one row a photo.

    Attributes:
        probabilities: (photos, classes).
        labels: the place of the true class in `classes`.
        families: photos that share a number are one case, such as a patient's scans or a photo and its copy.
        on_target: (photos, 2), the share of the evidence that is on the mask, and that by chance; NaN if not counted.
    """

    classes: list[str]
    photos: list[Photo]
    predictions: list[Prediction]
    probabilities: np.ndarray
    labels: np.ndarray
    families: np.ndarray
    on_target: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Outcomes]) -> Outcomes:
        """The outcomes of several folds, which share their classes and their numbering of families."""
        arrays = ("probabilities", "labels", "families", "on_target")
        return cls(
            parts[0].classes,
            [photo for part in parts for photo in part.photos],
            [prediction for part in parts for prediction in part.predictions],
            *(np.concatenate([getattr(part, name) for part in parts]) for name in arrays),
        )

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @cached_property
    def sureness(self) -> np.ndarray:
        """The probability of each answer."""
        return self.probabilities.max(1)

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.labels

    @property
    def needs_review(self) -> np.ndarray:
        return np.array([one.needs_review for one in self.predictions])
