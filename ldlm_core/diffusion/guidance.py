"""From a denoiser to what a sampler follows: estimates for a class, guides or given vectors."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ldlm_core.diffusion.process import Diffusion, posterior_variance
from ldlm_core.diffusion.samplers import Estimator
from ldlm_core.runtime.hardware import send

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
