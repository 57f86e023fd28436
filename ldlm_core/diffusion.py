"""Diffusion over sequences of vectors. It knows tensors, not text, files or pretrained models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.runtime.device import send

# The forward process: how much of a latent is left at each timestep.


DIFFUSION_STEPS = 1000

# Times [1000] in fp64, evenly spread between 0 and 1 → α [1000], the share of a noisy latent's
# variance that is signal. It falls from nearly 1 to nearly 0.
Schedule = Callable[[Tensor], Tensor]


def linear(t: Tensor) -> Tensor:
    """The running product of 1 − β, with β linear (Ho et al., 2020)."""
    beta = torch.linspace(1e-4, 0.02, len(t), dtype=t.dtype)
    return torch.cumprod(1 - beta, dim=0)


def tan(t: Tensor, d: float = 1.0) -> Tensor:
    """α = 1 / (1 + d²·tan²(πt/2)) (Shabalin et al., 2025). At d = 1 it is the cosine schedule."""
    return 1 / (1 + (d * torch.tan(torch.pi * t / 2)) ** 2)


def built_in_schedules(tan_d: float) -> dict[str, Schedule]:
    return {"linear": linear, "cosine": tan, "tan": partial(tan, d=tan_d)}


def alphas(schedule: Schedule) -> Tensor:
    """α at each timestep. It stays on the host, in fp64."""
    return schedule((torch.arange(DIFFUSION_STEPS, dtype=torch.float64) + 0.5) / DIFFUSION_STEPS)


def add_noise(x: Tensor, noise: Tensor, alpha: Tensor) -> Tensor:
    """z = √α·x + √(1 − α)·ε (thesis, section 3.1), with one α for each sentence."""
    alpha = alpha[:, None, None]
    return alpha.sqrt() * x + (1 - alpha).sqrt() * noise


def sampling_times(steps: int) -> list[int]:
    """Evenly spaced timesteps down from the last: 999, 995, …, 3 for 250 steps."""
    return [round(DIFFUSION_STEPS * left / steps) - 1 for left in range(steps, 0, -1)]


def times_below(top: int, steps: int) -> list[int]:
    """Evenly spaced timesteps down from `top`, for a latent that is only partly noised."""
    return np.linspace(top, 0, steps, endpoint=False).astype(int).tolist()


# Random numbers that belong to a sentence, whatever batch it is in.


class SentenceNoise:
    """Each call draws standard normal noise [batch, longest, width], zero where padded."""

    def __init__(
        self, seeds: Sequence[int], lengths: Sequence[int], width: int, device: torch.device
    ) -> None:
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._lengths, self._device = lengths, device
        self._shape = (len(lengths), max(lengths), width)

    def __call__(self) -> torch.Tensor:
        noise = torch.zeros(self._shape, device=self._device)
        for row, length, generator in zip(noise, self._lengths, self._generators, strict=True):
            row[:length].normal_(generator=generator)
        return noise


# What a denoiser must do, and a diffusion model: a denoiser with its schedule.


class Denoiser(Protocol):
    """An `nn.Module` that estimates the clean latent x."""

    def __call__(
        self, z: Tensor, t: Tensor, mask: Tensor, labels: Tensor, estimate: Tensor | None, /
    ) -> Tensor:
        """The estimate of x, in z's shape.

        z:        [batch, length, width], the noisy latents
        t:        [batch], timesteps from 0 to 999
        mask:     [batch, length], true on real vectors and false on padding
        labels:   [batch], from 0 to `classes`, which is the null class. For a level between two
                  labels, each class's weight instead: [batch, classes + 1]
        estimate: this model's previous one, in z's shape, or None
        """


@dataclass(frozen=True)
class Diffusion:
    denoiser: nn.Module  # a Denoiser
    alpha: Tensor  # [1000], on the host
    null_class: int  # the labels are 0 … null_class − 1

    def estimate(
        self, z: Tensor, t: Tensor, mask: Tensor, labels: Tensor, previous: Tensor | None = None
    ) -> Tensor:
        """In fp32, whatever the denoiser computes in."""
        denoiser: Denoiser = self.denoiser
        return denoiser(z, t, mask, labels, previous).float()


def posterior_variance(variances: Tensor, alpha: Tensor | float) -> Tensor:
    """What z leaves unknown of each dimension of x, were x Gaussian with these variances."""
    return variances * (1 - alpha) / (alpha * variances + 1 - alpha)


# The training objective: noise a latent, estimate it, and measure the distance.


@dataclass(frozen=True)
class Window:
    """Where a part of a batch lies in a larger one, of so many sentences padded to that length."""

    rows: slice
    sentences: int
    length: int


@dataclass(frozen=True)
class Batch:
    """Latents on the device. The rest stays on the host, where reading it costs no wait."""

    x: Tensor  # [batch, longest, width], normalised
    mask: Tensor  # [batch, longest]
    lengths: Sequence[int]
    labels: Sequence[int]
    seeds: Sequence[int]  # each sentence's timestep, noise and label dropout follow from its seed
    target: Tensor | None = None  # what to estimate, if not x itself
    penalty: Tensor | None = None  # [batch], minimised with the diffusion loss
    window: Window | None = None


def diffusion_loss(
    diffusion: Diffusion, batch: Batch, loss: str, label_dropout: float, self_condition: bool
) -> Tensor:
    """Each sentence's loss, [batch]."""
    device = batch.x.device
    t, labels = draw_conditions(batch, diffusion.null_class, label_dropout)
    noise = SentenceNoise(batch.seeds, batch.lengths, batch.x.shape[-1], device)()
    z = add_noise(batch.x, noise, send(diffusion.alpha[t].float(), device))
    t, labels = send(t, device), send(labels, device)
    estimate = None
    if self_condition:
        with torch.no_grad():
            estimate = diffusion.estimate(z, t, batch.mask, labels)
    estimate = diffusion.estimate(z, t, batch.mask, labels, estimate)
    target = batch.x if batch.target is None else batch.target
    return sentence_distance(estimate, target, batch.mask, loss)


def draw_conditions(batch: Batch, null_class: int, label_dropout: float) -> tuple[Tensor, Tensor]:
    """A uniform timestep for each sentence, and its label or the null class."""
    uniform = torch.from_numpy(np.stack([np.random.default_rng(s).random(2) for s in batch.seeds]))
    t = (uniform[:, 0] * DIFFUSION_STEPS).long()
    return t, torch.where(uniform[:, 1] < label_dropout, null_class, torch.tensor(batch.labels))


def sentence_distance(estimate: Tensor, x: Tensor, mask: Tensor, loss: str) -> Tensor:
    """The mean over each sentence's real tokens, so that long sentences count no more."""
    error = estimate - x
    per_token = (error.abs() if loss == "l1" else error.square()).mean(-1)
    return (per_token * mask).sum(1) / mask.sum(1)


# The reverse process: from noise to a latent.


# (z, its timestep, the previous estimate of x or None) → a new estimate of x
Estimator = Callable[[Tensor, int, Tensor | None], Tensor]
# Each call gives fresh standard normal noise in z's shape, from each sentence's own seed.
Noise = Callable[[], Tensor]
# (the estimator, z at the first of the times, noise, α at every timestep, falling times) → x
Sampler = Callable[[Estimator, Tensor, Noise, Sequence[float], Sequence[int]], Tensor]


def ddim(
    estimate_x: Estimator, z: Tensor, noise: Noise, alpha: Sequence[float], times: Sequence[int]
) -> Tensor:
    """DDIM with η = 1 (Song et al., 2021), down to the last estimate of x."""
    x = estimate_x(z, times[0], None)
    for now, then in pairwise(times):
        z = ddim_step(z, x, noise(), alpha[now], alpha[then])
        x = estimate_x(z, then, x)
    return x


def ddim_step(z: Tensor, x: Tensor, noise: Tensor, alpha: float, next_alpha: float) -> Tensor:
    """Song et al.'s equations 12 and 16, with the implied noise written out in z and x."""
    variance = (1 - next_alpha) / (1 - alpha) * (1 - alpha / next_alpha)
    z_weight = math.sqrt((1 - next_alpha - variance) / (1 - alpha))
    x_weight = math.sqrt(next_alpha) - z_weight * math.sqrt(alpha)
    return (z_weight * z).add_(x, alpha=x_weight).add_(noise, alpha=math.sqrt(variance))


SAMPLERS: dict[str, Sampler] = {"ddim": ddim}


@torch.no_grad()
def sample(
    sampler: Sampler,
    estimate_x: Estimator,
    noise: Noise,
    alpha: Tensor,
    times: Sequence[int],
    start: Tensor | None = None,
) -> Tensor:
    """A new latent: from pure noise, or from `start` noised to the first of the times."""
    z, signal = noise(), float(alpha[times[0]])
    if start is not None:
        z = signal**0.5 * start + (1 - signal) ** 0.5 * z
    return sampler(estimate_x, z, noise, alpha.tolist(), times)


# From a denoiser to what a sampler follows: estimates for a class, guides or given vectors.


# (estimates [batch, width], how unsure each dimension is [width]) → a log-likelihood for each
Score = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Guides:
    scores: tuple[Score, ...]
    variances: Tensor  # [width], of the latents, on the device


@dataclass(frozen=True)
class Condition:
    """A class, or the weights of a blend of all classes and the null class."""

    label: int | tuple[float, ...]
    guidance: float = 1.0
    guides: Guides | None = None


def estimator(diffusion: Diffusion, mask: Tensor, condition: Condition | None = None) -> Estimator:
    estimate_x = _class_estimator(diffusion, mask, condition)
    if condition is None or (guides := condition.guides) is None:
        return estimate_x
    return lambda z, t, previous: _guided(estimate_x(z, t, previous), diffusion.alpha[t], guides)


def _guided(estimate: Tensor, alpha: Tensor, guides: Guides) -> Tensor:
    """Bayes' rule, to first order: the estimate [batch, 1, width] climbs the scores by as much as
    it is unsure, and by no more than that. No gradient passes through the denoiser."""
    unsure = posterior_variance(guides.variances, float(alpha))
    with torch.enable_grad():
        x = estimate[:, 0].detach().requires_grad_()
        total = torch.stack([score(x, unsure).sum() for score in guides.scores]).sum()
        step = unsure * torch.autograd.grad(total, x)[0].nan_to_num()
    size = (step.square() / unsure).mean(1, keepdim=True).sqrt()
    return estimate + (step / size.clamp(min=1))[:, None]


def _class_estimator(diffusion: Diffusion, mask: Tensor, condition: Condition | None) -> Estimator:
    """With classifier-free guidance (Ho and Salimans, 2022): x = x_null + w·(x_label − x_null)."""
    without = _plain_estimator(diffusion, mask, diffusion.null_class)
    if condition is None or condition.label == diffusion.null_class:
        return without
    with_label = _plain_estimator(diffusion, mask, condition.label)
    if condition.guidance == 1:
        return with_label
    return lambda *state: without(*state).lerp(with_label(*state), condition.guidance)


def holding(estimate_x: Estimator, x: Tensor, given: Tensor) -> Estimator:
    """Estimates that equal x at the `given` places [batch, length]."""
    return lambda *state: torch.where(given[..., None], x, estimate_x(*state))


def _plain_estimator(
    diffusion: Diffusion, mask: Tensor, label: int | tuple[float, ...]
) -> Estimator:
    labels = send(torch.tensor([label] * len(mask)), mask.device)

    def estimate_x(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        shared = torch.full((1,), t, device=mask.device).expand(len(z))
        return diffusion.estimate(z, shared, mask, labels, previous)

    return estimate_x
