"""The thesis's denoising transformer (section 3.1.1), which estimates x from a noisy z."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.config import HEAD_WIDTH, Config
from ldlm_core.diffusion.layers import (
    Block,
    RelativePositionBias,
    embed_labels,
    sinusoid,
    zero_linear,
)
from ldlm_core.diffusion.schedule import schedule


class ThesisDenoiser(nn.Module):
    """Labels are 0 … classes − 1, and `classes` itself is the null class."""

    def __init__(self, config: Config, latent_width: int, classes: int) -> None:
        super().__init__()
        dim = config.dim
        self.dim, self.latent_width, self.classes = dim, latent_width, classes
        self.alpha = schedule(config)  # no buffer: it stays on the host, in fp64
        # Everything that reads the time reads it through a GELU, so that is applied once, here.
        self.time = nn.Sequential(
            nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, 4 * dim), nn.GELU()
        )
        self.time_input = nn.Linear(4 * dim, dim)
        self.latent_input = nn.Linear(latent_width, dim)
        self.position = nn.Embedding(config.max_length, dim)
        self.position_bias = RelativePositionBias(dim // HEAD_WIDTH, config.max_length)
        self.no_estimate = nn.Embedding(1, dim)
        self.estimate_input = nn.Linear(latent_width, dim) if config.self_conditioning else None
        self.label = nn.Embedding(classes + 1, dim) if classes else None
        self.blocks = nn.ModuleList(Block(dim, config.dropout) for _ in range(config.layers))
        self.norm = nn.LayerNorm(dim)
        self.output = zero_linear(dim, latent_width)

    def forward(
        self, z: Tensor, t: Tensor, mask: Tensor, labels: Tensor, estimate: Tensor | None = None
    ) -> Tensor:
        """The estimate of x, [batch, length, width] in fp32.

        z, estimate: [batch, length, width]; the estimate is this model's previous one, if any
        t:           [batch], or [1] for a timestep that the batch shares
        mask:        [batch, length], true on real tokens
        labels:      [batch], or the classes' weights in a blend, [batch, classes + 1]
        """
        dtype, length = self.output.weight.dtype, z.shape[1]
        time = self.time(sinusoid(t, self.dim).to(dtype))[:, None]  # [batch or 1, 1, 4·dim]
        position = self.position.weight[:length] * self.dim**-0.5
        stream = self.latent_input(z.to(dtype)) + (position + self.time_input(time))

        padding = torch.where(mask, 0.0, -torch.inf).to(dtype)[:, None, None]  # [batch, 1, 1, keys]
        bias = self.position_bias(length) + padding
        context, context_bias = self._context(estimate, padding, labels)
        for block in self.blocks:
            stream = block(stream, bias, context, context_bias, time)
        return self.output(self.norm(stream)).float()

    def _context(
        self, estimate: Tensor | None, padding: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """What cross-attention reads: the estimate or a null token, then the class token."""
        if estimate is None or self.estimate_input is None:
            context, bias = self.no_estimate.weight.expand(len(labels), 1, -1), None
        else:
            context, bias = self.estimate_input(estimate.to(padding.dtype)), padding
        if self.label is not None:
            context = torch.cat([context, embed_labels(self.label, labels)[:, None]], dim=1)
            bias = None if bias is None else F.pad(bias, (0, 1))
        return context, bias
