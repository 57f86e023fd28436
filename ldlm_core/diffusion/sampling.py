"""The reverse process: from noise to a latent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ldlm_core.diffusion.denoiser import Denoiser
from ldlm_core.diffusion.schedule import sampling_times
from ldlm_core.hardware import send

# (z, timestep, the previous estimate of x or None) → a new estimate of x
Estimator = Callable[[Tensor, int, Tensor | None], Tensor]


@dataclass(frozen=True)
class Condition:
    """A class, or the weights of a blend of all classes and the null class."""

    label: int | tuple[float, ...]
    guidance: float = 1.0


def estimator(denoiser: Denoiser, mask: Tensor, condition: Condition) -> Estimator:
    """With classifier-free guidance (Ho and Salimans, 2022): x = x_null + w·(x_label − x_null)."""
    with_label = _plain_estimator(denoiser, mask, condition.label)
    if condition.guidance == 1 or condition.label == denoiser.classes:
        return with_label
    without = _plain_estimator(denoiser, mask, denoiser.classes)
    return lambda *state: without(*state).lerp_(with_label(*state), condition.guidance)


def _plain_estimator(denoiser: Denoiser, mask: Tensor, label: int | tuple[float, ...]) -> Estimator:
    """The batch shares its timestep, so the time conditioning is computed once a step."""
    labels = send(torch.tensor([label] * len(mask)), mask.device)

    def estimate_x(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        return denoiser(z, torch.full((1,), t, device=mask.device), mask, labels, previous)

    return estimate_x


def holding(estimate_x: Estimator, x: Tensor, given: Tensor) -> Estimator:
    """Estimates that equal x at the `given` tokens [batch, length]."""
    return lambda *state: torch.where(given[..., None], x, estimate_x(*state))


def ddim(estimate_x: Estimator, noise: Callable[[], Tensor], alpha: Tensor, steps: int) -> Tensor:
    """A new latent, from pure noise."""
    return _refine(estimate_x, noise(), noise, alpha.tolist(), sampling_times(steps))


def renoise_and_refine(
    estimate_x: Estimator,
    x: Tensor,
    noise: Callable[[], Tensor],
    alpha: Tensor,
    times: Sequence[int],
) -> Tensor:
    """Noise x to `times[0]`, and sample back down."""
    signal = float(alpha[times[0]])
    z = signal**0.5 * x + (1 - signal) ** 0.5 * noise()
    return _refine(estimate_x, z, noise, alpha.tolist(), times)


@torch.no_grad()
def _refine(
    estimate_x: Estimator,
    z: Tensor,
    noise: Callable[[], Tensor],
    alpha: Sequence[float],
    times: Sequence[int],
) -> Tensor:
    """DDIM with η = 1 (Song et al., 2021) from z at `times[0]`, to the last estimate of x."""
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
