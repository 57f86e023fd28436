"""One optimiser step of the denoiser, and the state that a checkpoint must hold."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ldlm_core.config import Config
from ldlm_core.diffusion.denoiser import Denoiser, new_denoiser
from ldlm_core.diffusion.muon import Muon
from ldlm_core.diffusion.noise import derive_seed, seeded
from ldlm_core.diffusion.objective import Batch, diffusion_loss
from ldlm_core.hardware import Compute

EMA_COPY_STEPS = 100


def rate_factor(step: int, warmup_steps: int, steps: int) -> float:
    """Linear warm-up, then cosine decay. `step` counts from 0."""
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2


def ema_decay(step: int, cap: float) -> float:
    """A fixed decay of 0.9999 would leave a short run's average at its random start."""
    return min(cap, 1 - (1 + max(0, step - EMA_COPY_STEPS)) ** -0.75)


def self_conditions(config: Config, step: int) -> bool:
    """A fair coin for each step."""
    return config.self_conditioning and derive_seed(config.seed, step) % 2 == 0


class Trainer:
    """A step's randomness follows from the seed and the step, and no step waits on the device."""

    def __init__(
        self,
        config: Config,
        latent_width: int,
        classes: int,
        compute: Compute,
        encoder_weights: Mapping[str, nn.Parameter] | None = None,
    ) -> None:
        """`encoder_weights` share the optimiser. They move in steps whose latents they made."""
        self.config, self.compute = config, compute
        with seeded(config.seed, compute.device):
            self.denoiser = compute.place(new_denoiser(config, latent_width, classes))
        self.average = copy.deepcopy(self.denoiser).eval().requires_grad_(False)
        self._encoder = nn.ParameterList((encoder_weights or {}).values())
        self.optimisers = _optimisers(config, self.denoiser, self._encoder, compute)
        self.steps_done = 0

    @property
    def weights(self) -> list[Tensor]:
        return [*self.denoiser.parameters(), *self._encoder]

    def step(self, parts: Iterable[Batch]) -> Tensor:
        """Update on one batch, given in parts that fit the device. Returns its diffusion loss."""
        config = self.config
        self_condition = self_conditions(config, self.steps_done)
        total = torch.zeros((), device=self.compute.device)
        with seeded(derive_seed(config.seed, self.steps_done), self.compute.device):
            for part in parts:
                with self.compute.autocast():
                    losses = diffusion_loss(self.denoiser, part, config, self_condition)
                loss = losses.sum() / config.batch_size
                penalty = 0 if part.penalty is None else part.penalty.sum() / config.batch_size
                (loss + penalty).backward()
                total += loss.detach()
        self._update()
        return total

    @torch.no_grad()
    def evaluate(self, parts: Iterable[Batch]) -> float:
        """The averaged weights' mean loss, without self-conditioning."""
        with self.compute.autocast():
            losses = [diffusion_loss(self.average, part, self.config, False) for part in parts]
        return torch.cat(losses).mean().item()

    def _update(self) -> None:
        config, weights = self.config, list(self.denoiser.parameters())
        nn.utils.clip_grad_norm_(weights, config.gradient_clip, foreach=True)
        # Clipped apart, so that a large reconstruction gradient doesn't slow the denoiser.
        if moving := [weight for weight in self._encoder if weight.grad is not None]:
            nn.utils.clip_grad_norm_(moving, config.gradient_clip, foreach=True)
        factor = rate_factor(self.steps_done, config.warmup_steps, config.steps)
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * factor
            optimiser.step()
            optimiser.zero_grad()
        self.steps_done += 1
        update_average = get_ema_multi_avg_fn(ema_decay(self.steps_done, config.ema_decay))
        update_average(list(self.average.parameters()), weights, None)

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{prefix}.{index}.{name}": tensor
            for prefix, optimiser in self.optimisers.items()
            for index, entry in optimiser.state_dict()["state"].items()
            for name, tensor in entry.items()
        }
        weights = self._models().state_dict()
        return {"steps_done": torch.tensor(self.steps_done), **weights, **moments}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.steps_done = int(state["steps_done"])
        models = self._models()
        models.load_state_dict({name: state[name] for name in models.state_dict()})
        for prefix, optimiser in self.optimisers.items():
            moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in state.items():
                if key.startswith(f"{prefix}."):
                    _, index, name = key.split(".")
                    moments[int(index)][name] = tensor.clone()
            optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})

    def _models(self) -> nn.Module:
        return nn.ModuleDict(
            {"denoiser": self.denoiser, "average": self.average, "encoder": self._encoder}
        )


def _optimisers(
    config: Config, denoiser: Denoiser, encoder: nn.Module, compute: Compute
) -> dict[str, torch.optim.Optimizer]:
    """By the names that a checkpoint stores their states under."""
    for_muon = {
        name: weight
        for name, weight in denoiser.named_parameters()
        if config.optimiser == "muon" and name.startswith("blocks.")
        if weight.ndim == 2 and "modulation" not in name
    }
    others = [weight for name, weight in denoiser.named_parameters() if name not in for_muon]
    rate, decay = config.learning_rate, config.weight_decay
    groups = _groups(others, rate, decay)
    groups += _groups(list(encoder.parameters()), config.encoder_learning_rate or rate, decay)
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.999), fused=True)
    if not for_muon:
        return {"optimiser": adamw}
    muon = Muon(_groups(list(for_muon.values()), rate, decay), compute.dtype)
    return {"optimiser": adamw, "muon": muon}


def _groups(weights: Sequence[Tensor], rate: float, weight_decay: float) -> list[dict[str, Any]]:
    matrices = [weight for weight in weights if weight.ndim > 1]
    biases_and_norms = [weight for weight in weights if weight.ndim == 1]
    return [
        {"params": own, "weight_decay": decay, "peak_lr": rate}
        for own, decay in ((matrices, weight_decay), (biases_and_norms, 0.0))
        if own
    ]
