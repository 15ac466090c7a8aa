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
from pinet_timm.runs.card_notes import is_card, is_unedited
from pinet_timm.runs.folder import CARD
from pinet_timm.runs.saving import record_results
from pinet_timm.workflows.evaluate import evaluate
from pinet_timm.workflows.train import train
from pinet_timm.writer import keep_aside, writing_file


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
        model = train(data, backbone, folder, crop=crop, resume=True, data_name=data.name)
        model.record = model.record.with_facts(data=model.record.data | {"name": data.name, "credit": credit})
        record_results(model, model.record.results or evaluate(model, data), data.name)
        if runtime.processes().is_main_process:
            if cards:
                _copy_card(folder / CARD, Path(cards) / f"{folder.name}.md")
            if push_to:
                push(model, f"{push_to}/{folder.name}", public=public)
    return folders


def _copy_card(card: Path, copy: Path) -> None:
    with writing_file(copy, is_card) as draft:
        draft.write_bytes(card.read_bytes())
        if copy.exists() and copy.read_bytes() != card.read_bytes() and not is_unedited(copy):
            keep_aside(copy)
