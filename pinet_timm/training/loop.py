"""The one training loop, for new models, fine-tuning and R3's retraining."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.augment import add_noise, random_warps, swap_backgrounds, warp
from pinet_timm.data.photos import Photo
from pinet_timm.devices import send
from pinet_timm.errors import PinetError, listing
from pinet_timm.methods.recipe import Recipe
from pinet_timm.methods.schedule import WARM_UP, Phase
from pinet_timm.progress import progress
from pinet_timm.prototypes.marks import marked_places
from pinet_timm.prototypes.projection import project
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import measure_usual
from pinet_timm.training.backbone_rate import rate_for
from pinet_timm.training.checkpoint import Checkpoint, Progress
from pinet_timm.training.freezing import enter_mode
from pinet_timm.training.objective import Objective
from pinet_timm.training.processes import SharedBatchNorm, accelerator_for
from pinet_timm.training.small_passes import SmallPasses

logger = logging.getLogger(__name__)

_MOST_GUIDE_BOOST = 8


class Loop:
    """Trains `scanner.model` on `photos`. Set `state`, or `resume`, and then `run`.

    Args:
        accumulate: how many pieces each process cuts its share of a batch into, to save memory.
        checkpoint_seconds: the least time between two checkpoints.
        approval: for R3, (photos, GRID, GRID): where in each photo a highlight would be rewarded.
    """

    def __init__(
        self,
        scanner: Scanner,
        photos: Sequence[Photo],
        recipe: Recipe,
        seed: int,
        accelerator: Any = None,
        accumulate: int = 1,
        checkpoint: Checkpoint | None = None,
        checkpoint_seconds: float = 60,
        approval: Tensor | None = None,
    ) -> None:
        self.scanner, self.model, self.photos, self.recipe, self.seed = scanner, scanner.model, photos, recipe, seed
        self.accelerator = accelerator or accelerator_for(
            runtime.resolve_precision(scanner.precision, self.model.device)
        )
        self.accumulate, self.checkpoint, self.checkpoint_seconds = accumulate, checkpoint, checkpoint_seconds
        self.approval = approval
        self.labels = scanner.labels(photos)
        self.objective = Objective(self.model, recipe, self.labels.bincount(minlength=self.model.num_classes))
        self.method = self.objective.method
        self._never_learn = {name for name, parameter in self.model.named_parameters() if not parameter.requires_grad}
        self.state = Progress()
        self.optimizer = self._new_optimizer({})
        self.steps_per_epoch = math.ceil(len(photos) / recipe.batch_size)
        self.steps = recipe.epochs * self.steps_per_epoch
        self.marks = self._read_marks() if recipe.guide else None
        self._small_passes = SmallPasses.of(scanner, recipe, len(photos))
        self._batch_norm = SharedBatchNorm() if self.accelerator.num_processes > 1 else nullcontext()
        self._unread: list[dict[str, Tensor]] = []
        self._saved_at = time.monotonic()

    def _read_marks(self) -> Tensor:
        marks = marked_places(self.scanner, self.photos)
        if not (count := int(marks.flatten(1).any(1).sum())):
            raise PinetError("--guide needs training photos with a mask or a box. `pinet inspect` shows what is found.")
        # However few photos are marked, they steer as much in all, up to a point.
        self.objective.guide_weight *= min(_MOST_GUIDE_BOOST, len(marks) / count)
        return marks

    def _new_optimizer(self, moments: dict[Tensor, Any]) -> torch.optim.Adam:
        """Adam on the model's present tensors. Those that are in `moments` go on from there."""
        self._unfreeze()
        groups = [group for group in self.method.parameter_groups(self.model) if group["params"]]
        for group in groups:
            group["peak_lr"] = (group.get("is_backbone") and self.state.backbone_rate) or group["lr"]
        optimizer = torch.optim.Adam(groups, fused=True)
        optimizer.state.update({p: moments[p] for group in groups for p in group["params"] if p in moments})
        return optimizer

    def _unfreeze(self) -> None:
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(name not in self._never_learn)

    def resume(self) -> None:
        assert self.checkpoint
        self.state = self.checkpoint.load(self.model, self.optimizer)
        if self.state.scaler:
            self.accelerator.scaler.load_state_dict(self.state.scaler)
        logger.info("Resuming at step %d of %d.", self.state.step, self.steps)

    def run(self) -> Progress:
        self._measure_backbone_rate()
        self._save()
        with progress(None, "Training", self.steps, self.state.step) as bar, torch.random.fork_rng():
            for phase in self.method.phases(self.steps) if self.steps else ():
                if self.state.step < phase.stop:
                    self._train(phase, bar)
                    runtime.share_weights(self.model)
                    if phase.then_project:
                        self._project()
                    self._save()
        if not self.steps and self.recipe.project:
            self._project()
        if not (self.steps and self.recipe.project):
            measure_usual(self.scanner, self.photos, refit=not self.steps)
        self._unfreeze()
        self.model.eval()
        self.model.note_measured(projected=self.recipe.project)
        return self.state

    def _measure_backbone_rate(self) -> None:
        weights = [p for group in self.optimizer.param_groups if group.get("is_backbone") for p in group["params"]]
        if self.recipe.movement and weights and self.state.backbone_rate is None:
            self.state.backbone_rate = rate_for(self.scanner, self.photos, weights, self.recipe.movement)
            logger.info("The backbone learns at a rate of %.1e.", self.state.backbone_rate)

    def _project(self) -> None:
        self.method.before_projection(self.scanner, self.photos)
        origins = project(self.scanner if self.scanner.cache else self.scanner.with_cache(), self.photos)
        kept = self.method.after_projection(self.scanner, self.photos, self.objective.log_prior, self.seed)
        self.state.origins = origins if kept is None else origins[kept]

    def _train(self, phase: Phase, bar: Any) -> None:
        # Between two phases, a method may have given the model a new head.
        self.optimizer = self._new_optimizer(self.optimizer.state)
        enter_mode(self.model, self.optimizer.param_groups, phase.mode, self.recipe.update_statistics)
        # DDP fixes which parameters it synchronises when it wraps, so each phase wraps anew.
        self.accelerator.free_memory()
        objective, optimizer = self.accelerator.prepare(self.objective, self.optimizer)
        while self.state.step < phase.stop:
            epoch, done = divmod(self.state.step, self.steps_per_epoch)
            batches = self._batches(epoch)[done : done + phase.stop - self.state.step]
            stream = self.scanner.loader.batches([[self.photos[index] for index in batch] for batch in batches])
            for batch, pixels in zip(batches, stream):
                self._step(objective, optimizer, phase.mode, batch, pixels)
                self.state.step += 1
                bar.update()
                if self.state.step % self.steps_per_epoch == 0:
                    bar.set_postfix_str(f"epoch {epoch + 1}, loss {self._end_epoch(epoch):.3f}", refresh=False)
                # The last step of a phase is saved only after the projection that belongs to it.
                if self.state.step < phase.stop and time.monotonic() - self._saved_at >= self.checkpoint_seconds:
                    self._save()
        self.accelerator.unwrap_model(objective, keep_fp32_wrapper=False)

    def _batches(self, epoch: int) -> list[Tensor]:
        """This process's photos for each step of an epoch."""
        order = torch.randperm(len(self.photos), generator=runtime.seeded(self.seed, "order", epoch))
        fewest = 2 * self.accumulate * self.accelerator.num_processes
        return [
            batch.repeat(math.ceil(fewest / len(batch)))[
                self.accelerator.process_index :: self.accelerator.num_processes
            ]
            for batch in order.tensor_split(self.steps_per_epoch)
        ]

    def _step(self, objective: Any, optimizer: Any, mode: str, batch: Tensor, pixels: Tensor) -> None:
        recipe, device, anchors = self.recipe, self.model.device, self.state.anchors
        torch.manual_seed(runtime.seed_from(self.seed, self.state.step, self.accelerator.process_index))
        self.method.step, self.method.steps = self.state.step, self.steps
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.method.rate_factor(mode, self.state.step, self.steps)

        pixels = self._small_passes.resize(pixels, self.state.step / self.steps)
        warps = send(random_warps(len(batch), **recipe.geometry()), device)
        x, approval = self.scanner.inputs(pixels), None
        if self.approval is not None:
            approval = send(self.approval[batch], device)
            x, approval = swap_backgrounds(x, approval), warp(approval[:, None], warps)[:, 0]
        x = warp(x, warps)
        marks = None if self.marks is None else warp(send(self.marks[batch, None], device).float(), warps)[:, 0]
        if noisy := round(len(x) * recipe.noise_share):
            x[:noisy] = add_noise(x[:noisy], recipe.noise_sigma)
        for piece in range(self.accumulate):
            part = slice(piece, None, self.accumulate)
            labels = self.labels[batch[part]]
            places = None if anchors is None else anchors[batch[part]]
            approved = None if approval is None else approval[part]
            marked = None if marks is None else marks[part]
            with self.accelerator.no_sync(objective) if piece + 1 < self.accumulate else nullcontext():
                with runtime.autocast(self.scanner.precision, device), self._batch_norm:
                    losses = objective(x[part], labels, places, warps[part], approved, mode == WARM_UP, marked)
                self.accelerator.backward(losses["total"] * (len(labels) / len(batch)))
            self._unread.append({name: loss.detach() for name, loss in losses.items()})
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            self.method.after_step(self.model)

    def _read_losses(self) -> None:
        """Reading a loss waits for the device, so it is left until an epoch ends or a checkpoint is due."""
        sums = self.state.sums
        for losses in self._unread:
            values = dict(zip(losses, torch.stack(list(losses.values())).tolist()))
            if broken := [name for name, value in values.items() if not math.isfinite(value) and name != "total"]:
                raise self._diverged(f"The losses {listing(broken)} stopped being finite")
            for name, value in (values | {"steps": 1}).items():
                sums[name] = sums.get(name, 0.0) + value
        self._unread.clear()

    def _diverged(self, what: str) -> PinetError:
        kept = " The last good checkpoint is kept." if self.checkpoint else ""
        return PinetError(f"{what} by step {self.state.step}. Try lower learning rates, or --precision fp32.{kept}")

    def _end_epoch(self, epoch: int) -> float:
        self._read_losses()
        count = self.state.sums.pop("steps")
        means = {name: value / count for name, value in self.state.sums.items()}
        self.state.sums = {}
        self.state.log.append({"epoch": epoch + 1, **means})
        self.accelerator.log({f"loss/{name}": value for name, value in means.items()}, step=self.state.step)
        return means["total"]

    def _save(self) -> None:
        self._read_losses()
        if not torch.stack([value.isfinite().all() for value in self.model.state_dict().values()]).all():
            raise self._diverged("The weights stopped being finite")
        if self.checkpoint and self.accelerator.is_main_process:
            self.state.scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
            self.checkpoint.save(self.model, self.optimizer, self.state)
        self._saved_at = time.monotonic()
