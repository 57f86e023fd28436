"""The one training loop, for every model: optimiser steps, the log, checkpoints and resuming."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn

from ldlm_core.errors import RunError
from ldlm_core.models.batching import Rows, batches_by_length
from ldlm_core.models.device import Compute, keeping_freed_memory, send
from ldlm_core.models.graphs import Replay
from ldlm_core.models.progress import Progress
from ldlm_core.models.seeds import derive_seed, seeded
from ldlm_core.models.tensor_files import read_tensors, write_tensors

VALIDATIONS = 10  # in a whole training
_STEPS_BETWEEN_LOGS = 25  # not every step, because reading a loss waits for the device

LogEntry = dict[str, Any]
Item = TypeVar("Item")


class Checkpoint(NamedTuple):
    """A checkpoint is the file that a training resumes from."""

    path: Path
    seconds: float = 120.0  # of training between saves
    time_limit: float = math.inf  # the seconds of training after which a call saves and stops
    is_checked: bool = True  # whether `fit` refuses a file that another training wrote


class Average(Protocol):
    """This is what the loop needs of a moving average of the weights."""

    def fraction(self, step: int) -> float: ...

    def update(self, fraction: Tensor) -> None: ...


def warm_cosine(step: float, warmup_steps: int, steps: int) -> float:
    """Return the learning-rate factor for linear warm-up and cosine decay. Steps count from 0."""
    if step < warmup_steps:
        return min(1, (step + 1) / warmup_steps)
    return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2


@dataclass
class TrainingLoop(Generic[Item]):
    """This loop minimises a loss function.

    A step's batch and random numbers follow from the seed and the step's number, so a checkpoint
    needs only the weights and the optimisers' state. No step waits for the device.
    """

    loss: Callable[[Item], Tensor]  # the mean over a micro-batch
    # This maps a step's number to its micro-batches, each with its share of the step's loss.
    batches: Callable[[int], Iterable[tuple[Item, float]]]
    tensors: Mapping[str, Tensor]  # all that training changes, by its name in a checkpoint
    optimisers: Mapping[str, torch.optim.Optimizer]  # whose learning rates are the peak ones
    compute: Compute
    steps: int
    rate: Callable[[float], float]  # maps the work done to a factor of the learning rates
    stage: str  # its name in progress lines
    remedy: str  # what the user should try if the loss is not finite
    seed: int = 0
    gradient_clip: float = 1.0
    clipped_apart: Collection[Tensor] = ()  # weights whose gradient's norm is clipped separately
    average: Average | None = None
    replays: bool = False  # whether to replay the step as a CUDA graph, if it can be captured
    log_steps: Collection[int] = ()  # steps that get a log entry beside the regular ones
    by_the_clock: bool = False  # whether `steps` counts seconds instead

    def __post_init__(self) -> None:
        self.steps_done, self.seconds = 0, 0.0
        self.history: list[LogEntry] = []
        groups = [group for each in self.optimisers.values() for group in each.param_groups]
        for group in groups:
            group["peak_lr"] = group["lr"]
        apart = set(self.clipped_apart)
        rest = [weight for group in groups for weight in group["params"] if weight not in apart]
        self._clipped_together = [rest, list(self.clipped_apart)]
        self.replay = (
            Replay(self._update, self.compute.device, self.stage) if self.replays else None
        )

    @property
    def work_done(self) -> float:
        """Return how many of `steps` are done."""
        return min(self.seconds, self.steps) if self.by_the_clock else self.steps_done

    def step(self) -> Tensor:
        """Take one training step, and return its loss."""
        device = self.compute.device
        fraction = self.average.fraction(self.steps_done + 1) if self.average else 0.0
        schedule = send(torch.tensor([self.rate(self.work_done), fraction]), device)
        with seeded(derive_seed(self.seed, self.steps_done), device):
            loss = (self.replay or self._update)(list(self.batches(self.steps_done)), schedule)
        self.steps_done += 1
        return loss

    def _update(self, batches: Sequence[tuple[Item, float]], schedule: Tensor) -> Tensor:
        """Do all of a step's work on the device. This is what a CUDA graph captures.

        `schedule` [2] holds the learning rates' factor and the moving average's fraction.
        """
        (factor, fraction), total = schedule, torch.zeros((), device=self.compute.device)
        try:
            for batch, share in batches:
                with self.compute.autocast():
                    loss = share * self.loss(batch)
                loss.backward()
                total += loss.detach()
            for weights in self._clipped_together:
                if moving := [weight for weight in weights if weight.grad is not None]:
                    nn.utils.clip_grad_norm_(moving, self.gradient_clip, foreach=True)
            # A fused optimiser can always be captured, but warns if it is told so in vain.
            is_captured = self.replays and torch.cuda.is_current_stream_capturing()
            for optimiser in self.optimisers.values():
                for group in optimiser.param_groups:
                    group.update(lr=group["peak_lr"] * factor, capturable=is_captured)
                optimiser.step()
        finally:  # a capture that failed must not leave its gradients to the eager step
            for optimiser in self.optimisers.values():
                optimiser.zero_grad()
        if self.average:
            self.average.update(fraction)
        return total

    def run(self, checkpoint: Checkpoint | None = None) -> Iterator[LogEntry]:
        """Train to the end, from the checkpoint if it exists, and yield each entry of the log.

        What the caller adds to an entry, such as a validation loss, is saved with it.
        """
        if checkpoint and checkpoint.path.exists():
            self.restore(*read_tensors(checkpoint.path, "Delete it to train again from step 0"))
        unit, saved_at = "seconds" if self.by_the_clock else "steps", self.seconds
        deadline = self.seconds + (checkpoint.time_limit if checkpoint else math.inf)
        progress = Progress(self.stage, self.steps, int(self.work_done), unit)
        with keeping_freed_memory(), ExitStack() as at_the_end:
            if self.replay:
                at_the_end.callback(self.replay.reset)
            is_last = self.work_done >= self.steps
            while not is_last:
                self.history.append(self._train_until_logged(progress, checkpoint))
                yield self.history[-1]
                is_last = self.work_done >= self.steps or self.seconds >= deadline
                if checkpoint and (is_last or self.seconds - saved_at >= checkpoint.seconds):
                    write_tensors(checkpoint.path, self.state(), self.history)
                    saved_at = self.seconds

    def finish(self, checkpoint: Checkpoint | None = None) -> None:
        """Train to the end, with nothing to add to the log."""
        for _ in self.run(checkpoint):
            pass

    def state(self) -> dict[str, Tensor]:
        """Return the tensors of a checkpoint."""
        moments = {
            f"{prefix}.{index}.{name}": tensor
            for prefix, optimiser in self.optimisers.items()
            for index, entry in optimiser.state_dict()["state"].items()
            for name, tensor in entry.items()
        }
        return {"steps_done": torch.tensor(self.steps_done), **self.tensors, **moments}

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor], history: list[LogEntry]) -> None:
        """Resume from a checkpoint's tensors and log."""
        self.steps_done, self.history = int(state["steps_done"]), history
        self.seconds = history[-1]["seconds"] if history else 0.0
        for name in self.tensors.keys() & state.keys():
            self.tensors[name].copy_(state[name])
        for prefix, optimiser in self.optimisers.items():
            moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in state.items():
                if key.startswith(f"{prefix}.") and key not in self.tensors:
                    _, index, name = key.split(".")
                    moments[int(index)][name] = tensor.clone()
            optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})

    def _train_until_logged(self, progress: Progress, checkpoint: Checkpoint | None) -> LogEntry:
        started, losses = time.monotonic() - self.seconds, list[Tensor]()
        replays_before = self.replay.replays if self.replay else 0
        while not (losses and self._is_log_due()):
            losses.append(self.step())
            self.seconds = time.monotonic() - started
            progress.advance(int(self.work_done) - progress.done)
        # The weights count too: the last update can ruin them after a finite loss.
        if not nn.utils.get_total_norm(chain(losses, *self._clipped_together)).isfinite():
            message = f"The loss was not finite by step {self.steps_done}. {self.remedy}."
            if checkpoint and checkpoint.path.exists():
                message += f" The last good checkpoint is kept: {checkpoint.path}"
            raise RunError(message)
        progress.loss = torch.stack(losses).mean().item()
        self.seconds = time.monotonic() - started
        entry = {"step": self.steps_done, "loss": progress.loss, "seconds": round(self.seconds, 2)}
        return entry | ({"replayed": self.replay.replays - replays_before} if self.replay else {})

    def _is_log_due(self) -> bool:
        gap = _STEPS_BETWEEN_LOGS
        if not self.by_the_clock:
            gap = max(1, min(gap, self.steps // VALIDATIONS))
        is_asked = self.steps_done in self.log_steps
        return self.steps_done % gap == 0 or is_asked or self.work_done >= self.steps


def micro_batches(rows: Rows, lengths: Rows, compute: Compute) -> Iterator[tuple[Rows, float]]:
    """Group a batch's rows by length, so that each group fits the device. Each has its share."""
    for group in batches_by_length(lengths[rows], compute.batch_tokens):
        yield rows[group], len(group) / len(rows)


@torch.no_grad()
def mean_loss(
    loss: Callable[[Item], Tensor], batches: Iterable[tuple[Item, float]], compute: Compute
) -> float:
    """Measure a loss over micro-batches with their shares, always on the same noise."""
    with seeded(0, compute.device), compute.autocast():
        return torch.stack([share * loss(batch) for batch, share in batches]).sum().item()
