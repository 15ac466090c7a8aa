"""Every command, and each use from Python that the manual shows, on the simulated device. test_devices.py runs it."""

import re
import shutil
import sys

import simulated_device
import timm
import torch
from helpers import ROOT, SIZE, TINY, pinet

import pinet_timm
from pinet_timm.methods.recipe import RECIPES
from pinet_timm.pages.rating import respond
from pinet_timm.workflows import rate

simulated_device.install()
creatures = shutil.copytree(sys.argv[1], "creatures")
shutil.copytree("creatures/images", "photos")
shutil.copy("photos/Golden Fantail/000.png", "photo.jpg")


def command(line):
    outcome = pinet(*line.split())
    assert outcome.code == 0, (line, outcome.err)


def rate_one(queue, *_):
    assert respond(queue, {"action": "rate", "question": respond(queue, {})["question"], "rating": 3})["done"] == 1
    assert queue.check().ratings == 41


rate.serve = rate_one
for recipe in RECIPES:
    run = "runs/mine" if recipe == "default" else f"runs/{recipe}"
    command(f"train creatures --model {TINY} --img-size {SIZE} --recipe {recipe} --epochs 2 --output {run}")
assert pinet_timm.load_model("runs/mine").device == simulated_device.DEVICE
for run in ("runs/mine", "runs/protopnet"):
    command(f"evaluate {run} creatures --update-card")
    command(f"predict {run} photo.jpg --with runs/mine")
    command(f"explain {run} photo.jpg --output {run}-page --figures")
    command(f"prototypes {run} creatures --output {run}-atlas")
    command(f"prune {run} creatures --keep 0.5 --output {run}-pruned")
    command(f"rate {run} creatures --ratings {run}.csv --simulate 40")
    command(f"refine {run} creatures --ratings {run}.csv --epochs 1 --output {run}-refined")
command("rate runs/mine creatures --ratings runs/mine.csv")
command("train photos --model runs/mine --epochs 1 --output runs/tuned")
command("export runs/mine --onnx model.onnx")

# A model from timm stays on the CPU, while the reward model and the loop go to the device.
on_cpu = timm.create_model("local-dir:runs/mine", pretrained=True)
pinet_timm.refine(on_cpu, creatures, "runs/from-timm", "runs/mine.csv", epochs=1)
assert pinet_timm.explain(on_cpu, "photo.jpg").label == pinet_timm.predict(on_cpu, "photo.jpg")[0].label
assert pinet_timm.evaluate(on_cpu, creatures, quick=True)["photos"] == 20
pinet_timm.prune(on_cpu, creatures, "runs/lean")
assert on_cpu.device == torch.device("cpu")

# The manual's Python, with the loop of one's own on the device and its batches and anchors left on the CPU.
for page in sorted((ROOT / "docs").glob("*.md")):
    for code in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        code = re.sub(r"resnet\d+\.\w+", TINY, code).replace("len(data.classes))", 'len(data.classes)).to("mps")')
        exec(code, {"__name__": __name__})
