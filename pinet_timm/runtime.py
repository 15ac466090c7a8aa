"""Where and how precisely things run: the device, the processes, and bf16 where it is faster."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast, gather_object, parse_flag_from_env, reduce
from torch import Tensor, nn

from pinet_timm.allocator import reuse_freed_memory
from pinet_timm.devices import memory_format
from pinet_timm.errors import PinetError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@cache
def processes() -> Any:
    state = PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"))
    if state.device.type == "cpu":
        reuse_freed_memory()
    return state


def place(model: Any) -> Any:
    """Move a model to this process's device, in the memory format that suits it."""
    device = processes().device
    return model.to(device, memory_format=memory_format(device))


def resolve_precision(precision: str, device: torch.device) -> str:
    """Turns "auto" into the choice of `accelerate launch --mixed_precision`, or bf16 where the hardware has it."""
    if precision != "auto":
        if precision not in _DTYPES:
            raise PinetError(f"precision must be auto, fp32 or bf16, not {precision!r}.")
        return precision
    if launched := os.environ.get("ACCELERATE_MIXED_PRECISION"):
        return "fp32" if launched == "no" else resolve_precision(launched, device)
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    native = device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return "bf16" if native else "fp32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    precision = resolve_precision(precision, device)
    enabled = precision != "fp32"
    return torch.autocast(device.type, _DTYPES[precision] if enabled else None, enabled=enabled)


def my_share[T](items: Sequence[T]) -> Sequence[T]:
    """This process's run of `items`. `from_all` joins the results in the original order."""
    rank, count = processes().process_index, processes().num_processes
    return items[len(items) * rank // count : len(items) * (rank + 1) // count]


def from_all[T](results: list[T]) -> list[T]:
    return gather_object(results) if processes().num_processes > 1 else results


def mean_over_all(values: Tensor) -> Tensor:
    return reduce(values, "mean") if processes().num_processes > 1 else values


@torch.no_grad()
def share_weights(model: nn.Module) -> None:
    """Give every process the first one's weights and statistics."""
    if processes().num_processes > 1:
        for tensor in model.state_dict().values():
            tensor.copy_(broadcast(tensor.contiguous()))


def seeded(*keys: object) -> torch.Generator:
    """A generator that depends on `keys` alone, and so is the same after a restart or on another process."""
    return torch.Generator().manual_seed(seed_from(*keys))


def seed_from(*keys: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:7])


def joined(results: list[Tensor]) -> Tensor:
    """Every process's per-photo results, as one tensor."""
    return torch.cat(from_all([result.cpu() for result in results]))


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """As safetensors needs them: not channels-last, and sharing no memory."""
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
