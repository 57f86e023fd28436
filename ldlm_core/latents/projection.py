"""From a pooled encoder's features to the vectors that are diffused."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_LEAST_SHARE = 1e-6  # of the largest variance: a tiny corpus leaves some directions empty


@dataclass(frozen=True)
class Projection:
    """The first principal components, half whitened: each is divided by the fourth root of its
    variance, so the main ones still outlast more noise. Their mean variance is 1."""

    mean: Tensor  # [features]
    axes: Tensor  # [features, size]
    variances: Tensor  # [size], of the vectors, whose dimensions are uncorrelated

    @classmethod
    def fit(cls, features: Tensor, size: int) -> "Projection":
        unit = F.normalize(features.double(), dim=1)
        variances, axes = torch.linalg.eigh(torch.cov(unit.T, correction=0))
        variances, axes = variances.flip(0)[:size], axes.flip(1)[:, :size]
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # eigh's is chance
        spreads = variances.clamp(min=_LEAST_SHARE * float(variances[0]) + 1e-20).sqrt()
        parts = unit.mean(0), axes / (spreads * spreads.mean()).sqrt(), spreads / spreads.mean()
        return cls(*(part.float() for part in parts))

    def __call__(self, features: Tensor) -> Tensor:
        return (F.normalize(features, dim=1) - self.mean) @ self.axes
