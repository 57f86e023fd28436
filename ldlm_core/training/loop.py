"""The one training loop: updates, readings, checkpoints and resuming, for any model."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ldlm_core.errors import RunError
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows, TrainingOrder
from ldlm_core.runtime.device import Compute, derive_seed, seeded
from ldlm_core.runtime.progress import Progress
from ldlm_core.runtime.tensor_files import Stored, read_tensors, write_tensors

CHECKPOINT = "checkpoint.safetensors"
VALIDATIONS = 10  # in a whole training
_STEPS_BETWEEN_READINGS = 25  # reading a loss waits for the device

Reading = dict[str, Any]  # a row of the history


def warm_cosine(step: int, warmup_steps: int, steps: int) -> float:
    """Linear warm-up, then cosine decay. `step` counts from 0."""
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2


class Trainer(ABC):
    """What a model gives the loop. A step's rows and randomness follow from the seed and the step,
    so a checkpoint needs only weights and moments. No step waits on the device."""

    stage: str  # its name in the progress log
    remedy: str  # what to try if the loss is not finite
    unit = "steps"  # of `progress`
    checkpoint_seconds = 120.0
    gradient_clip = 1.0

    def __init__(
        self,
        models: nn.Module,
        optimisers: Mapping[str, torch.optim.Optimizer],
        order: TrainingOrder,
        steps: int,
        compute: Compute,
    ) -> None:
        """A checkpoint holds `models` and `optimisers`. Each optimiser's rate is its peak."""
        self.models, self.optimisers, self.order = models, optimisers, order
        self.steps, self.compute = steps, compute
        self.steps_done, self.seconds = 0, 0.0
        self.history: list[Reading] = []
        for group in (group for each in optimisers.values() for group in each.param_groups):
            group["peak_lr"] = group["lr"]

    @abstractmethod
    def backward(self, rows: Rows) -> Tensor:
        """Add the gradients of one batch. Returns its loss."""

    @abstractmethod
    def rate_factor(self) -> float:
        """This step's share of the peak rate."""

    @abstractmethod
    def outcome(self) -> tuple[Mapping[str, Tensor], Any]:
        """The weights to keep once it is finished, and notes on their training."""

    def step_seed(self) -> int:
        return derive_seed(self.order.seed, self.steps_done)

    def clipped_together(self) -> list[list[Tensor]]:
        return [[weight for weight in self.models.parameters() if weight.requires_grad]]

    def progress(self) -> tuple[int, int]:
        """How much is done, of how much."""
        return self.steps_done, self.steps

    def is_finished(self) -> bool:
        done, total = self.progress()
        return done >= total

    def is_reading_due(self) -> bool:
        gap = max(1, min(_STEPS_BETWEEN_READINGS, self.steps // VALIDATIONS))
        return self.steps_done % gap == 0 or self.is_finished()

    def read(self) -> Reading:
        """What the history should hold beside the loss."""
        return {}

    def step(self, rows: Rows) -> Tensor:
        with seeded(self.step_seed(), self.compute.device):
            loss = self.backward(rows)
        for weights in self.clipped_together():
            if moving := [weight for weight in weights if weight.grad is not None]:
                nn.utils.clip_grad_norm_(moving, self.gradient_clip, foreach=True)
        factor = self.rate_factor()
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * factor
            optimiser.step()
            optimiser.zero_grad()
        self.steps_done += 1
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{prefix}.{index}.{name}": tensor
            for prefix, optimiser in self.optimisers.items()
            for index, entry in optimiser.state_dict()["state"].items()
            for name, tensor in entry.items()
        }
        return {"steps_done": torch.tensor(self.steps_done), **self.models.state_dict(), **moments}

    def restore(self, state: Mapping[str, Tensor], history: list[Reading]) -> None:
        self.steps_done, self.history = int(state["steps_done"]), history
        self.seconds = history[-1]["seconds"] if history else 0.0
        self.models.load_state_dict({name: state[name] for name in self.models.state_dict()})
        for prefix, optimiser in self.optimisers.items():
            moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in state.items():
                if key.startswith(f"{prefix}."):
                    _, index, name = key.split(".")
                    moments[int(index)][name] = tensor.clone()
            optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})


def fit(
    trainer: Trainer,
    checkpoint: Path | None = None,
    history: Path | None = None,
    on_reading: Callable[[Reading], None] = lambda _: None,
) -> None:
    """Train to the end, from the checkpoint if it exists. `history` is written along with it."""
    if checkpoint and checkpoint.exists():
        trainer.restore(*read_tensors(checkpoint, "Delete it to train again from step 0"))
    done, total = trainer.progress()
    progress, saved_at = Progress(trainer.stage, total, done, trainer.unit), trainer.seconds
    while not trainer.is_finished():
        _train_to_a_reading(trainer, progress, checkpoint)
        on_reading(trainer.history[-1])
        if checkpoint and trainer.seconds - saved_at >= trainer.checkpoint_seconds:
            write_tensors(checkpoint, trainer.state(), trainer.history)
            saved_at = trainer.seconds
            if history:
                storage.write_lines(history, trainer.history)
    if history:
        storage.write_lines(history, trainer.history)


def trained_once(
    path: Path,
    new_trainer: Callable[[], Trainer],
    on_reading: Callable[[Any], None] = lambda trainer: None,
) -> Stored:
    """The outcome that the cache holds at `path`, trained first if it has none."""

    def train() -> None:
        trainer, checkpoint = new_trainer(), path.with_name(CHECKPOINT)
        fit(trainer, checkpoint, on_reading=lambda _: on_reading(trainer))
        write_tensors(path, *trainer.outcome())
        checkpoint.unlink(missing_ok=True)

    return storage.from_cache(path, train, lambda: read_tensors(path, "Delete it"))


def _train_to_a_reading(trainer: Trainer, progress: Progress, checkpoint: Path | None) -> None:
    started, losses = time.monotonic() - trainer.seconds, list[Tensor]()
    while not (losses and trainer.is_reading_due()):
        losses.append(trainer.step(trainer.order.rows(trainer.steps_done)))
        trainer.seconds = time.monotonic() - started
        progress.advance(trainer.progress()[0] - progress.done)
    _stop_unless_finite(trainer, losses, checkpoint)
    reading = {"step": trainer.steps_done, "loss": torch.stack(losses).mean().item()}
    reading |= trainer.read()
    trainer.seconds = time.monotonic() - started
    trainer.history.append({**reading, "seconds": round(trainer.seconds, 2)})


def _stop_unless_finite(trainer: Trainer, losses: list[Tensor], checkpoint: Path | None) -> None:
    """The weights count too: the last update can ruin them after a finite loss."""
    if nn.utils.get_total_norm(chain(losses, *trainer.clipped_together())).isfinite():
        return
    is_kept = checkpoint and checkpoint.exists()
    kept = f" The last good checkpoint is kept: {checkpoint}" if is_kept else ""
    raise RunError(f"The loss was not finite by step {trainer.steps_done}. {trainer.remedy}.{kept}")
