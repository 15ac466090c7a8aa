"""What each of two processes runs for test_processes.py."""

import json
import sys
from pathlib import Path
from unittest import mock

import torch
from helpers import train_tiny
from safetensors.torch import save_file

import pinet_timm
from pinet_timm import runtime
from pinet_timm.data.photos import Data
from pinet_timm.runtime import portable
from pinet_timm.training.processes import SharedBatchNorm

creatures, run, output = map(Path, sys.argv[1:])
state, data = runtime.processes(), pinet_timm.load_data(creatures)
share_weights = runtime.share_weights


def note_then_share(model):
    # Before the broadcast that ends a phase, which would hide gradients that were never shared.
    save_file(portable(model.state_dict()), output / f"weights{state.process_index}.safetensors")
    share_weights(model)


runtime.share_weights = note_then_share
train_tiny(data, output / "trained", epochs=2, warmup=0.5, accumulate=2, precision="bf16")
runtime.share_weights = share_weights

heads = {}
for recipe, changes in {
    "protopshare": {"merge_rounds": 2, "merge_share": 0.3},
    "protopool": {"pool_size": 16},
    "st_protopnet": {},
    "tesnet": {},
}.items():
    # With no broadcast after the start, the processes agree only if they share every gradient and every choice.
    with mock.patch("pinet_timm.training.loop.runtime", wraps=runtime) as in_loop:
        in_loop.share_weights = lambda model: None
        head = train_tiny(data, output / recipe, recipe=recipe, last_layer=0.2, **changes).head
    heads[recipe] = {name: value.tolist() for name, value in head.state_dict().items()}

figures = pinet_timm.evaluate(run, Data("odd", data.split("test")[1:]))
lone = pinet_timm.evaluate(run, Data("one", data.split("test")[:1]), quick=True)
report = pinet_timm.refine(run, data, output / "refined", output / "ratings.csv", epochs=1)
# BatchNorm over two uneven shares of a batch.
torch.manual_seed(0)
norm, x = torch.nn.BatchNorm2d(3), torch.randn(5, 3, 4, 4) + torch.arange(5.0).view(5, 1, 1, 1)
mine = x.tensor_split([2])[state.process_index].requires_grad_()
with SharedBatchNorm():
    norm(mine).sin().sum().backward()
save_file({"gradient": mine.grad, "variance": norm.running_var}, output / f"norm{state.process_index}.safetensors")

found = {"processes": state.num_processes, "figures": figures, "lone": lone, "report": report, "heads": heads}
(output / f"found{state.process_index}.json").write_text(json.dumps(found))
