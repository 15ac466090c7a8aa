"""`pinet demo`: the whole road from photos to explanations, on drawn creatures."""

from pathlib import Path
from typing import Any

from pinet_timm.data.creatures import draw_creatures
from pinet_timm.data.layouts import load_data
from pinet_timm.pages.report_files import PAGE, REPORT
from pinet_timm.runs.folder import RUN
from pinet_timm.runs.saving import record_results
from pinet_timm.workflows.evaluate import evaluate
from pinet_timm.workflows.explain import explain_all
from pinet_timm.workflows.train import train
from pinet_timm.writer import Kind, writing_folder


def _recognise(folder: Path) -> dict[str, bool]:
    """The model and report of a demo that has no manifest. Its creatures are drawn the same each time."""
    parts = {"model": RUN, "report": REPORT}
    found = {f"{part}/{name}": ok for part, kind in parts.items() for name, ok in kind.recognise(folder / part).items()}
    return found | {"creatures/classes.txt": False} if found else {}


_DEMO = Kind(
    "demo", ("model/config.json", "model/model.safetensors", f"report/{PAGE}", "creatures/classes.txt"), _recognise
)


def demo(output: str | Path, model: str = "resnet18.a1_in1k", overwrite: bool = False) -> tuple[dict[str, Any], Path]:
    """Write `creatures/`, `model/` and `report/index.html` to `output`. Returns the test figures and the page."""
    with writing_folder(output, _DEMO, overwrite) as folder:
        data = load_data(draw_creatures(folder.stage / "creatures"))
        trained = train(data, model, folder.stage / "model", data_name=data.name)
        figures = evaluate(trained, data, quick=True)
        record_results(trained, figures, data.name)
        explain_all(trained, data.split("test"), folder.stage / "report")
        folder.commit()
    return figures, folder.path / "report" / PAGE
