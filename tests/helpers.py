import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import pinet_timm
from pinet_timm.cli import main

ROOT = Path(__file__).parent.parent
TINY, SIZE = "test_resnet.r160_in1k", 96
PINET = [sys.executable, "-m", "pinet_timm"]
AWKWARD_NAMES = ["<b>x</b>", "a&b", "Ram C/V", "鳥"]


def train_tiny(data, output, model=TINY, **changes):
    settings = {"img_size": SIZE, "batch_size": 8, "epochs": 1, "precision": "fp32"}
    return pinet_timm.train(data, model, output, **settings | changes)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def pinet(*args):
    """The command, in this process."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else 1
            err.write(stop.code if isinstance(stop.code, str) else "")
    return Outcome(code, out.getvalue(), err.getvalue())


def process(*args, check=True, cwd=None, **env):
    done = subprocess.run(
        list(map(str, args)), capture_output=True, text=True, env=os.environ | env, cwd=cwd, timeout=400
    )
    assert not check or done.returncode == 0, done.stderr[-3000:]
    return Outcome(done.returncode, done.stdout, done.stderr)


def python(code, *args, **options):
    return process(sys.executable, "-c", code, *args, **options).out


def same_weights(first, second):
    first, second = (load_file(folder / "model.safetensors") for folder in (first, second))
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def blobs(seed, size=(48, 48)):
    """A smooth picture unlike that of any other seed."""
    pixels = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def write_photos(root, names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        blobs(seed).save(root / name)
    return root


def outside_data(name):
    """Real data that may not be redistributed with the project."""
    path = Path(os.environ.get("PINET_TEST_DATA", ROOT.parent / "shared/data")) / name
    if not path.exists():
        pytest.skip(f"set PINET_TEST_DATA to a folder with {name}")
    return path
