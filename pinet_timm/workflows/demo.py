"""`pinet demo`: the whole road from photos to explanations, on drawn creatures."""

from pathlib import Path
from typing import Any

from pinet_timm.data.creatures import draw_creatures
from pinet_timm.data.layouts import load_data
from pinet_timm.pages.rendering import check_page_folder
from pinet_timm.runs.store import record_results
from pinet_timm.workflows.evaluate import evaluate
from pinet_timm.workflows.explain import explain_all
from pinet_timm.workflows.train import train


def demo(output: str | Path, model: str = "resnet18.a1_in1k", overwrite: bool = False) -> tuple[dict[str, Any], Path]:
    """Write `creatures/`, `model/` and `report/index.html` to `output`. Returns the test figures and the page."""
    output = Path(output)
    check_page_folder(output, overwrite, "creatures", "model", "report")
    data = load_data(draw_creatures(output / "creatures"))
    trained = train(data, model, output / "model", overwrite=overwrite)
    figures = evaluate(trained, data, quick=True)
    record_results(trained, figures, data.name)
    return figures, explain_all(trained, data.split("test"), output / "report", overwrite=overwrite)
