"""Real processes on loopback, started by `accelerate launch`."""

import json
import socket
import sys
from pathlib import Path

import pytest
import timm
import torch
from helpers import TINY, process
from safetensors.torch import load_file

import pinet_timm
from pinet_timm.data.photos import Data
from pinet_timm.runs.patches import Patches


def launch(*args):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Without --multi_gpu, Accelerate starts one process on a CPU, whatever it is asked for.
    return process(
        *(sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--num_machines", 1),
        *("--mixed_precision", "no", "--dynamo_backend", "no", "--main_process_ip", "127.0.0.1"),
        *("--main_process_port", port, *args),
        ACCELERATE_USE_CPU="true",
        GLOO_SOCKET_IFNAME="lo",
    )


def test_two_processes_train_evaluate_and_refine_as_one(run, creatures, tmp_path):
    pinet_timm.simulate_ratings(run, creatures, tmp_path / "ratings.csv", 60)
    launch(Path(__file__).with_name("two_processes.py"), creatures, run, tmp_path)
    first, second = (json.loads((tmp_path / f"found{rank}.json").read_text()) for rank in (0, 1))
    assert first["processes"] == 2
    assert first == second
    for recipe, state in first["heads"].items():
        model = pinet_timm.load_model(tmp_path / recipe)
        assert model.head.last_layer.weight.tolist() == state["last_layer.weight"]
        assert (len(Patches.of(model).sources) < 40) == (recipe in ("protopshare", "protopool"))

    weights = [load_file(tmp_path / f"weights{rank}.safetensors") for rank in (0, 1)]
    assert all(torch.equal(value, weights[1][name]) for name, value in weights[0].items())
    pretrained = timm.create_model(TINY, pretrained=True).layer4[0].conv1.weight
    assert not torch.equal(weights[0]["backbone.layer4.0.conv1.weight"], pretrained)

    torch.manual_seed(0)
    norm, x = torch.nn.BatchNorm2d(3), torch.randn(5, 3, 4, 4) + torch.arange(5.0).view(5, 1, 1, 1)
    norm(x.requires_grad_()).sin().sum().backward()
    shares = [load_file(tmp_path / f"norm{rank}.safetensors") for rank in (0, 1)]
    torch.testing.assert_close(torch.cat([share["gradient"] for share in shares]), x.grad)
    torch.testing.assert_close(shares[1]["variance"], norm.running_var)

    tests = pinet_timm.load_data(creatures).split("test")
    alone = pinet_timm.evaluate(run, Data("odd", tests[1:]))
    assert (alone["photos"], first["lone"]["photos"]) == (19, 1)
    for name, value in alone.items():
        if not isinstance(value, dict | list):
            assert first["figures"][name] == pytest.approx(value, abs=1e-3), name
    for folder in ("trained", "refined"):
        model = pinet_timm.load_model(tmp_path / folder)
        assert len(Patches.of(model).sources) == len(model.bank()) > 30


def test_the_command_fine_tunes_a_hub_model_on_new_classes(run, folders, hub, tmp_path):
    hub.pinet("push", run, "org/creatures")
    (folders / "Golden Fantail").rename(folders / "Dodo")
    with hub.environment():
        outcome = launch(
            "-m",
            "pinet_timm",
            "train",
            folders,
            "--model",
            "hf-hub:org/creatures",
            "--epochs",
            2,
            "--output",
            tmp_path / "run",
        )
    assert outcome.out.split() == [str(tmp_path / "run")]
    model = pinet_timm.load_model(tmp_path / "run")
    assert "Dodo" in model.label_names
    assert (model.record.base_model, model.record.training["processes"]) == ("org/creatures", 2)
    with pytest.raises(pinet_timm.PinetError, match="--unseen"):
        pinet_timm.evaluate(model, folders, quick=True)
    assert pinet_timm.evaluate(model, folders, quick=True, unseen=True)["accuracy"] >= 75
