"""Pretends that there is an Apple GPU, so that a CPU can find code which would fail or go wrong on a real device.

Every tensor stays on the CPU, and a mark on its memory says whether it counts as being on the device. Calls that
mix the two kinds are refused, as on CUDA, and so are those that MPS lacks or gets wrong.
"""

import os

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE, CPU = torch.device("mps:0"), torch.device("cpu")
NO_ARITHMETIC = ("copy_", "reshape_as", "expand_as", "view_as", "__set__", "_has_compatible_shallow_copy_type")


def on_device(value):
    return isinstance(value, torch.Tensor) and getattr(value.untyped_storage(), "on_device", False)


def marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            assert tensor.dtype != torch.float64, "MPS has no float64"
            tensor.untyped_storage().on_device = True
    return result


def moved(tensor, *args, **kwargs):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(
        *args, **{name: value for name, value in kwargs.items() if name != "copy"}
    )
    like = next((arg for arg in args if isinstance(arg, torch.Tensor)), None if device else tensor)
    there = device.type == DEVICE.type if like is None else on_device(like)
    assert not (non_blocking and there), "a non-blocking copy to MPS can be corrupt"
    copy = kwargs.get("copy", False) or there != on_device(tensor)
    result = tensor.to(CPU, dtype, copy=copy, memory_format=layout or torch.preserve_format)
    return marked(result) if there else result


def check_mps_rules(function, name, x, args, kwargs):
    if function in (F.batch_norm, F.avg_pool2d) and x.requires_grad:
        assert x.is_contiguous(), f"MPS gives wrong gradients for channels-last {name}"
    if function is F.adaptive_avg_pool2d or kwargs.get("mode") == "area":
        size = torch.tensor(kwargs.get("size") or args[1])
        sides = torch.tensor(x.shape[2:])
        assert not (sides.maximum(size) % sides.minimum(size)).any(), "MPS pools only between sizes that divide"
    assert not (name == "unique" and kwargs.get("dim") is not None), "MPS has no unique(dim=)"
    assert name != "numpy", "a device's tensor has no numpy form"
    assert "generator" not in kwargs or kwargs["generator"] is None, "the generator is on the CPU"


class SimulatedDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__ is torch.Tensor.device and on_device(args[0]):
            return DEVICE
        if name in ("to", "cpu"):
            return moved(*args, **kwargs) if name == "to" else moved(args[0], CPU)
        if (asked := kwargs.get("device")) is not None and torch.device(asked).type == DEVICE.type:
            assert kwargs.get("generator") is None, "the generator is on the CPU"
            made = function(*args, **kwargs | {"device": CPU})
            return marked(made.clone() if name == "as_tensor" else made)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if name in NO_ARITHMETIC or not any(map(on_device, tensors)):
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            assert on_device(args[0]) or not any(map(on_device, tree_leaves(args[1]))), "a CPU tensor's index"
            if name == "__setitem__" and not any(isinstance(i, torch.Tensor | list) for i in tree_leaves(args[1])):
                return function(*args)  # a plain slice is copied into, from any device
            tensors = [args[0], *(value for value in args[2:] if isinstance(value, torch.Tensor))]
        assert all(on_device(tensor) or not tensor.ndim for tensor in tensors), f"{name} mixes two devices"
        check_mps_rules(function, name, tensors[0], args, kwargs)
        return marked(function(*args, **kwargs))


def install():
    """Call it before Accelerate picks its device."""
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(DEVICE)
    SimulatedDevice().__enter__()
