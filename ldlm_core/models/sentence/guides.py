"""Guides, which steer a sentence vector as it is denoised (classifier guidance)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ldlm_core.errors import InputError, first_line
from ldlm_core.models.diffusion import Estimator
from ldlm_core.models.guides import Probe, checked_weight
from ldlm_core.models.sentence.denoiser import posterior_variance

CLASS_WEIGHT, L2_PENALTY = 4.0, 10.0

# A guide maps (estimates [batch, width], their posterior variance [width]) to log-likelihoods.
LogLikelihood = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Guide:
    """A guide scores vectors [batch, width]. Sampling moves them toward higher scores."""

    log_likelihood: LogLikelihood
    made_for: str  # identifies the vectors that it reads
    log_probability: Callable[[Tensor], Tensor] | None = None  # of its classes, if it has any

    def __call__(self, x: Tensor) -> Tensor:
        return self.log_likelihood(x, torch.zeros_like(x[0]))


@dataclass(frozen=True, repr=False, eq=False)
class VectorProbe(Probe):
    """This probe classifies a sentence by its vector."""

    default_weight = CLASS_WEIGHT

    def make_guide(self, wanted: list[int], weight: float) -> Guide:
        def log_likelihood(x: Tensor, variance: Tensor) -> Tensor:
            weights, biases = self.weights.to(x.device), self.biases.to(x.device)
            # An uncertain vector gets softer logits (the approximation of MacKay, 1992).
            softening = (1 + math.pi / 4 * (weights.square() @ variance).mean()).sqrt()
            logits = (x @ weights.T + biases) / softening
            return weight * logits.log_softmax(1)[:, wanted].logsumexp(1)

        def log_probability(x: Tensor) -> Tensor:
            return (x @ self.weights.T + self.biases).log_softmax(1)[:, wanted].logsumexp(1)

        return Guide(log_likelihood, self.made_for, log_probability if weight else None)


def guide_to_vector(target: Tensor, variances: Tensor, weight: float, made_for: str) -> Guide:
    """Make a guide that treats `target` as a noisy observation, the less noisy the more weight."""
    weight = checked_weight(weight)

    def log_likelihood(x: Tensor, variance: Tensor) -> Tensor:
        precisions = weight / (weight * variance + variances.to(x.device))
        return -((x - target.to(x.device)).square() * precisions).sum(1) / 2

    return Guide(log_likelihood, made_for)


def as_guide(name: str, guide: Any, trial: Tensor, made_for: str) -> Guide:
    """Check a guide of ours, or try a user's own function on `trial` vectors [batch, width]."""
    if isinstance(guide, Probe):
        raise InputError(f"{name} names no class. Give its .toward({guide.labels[0]!r}).")
    if isinstance(guide, Guide):
        if guide.made_for != made_for:
            raise InputError(f"{name} was made for another run's vectors. Make it with this run.")
        return guide
    try:
        with torch.enable_grad():
            scores = guide(x := trial.clone().requires_grad_())
            torch.autograd.grad(scores.sum(), x)
        if scores.shape != (len(x),):
            raise ValueError(f"it gives the shape {list(scores.shape)} for {len(x)} vectors")
    except Exception as error:  # a user's own function can fail in any way
        raise InputError(
            f"{name} can't be used ({first_line(error)}). Give a differentiable function from "
            f"vectors [batch, {trial.shape[1]}] to scores [batch], or a probe's toward(label)."
        ) from error
    return Guide(lambda x, variance: guide(x), made_for)


def with_classifier_guidance(
    estimate_x: Estimator,
    guides: Sequence[LogLikelihood],
    variances: Tensor,
    alpha: Sequence[float],
) -> Estimator:
    """Move each estimate [batch, 1, width] up the guides' gradients: Bayes' rule to first order.

    The step is the gradient times the posterior variance, clipped to one posterior standard
    deviation. `variances` [width] are the latents'. No gradient passes through the denoiser.
    """

    def guided(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        x, variance = estimate_x(z, t, previous), posterior_variance(variances, alpha[t])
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
