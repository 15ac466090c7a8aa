"""The rules of GPUs, checked without one."""

import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import process
from simulated_device import DEVICE, SimulatedDevice

import pinet_timm
from pinet_timm.prototypes.scan import Scanner


def test_every_command_and_documented_use_runs_on_a_device(creatures, tmp_path):
    process(sys.executable, Path(__file__).with_name("on_simulated_device.py"), creatures, cwd=tmp_path)
    assert (tmp_path / "runs/own/model.safetensors").exists()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(7),
        lambda x: torch.ones(3)[x.long().flatten()[:1]],
        lambda x: x.detach().numpy(),
        lambda x: x.double(),
        lambda x: x.unique(dim=1),
        lambda x: F.interpolate(x, (3, 3), mode="area"),
        lambda x: F.avg_pool2d(x.contiguous(memory_format=torch.channels_last), 2),
        lambda x: torch.ones(3).to(x.device, non_blocking=True),
    ],
)
def test_the_simulated_device_refuses(mistake):
    with SimulatedDevice():
        x = torch.ones(2, 3, 7, 7, requires_grad=True).to(DEVICE)
        assert (x + torch.ones(7, device=x.device)).cpu().sum() == 2 * 2 * 3 * 49
        with pytest.raises(AssertionError):
            mistake(x)


def test_a_scan_makes_do_with_the_memory_that_there_is(run, creatures):
    model, photos = pinet_timm.load_model(run), pinet_timm.load_data(creatures).split("test")
    scanner, room = Scanner.for_data(model, photos), 3
    expected = scanner.scores(photos)

    def allocate(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError

    model.backbone.layer1.register_forward_pre_hook(allocate)
    torch.testing.assert_close(scanner.scores(photos), expected)
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        scanner.scores(photos)
