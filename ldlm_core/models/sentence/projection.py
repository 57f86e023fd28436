"""Project a sentence encoder's embeddings to the narrow vectors that are diffused."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_LEAST_VARIANCE = 1e-6  # as a fraction of the largest: a tiny corpus leaves some directions empty
_MOST_EXPLAINED = 0.3  # of a direction's variance, by the source, for a plan to keep it


@dataclass(frozen=True)
class Projection:
    """A projection keeps the embeddings' first principal components, half whitened.

    Each is divided by the fourth root of its variance, so that the main ones still outlast more
    noise. Their mean variance is 1.
    """

    mean: Tensor  # [features]
    axes: Tensor  # [features, size]
    variances: Tensor  # [size], of the vectors, whose dimensions are uncorrelated

    @classmethod
    def fit(cls, features: Tensor, size: int, sources: Tensor | None = None) -> "Projection":
        """Fit the projection to sentence embeddings, [sentences, features].

        With their `sources`' embeddings, it first removes what those predict. The vector is then a
        plan for how to say it, and can be drawn without regard to the source.
        """
        unit = F.normalize(features.double(), dim=1)
        rest = torch.eye(unit.shape[1]).double() if sources is None else _unpredicted(unit, sources)
        variances, axes = torch.linalg.eigh(torch.cov((unit @ rest).T, correction=0))
        variances, axes = variances.flip(0)[:size], rest @ axes.flip(1)[:, :size]
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # fixes the signs
        spreads = variances.clamp(min=_LEAST_VARIANCE * float(variances[0]) + 1e-20).sqrt()
        parts = unit.mean(0), axes / (spreads * spreads.mean()).sqrt(), spreads / spreads.mean()
        return cls(*(part.float() for part in parts))

    def __call__(self, features: Tensor) -> Tensor:
        return (F.normalize(features, dim=1) - self.mean) @ self.axes


def _unpredicted(features: Tensor, sources: Tensor) -> Tensor:
    """Find the linear map [features, features] that removes what `sources` predict.

    That is the canonical variates (Hotelling, 1936) whose variance they mostly explain.
    """

    def whitened(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        left, spreads, right = torch.linalg.svd(x - x.mean(0), full_matrices=False)
        # With few sentences, many directions would correlate by chance.
        rank = min(int((spreads > 1e-3 * spreads[0]).sum()), len(x) // 20)
        return left[:, :rank], spreads[:rank], right[:rank]

    own, spreads, axes = whitened(features)
    variates, correlations, _ = torch.linalg.svd(own.T @ whitened(sources.double())[0], False)
    variates = variates[:, correlations.square() > _MOST_EXPLAINED]
    return (
        torch.eye(features.shape[1]) - (axes.T / spreads) @ variates @ variates.T * spreads @ axes
    )
