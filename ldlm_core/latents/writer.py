"""A causal language model that writes out a vector (after Subramani et al., 2019).

A linear map turns the vector into a shift of the stream after each block. The output layer is
cut to the corpus's tokens, and a token goes by its place among them.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.denoisers.layers import zero_linear
from ldlm_core.latents.next_tokens import NextTokens
from ldlm_core.latents.updates import Updates, merge, under
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.causal import CausalModel, blocks_of
from ldlm_core.runtime.hardware import Compute, send
from ldlm_core.runtime.pretrained import Pretrained


class Steering(nn.Module):
    """All that a writer adds to the pretrained model, but for its adapters."""

    vocabulary: Tensor  # the corpus's token ids, ascending

    def __init__(self, cue_size: int, width: int, blocks: int, vocabulary: Tensor) -> None:
        super().__init__()
        self.register_buffer("vocabulary", vocabulary)
        self.shared, self.own = zero_linear(cue_size, width), zero_linear(cue_size, blocks * width)
        self.token_bias = nn.Parameter(torch.zeros(len(vocabulary)))

    def forward(self, x: Tensor, noise: Tensor, share: Tensor) -> Tensor:
        """Shifts [batch, blocks, width], for vectors [batch, size] with a `share` [batch] of noise.

        Noise teaches the writer to stay fluent on a vector that is no real sentence's.
        """
        signal = 1 - share[:, None]
        cues = torch.cat([signal * x + (signal * share[:, None]).sqrt() * noise, signal], dim=1)
        cues = cues.to(self.shared.weight.dtype)
        shared = self.shared(cues)[:, None]
        shifts = shared + self.own(cues).unflatten(1, (-1, shared.shape[-1])) / 2
        # The stream grows with depth, so an early shift would swamp it.
        return shifts * torch.linspace(0.25, 1, shifts.shape[1]).to(shifts)[:, None]


class Writer(CausalModel):
    def __init__(
        self, pretrained: Pretrained, vector_size: int, compute: Compute, updates: Updates
    ) -> None:
        """`updates` holds at least `steering.vocabulary`. It stays on the CPU, in fp32."""
        super().__init__(pretrained, compute)
        _use_linear_layers(self.model)
        merge(self.model, under("model.", updates))
        self.blocks = blocks_of(self.model, self.model.config.get_text_config().num_hidden_layers)
        own, width = under("steering.", updates), self.head.shape[1]
        self.steering = Steering(vector_size + 1, width, len(self.blocks), own["vocabulary"])
        self.steering.load_state_dict(self.steering.state_dict() | own)
        self.steering.requires_grad_(False)

    @property
    def head(self) -> Tensor:
        return self.model.get_output_embeddings().weight

    def place(self, dtype: torch.dtype | None = None) -> "Writer":
        self.compute.place(nn.ModuleList([self.model, self.steering]), dtype)
        return self

    def steered_losses(self, ids: Tensor, shifts: Tensor) -> Tensor:
        """As `token_losses`. A token that the corpus lacks counts as nothing."""
        vocabulary, targets = self.steering.vocabulary, ids[:, 1:].contiguous()
        places = torch.searchsorted(vocabulary, targets).clamp(max=len(vocabulary) - 1)
        with self.steered(shifts):
            states = self.model.base_model(input_ids=ids[:, :-1], use_cache=False).last_hidden_state
        logits = self.logits(states, shifts, self.head[vocabulary])
        losses = F.cross_entropy(logits.flatten(0, 1), places.flatten(), reduction="none")
        return losses.view_as(targets) * (vocabulary[places] == targets)

    @contextmanager
    def steered(self, shifts: Tensor) -> Iterator[None]:
        """The last shift is left to `logits`, where it comes after the final norm."""
        with ExitStack() as hooks:
            for block, shift in zip(self.blocks[1:], shifts.unbind(1), strict=False):
                hooks.enter_context(block.register_forward_pre_hook(partial(_shifted, shift)))
            yield

    def logits(self, states: Tensor, shifts: Tensor, head: Tensor) -> Tensor:
        """[batch, length, tokens]. `head` has the vocabulary's rows, and then any others."""
        bias = self.steering.token_bias
        return F.linear(states + shifts[:, -1:], head, F.pad(bias, (0, len(head) - len(bias))))


class SteeredTokens(NextTokens):
    """Its tokens are places in `tokens`: the writer's vocabulary, and then any `extra` ones."""

    def __init__(
        self, writer: Writer, shifts: Tensor, neutral: Tensor, extra: Sequence[int] = ()
    ) -> None:
        """`neutral` are the shifts of the mean vector."""
        super().__init__(writer.model.base_model)
        own = writer.steering.vocabulary.tolist()
        self.tokens: list[int] = own + sorted(set(extra) - set(own))
        self._writer, self._shifts = writer, shifts
        self._ids = send(torch.tensor(self.tokens), shifts.device)
        self._head, self._neutral = writer.head[self._ids], neutral[:1, -1]
        self._centred_head = self._head - self._head.mean(0)

    def _logits(self, ids: Tensor, new: Tensor) -> Tensor:
        with self._writer.steered(self._shifts):
            states = self._read(ids, self._ids[new]).last_hidden_state
        logits = self._writer.logits(states[:, -1:], self._shifts, self._head)[:, 0]
        # The vector pulls toward its words at every place, so the writer would say them again and
        # again. Once a word is written, that pull is spent.
        pulls = self._centred_head[ids] @ (self._shifts[:, -1] - self._neutral)[..., None]
        return logits.scatter_(1, ids, logits.gather(1, ids) - pulls[..., 0].relu())

    def follow(self, parents: Rows) -> None:
        super().follow(parents)
        self._shifts = self._shifts[send(torch.from_numpy(parents), self._shifts.device)]


def _shifted(shift: Tensor, _: nn.Module, inputs: Any) -> Any:
    return inputs[0] + shift[:, None], *inputs[1:]


def _use_linear_layers(model: nn.Module) -> None:
    """GPT-2's Conv1D is a linear layer with its weight transposed, which adapters would have to
    know."""
    for name, layer in list(model.named_modules()):
        if type(layer).__name__ == "Conv1D":
            linear = nn.Linear(layer.nx, layer.nf, device="meta")
            linear.weight, linear.bias = nn.Parameter(layer.weight.T.contiguous()), layer.bias
            model.set_submodule(name, linear.requires_grad_(False))
