"""Makes the release models: trains, evaluates, writes cards and pushes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinet_timm import runtime
from pinet_timm.data.layouts import load_data
from pinet_timm.errors import PinetError, listing
from pinet_timm.hub.push import push, require_token
from pinet_timm.releases import BACKBONES, BENCHMARKS
from pinet_timm.runs import store
from pinet_timm.workflows.evaluate import evaluate
from pinet_timm.workflows.train import train


def release(
    benchmark: str,
    data: Any,
    output: str | Path,
    backbones: Sequence[str] = BACKBONES,
    *,
    cards: str | Path | None = None,
    push_to: str | None = None,
    public: bool = False,
) -> list[Path]:
    """Make one run folder in `output` for each backbone, going on from whatever is there. Returns the folders.

    Names end in the data's number of classes, so a model of a subset cannot pass for one of the whole.

    Args:
        benchmark: "cub" or "cars"; `data` is your copy of it.
        cards: a folder that also gets each model's card.
        push_to: the Hub user or organisation to publish under.
    """
    if benchmark not in BENCHMARKS:
        raise PinetError(f"There is no benchmark {benchmark!r}. Choose from {listing(BENCHMARKS)}.")
    if push_to:
        require_token()
    about, data = BENCHMARKS[benchmark], load_data(data)
    data = replace(data, name=f"{benchmark}{len(data.classes)}")
    crop = "box" if all(photo.box for photo in data.photos) else "none"
    credit = f"These are {len(data.classes)} of the {about.classes} classes of {about.title} ({about.credit})."
    folders = [Path(output) / f"pinet_{backbone}_{data.name}" for backbone in backbones]
    for backbone, folder in zip(backbones, folders):
        model = train(data, backbone, folder, crop=crop, resume=True)
        model.record.data["credit"] = credit
        store.record_results(model, model.record.results or evaluate(model, data), data.name)
        if runtime.processes().is_main_process:
            if cards:
                Path(cards).mkdir(parents=True, exist_ok=True)
                (Path(cards) / f"{folder.name}.md").write_bytes((folder / store.CARD).read_bytes())
            if push_to:
                push(model, f"{push_to}/{folder.name}", public=public)
    return folders
