"""Training the denoiser: its data loader, its training step, its optimisers and its EMA."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ldlm_core.diffusion import Batch, Diffusion, diffusion_loss, sentence_distance
from ldlm_core.runtime.batching import Rows, TrainingOrder, batches_by_length
from ldlm_core.runtime.device import Compute, derive_seed, seeded, send
from ldlm_core.training.loop import VALIDATIONS, LogEntry, Trainer, warm_cosine
from ldlm_core.training.muon import Muon

if TYPE_CHECKING:  # the GPU check trains on machines that lack pydantic
    from ldlm_core.config import Config

EMA_COPY_STEPS = 100


@dataclass(frozen=True)
class Normaliser:
    """A normaliser centres each dimension, and divides by one scalar to give unit variance."""

    mean: Tensor  # [width]
    std: Tensor  # []

    def normalise(self, latents: Tensor) -> Tensor:
        """Map an encoder's latents to the x that is diffused."""
        return (latents.float() - self.mean) / self.std

    def restore(self, x: Tensor) -> Tensor:
        """Map x back to the scale that the decoder reads."""
        return x * self.std + self.mean

    def to(self, device: torch.device) -> "Normaliser":
        """Copy the statistics to a device."""
        return Normaliser(self.mean.to(device), self.std.to(device))


class EncodedSplit(Protocol):
    """An encoded split holds the latents of a split's sentences, on disk or in memory."""

    lengths: Rows  # of each sentence's latent
    normaliser: Normaliser  # fitted to these latents

    def read(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return these rows' latents [batch, longest, width] and their mask, on the host."""


@dataclass(frozen=True)
class DataLoader:
    """A data loader turns rows of a split into micro-batches on the device."""

    latents: EncodedSplit
    labels: Rows  # each sentence's class
    normaliser: Normaliser  # the training set's, on the device
    compute: Compute

    def micro_batches(self, rows: Rows) -> Iterator[Batch]:
        """Load the rows in groups of at most `batch_tokens` tokens."""
        for own in self.divide(rows):
            yield self.batch(own, *(send(t, self.compute.device) for t in self.latents.read(own)))

    def divide(self, rows: Rows) -> Iterator[Rows]:
        """Group the rows by length, so that each group fits on the device."""
        groups = batches_by_length(self.latents.lengths[rows], self.compute.batch_tokens)
        return (rows[group] for group in groups)

    def batch(self, rows: Rows, latents: Tensor, mask: Tensor) -> Batch:
        """Make a micro-batch from the rows' latents, which are already on the device."""
        labels = send(torch.from_numpy(self.labels[rows]), self.compute.device)
        return Batch(self.normaliser.normalise(latents), mask, labels)


class DenoiserTrainer(Trainer):
    """This trainer minimises the diffusion loss, and keeps a moving average of the weights.

    Any `encoder_weights` share the denoiser's optimiser. They are for a subclass that encodes its
    batches as it trains.
    """

    stage = "Training the denoiser"

    def __init__(
        self,
        config: "Config",
        diffusion: Diffusion,
        train: DataLoader,
        validation: DataLoader,
        encoder_weights: Mapping[str, nn.Parameter] | None = None,
    ) -> None:
        self.config, self.diffusion = config, diffusion
        self.train, self.validation = train, validation
        self.encoder_weights = dict(encoder_weights or {})
        denoiser = train.compute.place(diffusion.denoiser)
        encoder = nn.ParameterList(self.encoder_weights.values())
        self.average = copy.deepcopy(denoiser).eval().requires_grad_(False)
        super().__init__(
            nn.ModuleDict({"denoiser": denoiser, "average": self.average, "encoder": encoder}),
            _optimisers(config, denoiser, encoder, train.compute),
            TrainingOrder(train.latents.lengths, config.batch_size, config.seed),
            config.steps,
            train.compute,
            config.checkpoint_seconds,
        )
        self.gradient_clip = config.gradient_clip
        rates = f"learning_rate (now {config.learning_rate:g})"
        if encoder_weights and config.encoder_learning_rate:
            rates += f" or encoder_learning_rate (now {config.encoder_learning_rate:g})"
        self.remedy = f"Lower {rates}, raise warmup_steps, or set precision='fp32'"

    def step(self, rows: Rows) -> Tensor:
        """Take one training step, and then update the moving average."""
        loss, live = super().step(rows), self.diffusion.denoiser
        update_average = get_ema_multi_avg_fn(ema_decay(self.steps_done, self.config.ema_decay))
        update_average(list(self.average.parameters()), list(live.parameters()), None)
        for averaged, buffer in zip(self.average.buffers(), live.buffers(), strict=True):
            averaged.copy_(buffer)
        return loss

    def backward(self, rows: Rows) -> Tensor:
        """Accumulate gradients over micro-batches. The loss returned leaves out any penalty."""
        total = torch.zeros((), device=self.compute.device)
        for batch in self.training_batches(rows):
            loss = self.losses(self.diffusion, batch, self.self_conditions()).sum() / len(rows)
            penalty = 0 if batch.penalty is None else batch.penalty.sum() / len(rows)
            (loss + penalty).backward()
            total += loss.detach()
        return total

    def losses(self, diffusion: Diffusion, batch: Batch, self_condition: bool) -> Tensor:
        """Compute each sentence's diffusion loss, [batch]."""
        loss, label_dropout = self.config.loss, self.config.label_dropout
        with self.compute.autocast():
            return diffusion_loss(diffusion, batch, loss, label_dropout, self_condition)

    def self_conditions(self) -> bool:
        """Say whether this step uses self-conditioning, as a random half of the steps do."""
        is_heads = derive_seed(self.config.seed, self.steps_done) % 2 == 0
        return self.config.self_conditioning and is_heads

    def training_batches(self, rows: Rows) -> Iterator[Batch]:
        """Load this step's micro-batches."""
        return self.train.micro_batches(rows)

    def validation_batches(self) -> Iterator[Batch]:
        """Load all the validation sentences."""
        return self.validation.micro_batches(np.arange(len(self.validation.labels)))

    def learning_rate_factor(self) -> float:
        return warm_cosine(self.steps_done, self.config.warmup_steps, self.steps)

    def clipped_together(self) -> list[list[Tensor]]:
        """Clip the two apart, so that the encoder's large gradient doesn't slow the denoiser."""
        return [list(self.diffusion.denoiser.parameters()), list(self.encoder_weights.values())]

    def evaluate(self) -> LogEntry:
        """Measure the validation loss after each tenth of the training."""
        before = self.history[-1]["step"] if self.history else 0
        is_due = self.steps_done * VALIDATIONS // self.steps > before * VALIDATIONS // self.steps
        return {"validation_loss": self.validation_loss()} if is_due else {}

    @torch.no_grad()
    def validation_loss(self, denoiser: Any = None) -> float:
        """Measure the loss of a denoiser, or else of the averaged weights, on fixed noise."""
        averaged = replace(self.diffusion, denoiser=denoiser or self.average)
        with seeded(0, self.compute.device):
            losses = [self.losses(averaged, batch, False) for batch in self.validation_batches()]
        return torch.cat(losses).mean().item()

    def trivial_loss(self) -> float:
        """Measure the validation loss of always estimating the mean latent, which is zero."""
        batches = self.validation.micro_batches(np.arange(len(self.validation.labels)))
        losses = [sentence_distance(0 * b.x, b.x, b.mask, self.config.loss) for b in batches]
        return torch.cat(losses).mean().item()

    def failure(self) -> str | None:
        """Say how a finished training failed, if it did: it is worse than ignoring its input."""
        is_worse = self.history[-1]["validation_loss"] > 1.01 * self.trivial_loss()
        return "diverged" if is_worse else None

    def outcome(self) -> tuple[Mapping[str, Tensor], Any]:
        return self.average.state_dict(), {"seconds": self.seconds}


def ema_decay(step: int, cap: float) -> float:
    """Return the moving average's decay. A fixed 0.9999 would leave a short run at its start."""
    return min(cap, 1 - (1 + max(0, step - EMA_COPY_STEPS)) ** -0.75)


def muon_weights(denoiser: nn.Module) -> dict[str, nn.Parameter]:
    """Select the weights that Muon trains: the matrices of the denoiser's blocks."""
    return {
        name: weight
        for name, weight in denoiser.named_parameters()
        if name.removeprefix("backbone.transformer.").startswith("blocks.")
        and weight.ndim == 2
        and "modulation" not in name
    }


def _optimisers(
    config: "Config", denoiser: nn.Module, encoder: nn.Module, compute: Compute
) -> dict[str, torch.optim.Optimizer]:
    """Build the optimisers, under the names that checkpoints store their state by."""
    for_muon = muon_weights(denoiser) if config.optimiser == "muon" else {}
    others = [weight for name, weight in denoiser.named_parameters() if name not in for_muon]
    rate, decay = config.learning_rate, config.weight_decay
    groups = _groups(others, rate, decay)
    groups += _groups(list(encoder.parameters()), config.encoder_learning_rate or rate, decay)
    optimisers: dict[str, torch.optim.Optimizer] = {}
    if groups:
        optimisers["optimiser"] = torch.optim.AdamW(groups, betas=(0.9, 0.999), fused=True)
    if for_muon:
        optimisers["muon"] = Muon(_groups(list(for_muon.values()), rate, decay), compute.dtype)
    return optimisers


def _groups(weights: Sequence[Tensor], rate: float, weight_decay: float) -> list[dict[str, Any]]:
    matrices = [weight for weight in weights if weight.ndim > 1]
    biases_and_norms = [weight for weight in weights if weight.ndim <= 1]
    return [
        {"params": own, "weight_decay": decay, "lr": rate}
        for own, decay in ((matrices, weight_decay), (biases_and_norms, 0.0))
        if own
    ]
