"""What each of two processes runs for test_processes.py."""

import json
import sys
from pathlib import Path

from helpers import train_tiny
from safetensors.torch import save_file

import pinet_timm
from pinet_timm import runtime
from pinet_timm.data.photos import Data
from pinet_timm.runtime import portable

creatures, run, output = map(Path, sys.argv[1:])
state, data = runtime.processes(), pinet_timm.load_data(creatures)
agree = runtime.agree


def note_then_agree(model):
    # Before the broadcast that ends a phase, which would hide gradients that were never shared.
    save_file(portable(dict(model.named_parameters())), output / f"weights{state.process_index}.safetensors")
    agree(model)


runtime.agree = note_then_agree
train_tiny(data, output / "trained", epochs=2, warmup=0.5, accumulate=2, precision="bf16")
runtime.agree = agree

figures = pinet_timm.evaluate(run, Data("odd", data.split("test")[1:]))
lone = pinet_timm.evaluate(run, Data("one", data.split("test")[:1]), quick=True)
report = pinet_timm.refine(run, data, output / "refined", output / "ratings.csv", epochs=1)
found = {"processes": state.num_processes, "figures": figures, "lone": lone, "report": report}
(output / f"found{state.process_index}.json").write_text(json.dumps(found))
