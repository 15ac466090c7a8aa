"""A model card, made from nothing but the model's own record."""

import re
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.registry import PREFIX

_METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy_noisy": "Accuracy under noise",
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
    """Users' names as text, never as Markdown or HTML."""
    return re.sub(
        r"[\\`*\[\]<>|&#~$!{}]|(?<!\w)_|_(?!\w)", lambda mark: f"&#{ord(mark[0])};", " ".join(str(value).split())
    )


def model_card(model: PrototypeNet, repo_id: str | None = None) -> str:
    cfg, record = model.pretrained_cfg, model.record
    name = cfg["architecture"] + (f".{cfg['tag']}" if cfg.get("tag") else "")
    data_name = record.tested_on
    results = {key: round(float(record.results[key]), 1) for key in _METRICS if key in record.results}
    licence = (cfg.get("license") or "unknown").lower()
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
                "image-classification",
                data_name,
                data_name,
                key,
                value,
                metric_name=_METRICS[key],
                dataset_split="test",
            )
            for key, value in results.items()
        ]
        or None,
    )
    pages = Environment(
        loader=PackageLoader("pinet_timm.runs"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    pages.filters["plain"] = _plain
    return pages.get_template("card.md").render(
        metadata=metadata.to_yaml(),
        name=name,
        backbone=name.removeprefix(PREFIX),
        model=model,
        record=record,
        licence=licence,
        source=f"hf-hub:{repo_id}" if repo_id else "local-dir:.",
        results={_METRICS[key]: value for key, value in results.items()},
    )
