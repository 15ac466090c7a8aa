"""What held-out photos say about a model's probabilities: their scale, and how high one must be to be trusted."""

import math
from collections.abc import Mapping

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.errors import PinetError

MAX_ERROR = 0.05
_ERROR_LEVELS = (0.001, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
# Before any photo is seen, the logarithm of the right scale is thought to be about this near that of the trained one.
_PRIOR_SPREAD = 0.5


def fit_logit_scale(logits: Tensor, labels: Tensor, shares: Tensor) -> float:
    """The most probable factor for `logits` (photos, classes), where each photo counts by its `shares` (photos,).

    This is temperature scaling with a prior. Without one, a few photos that are all correct would ask for infinity.
    """
    from scipy.optimize import minimize_scalar

    def surprise(log_scale: float) -> float:
        losses = F.cross_entropy(logits.double() * math.exp(log_scale), labels, reduction="none")
        return float((losses * shares).sum()) + (log_scale / _PRIOR_SPREAD) ** 2 / 2

    return math.exp(minimize_scalar(surprise, bounds=(-8, 8), method="bounded").x)


def lowest_safe_probability(probabilities: np.ndarray, wrong: np.ndarray, shares: np.ndarray, limit: float) -> float:
    """The lowest probability from which on at most a share `limit` of answers are wrong, by held-out photos.

    Calibration alone vouches for `1 - limit`. Errors among the surer photos raise that. It is lowered only as far as
    the probabilities themselves allow, and the errors that were counted with one more added.
    """
    vouched = 1 - limit
    for cut in np.unique([vouched, *probabilities, *np.nextafter(probabilities[wrong], 2)]):
        passing = shares * (probabilities >= cut)
        errors, count = passing @ wrong, passing.sum()
        if cut < vouched:
            if errors + 1 <= limit * (count + 1) and passing @ (1 - probabilities) <= limit * count:
                break
        elif errors <= limit * count:
            break
    return float(cut)


def safe_probabilities(logits: Tensor, labels: Tensor, shares: Tensor) -> dict[str, float]:
    """`lowest_safe_probability` for a range of limits, as a model's record keeps it."""
    best = logits.double().softmax(1).max(1)
    answers = best.values.numpy(), (best.indices != labels).numpy(), shares.numpy()
    # Rounded up, so that a wrong answer at the very edge stays out.
    return {
        f"{limit:g}": math.ceil(1e6 * lowest_safe_probability(*answers, limit) - 1e-9) / 1e6 for limit in _ERROR_LEVELS
    }


def sure_above(calibration: Mapping[str, dict[str, float]], max_error: float) -> float:
    """The probability that an answer needs, by a record's `calibration`. With none, it is taken at its word."""
    if not 0 < max_error < 1:
        raise PinetError(f"max_error is a share above 0 and under 1, such as 0.05, not {max_error}.")
    known = {float(limit): cut for limit, cut in calibration.get("sure_above", {}).items() if float(limit) <= max_error}
    return known[max(known)] if known else 1 - max_error
