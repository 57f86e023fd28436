"""A lighter denoiser than the thesis's. `denoisers.py` describes its arguments and shapes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.models.denoisers import (
    Attention,
    CheapDropout,
    RelativePositionBias,
    Shape,
    distinct,
    embed_labels,
    sinusoid,
    with_source,
    zero_linear,
)
from ldlm_core.models.diffusion import Source

COMPACT_HEAD_WIDTH = 32


class CompactDenoiser(nn.Module):
    """This transformer suits small budgets, because only a source needs cross-attention.

    The timestep and the class modulate each block (Peebles and Xie, 2023), and the previous
    estimate is concatenated to the input (Chen et al., 2023).
    """

    casts_inputs = True  # so it can sample in bf16

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.dim = dim = shape.dim
        self.time = nn.Sequential(nn.Linear(dim, dim), nn.SiLU(), nn.Linear(dim, dim))
        self.label = nn.Embedding(shape.classes + 1, dim)
        # The two halves of one projection of [z, estimate]; a missing estimate is zero.
        self.latent_input = nn.Linear(shape.width, dim)
        self.estimate_input = zero_linear(shape.width, dim) if shape.self_conditioning else None
        self.position = nn.Embedding(shape.max_length, dim)
        self.distance_to_end = nn.Embedding(shape.max_length, dim)
        for table in (self.label, self.position, self.distance_to_end):
            nn.init.normal_(table.weight, std=0.2)
        self.position_bias = RelativePositionBias(dim // COMPACT_HEAD_WIDTH, shape.max_length)
        self.position_bias.favour_neighbours()
        self.blocks = nn.ModuleList(
            CompactBlock(dim, shape.dropout, shape.paired) for _ in range(shape.layers)
        )
        self.norm = nn.LayerNorm(dim)
        self.output = zero_linear(dim, shape.width)
        self.source_input = nn.Linear(shape.width, dim) if shape.paired else None

    def forward(
        self,
        z: Tensor,
        t: Tensor,
        mask: Tensor,
        labels: Tensor,
        estimate: Tensor | None = None,
        source: Source | None = None,
    ) -> Tensor:
        dtype, length = self.norm.weight.dtype, z.shape[1]
        condition = self.time(sinusoid(distinct(t), self.dim).to(dtype)) + embed_labels(
            self.label, labels
        )
        condition = F.silu(condition)[:, None]  # [b, 1, d]
        tokens_left = mask.sum(1, keepdim=True) - mask.cumsum(1)
        stream = self.latent_input(z.to(dtype)) + self.position.weight[:length]
        stream = stream + self.distance_to_end(tokens_left)
        if estimate is not None and self.estimate_input is not None:
            stream = stream + self.estimate_input(estimate.to(dtype))

        padding = torch.where(mask, 0.0, -torch.inf).to(dtype)[:, None, None]  # [b, 1, 1, n]
        bias = self.position_bias(length) + padding
        context: Any = None
        if self.source_input is not None:  # the condition is there to attend to without a source
            states = condition.expand(len(z), -1, -1)
            context = (
                with_source(states, None, self.source_input, source) if source else (states, None)
            )
        for block in self.blocks:
            stream = block(stream, bias, condition, context)
        return self.output(self.norm(stream))


class CompactBlock(nn.Module):
    """A block applies self-attention and a feed-forward layer, each after adaptive layer norm."""

    def __init__(self, dim: int, dropout: float, paired: bool) -> None:
        super().__init__()
        self.cross_attention = Attention(dim, dropout) if paired else None
        self.modulation = zero_linear(dim, 4 * dim)
        self.query, self.key, self.value, self.out = (
            nn.Linear(dim, dim, bias=False) for _ in range(4)
        )
        self.feed_forward = nn.Sequential(
            nn.Linear(dim, 4 * dim), nn.GELU(), CheapDropout(dropout), nn.Linear(4 * dim, dim)
        )

    def forward(self, stream: Tensor, bias: Tensor, condition: Tensor, context: Any) -> Tensor:
        scales_and_shifts = self.modulation(condition).chunk(4, dim=-1)
        stream = stream + self._attend(_modulated(stream, *scales_and_shifts[:2]), bias)
        if self.cross_attention is not None:
            stream = stream + self.cross_attention(stream, context[1], context[0])
        return stream + self.feed_forward(_modulated(stream, *scales_and_shifts[2:]))

    def _attend(self, normed: Tensor, bias: Tensor) -> Tensor:
        query, key, value = (
            project(normed)
            .unflatten(-1, (-1, COMPACT_HEAD_WIDTH))
            .transpose(1, 2)  # [b, heads, n, 32]
            for project in (self.query, self.key, self.value)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
        return self.out(mixed.transpose(1, 2).flatten(2))


def _modulated(stream: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(stream, stream.shape[-1:]), 1 + scale)
