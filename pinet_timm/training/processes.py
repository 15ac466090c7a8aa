"""The Accelerator for a run, and BatchNorm over the batches of all its processes."""

from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pinet_timm.errors import PinetError


def accelerator_for(precision: str, **options: Any) -> Any:
    """Refuses a `precision` that would not be the one that runs."""
    accelerator = Accelerator(**options)
    if (launched := accelerator.mixed_precision) not in ("no", precision):
        raise PinetError(f"--precision {precision} conflicts with Accelerate's --mixed_precision {launched}. Drop one.")
    if precision == "fp16" and not (accelerator.scaler and accelerator.scaler.is_enabled()):
        raise PinetError(
            "Training in fp16 needs loss scaling, which only `accelerate launch --mixed_precision fp16` on a GPU has. "
            "Use bf16 or fp32."
        )
    return accelerator


class SharedBatchNorm(TorchFunctionMode):
    """Within this context, BatchNorm takes its statistics from the whole batch, not from this process's share.

    Unlike torch's SyncBatchNorm, it replaces no module of the model, and it also runs on CPUs.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if function is F.batch_norm else function)(*args, **kwargs or {})


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone()
        torch.distributed.all_reduce(total)
        return total

    backward = forward  # type: ignore[assignment]  # each process's values reach every process's loss


def _batch_norm(
    x: Tensor, running_mean: Any, running_var: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    if not training:
        return F.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
    exact, others = x.float(), [0, *range(2, x.ndim)]
    var, mean = torch.var_mean(exact, others, correction=0)
    sums = torch.stack([mean, var + mean.square(), torch.ones_like(mean)]) * (x.numel() // x.shape[1])
    total, squares, count = _SumOverProcesses.apply(sums)
    mean = total / count
    var = (squares / count - mean.square()).clamp(min=0)
    if running_mean is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_((var * count / (count - 1)).detach(), momentum)
    scale = (var + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = (-1, *[1] * (x.ndim - 2))
    return torch.addcmul(shift.view(shape), exact, scale.view(shape)).to(x.dtype)
