"""The reverse process: from noise to a latent."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ldlm_core.diffusion.denoiser import Denoiser
from ldlm_core.diffusion.schedule import linear_schedule, sampling_times

# (z, timestep, the previous estimate of x or None) → a new estimate of x
Estimator = Callable[[Tensor, int, Tensor | None], Tensor]


def estimator(denoiser: Denoiser, mask: Tensor, label: int) -> Estimator:
    """The batch shares its timestep, so the time conditioning is computed once a step."""
    labels = torch.full((len(mask),), label, device=mask.device)

    def estimate_x(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        return denoiser(z, torch.full((1,), t, device=mask.device), mask, labels, previous)

    return estimate_x


def ddim(estimate_x: Estimator, noise: Callable[[], Tensor], steps: int) -> Tensor:
    """A new latent, from pure noise."""
    return refine(estimate_x, noise(), noise, sampling_times(steps))


@torch.no_grad()
def refine(
    estimate_x: Estimator, z: Tensor, noise: Callable[[], Tensor], times: Sequence[int]
) -> Tensor:
    """DDIM with η = 1 (Song et al., 2021) from z at `times[0]`, to the last estimate of x."""
    alpha = linear_schedule().tolist()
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
