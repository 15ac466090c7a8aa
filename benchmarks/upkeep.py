"""What pruning half of a model's prototypes costs, and how well it flags photos of other things.

python -m benchmarks.upkeep RUN CUB20 FLOWERS
"""

import argparse
import tempfile
from pathlib import Path

import torch

import pinet_timm
from benchmarks.report import markdown
from pinet_timm.evaluation.metrics import percent
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.prototypes.scan import Scanner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("run", "data", "strangers"):
        parser.add_argument(name)
    args = parser.parse_args()
    model, data = pinet_timm.load_model(args.run), pinet_timm.load_data(args.data)
    with tempfile.TemporaryDirectory() as work:
        figures = pinet_timm.prune(model, data, Path(work) / "pruned", keep=0.5)
    known, strange = (
        torch.cat(
            [
                familiarity(model, model.scores(z), z)
                for _, z in Scanner.for_data(model, photos, "fp32", whole).features(photos)
            ]
        )
        for photos, whole in ((data.split("test"), False), (pinet_timm.load_data(args.strangers).photos, True))
    )
    figures["auroc"] = percent(known[:, None] > strange)
    if (threshold := model.record.familiar_above) is not None:
        figures |= {"strangers_flagged": percent(strange < threshold), "known_flagged": percent(known < threshold)}
    print(markdown(["figure", "value"], ([name, f"{value:.1f}"] for name, value in figures.items())))


if __name__ == "__main__":
    main()
