"""What a denoiser must do, and a diffusion model: a denoiser with its schedule."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn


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
