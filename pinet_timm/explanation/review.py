"""The one rule for which predictions a person should look at."""

from pinet_timm.explanation.evidence import ExplanationData

SURE_ABOVE = 0.7
DOUBTFUL_MEANS = f"the answer's probability is under {SURE_ABOVE:.0%}"


def review_reasons(explanation: ExplanationData) -> list[str]:
    """Why a person should look: "unfamiliar", "doubtful", both or neither."""
    reasons = {"unfamiliar": explanation.unfamiliar, "doubtful": explanation.probability < SURE_ABOVE}
    return [reason for reason, holds in reasons.items() if holds]
