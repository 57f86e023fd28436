"""Gaussian diffusion over sequences of vectors: schedules, the loss, the sampler and guidance.

This module knows tensors only. A clean latent x and a noisy latent z are [batch, length, width],
and a mask [batch, length] is false on padding. Word embeddings have their own loss and sampler, in
`words/diffusion.py`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.models.device import send

DIFFUSION_STEPS = 1000
LOSSES = {"l1": torch.abs, "l2": torch.square}

# A schedule maps 1,000 times between 0 and 1 to α, the fraction of z's variance that is signal.
Schedule = Callable[[Tensor], Tensor]
# An estimator maps (z, its timestep, the previous estimate of x or None) to a new estimate of x.
Estimator = Callable[[Tensor, int, Tensor | None], Tensor]
# Each call of a noise source returns fresh standard normal noise in z's shape.
Noise = Callable[[], Tensor]
# A sampler maps (estimator, first z, noise source, α at every timestep, falling timesteps) to x.
Sampler = Callable[[Estimator, Tensor, Noise, Sequence[float], Sequence[int]], Tensor]
# An encoded source text is its states [batch, source length, width], with their mask.
Source = tuple[Tensor, Tensor]


# The forward process


def linear(t: Tensor) -> Tensor:
    """Return the running product of 1 − β, with β rising linearly (Ho et al., 2020)."""
    beta = torch.linspace(1e-4, 0.02, len(t), dtype=t.dtype)
    return torch.cumprod(1 - beta, dim=0)


def tan(t: Tensor, d: float = 1.0) -> Tensor:
    """Return α = 1 / (1 + d²·tan²(πt/2)) (Shabalin et al., 2025). d = 1 is the cosine schedule."""
    return 1 / (1 + (d * torch.tan(torch.pi * t / 2)) ** 2)


def built_in_schedules(tan_d: float) -> dict[str, Schedule]:
    """Return the noise schedules by the names that the setting `schedule` takes."""
    return {"linear": linear, "cosine": tan, "tan": partial(tan, d=tan_d)}


def alphas(schedule: Schedule) -> Tensor:
    """Tabulate α at each timestep, on the host and in fp64."""
    return schedule((torch.arange(DIFFUSION_STEPS, dtype=torch.float64) + 0.5) / DIFFUSION_STEPS)


def add_noise(x: Tensor, noise: Tensor, alpha: Tensor) -> Tensor:
    """Return z = √α·x + √(1 − α)·ε (thesis, section 3.1), with one α for each sentence."""
    alpha = alpha[:, None, None]
    return alpha.sqrt() * x + (1 - alpha).sqrt() * noise


# The loss


class Batch(NamedTuple):
    """A batch holds encoded sentences, on the model's device."""

    x: Tensor  # [batch, length, width]: the normalised latents
    mask: Tensor  # [batch, length], false on padding
    ids: Tensor  # [batch, length]: the token behind each vector
    labels: Tensor  # [batch]: each sentence's class, or else the null class
    target: Tensor  # what the denoiser should estimate: x, without any gradient to the encoder
    source: Source | None = None  # of each sentence, in a paired corpus
    self_condition: bool | None = None  # `fit` decides this; None leaves it to a coin


def estimate(
    denoiser: nn.Module,
    z: Tensor,
    t: Tensor,
    mask: Tensor,
    labels: Tensor,
    previous: Tensor | None = None,
    source: Source | None = None,
) -> Tensor:
    """Estimate x from z. The result is in fp32, whatever the denoiser computes in."""
    given = {} if source is None else {"source": source}  # only a paired denoiser takes it
    return denoiser(z, t, mask, labels, previous, **given).float()


def training_estimate(
    denoiser: nn.Module,
    z: Tensor,
    t: Tensor,
    batch: Batch,
    null_class: int,
    label_dropout: float,
    self_conditioning: bool,
) -> Tensor:
    """Estimate x as in training, which prepares the denoiser for how it will be sampled.

    Some labels and sources are hidden, for classifier-free guidance. In half of the batches the
    denoiser also sees a first estimate of its own (self-conditioning; Chen et al., 2023).
    """
    labels, source, previous = drop_labels(batch.labels, null_class, label_dropout), None, None
    if batch.source:
        states, mask = batch.source
        source = states, mask & (torch.rand(len(z), 1, device=z.device) >= label_dropout)
    is_heads = bool(torch.rand(()) < 0.5) if batch.self_condition is None else batch.self_condition
    if self_conditioning and is_heads:
        with torch.no_grad():
            previous = estimate(denoiser, z, t, batch.mask, labels, None, source)
    return estimate(denoiser, z, t, batch.mask, labels, previous, source)


def drop_labels(labels: Tensor, null_class: int, fraction: float) -> Tensor:
    """Replace a random fraction of the labels by the null class, for classifier-free guidance."""
    return labels.masked_fill(torch.rand(len(labels), device=labels.device) < fraction, null_class)


def sentence_distance(estimate: Tensor, x: Tensor, mask: Tensor, loss: str) -> Tensor:
    """Average the L1 or L2 error over each sentence's tokens, so that long ones count no more."""
    per_token = LOSSES[loss](estimate - x).mean(-1)
    return (per_token * mask).sum(1) / mask.sum(1)


# The sampler


def ddim(
    estimate_x: Estimator,
    z: Tensor,
    noise: Noise,
    alpha: Sequence[float],
    times: Sequence[int],
    eta: float = 1.0,
) -> Tensor:
    """Sample by DDIM (Song et al., 2021, equations 12 and 16), which is stochastic unless η = 0."""
    x = estimate_x(z, times[0], None)
    for now, then in pairwise(times):
        variance = eta**2 * (1 - alpha[then]) / (1 - alpha[now]) * (1 - alpha[now] / alpha[then])
        # The noise that z and x imply is written out in those two.
        z_weight = math.sqrt((1 - alpha[then] - variance) / (1 - alpha[now]))
        x_weight = math.sqrt(alpha[then]) - z_weight * math.sqrt(alpha[now])
        z = (z_weight * z).add_(x, alpha=x_weight).add_(noise(), alpha=math.sqrt(variance))
        x = estimate_x(z, then, x)
    return x


def sample(
    sampler: Sampler,
    estimate_x: Estimator,
    noise: Noise,
    alpha: Sequence[float],
    steps: int,
    start: Tensor | None = None,
    strength: float = 1.0,
) -> Tensor:
    """Run a sampler from pure noise, or from the latent `start` (SDEdit; Meng et al., 2022).

    `start` is noised the fraction `strength` of the way, and takes that fraction of the steps.
    """
    if start is None:
        return sampler(estimate_x, noise(), noise, alpha, sampling_times(steps))
    top = round(strength * DIFFUSION_STEPS) - 1
    times = np.linspace(top, 0, math.ceil(strength * steps), endpoint=False).astype(int).tolist()
    z = alpha[top] ** 0.5 * start + (1 - alpha[top]) ** 0.5 * noise()
    return sampler(estimate_x, z, noise, alpha, times)


def sampling_times(steps: int) -> list[int]:
    """Space timesteps evenly down from the last one: 999, 995, …, 3 for 250 steps."""
    return [round(DIFFUSION_STEPS * left / steps) - 1 for left in range(steps, 0, -1)]


# Guidance. Each function makes or wraps an estimator, so that it works with any sampler.


def estimator(
    denoiser: nn.Module,
    mask: Tensor,
    null_class: int,
    label: int | tuple[float, ...] | None = None,
    source: Source | None = None,
    guidance: float = 1.0,
) -> Estimator:
    """Estimate x for a class, or for a blend of classes given by their weights.

    Classifier-free guidance (Ho and Salimans, 2022) gives x_null + guidance·(x_label − x_null).
    The null estimate sees neither the label nor any source.
    """
    labels = send(torch.tensor([null_class if label is None else label] * len(mask)), mask.device)

    def estimate_x(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        shared = torch.full((1,), t, device=mask.device).expand(len(z))
        return estimate(denoiser, z, shared, mask, labels, previous, source)

    if (label is None and source is None) or guidance == 1:
        return estimate_x
    unconditional = estimator(denoiser, mask, null_class)
    return lambda *state: unconditional(*state).lerp(estimate_x(*state), guidance)


def with_inpainting(estimate_x: Estimator, x: Tensor, is_given: Tensor) -> Estimator:
    """Replace each estimate by x at the positions where `is_given` [batch, length] is true."""
    return lambda *state: torch.where(is_given[..., None], x, estimate_x(*state))
