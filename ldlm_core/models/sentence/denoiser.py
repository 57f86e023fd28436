"""The denoiser of sentence vectors. `denoisers.py` describes its arguments."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.models.denoisers import CheapDropout, Shape, embed_labels, sinusoid, zero_linear
from ldlm_core.models.diffusion import DIFFUSION_STEPS

_CONDITION_WIDTH = 64
_SIZE_SCALE = 8  # brings the size's logarithm to a spread of about 1


def posterior_variance(variances: Tensor, alpha: Tensor | float) -> Tensor:
    """Return the variance of each dimension of x given z, for a Gaussian x with these variances."""
    return variances * (1 - alpha) / (alpha * variances + 1 - alpha)


class VectorDenoiser(nn.Module):
    """This MLP denoises one sentence vector, by correcting the exact estimate for a Gaussian.

    Untrained, it samples that Gaussian. The correction has no linear part, and a plain residual MLP
    hardly finds it, so the layers are gated: they multiply their inputs from the first step.
    Such products would grow without bound on an outlier, so the layers see a vector's direction
    and the logarithm of its norm separately, and can stretch it as well as shift it.
    """

    variances: Tensor  # [width], of the Gaussian
    alpha: Tensor  # [1000]

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        dim, layers = shape.dim, shape.layers
        self.register_buffer("variances", torch.ones(shape.width))
        self.register_buffer("alpha", torch.full((DIFFUSION_STEPS,), 0.5))
        self.label = nn.Embedding(shape.classes + 1, _CONDITION_WIDTH)
        # Every layer reads the latent and the condition, and the output reads every layer.
        self.latent_input = nn.Linear(shape.width, layers * 2 * dim)
        self.modulation = zero_linear(2 * _CONDITION_WIDTH + 1, layers * 2 * dim)
        self.blocks = nn.ModuleList(nn.Linear(dim, 2 * dim) for _ in range(layers - 1))
        self.dropout = CheapDropout(shape.dropout)
        self.output = zero_linear(layers * dim, shape.width + 1)

    def start_from(self, variances: Tensor, alpha: Tensor) -> None:
        """Set the Gaussian's variances [width] and the noise schedule [1000]."""
        self.variances.copy_(variances)
        self.alpha.copy_(alpha)

    def forward(
        self, z: Tensor, t: Tensor, mask: Tensor, labels: Tensor, estimate: Tensor | None = None
    ) -> Tensor:
        alpha, variances = self.alpha[t][:, None, None], self.variances
        known = alpha * variances / (alpha * variances + 1 - alpha)  # of each dimension's variance
        gaussian = known / alpha.sqrt() * z
        whitened = gaussian / variances.sqrt()
        size = (whitened.square().mean(-1, True) / known.mean(-1, True) + 1e-6).sqrt()  # about 1
        direction = whitened / size
        embedded = sinusoid(t, _CONDITION_WIDTH), embed_labels(self.label, labels)
        condition = torch.cat([*embedded, _SIZE_SCALE * size[:, 0].log()], dim=1)
        inputs = self.latent_input(direction) + self.modulation(condition)[:, None]
        first, *later = inputs.chunk(len(self.blocks) + 1, dim=-1)  # [batch, 1, 2·dim] each
        hidden = [_gated(first)]
        for block, own in zip(self.blocks, later, strict=True):
            hidden.append(_gated(own + block(hidden[-1])))
        output = self.output(self.dropout(torch.cat(hidden, dim=-1)))
        correction = output[..., 1:] + output[..., :1] * direction
        return gaussian + posterior_variance(variances, alpha).sqrt() * correction


def _gated(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, dim=-1)
    return F.silu(gate) * value
