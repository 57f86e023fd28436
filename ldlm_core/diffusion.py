"""Gaussian diffusion over sequences of vectors: schedules, the loss, the sampler and guidance.

This module knows tensors only. A clean latent x and a noisy latent z are [batch, length, width],
and a mask [batch, length] is false on padding. Word embeddings have their own loss and sampler, in
`word_diffusion.py`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError
from ldlm_core.runtime.device import send

DIFFUSION_STEPS = 1000

# A schedule maps 1,000 times between 0 and 1 to α, the fraction of z's variance that is signal.
Schedule = Callable[[Tensor], Tensor]
# An estimator maps (z, its timestep, the previous estimate of x or None) to a new estimate of x.
Estimator = Callable[[Tensor, int, Tensor | None], Tensor]
# Each call of a noise source returns fresh standard normal noise in z's shape.
Noise = Callable[[], Tensor]
# A sampler maps (estimator, first z, noise source, α at every timestep, falling timesteps) to x.
Sampler = Callable[[Estimator, Tensor, Noise, Sequence[float], Sequence[int]], Tensor]
# A guide maps (estimates [batch, width], their posterior variance [width]) to log-likelihoods.
LogLikelihood = Callable[[Tensor, Tensor], Tensor]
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


def posterior_variance(variances: Tensor, alpha: Tensor | float) -> Tensor:
    """Return the variance of each dimension of x given z, for a Gaussian x with these variances."""
    return variances * (1 - alpha) / (alpha * variances + 1 - alpha)


@dataclass(frozen=True)
class Diffusion:
    """A diffusion model is a denoiser with its noise schedule."""

    denoiser: nn.Module  # `denoisers.py` describes its arguments
    alpha: Tensor  # [1000], on the host
    null_class: int  # stands for "no label"; the labels are 0 … null_class − 1
    source: Source | None = None  # that the denoiser also reads, for each sentence of the batch

    def estimate(
        self, z: Tensor, t: Tensor, mask: Tensor, labels: Tensor, previous: Tensor | None = None
    ) -> Tensor:
        """Estimate x from z. The result is in fp32, whatever the denoiser computes in."""
        given = {} if self.source is None else {"source": self.source}
        return self.denoiser(z, t, mask, labels, previous, **given).float()


# The loss


@dataclass(frozen=True)
class Batch:
    """A micro-batch holds training examples that fit on the device together."""

    x: Tensor  # [batch, length, width], normalised
    mask: Tensor  # [batch, length]
    labels: Tensor  # [batch]
    target: Tensor | None = None  # what the denoiser should estimate, if not x itself
    penalty: Tensor | None = None  # [batch], minimised together with the diffusion loss
    source: Source | None = None  # of each sentence, in a paired corpus


def diffusion_loss(
    diffusion: Diffusion, batch: Batch, loss: str, label_dropout: float, self_condition: bool
) -> Tensor:
    """Noise each latent to a random timestep, and return its estimate's error, [batch].

    With `self_condition`, the denoiser also sees a first estimate of its own (Chen et al., 2023).
    """
    x, mask = batch.x, batch.mask
    t = torch.randint(DIFFUSION_STEPS, (len(x),))
    z = add_noise(x, torch.randn_like(x), send(diffusion.alpha[t].float(), x.device))
    t, labels = send(t, x.device), drop_labels(batch.labels, diffusion.null_class, label_dropout)
    if batch.source:  # which is sometimes hidden too, for classifier-free guidance
        is_shown = torch.rand(len(x), 1, device=x.device) >= label_dropout
        diffusion = replace(diffusion, source=(batch.source[0], batch.source[1] & is_shown))
    with torch.no_grad():
        previous = diffusion.estimate(z, t, mask, labels) if self_condition else None
    estimate = diffusion.estimate(z, t, mask, labels, previous)
    return sentence_distance(estimate, x if batch.target is None else batch.target, mask, loss)


def drop_labels(labels: Tensor, null_class: int, fraction: float) -> Tensor:
    """Replace a random fraction of the labels by the null class, for classifier-free guidance."""
    return labels.masked_fill(torch.rand(len(labels), device=labels.device) < fraction, null_class)


def sentence_distance(estimate: Tensor, x: Tensor, mask: Tensor, loss: str) -> Tensor:
    """Average the L1 or L2 error over each sentence's tokens, so that long ones count no more."""
    error = estimate - x
    per_token = (error.abs() if loss == "l1" else error.square()).mean(-1)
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


@torch.no_grad()
def sample(
    sampler: Sampler,
    estimate_x: Estimator,
    noise: Noise,
    alpha: Tensor,
    times: Sequence[int],
    start: Tensor | None = None,
) -> Tensor:
    """Run a sampler from pure noise, or from the latent `start` noised to the first timestep."""
    z, signal = noise(), float(alpha[times[0]])
    if start is not None:
        z = signal**0.5 * start + (1 - signal) ** 0.5 * z
    return sampler(estimate_x, z, noise, alpha.tolist(), times)


def sampling_times(steps: int) -> list[int]:
    """Space timesteps evenly down from the last one: 999, 995, …, 3 for 250 steps."""
    return [round(DIFFUSION_STEPS * left / steps) - 1 for left in range(steps, 0, -1)]


def times_below(top: int, steps: int) -> list[int]:
    """Space timesteps evenly down from `top`, for a latent that is only partly noised."""
    return np.linspace(top, 0, steps, endpoint=False).astype(int).tolist()


class SentenceNoise:
    """This noise source has a generator for each sentence, so the batch never changes a sample."""

    def __init__(
        self, seeds: Sequence[int], lengths: Sequence[int], width: int, device: torch.device
    ) -> None:
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._lengths, self._device = lengths, device
        self._shape = (len(lengths), max(lengths), width)

    def __call__(self) -> Tensor:
        """Draw standard normal noise [batch, longest, width], which is zero on padding."""
        noise = torch.zeros(self._shape, device=self._device)
        for row, length, generator in zip(noise, self._lengths, self._generators, strict=True):
            row[:length].normal_(generator=generator)
        return noise


# Guidance. Each function makes or wraps an estimator, so that it works with any sampler.


def estimator(
    diffusion: Diffusion,
    mask: Tensor,
    label: int | tuple[float, ...] | None = None,
    guidance: float = 1.0,
) -> Estimator:
    """Estimate x for a class, or for a blend of classes given by their weights.

    Classifier-free guidance (Ho and Salimans, 2022) gives x_null + guidance·(x_label − x_null).
    The null estimate sees neither the label nor any source.
    """
    labels = torch.tensor([diffusion.null_class if label is None else label] * len(mask))
    labels = send(labels, mask.device)

    def estimate_x(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        shared = torch.full((1,), t, device=mask.device).expand(len(z))
        return diffusion.estimate(z, shared, mask, labels, previous)

    if (label is None and diffusion.source is None) or guidance == 1:
        return estimate_x
    unconditional = estimator(replace(diffusion, source=None), mask)
    return lambda *state: unconditional(*state).lerp(estimate_x(*state), guidance)


def with_classifier_guidance(
    estimate_x: Estimator, guides: Sequence[LogLikelihood], variances: Tensor, alpha: Tensor
) -> Estimator:
    """Move each estimate [batch, 1, width] up the guides' gradients: Bayes' rule to first order.

    The step is the gradient times the posterior variance, clipped to one posterior standard
    deviation. `variances` [width] are the latents'. No gradient passes through the denoiser.
    """

    def guided(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        x, variance = estimate_x(z, t, previous), posterior_variance(variances, float(alpha[t]))
        gradients = [_gradient(i, guide, x[:, 0], variance) for i, guide in enumerate(guides)]
        step = variance * torch.stack(gradients).sum(0)
        size = (step.square() / variance).mean(1, keepdim=True).sqrt()
        return x + (step / size.clamp(min=1))[:, None]

    return guided


@torch.enable_grad()
def _gradient(number: int, guide: LogLikelihood, x: Tensor, variance: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    total = guide(x, variance).sum()
    (gradient,) = torch.autograd.grad(total, x)
    if not (total.isfinite() and gradient.isfinite().all()):
        raise InputError(
            f"guides[{number}] gave a score or a gradient that is not finite. Make it defined for "
            "every vector: look for a logarithm, a root or a division."
        )
    return gradient


def with_inpainting(estimate_x: Estimator, x: Tensor, is_given: Tensor) -> Estimator:
    """Replace each estimate by x at the positions where `is_given` [batch, length] is true."""
    return lambda *state: torch.where(is_given[..., None], x, estimate_x(*state))
