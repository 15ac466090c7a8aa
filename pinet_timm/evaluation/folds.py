"""Deals photos into folds for cross-validation."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pinet_timm.data.photos import Photo
from pinet_timm.data.splits import MIN_CLASS_PHOTOS
from pinet_timm.errors import PinetError, listing


def deal(photos: Sequence[Photo], families: Sequence[int], folds: int, seed: int) -> list[int]:
    """Each photo's fold, from 0. Families stay whole, and each class is spread as evenly as they allow."""
    from sklearn.model_selection import StratifiedGroupKFold

    labels, cases = [photo.label for photo in photos], max(families) + 1
    most = min(cases, max(Counter(labels).values()))
    if folds > most:
        raise PinetError(f"These {len(photos)} photos are {cases} separate cases, and fill {most} folds at most.")
    # Before version 1.8, scikit-learn's own shuffling upsets the balance.
    groups = np.random.default_rng(seed).permutation(cases)[list(families)]
    dealt = np.empty(len(photos), int)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class with fewer photos than folds
        for fold, (_, tested) in enumerate(StratifiedGroupKFold(folds).split(labels, labels, groups)):
            dealt[tested] = fold
    for fold in range(folds):
        left = Counter(label for label, _ in {(p.label, p.digest) for p, own in zip(photos, dealt) if own != fold})
        if small := sorted({label for label in labels if left[label] < MIN_CLASS_PHOTOS}):
            raise PinetError(
                f"A fold would leave fewer than {MIN_CLASS_PHOTOS} photos to train on for {listing(small)}, as groups "
                "and copies stay together. Add photos or groups, remove those classes, or use more folds."
            )
        if fold not in dealt:
            raise PinetError(f"The groups do not fill {folds} folds. Use fewer.")
    return dealt.tolist()
