"""Times each feature against what people would use instead, in the same run. Needs a quiet machine.

    pip install grad-cam
    python -m benchmarks.speed CUB20 --backbone resnet34.tv_in1k

Any data set will do, but the row for `evaluate` needs part labels, as CUB has.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

import pinet_timm
from benchmarks import plain
from benchmarks.finetune import baseline
from benchmarks.report import command, hardware, markdown, race, seconds
from pinet_timm import runtime
from pinet_timm.data.loader import Loader, chunks, normalise
from pinet_timm.data.photos import Data, Photo
from pinet_timm.explanation.evidence import explanations
from pinet_timm.prototypes.projection import project
from pinet_timm.prototypes.scan import Scanner

_PASSES = (3, 5, 10, 20)
Row = tuple[str, str, str, str, str]


def faster(what: str, ours: float, theirs: float, target: str = "") -> Row:
    return what, f"{ours:.4g} s", f"{theirs:.4g} s", f"{theirs / ours:.1f}x as fast", target


def slower(what: str, ours: float, limit: float, target: str = "") -> Row:
    return what, f"{ours:.4g} s", f"{limit:.4g} s", f"{ours / limit:.2f}x its time", target


@dataclass
class Suite:
    """Each method yields rows of the table. `run` is a trained model of `data`, which is made if it is missing."""

    data: Data
    backbone: str
    run: Path
    count: int

    @property
    def crop(self) -> str:
        return "box" if all(photo.box for photo in self.data.photos) else "none"

    @cached_property
    def model(self) -> Any:
        if not self.run.exists():
            pinet_timm.train(self.data, self.backbone, self.run, crop=self.crop)
        return pinet_timm.load_model(self.run)

    @property
    def photos(self) -> list[Photo]:
        photos = self.data.split("test") or self.data.photos
        return photos[:: max(1, len(photos) // self.count)][: self.count]

    def _bare(self) -> Any:
        return runtime.place(timm.create_model(self.backbone, pretrained=True)).eval()

    def _inputs(self, model: Any) -> Iterator[Tensor]:
        """The photos as the product decodes them."""
        for pixels in Loader((224, 224), self.crop == "box", 0).batches(chunks(self.photos, 16)):
            yield normalise(pixels.to(runtime.processes().device), model.pretrained_cfg)

    def train(self) -> Iterator[Row]:
        """A row for each length of the plain fine-tune, up to the first that is as accurate. That one counts."""
        plain_run = cache(partial(baseline, self.data, self.backbone, self.crop, 0))
        for recipe, target in (("frozen", "8x"), ("default", "2x")):
            with tempfile.TemporaryDirectory() as folder:
                ours = seconds(partial(pinet_timm.train, self.data, self.backbone, folder, recipe, crop=self.crop))
                accuracy = pinet_timm.evaluate(folder, self.data, quick=True)["accuracy"]
            for passes in _PASSES:
                theirs = plain_run(passes)["scores"]["accuracy"]
                counts = theirs >= accuracy or passes == _PASSES[-1]
                what = f"training `{recipe}` to accuracy {accuracy:.1f}, against {theirs:.1f} in {passes} passes"
                yield faster(what, ours, plain_run(passes)["seconds"], target * counts)
                if counts:
                    break

    def explain(self) -> Iterator[Row]:
        from pytorch_grad_cam import GradCAM

        model, bare = self.model, self._bare()
        bare.register_forward_hook(lambda _, __, logits: logits.float())
        layer = bare.blocks[-1].norm1 if hasattr(bare, "blocks") else bare.layer4
        as_map = partial(_tokens_as_map, prefix=bare.num_prefix_tokens) if hasattr(bare, "blocks") else torch.clone

        def grad_cam(precision: str) -> None:
            # The package cannot read bf16 maps, so they reach it as float32.
            with GradCAM(bare, [layer], lambda maps: as_map(maps.float())) as cam:
                for x in self._inputs(bare):
                    with runtime.autocast(precision, x.device):
                        cam(x, None)

        def explain(quick: bool) -> None:
            for one in explanations(model, self.photos, pixels=224**2, quick=quick):
                one.to_dict()

        for quick, precision, name in ((False, "fp32", "explain"), (True, "auto", "explain --quick")):
            ours, theirs = seconds(partial(explain, quick)), seconds(partial(grad_cam, precision))
            yield faster(f"`{name}`, {len(self.photos)} photos as data, against Grad-CAM", ours, theirs, "2.5x")

    @torch.no_grad()
    def predict(self) -> Iterator[Row]:
        model, bare = self.model, self._bare()
        theirs = seconds(lambda: [bare(x).argmax(1) for x in self._inputs(bare)])
        ours = seconds(partial(pinet_timm.predict, model, self.photos))
        yield faster(f"`predict`, {len(self.photos)} photos, against float32 timm", ours, theirs, "2x")

    def evaluate(self) -> Iterator[Row]:
        model, data = self.model, Data("part", self.photos)
        theirs = seconds(partial(plain.evaluate, plain.PlainNet(self.backbone, model.num_classes), data.photos))
        for precision in ("fp32", "auto"):
            ours = seconds(partial(pinet_timm.evaluate, model, data, quick=True, precision=precision))
            yield faster(f"`evaluate --quick --precision {precision}`, against a plain loop", ours, theirs, "4x")

    def projection(self) -> Iterator[Row]:
        assert self.model
        photos = self.data.split("train", None)
        scanner = Scanner.for_data(pinet_timm.load_model(self.run), photos, "auto")
        list(scanner.batches(photos))
        one_pass = seconds(lambda: [None for _ in scanner.features(photos)])
        ours = seconds(partial(project, scanner.with_cache(), photos))
        yield slower("projection, against one pass for features", ours, one_pass, "1.2x")

    @torch.no_grad()
    def inference(self) -> Iterator[Row]:
        model = runtime.place(timm.create_model(f"pinet_{self.backbone}", pretrained=True, num_classes=200)).eval()
        bare = self._bare()
        for size in (1, 64):
            x = torch.randn(size, 3, 224, 224).to(model.device, memory_format=torch.channels_last)
            with runtime.autocast("auto", model.device):
                ours, limit = race(40 if size == 1 else 2, partial(model, x), partial(bare, x))
            yield slower(f"inference at batch {size}, 200 classes, against the bare backbone", ours, limit, "1.1x")

    def onnx(self) -> Iterator[Row]:
        import onnxruntime
        from onnx.utils import extract_model

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        feed = {"image": torch.randn(1, 3, 224, 224).numpy()}
        for classes in (3, 200):
            model = timm.create_model(f"pinet_{self.backbone}", pretrained=True, num_classes=classes)
            with tempfile.TemporaryDirectory() as folder:
                files = (f"{folder}/whole.onnx", f"{folder}/logits.onnx")
                pinet_timm.export_onnx(model, files[0])
                extract_model(*files, ["image"], ["logits"])
                sessions = [onnxruntime.InferenceSession(file, options) for file in files]
            ours, limit = race(10, *(partial(session.run, None, feed) for session in sessions))
            yield slower(f"ONNX with the evidence, {classes} classes, against its logits alone", ours, limit)

    def start(self) -> Iterator[Row]:
        assert self.model
        one_photo = partial(command, "predict", self.run, self.photos[0].source, "--already-cropped")
        ours, limit = race(2, one_photo, partial(subprocess.run, [sys.executable, "-c", "import timm"], check=True))
        yield slower("`pinet predict` on one photo, against importing timm", ours, limit, "1.2x")


def _tokens_as_map(tokens: Tensor, prefix: int) -> Tensor:
    side = round((tokens.shape[1] - prefix) ** 0.5)
    return tokens[:, prefix:].mT.unflatten(2, (side, side))


def main() -> None:
    names = ["train", "explain", "predict", "evaluate", "projection", "inference", "onnx", "start"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--backbone", default="resnet34.tv_in1k", help="a ResNet or a ViT")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--photos", type=int, default=500, help="how many to explain, predict and evaluate")
    parser.add_argument("--run", type=Path, help="a trained model of this data and backbone, or where to keep one")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print(hardware(), end="\n\n")
    print(markdown(["what", "ours", "baseline", "ratio", "target"], []), end="")
    with tempfile.TemporaryDirectory() as work:
        suite = Suite(pinet_timm.load_data(args.data), args.backbone, args.run or Path(work) / "run", args.photos)
        for name in args.only:
            for row in getattr(suite, name)():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
