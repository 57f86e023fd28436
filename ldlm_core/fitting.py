"""The training loop: it feeds the trainer, and keeps the history and checkpoints."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ldlm_core import storage
from ldlm_core.batching import TrainingOrder
from ldlm_core.config import Config
from ldlm_core.diffusion.noise import derive_seed
from ldlm_core.diffusion.training import Trainer
from ldlm_core.errors import RunError
from ldlm_core.examples import Feed
from ldlm_core.progress import Progress

CHECKPOINT = "checkpoint.safetensors"
HISTORY = "history.jsonl"
STEPS_BETWEEN_READINGS = 25  # reading a loss waits for the device
VALIDATIONS = 10


def fit(trainer: Trainer, feed: Feed, folder: Path) -> float:
    """Train to the last step, from the folder's checkpoint if any. Returns the seconds taken."""
    config = trainer.config
    history = _resume(trainer, folder / CHECKPOINT)
    order = TrainingOrder(feed.train.cache.lengths, config.batch_size, config.seed)
    progress = Progress("Training", config.steps, trainer.steps_done)
    saved_at = time.monotonic()
    started = saved_at - (history[-1]["seconds"] if history else 0.0)
    for stop in _reading_steps(config, feed.probe_steps, after=trainer.steps_done):
        losses = []
        for step in range(trainer.steps_done, stop):
            seed = derive_seed(config.seed, step)
            losses.append(trainer.step(feed.training_parts(order.rows(step), step, seed)))
            progress.advance()
        _stop_unless_finite([*losses, *trainer.weights], trainer, folder)
        reading = _read(trainer, feed, losses)
        history.append({**reading, "seconds": round(time.monotonic() - started, 2)})
        if time.monotonic() - saved_at >= config.checkpoint_seconds:
            storage.write_tensors(folder / CHECKPOINT, trainer.state(), history)
            storage.write_lines(folder / HISTORY, history)
            saved_at = time.monotonic()
    storage.write_lines(folder / HISTORY, history)
    return history[-1]["seconds"]


def _reading_steps(config: Config, extra: Sequence[int], after: int) -> list[int]:
    gap = max(1, min(STEPS_BETWEEN_READINGS, config.steps // VALIDATIONS))
    return sorted(s for s in {*range(gap, config.steps, gap), *extra, config.steps} if s > after)


def _read(trainer: Trainer, feed: Feed, losses: list[Tensor]) -> dict[str, Any]:
    """A row of the history. `losses` are those of the steps since the last row."""
    done, steps = trainer.steps_done, trainer.config.steps
    reading = {"step": done, "loss": torch.stack(losses).mean().item()}
    if done * VALIDATIONS // steps > (done - len(losses)) * VALIDATIONS // steps:
        reading["validation_loss"] = trainer.evaluate(feed.validation_parts(done))
    return reading | (feed.probe() if done in feed.probe_steps else {})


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
