"""The training stage: feeds cached latents to the trainer, keeps its history and checkpoints."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ldlm_core import storage
from ldlm_core.batching import Rows, TrainingOrder, batches_by_length
from ldlm_core.config import Config
from ldlm_core.diffusion.noise import derive_seed
from ldlm_core.diffusion.objective import Batch
from ldlm_core.diffusion.training import Trainer
from ldlm_core.errors import RunError
from ldlm_core.hardware import Compute, send
from ldlm_core.latents.cache import LatentCache, Normaliser
from ldlm_core.progress import Progress

CHECKPOINT = "checkpoint.safetensors"
HISTORY = "history.jsonl"
STEPS_BETWEEN_READINGS = 25  # reading a loss waits for the device
VALIDATIONS = 10


def label_ids(split: pd.DataFrame, labels: Sequence[str]) -> Rows:
    """Each row's class; a model without labels has the null class, 0, alone."""
    if not labels:
        return np.zeros(len(split), np.int64)
    return np.array([labels.index(label) for label in split["label"]])


@dataclass(frozen=True)
class Examples:
    """A split as the trainer takes it."""

    cache: LatentCache
    labels: Rows
    normaliser: Normaliser  # the training set's, on the device
    compute: Compute

    def parts(self, rows: Rows, seed: int) -> Iterator[Batch]:
        """The rows as batches that fit the device."""
        lengths, device = self.cache.lengths, self.compute.device
        for part in batches_by_length(lengths[rows], self.compute.batch_tokens):
            own = rows[part]
            latents, mask = (send(tensor, device) for tensor in self.cache.read(own))
            yield Batch(
                self.normaliser.normalise(latents),
                mask,
                lengths[own].tolist(),
                self.labels[own].tolist(),
                [derive_seed(seed, row) for row in own],
            )


def fit(trainer: Trainer, train: Examples, validation: Examples, folder: Path) -> float:
    """Train to the last step, from the folder's checkpoint if any. Returns the seconds taken."""
    config = trainer.config
    history = _resume(trainer, folder / CHECKPOINT)
    order = TrainingOrder(train.cache.lengths, config.batch_size, config.seed)
    progress = Progress("Training", config.steps, trainer.steps_done)
    saved_at = time.monotonic()
    started = saved_at - (history[-1]["seconds"] if history else 0.0)
    while trainer.steps_done < config.steps:
        first = trainer.steps_done
        losses = []
        for step in range(first, min(first + _reading_interval(config), config.steps)):
            seed = derive_seed(config.seed, step)
            losses.append(trainer.step(train.parts(order.rows(step), seed)))
            progress.advance()
        reading = {"step": trainer.steps_done, "loss": torch.stack(losses).mean()}
        _stop_unless_finite([reading["loss"], *trainer.denoiser.parameters()], trainer, folder)
        reading["loss"] = reading["loss"].item()
        if trainer.steps_done * VALIDATIONS // config.steps > first * VALIDATIONS // config.steps:
            every_row = np.arange(len(validation.labels))
            reading["validation_loss"] = trainer.evaluate(validation.parts(every_row, seed=0))
        history.append({**reading, "seconds": round(time.monotonic() - started, 2)})
        if time.monotonic() - saved_at >= config.checkpoint_seconds:
            storage.write_tensors(folder / CHECKPOINT, trainer.state(), history)
            storage.write_lines(folder / HISTORY, history)
            saved_at = time.monotonic()
    storage.write_lines(folder / HISTORY, history)
    return history[-1]["seconds"]


def _reading_interval(config: Config) -> int:
    return max(1, min(STEPS_BETWEEN_READINGS, config.steps // VALIDATIONS))


def _resume(trainer: Trainer, checkpoint: Path) -> list[Mapping[str, Any]]:
    """Restore the trainer, and return the history up to that step."""
    if not checkpoint.exists():
        return []
    state, history = storage.read_tensors(checkpoint, "Delete it to train again from step 0")
    trainer.restore(state)
    return history


def _stop_unless_finite(tensors: Sequence[Tensor], trainer: Trainer, folder: Path) -> None:
    """The weights count too: the last update can ruin them after a finite loss."""
    if torch.nn.utils.get_total_norm(tensors).isfinite():
        return
    checkpoint = folder / CHECKPOINT
    kept = f"The last good checkpoint is kept: {checkpoint}" if checkpoint.exists() else ""
    raise RunError(
        f"The loss was not finite by step {trainer.steps_done}. Lower learning_rate (now "
        f"{trainer.config.learning_rate:g}), raise warmup_steps, or set precision='fp32'. {kept}"
    )
