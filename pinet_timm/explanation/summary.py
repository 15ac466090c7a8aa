"""How a case is told on pages and in figures: which evidence leads, in what words, and with what rounding."""

import math
from itertools import accumulate

from pinet_timm.explanation.evidence import ROWS, Case, Evidence

_LEADING_SHARE, _FEWEST_LEADING, _MOST_LEADING = 0.6, 2, 5


def percent(probability: float) -> str:
    """A probability in words that never claim certainty, such as "87%", "99.8%" or "over 99.9%"."""
    if probability > 0.999:
        return "over 99.9%"
    if probability < 0.001:
        return "under 0.1%"
    return f"{probability:.0%}" if 0.01 <= probability <= 0.99 else f"{probability:.1%}"


def hundredths(case: Case) -> tuple[list[int], int]:
    """The first `ROWS` contributions and the logit, in hundredths. With one remainder, they add up exactly.

    Each is rounded down, and the hundredths that are then missing go to those that lost most.
    """
    exact = [100 * piece.contribution for piece in case.evidence]
    parts = [*exact[:ROWS], sum(exact[ROWS:])] if len(exact) > ROWS else exact
    rounded, total = [math.floor(part) for part in parts], round(100 * case.logit)
    losers = sorted(range(len(parts)), key=lambda index: rounded[index] - parts[index])
    for index in losers[: max(0, total - sum(rounded))]:
        rounded[index] += 1
    return rounded[:ROWS], total


def leading(case: Case) -> list[int]:
    """The places in `case.evidence` of the few largest pieces, for or against, that make up most of it."""
    sums = list(accumulate(abs(piece.contribution) for piece in case.evidence))
    count = 1 + sum(partial < _LEADING_SHARE * sums[-1] for partial in sums)
    places = list(range(min(max(count, _FEWEST_LEADING), _MOST_LEADING, len(sums))))
    in_favour = [place for place, piece in enumerate(case.evidence[:ROWS]) if piece.contribution > 0]
    # An answer is never shown without what speaks for it.
    return [*places[: _MOST_LEADING - 1], in_favour[0]] if in_favour and in_favour[0] not in places else places


def best_and_worst(case: Case) -> list[int]:
    """The places of the piece that helps a losing class most, and of the one that hurts it most or that it lacks."""
    pieces = case.evidence[:ROWS]
    if not pieces:
        return []
    best = max(pieces, key=lambda piece: piece.contribution)
    worst = min(pieces, key=lambda piece: (min(piece.contribution, 0), piece.similarity))
    return list(dict.fromkeys(map(pieces.index, (best, worst))))


def finding(piece: Evidence, won: bool) -> str:
    """What one piece says. A losing class's best match may be a poor one, so it is not said to look alike."""
    prototype = f"“{piece.name}”" if piece.name else f"prototype {piece.prototype}"
    if piece.similarity < 0:
        return f"Lacks {prototype}"
    if piece.weight < 0:
        return f"Some likeness to {prototype}"
    return f"Looks like {prototype}" if won else f"Closest match to {prototype}"
