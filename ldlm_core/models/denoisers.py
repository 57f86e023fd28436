"""The thesis's denoiser, which estimates a clean latent x from a noisy latent z, and its layers.

Any denoiser is built from a `Shape`, is called with these arguments, and returns x in z's shape:

    z         [b, n, width]    the noisy latents
    t         [b]              timesteps, from 0 to 999
    mask      [b, n]           false on padding
    labels    [b]              classes, or each class's weight in a blend: [b, classes + 1]
    estimate  [b, n, width]    its own previous estimate (self-conditioning), or None
    source    [b, m, width]    for a paired corpus only: the encoded source, with its mask

In shapes, b counts sentences, n tokens and m context tokens, and d is the denoiser's width.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.models.diffusion import Source


@dataclass(frozen=True)
class Shape:
    """A shape holds the sizes that a denoiser, built in or a plugin, is constructed from."""

    width: int  # of each vector in a latent
    max_length: int  # the most vectors in a latent
    classes: int  # the labels are 0 … classes − 1, and `classes` itself is the null class
    # These come from the settings of the same names.
    dim: int
    layers: int
    dropout: float = 0.0
    self_conditioning: bool = True
    paired: bool = False  # whether it also takes the keyword `source`


HEAD_WIDTH = 64


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """Make a linear layer whose output starts at zero."""
    linear = nn.Linear(inputs, outputs)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


class CheapDropout(nn.Dropout):
    """On a CPU this dropout draws 16 bits for each unit. PyTorch's takes a sixth of a step."""

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu" or not (self.training and self.p):
            return super().forward(x)
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = generator.random_raw(math.ceil(x.numel() / 4)).view(np.int16)[: x.numel()]
        keep = torch.from_numpy((draws >= round(self.p * 2**16) - 2**15).view(np.uint8))
        return x * keep.view(x.shape).to(x.dtype).div_(1 - self.p)


def distinct(t: Tensor) -> Tensor:
    """Keep one timestep where a sampler has expanded it over the batch, to embed it only once."""
    return t[:1] if t.stride(0) == 0 else t


def sinusoid(t: Tensor, dim: int) -> Tensor:
    """Embed timesteps [b] as sines and cosines, [b, dim]."""
    frequencies = torch.logspace(0, -4, dim // 2, device=t.device)
    angles = t[:, None].float() * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def embed_labels(table: nn.Embedding, labels: Tensor) -> Tensor:
    """Embed classes [b], or blends of classes [b, classes + 1], as [b, d]."""
    return table(labels) if labels.ndim == 1 else labels.to(table.weight.dtype) @ table.weight


def relative_buckets(length: int, buckets: int = 32, max_distance: int = 128) -> Tensor:
    """Give each query and key T5's distance bucket, [n, n]: exact nearby, logarithmic beyond."""
    offset = torch.arange(length)[None, :] - torch.arange(length)[:, None]
    per_side, exact = buckets // 2, buckets // 4
    distance = offset.abs()
    reach = torch.log(distance.clamp(min=exact) / exact) / math.log(max_distance / exact)
    far = (exact + reach * (per_side - exact)).long().clamp(max=per_side - 1)
    return torch.where(distance < exact, distance, far) + per_side * (offset > 0)


class RelativePositionBias(nn.Module):
    """Each attention head learns a bias for each distance between tokens, as in T5."""

    buckets: Tensor

    def __init__(self, heads: int, max_length: int) -> None:
        super().__init__()
        self.table = nn.Embedding(32, heads)
        self.register_buffer("buckets", relative_buckets(max_length), persistent=False)

    @torch.no_grad()
    def favour_neighbours(self) -> None:
        """Start each head local, to its own degree, which a short run is slow to learn."""
        slopes = torch.logspace(0, -1.5, self.table.embedding_dim)
        distances = (torch.arange(32) % 16)[:, None]  # in buckets, on either side
        self.table.weight.copy_(-distances * slopes / math.sqrt(HEAD_WIDTH))

    def forward(self, length: int) -> Tensor:
        """Return the bias to add to the attention logits, [1, heads, n, n]."""
        bias = self.table(self.buckets[:length, :length]) * math.sqrt(HEAD_WIDTH)
        return bias.permute(2, 0, 1).contiguous()[None]


class Attention(nn.Module):
    """This is pre-norm multi-head attention, for self-attention and cross-attention alike."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.query, self.key, self.value, self.out = (
            nn.Linear(dim, dim, bias=False) for _ in range(4)
        )
        self.dropout = dropout

    def forward(self, stream: Tensor, bias: Tensor | None, context: Tensor | None = None) -> Tensor:
        """The stream [b, n, d] attends to `context` [b, m, d], or to itself without one."""
        normed = self.norm(stream)
        source = normed if context is None else context
        query, key, value = (
            projected.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)  # [b, heads, n or m, 64]
            for projected in (self.query(normed), self.key(source), self.value(source))
        )
        rate = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(query, key, value, bias, rate)
        return self.out(mixed.transpose(1, 2).flatten(2))


def with_source(
    context: Tensor, bias: Tensor | None, project: nn.Linear, source: Source
) -> tuple[Tensor, Tensor]:
    """Append a source's states to what cross-attention reads, [b, m, d], and to its bias."""
    states, mask = project(source[0].to(project.weight.dtype)), source[1]
    padding = torch.where(mask, 0.0, -torch.inf).to(project.weight.dtype)[:, None, None]
    if bias is None:
        bias = padding.new_zeros(len(context), 1, 1, context.shape[1])
    return torch.cat([context, states], dim=1), torch.cat([bias, padding], dim=-1)


class FeedForward(nn.Module):
    """This is a GeGLU layer (Shazeer, 2020), whose normalised output the timestep modulates."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.gate = nn.Linear(dim, 4 * dim)
        self.value = nn.Linear(dim, 4 * dim)
        self.dropout = CheapDropout(dropout)
        self.out = nn.Linear(4 * dim, dim)
        self.out_norm = nn.LayerNorm(dim)
        self.modulation = zero_linear(4 * dim, 2 * dim)

    def forward(self, stream: Tensor, time: Tensor) -> Tensor:
        """`time` is [b, 1, 4d], or [1, 1, 4d] when the batch shares a timestep."""
        normed = self.norm(stream)
        hidden = self.dropout(F.gelu(self.gate(normed)) * self.value(normed))
        scale, shift = self.modulation(time).chunk(2, dim=-1)
        return torch.addcmul(shift, self.out_norm(self.out(hidden)), 1 + scale)


class ThesisBlock(nn.Module):
    """A block applies self-attention, cross-attention and a feed-forward layer."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.self_attention = Attention(dim, dropout)
        self.cross_attention = Attention(dim, dropout)
        self.feed_forward = FeedForward(dim, dropout)

    def forward(
        self,
        stream: Tensor,
        bias: Tensor,
        context: Tensor,
        context_bias: Tensor | None,
        time: Tensor,
    ) -> Tensor:
        stream = stream + self.self_attention(stream, bias)
        stream = stream + self.cross_attention(stream, context_bias, context)
        return stream + self.feed_forward(stream, time)


class ThesisDenoiser(nn.Module):
    """This is the thesis's transformer (section 3.1.1), after Lovelace et al. (2022)."""

    casts_inputs = True  # so it can sample in bf16

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.dim = dim = shape.dim
        # Everything that reads the time reads it through a GELU, so that is applied once, here.
        self.time = nn.Sequential(
            nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, 4 * dim), nn.GELU()
        )
        self.time_input = nn.Linear(4 * dim, dim)
        self.latent_input = nn.Linear(shape.width, dim)
        self.position = nn.Embedding(shape.max_length, dim)
        self.position_bias = RelativePositionBias(dim // HEAD_WIDTH, shape.max_length)
        self.no_estimate = nn.Embedding(1, dim)
        self.estimate_input = nn.Linear(shape.width, dim) if shape.self_conditioning else None
        self.label = nn.Embedding(shape.classes + 1, dim) if shape.classes else None
        self.blocks = nn.ModuleList(ThesisBlock(dim, shape.dropout) for _ in range(shape.layers))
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
        dtype, length = self.output.weight.dtype, z.shape[1]
        time = self.time(sinusoid(distinct(t), self.dim).to(dtype))[:, None]  # [b or 1, 1, 4d]
        position = self.position.weight[:length] * self.dim**-0.5
        stream = self.latent_input(z.to(dtype)) + (position + self.time_input(time))

        padding = torch.where(mask, 0.0, -torch.inf).to(dtype)[:, None, None]  # [batch, 1, 1, keys]
        bias = self.position_bias(length) + padding
        context, context_bias = self._context(estimate, padding, labels)
        if source and self.source_input is not None:
            context, context_bias = with_source(context, context_bias, self.source_input, source)
        for block in self.blocks:
            stream = block(stream, bias, context, context_bias, time)
        return self.output(self.norm(stream))

    def _context(
        self, estimate: Tensor | None, padding: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Build what cross-attention reads: the estimate or a null token, then the class."""
        if estimate is None or self.estimate_input is None:
            context, bias = self.no_estimate.weight.expand(len(labels), 1, -1), None
        else:
            context, bias = self.estimate_input(estimate.to(padding.dtype)), padding
        if self.label is not None:
            context = torch.cat([context, embed_labels(self.label, labels)[:, None]], dim=1)
            bias = None if bias is None else F.pad(bias, (0, 1))
        return context, bias


def count_parameters(model: nn.Module) -> int:
    """Count a model's parameters, with tied weights counted once."""
    return sum(parameter.numel() for parameter in model.parameters())
