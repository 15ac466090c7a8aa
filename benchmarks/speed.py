"""Times each feature against a baseline in the same run, and prints the ratios. Needs a quiet machine.

    python -m benchmarks.speed CUB20

CUB20 is the first 20 classes of CUB-200-2011, in its own layout.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor

import pinet_timm
from benchmarks import plain
from benchmarks.report import command, hardware, markdown, race, seconds
from pinet_timm import runtime
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Data, Photo
from pinet_timm.prototypes.projection import project
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.training.loop import Loop

CNN, VIT = "resnet34.tv_in1k", "vit_small_patch16_224"
Rows = Iterator[tuple[str, str, str, str, str]]


def faster(what: str, ours: float, baseline: float, target: str = "") -> tuple[str, str, str, str, str]:
    return (
        what,
        f"{ours:.3g} s",
        f"{baseline:.5g} s" if baseline > 999 else f"{baseline:.3g} s",
        f"{baseline / ours:.1f}x faster",
        target,
    )


def slower(what: str, ours: float, limit: float, target: str = "") -> tuple[str, str, str, str, str]:
    return what, f"{ours:.3g} s", f"{limit:.3g} s", f"{ours / limit:.2f}x its time", target


class TimedLoader(Loader):
    waited = 0.0

    def batches(self, groups: Any) -> Iterator[Tensor]:
        stream, got = super().batches(groups), list[Tensor]()
        for _ in groups:
            self.waited += seconds(lambda: got.append(next(stream)))
            yield got.pop()


@dataclass
class Suite:
    """`run` is trained by the first row that needs it. Models of 200 classes have untrained heads."""

    root: Path
    data: Data
    work: Path
    run: Path

    def wide(self, backbone: str = CNN) -> Any:
        model = timm.create_model(f"pinet_{backbone}", pretrained=True, num_classes=200)
        model.pretrained_cfg["label_names"] = self.data.classes + [str(n) for n in range(len(self.data.classes), 200)]
        return runtime.place(model).eval()

    def trained(self) -> Path:
        if not self.run.exists():
            pinet_timm.train(self.data, CNN, self.run, crop="box")
        return self.run

    def train(self) -> Rows:
        step = partial(plain.PlainNet(CNN, 20).step, torch.randn(16, 3, 224, 224), torch.arange(16))
        warm, joint = race(5, partial(step, warm=True), step)
        ours = command("train", self.root, "--model", CNN, "--crop", "box", "--output", self.run, "--overwrite")[0]
        published = len(self.data.split("train")) / 16 * (150 * warm + 210 * joint)
        yield faster("`pinet train`, 20 classes, against 360 passes", ours, published, "40x")

    def step(self) -> Rows:
        photos, recipe = self.data.split("train")[:128], pinet_timm.get_recipe(epochs=1, project=False, balance=False)
        for backbone in (CNN, VIT):
            scanner = Scanner(self.wide(backbone), loader := TimedLoader((224, 224), True), "auto")
            step = partial(plain.PlainNet(backbone, 200).step, torch.randn(16, 3, 224, 224), torch.arange(16))
            loop = Loop(scanner, photos, recipe, 0)

            def epoch(loop: Loop = loop) -> None:
                loop.state.step, loop.state.anchors = 0, torch.zeros(len(photos), 10, 2)
                loop.run()

            rounds = 2 if backbone == CNN else 1
            ours, baseline = race(rounds, epoch, lambda step=step: [step() for _ in range(8)])  # type: ignore[misc]
            yield faster(f"training step, {backbone}", ours / 8, baseline / 8, "2x" if backbone == CNN else "")
            if backbone == CNN:
                scanner.loader = loader = TimedLoader((224, 224), True, cache_mb=0)
                total = seconds(epoch)
                share = f"{100 * loader.waited / total:.1f}%"
                yield "waiting for data, none cached", f"{loader.waited:.3g} s", f"{total:.3g} s", share, "5%"

    @torch.no_grad()
    def inference(self) -> Rows:
        for backbone in (CNN, VIT):
            model, bare = self.wide(backbone), runtime.place(timm.create_model(backbone, pretrained=True)).eval()
            for size in (1, 64):
                x = torch.randn(size, 3, 224, 224).to(model.device, memory_format=torch.channels_last)
                with runtime.autocast("auto", model.device):
                    ours, limit = race(40 if size == 1 else 3, partial(model, x), partial(bare, x))
                yield slower(f"inference, batch {size}, {backbone}", ours, limit, "1.15x" if backbone == CNN else "")

    def predict(self) -> Rows:
        """On a trained model, since photos that it is unsure of are run again in float32."""
        model, baseline = pinet_timm.load_model(self.trained()), plain.PlainNet(CNN, 20)
        for name, count, size in (("crops", 515, None), ("12-megapixel photos", 48, (4000, 3000))):
            (folder := self.work / name).mkdir()
            tests = self.data.split("test")
            for number, photo in enumerate(tests[:: max(1, len(tests) // count)][:count]):
                image = Image.open(str(photo.source)).convert("RGB").crop(photo.box)
                (image.resize(size) if size else image).save(folder / f"{number}.jpg", quality=90)
            photos = [Photo(file.name, file) for file in folder.iterdir()]
            theirs = seconds(partial(plain.predict, baseline, photos))
            ours = seconds(partial(pinet_timm.predict, model, folder, already_cropped=True))
            yield faster(f"`predict`, {len(photos)} {name}, 20 classes", ours, theirs, "2x")
            if not size:
                for what, path in (("those", folder), ("one photo", photos[0].source)):
                    whole = command("predict", self.run, path, "--already-cropped")[0]
                    yield f"`pinet predict` on {what}, start-up included", f"{whole:.3g} s", "", "", ""

    def explain(self) -> Rows:
        photos, model = self.data.split("test")[::10][:50], pinet_timm.load_model(self.trained())
        each = seconds(partial(pinet_timm.explain_all, model, photos, self.work / "page")) / len(photos)
        yield "`explain_all`, a photo of 50, 20 classes", f"{each:.3g} s", "", "", "0.25 s"

    def evaluate(self) -> Rows:
        data, model = Data("part", self.data.split("test")[::3]), self.wide()
        model.record = model.record.with_facts(crop="box")
        baseline = seconds(partial(plain.evaluate, plain.PlainNet(CNN, 200), data.photos))
        for precision in ("fp32", "auto"):
            ours = seconds(partial(pinet_timm.evaluate, model, data, quick=True, precision=precision))
            yield faster(f"`evaluate --quick`, {len(data.photos)} photos, {precision}", ours, baseline, "4x")

    def search(self) -> Rows:
        photos = self.data.split("train")
        scanner = Scanner.for_data(pinet_timm.load_model(self.trained()), photos, "auto")
        list(scanner.batches(photos))
        one_pass = seconds(lambda: [None for _ in scanner.features(photos)])
        scanner = replace(scanner, precision=runtime.resolve_precision("auto", scanner.model.device))
        yield slower("projection, 20 classes", seconds(partial(project, scanner, photos)), one_pass, "1.2x")
        ours = seconds(partial(pinet_timm.get_recipe().method().start, scanner, photos, 0))
        yield slower("landmark search, 20 classes", ours, one_pass, "2x")

    def help(self) -> Rows:
        yield "`pinet --help`", f"{race(5, partial(command, '--help'))[0]:.2g} s", "", "", "0.3 s"


def main() -> None:
    names = ["train", "step", "inference", "predict", "explain", "evaluate", "search", "help"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--run", type=Path, help="where to keep the trained model, for a later --only")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print(hardware(), end="\n\n")
    print(markdown(["what", "ours", "baseline", "ratio", "target"], []), end="")
    with tempfile.TemporaryDirectory() as work:
        suite = Suite(args.data, pinet_timm.load_data(args.data), Path(work), args.run or Path(work) / "run")
        for name in args.only:
            for row in getattr(suite, name)():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
