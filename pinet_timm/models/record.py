"""What a model knows about its own training: the `pinet` section of `config.json`."""

from dataclasses import dataclass, field
from typing import Any

from pinet_timm.errors import PinetError

FORMAT_VERSION = 1


@dataclass
class Record:
    """Holds nothing private: no paths, file names or pixels.

    Attributes:
        crop: "box" if the model was trained on box crops, else "none".
        projected: whether every prototype is a real training patch.
        familiar_above: a photo whose best class match is below this is flagged as unfamiliar.
        base_model: Hub id of the weights that training started from.
        data: the data set's name, and its photo counts.
        training: recipe, seed and precision.
        history: what was done to the model after training, in order.
        results: test figures measured on exactly these weights, on the data set `tested_on`.
    """

    format_version: int = FORMAT_VERSION
    crop: str = "none"
    projected: bool = False
    familiar_above: float | None = None
    base_model: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    history: list[str] = field(default_factory=list)
    results: dict[str, float] = field(default_factory=dict)
    tested_on: str = ""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Record":
        section = config.get("pinet", {})
        if section.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise PinetError(
                f"This model has format version {section['format_version']}, and this pinet_timm reads up to "
                f"{FORMAT_VERSION}. Upgrade pinet_timm."
            )
        return cls(**section)
