"""The one training loop, for every model: optimiser steps, the log, checkpoints and resuming."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ldlm_core.errors import RunError
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows, TrainingOrder
from ldlm_core.runtime.device import Compute, derive_seed, keeping_freed_memory, seeded
from ldlm_core.runtime.progress import Progress
from ldlm_core.runtime.tensor_files import Stored, read_tensors, write_tensors

CHECKPOINT = "checkpoint.safetensors"
VALIDATIONS = 10  # in a whole training
_STEPS_BETWEEN_LOGS = 25  # not every step, because reading a loss waits for the device

LogEntry = dict[str, Any]  # a row of history.jsonl


def warm_cosine(step: int, warmup_steps: int, steps: int) -> float:
    """Return the learning-rate factor for linear warm-up and cosine decay. Steps count from 0."""
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2


class Trainer(ABC):
    """A trainer gives the loop one model's loss, optimisers and learning-rate schedule.

    A step's batch and random numbers follow from the seed and the step's number, so a checkpoint
    needs only the weights and the optimisers' state. No step waits for the device.
    """

    stage: str  # its name in progress lines
    remedy: str  # what the user should try if the loss is not finite
    unit = "steps"  # that `progress` counts
    gradient_clip = 1.0

    def __init__(
        self,
        models: nn.Module,
        optimisers: Mapping[str, torch.optim.Optimizer],
        order: TrainingOrder,
        steps: int,
        compute: Compute,
        checkpoint_seconds: float = 120.0,
    ) -> None:
        """Checkpoints hold `models` and `optimisers`, whose learning rates are the peak ones."""
        self.models, self.optimisers, self.order = models, optimisers, order
        self.steps, self.compute, self.checkpoint_seconds = steps, compute, checkpoint_seconds
        self.steps_done, self.seconds = 0, 0.0
        self.history: list[LogEntry] = []
        for group in (group for each in optimisers.values() for group in each.param_groups):
            group["peak_lr"] = group["lr"]

    @abstractmethod
    def backward(self, rows: Rows) -> Tensor:
        """Accumulate the gradients for these rows of the training set, and return their loss."""

    @abstractmethod
    def learning_rate_factor(self) -> float:
        """Return the fraction of the peak learning rate that this step takes."""

    @abstractmethod
    def outcome(self) -> tuple[Mapping[str, Tensor], Any]:
        """Return the weights to keep when training ends, and notes on the training."""

    def step(self, rows: Rows) -> Tensor:
        """Take one training step on these rows, and return its loss."""
        with seeded(derive_seed(self.order.seed, self.steps_done), self.compute.device):
            loss = self.backward(rows)
        for weights in self.clipped_together():
            if moving := [weight for weight in weights if weight.grad is not None]:
                nn.utils.clip_grad_norm_(moving, self.gradient_clip, foreach=True)
        factor = self.learning_rate_factor()
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * factor
            optimiser.step()
            optimiser.zero_grad()
        self.steps_done += 1
        return loss.detach()

    def clipped_together(self) -> list[list[Tensor]]:
        """Group the trained weights. Each group's gradient norm is clipped separately."""
        return [[weight for weight in self.models.parameters() if weight.requires_grad]]

    def progress(self) -> tuple[int, int]:
        """Return the work done and the total, in `unit`."""
        return self.steps_done, self.steps

    def is_finished(self) -> bool:
        """Say whether all the work is done."""
        done, total = self.progress()
        return done >= total

    def is_log_due(self) -> bool:
        """Say whether the last step should be followed by a log entry."""
        gap = max(1, min(_STEPS_BETWEEN_LOGS, self.steps // VALIDATIONS))
        return self.steps_done % gap == 0 or self.is_finished()

    def evaluate(self) -> LogEntry:
        """Measure what the next log entry should hold beside the training loss."""
        return {}

    def state(self) -> dict[str, Tensor]:
        """Return the tensors of a checkpoint."""
        moments = {
            f"{prefix}.{index}.{name}": tensor
            for prefix, optimiser in self.optimisers.items()
            for index, entry in optimiser.state_dict()["state"].items()
            for name, tensor in entry.items()
        }
        return {"steps_done": torch.tensor(self.steps_done), **self.models.state_dict(), **moments}

    def restore(self, state: Mapping[str, Tensor], history: list[LogEntry]) -> None:
        """Resume from a checkpoint's tensors and log."""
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


@keeping_freed_memory()
def fit(
    trainer: Trainer,
    checkpoint: Path | None = None,
    history: Path | None = None,
    on_log: Callable[[LogEntry], None] = lambda _: None,
) -> None:
    """Train to the end, resuming from `checkpoint` if it exists, and write the log to `history`."""
    if checkpoint and checkpoint.exists():
        trainer.restore(*read_tensors(checkpoint, "Delete it to train again from step 0"))
    done, total = trainer.progress()
    progress, saved_at = Progress(trainer.stage, total, done, trainer.unit), trainer.seconds
    while not trainer.is_finished():
        _train_until_logged(trainer, progress, checkpoint)
        on_log(trainer.history[-1])
        if checkpoint and trainer.seconds - saved_at >= trainer.checkpoint_seconds:
            write_tensors(checkpoint, trainer.state(), trainer.history)
            saved_at = trainer.seconds
            if history:
                storage.write_lines(history, trainer.history)
    if history:
        storage.write_lines(history, trainer.history)


def _train_until_logged(trainer: Trainer, progress: Progress, checkpoint: Path | None) -> None:
    started, losses = time.monotonic() - trainer.seconds, list[Tensor]()
    while not (losses and trainer.is_log_due()):
        losses.append(trainer.step(trainer.order.rows(trainer.steps_done)))
        trainer.seconds = time.monotonic() - started
        progress.advance(trainer.progress()[0] - progress.done)
    # The weights count too: the last update can ruin them after a finite loss.
    if not nn.utils.get_total_norm(chain(losses, *trainer.clipped_together())).isfinite():
        is_kept = checkpoint and checkpoint.exists()
        raise RunError(
            f"The loss was not finite by step {trainer.steps_done}. {trainer.remedy}."
            + (f" The last good checkpoint is kept: {checkpoint}" if is_kept else "")
        )
    progress.loss = torch.stack(losses).mean().item()
    entry = {"step": trainer.steps_done, "loss": progress.loss, **trainer.evaluate()}
    trainer.seconds = time.monotonic() - started
    trainer.history.append({**entry, "seconds": round(trainer.seconds, 2)})


def trained_once(
    path: Path,
    new_trainer: Callable[[], Trainer],
    on_log: Callable[[Any], None] = lambda trainer: None,
) -> Stored:
    """Read a trainer's outcome from the cache at `path`, and train first if it isn't there."""

    def train() -> None:
        trainer, checkpoint = new_trainer(), path.with_name(CHECKPOINT)
        fit(trainer, checkpoint, on_log=lambda _: on_log(trainer))
        write_tensors(path, *trainer.outcome())
        checkpoint.unlink(missing_ok=True)

    return storage.from_cache(path, train, lambda: read_tensors(path, "Delete it"))


@contextmanager
def tensorboard_log(folder: Path) -> Iterator[Callable[[LogEntry], None]]:
    """Yield a function that writes each log entry to `folder` as TensorBoard events."""
    writer = None

    def write(entry: LogEntry) -> None:
        from torch.utils.tensorboard import SummaryWriter  # an optional dependency

        nonlocal writer
        with storage.writing(folder):
            # After resuming, purge_step replaces what was written since the checkpoint.
            writer = writer or SummaryWriter(folder, purge_step=entry["step"])
            for name in entry.keys() - {"step"}:
                writer.add_scalar(name, entry[name], entry["step"])
            writer.flush()

    try:
        yield write
    finally:
        if writer:
            writer.close()
