"""What the denoiser gives the loop: its objective, its optimisers and its running average."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ldlm_core.diffusion import Batch, Diffusion, diffusion_loss
from ldlm_core.runtime.batching import Rows, TrainingOrder
from ldlm_core.runtime.device import Compute, derive_seed
from ldlm_core.training.dropout import WholePartDropout
from ldlm_core.training.loop import VALIDATIONS, Reading, Trainer, warm_cosine
from ldlm_core.training.muon import Muon

if TYPE_CHECKING:  # the GPU check trains without the libraries that read text
    from ldlm_core.training.feed import Feed

EMA_COPY_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    """The settings of these names."""

    loss: str
    label_dropout: float
    self_conditioning: bool
    steps: int
    batch_size: int
    optimiser: str
    learning_rate: float
    encoder_learning_rate: float
    warmup_steps: int
    weight_decay: float
    gradient_clip: float
    ema_decay: float
    seed: int
    checkpoint_seconds: float

    def self_conditions(self, step: int) -> bool:
        """A fair coin for each step."""
        return self.self_conditioning and derive_seed(self.seed, step) % 2 == 0


def ema_decay(step: int, cap: float) -> float:
    """A fixed decay of 0.9999 would leave a short run's average at its random start."""
    return min(cap, 1 - (1 + max(0, step - EMA_COPY_STEPS)) ** -0.75)


class DenoiserTrainer(Trainer):
    """The feed's encoder weights share the optimiser. They move when they made the latents."""

    stage = "Training"

    def __init__(
        self, diffusion: Diffusion, feed: "Feed", recipe: Recipe, compute: Compute
    ) -> None:
        self.diffusion, self.feed, self.recipe = diffusion, feed, recipe
        denoiser, self._encoder = (
            compute.place(diffusion.denoiser),
            nn.ParameterList(feed.weights.values()),
        )
        self.average = copy.deepcopy(denoiser).eval().requires_grad_(False)
        super().__init__(
            nn.ModuleDict(
                {"denoiser": denoiser, "average": self.average, "encoder": self._encoder}
            ),
            _optimisers(recipe, denoiser, self._encoder, compute),
            TrainingOrder(feed.lengths, recipe.batch_size, recipe.seed),
            recipe.steps,
            compute,
        )
        self.gradient_clip, self.checkpoint_seconds = (
            recipe.gradient_clip,
            recipe.checkpoint_seconds,
        )
        rates = f"learning_rate (now {recipe.learning_rate:g})"
        if feed.weights and recipe.encoder_learning_rate:
            rates += f" or encoder_learning_rate (now {recipe.encoder_learning_rate:g})"
        self.remedy = f"Lower {rates}, raise warmup_steps, or set precision='fp32'"

    def backward(self, rows: Rows) -> Tensor:
        """In parts that fit the device. The loss that it returns leaves out any penalty."""
        self_condition = self.recipe.self_conditions(self.steps_done)
        total = torch.zeros((), device=self.compute.device)
        dropout = WholePartDropout(self.compute.device)
        for part in self.feed.training_parts(rows, self.steps_done, self.step_seed()):
            diffusion = dropout.as_in_whole(self.diffusion, part.window)
            loss = self._losses(diffusion, part, self_condition).sum() / len(rows)
            penalty = 0 if part.penalty is None else part.penalty.sum() / len(rows)
            (loss + penalty).backward()
            total += loss.detach()
        return total

    def rate_factor(self) -> float:
        return warm_cosine(self.steps_done, self.recipe.warmup_steps, self.steps)

    def clipped_together(self) -> list[list[Tensor]]:
        """Apart, so that a large reconstruction gradient doesn't slow the denoiser."""
        return [list(self.diffusion.denoiser.parameters()), list(self._encoder)]

    def step(self, rows: Rows) -> Tensor:
        loss, live = super().step(rows), self.diffusion.denoiser
        update_average = get_ema_multi_avg_fn(ema_decay(self.steps_done, self.recipe.ema_decay))
        update_average(list(self.average.parameters()), list(live.parameters()), None)
        for averaged, buffer in zip(self.average.buffers(), live.buffers(), strict=True):
            averaged.copy_(buffer)
        return loss

    def is_reading_due(self) -> bool:
        return super().is_reading_due() or self.steps_done in self.feed.probe_steps

    @torch.no_grad()
    def read(self) -> Reading:
        done, before, reading = self.steps_done, self.history[-1]["step"] if self.history else 0, {}
        if done * VALIDATIONS // self.steps > before * VALIDATIONS // self.steps:
            reading["validation_loss"] = self.validation_loss()
        return reading | (self.feed.probe() if done in self.feed.probe_steps else {})

    @torch.no_grad()
    def validation_loss(self) -> float:
        """Of the averaged weights, without self-conditioning."""
        averaged = replace(self.diffusion, denoiser=self.average)
        with self.compute.autocast():  # around the feed too, which may encode
            parts = self.feed.validation_parts(self.steps_done)
            return torch.cat([self._losses(averaged, part, False) for part in parts]).mean().item()

    def outcome(self) -> tuple[Mapping[str, Tensor], Any]:
        return self.average.state_dict(), {"seconds": self.history[-1]["seconds"]}

    def _losses(self, diffusion: Diffusion, batch: Batch, self_condition: bool) -> Tensor:
        recipe = self.recipe
        with self.compute.autocast():
            return diffusion_loss(
                diffusion, batch, recipe.loss, recipe.label_dropout, self_condition
            )


def muon_weights(denoiser: nn.Module) -> dict[str, nn.Parameter]:
    """The blocks' matrices."""
    return {
        name: weight
        for name, weight in denoiser.named_parameters()
        if name.startswith("blocks.") and weight.ndim == 2 and "modulation" not in name
    }


def _optimisers(
    recipe: Recipe, denoiser: nn.Module, encoder: nn.Module, compute: Compute
) -> dict[str, torch.optim.Optimizer]:
    """By the names that a checkpoint stores their states under."""
    for_muon = muon_weights(denoiser) if recipe.optimiser == "muon" else {}
    others = [weight for name, weight in denoiser.named_parameters() if name not in for_muon]
    rate, decay = recipe.learning_rate, recipe.weight_decay
    groups = _groups(others, rate, decay)
    groups += _groups(list(encoder.parameters()), recipe.encoder_learning_rate or rate, decay)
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
