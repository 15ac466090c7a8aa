"""The part of a model card that is generated, from nothing but the model and its record."""

import re
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined, UndefinedError

from pinet_timm.errors import PinetError
from pinet_timm.models.builder import PREFIX
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Record

_METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy_noisy": "Accuracy under noise",
    "on_target": "Evidence on the marked region",
    "on_target_chance": "Evidence on the marked region, by chance",
    "inside": "Evidence that comes from inside its box",
    "outside": "Evidence that comes from outside its box",
    "consistency": "Consistency",
    "stability": "Stability under noise",
    "stability_jpeg": "Stability under JPEG",
    "stability_blur": "Stability under blur",
    "stability_brightness": "Stability under dimming",
    "peak_stability": "Peaks that stay put under noise",
    "on_part": "Peaks on a part",
    "distinct": "Distinct places (a count)",
    "distinctiveness": "Distinctiveness",
    "activation_precision": "Activation precision",
}
# timm's names for licences that the Hub also knows. Any other is "other" there, with its name beside it.
_HUB_LICENCES = {"apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "gpl-3.0", "agpl-3.0", "apple-amlr", "apple-ascl"}
_HUB_LICENCES |= {"cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0", "gemma", "unknown"}


def _plain(value: Any) -> str:
    """Escape a user's name, so that it shows as text and never acts as Markdown or HTML."""
    return re.sub(
        r"[\\`*\[\]<>|&#~$!{}]|(?<!\w)_|_(?!\w)", lambda mark: f"&#{ord(mark[0])};", " ".join(str(value).split())
    )


def generated_card(model: PrototypeNet, record: Record, repo_id: str | None = None) -> tuple[dict[str, Any], str]:
    """The card's metadata and its Markdown.

    Cards of format version 1 do not mark their generated lines, which are recognised by generating them again. So the
    template must keep its wording for a record of that version.
    """
    cfg = model.pretrained_cfg
    name = cfg["architecture"] + (f".{cfg['tag']}" if cfg.get("tag") else "")
    results = {key: round(float(record.results[key]), 1) for key in _METRICS if key in record.results}
    licence = (cfg.get("license") or "unknown").lower()
    hub_id, _, revision = record.tested_on_id.partition("@")
    tested_on: dict[str, Any] = {
        "dataset_type": hub_id or "imagefolder",  # the Hub's usual word for local photos
        "dataset_name": record.tested_on or "Unnamed data",
        "dataset_revision": revision or None,
        "dataset_split": "test",
    }
    metadata = ModelCardData(
        library_name="timm",
        pipeline_tag="image-classification",
        tags=["timm", "image-classification", "pinet", "prototypes", "interpretability"],
        base_model=record.base_model,
        license=licence if licence in _HUB_LICENCES else "other",
        license_name=None if licence in _HUB_LICENCES else re.sub(r"[^a-z0-9.-]+", "-", licence),
        model_name=name if results else None,
        eval_results=[
            EvalResult(
                "image-classification", metric_type=key, metric_value=value, metric_name=_METRICS[key], **tested_on
            )
            for key, value in results.items()
        ]
        or None,
    )
    pages = Environment(
        loader=PackageLoader("pinet_timm.runs"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    pages.filters["plain"] = _plain
    try:
        text = pages.get_template("card.md").render(
            name=name,
            backbone=name.removeprefix(PREFIX),
            model=model,
            record=record,
            licence=licence,
            source=f"hf-hub:{repo_id}" if repo_id else "local-dir:.",
            results={_METRICS[key]: value for key, value in results.items()},
        )
    except UndefinedError as error:
        raise PinetError(f"The record in the model's config.json is damaged ({error}).") from error
    return metadata.to_dict(), text.encode(errors="replace").decode()
