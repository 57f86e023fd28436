"""Load a pretrained causal language model, and keep any model's output layer in fp32.

The oracle, the writer, the baseline and sentence recovery all build on `CausalModel`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.errors import InputError, first_line
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import Frozen, Pretrained


class CausalModel(Frozen):
    """Holds a frozen left-to-right language model, in fp32 and on the CPU, with its tokenizer.

    `start` and `end` are the ids of the BOS and EOS tokens. Batches are padded on the right, where
    no real token attends, so they need no attention mask.
    """

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        super().__init__()
        architecture = pretrained.causal_architecture().get_text_config()
        self.name, self.revision, self.compute = pretrained.name, pretrained.revision, compute
        self.positions: int = getattr(architecture, "max_position_embeddings", 1024)
        self.model, self.tokenizer = pretrained.load("AutoModelForCausalLM")
        self.end, start = self.tokenizer.eos_token_id, self.tokenizer.bos_token_id
        self.start = self.end if start is None else start
        self._setting = f"{pretrained.setting}={pretrained.name!r}"
        if self.start is None:
            self.require_eos()
        _fuse_gelu(self.model)

    def token_ids(self, texts: Sequence[str], max_length: int | None = None) -> list[list[int]]:
        """Tokenize each text without BOS or EOS, and truncate it to `max_length` if one is given.

        Text that spells a special token, such as "</s>", stays ordinary text.
        """
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return [ids[:max_length] for ids in self.tokenizer(list(texts), **options)["input_ids"]]

    def token_losses(self, ids: Tensor) -> Tensor:
        """Compute the negative log-likelihood [batch, length − 1] of each token after the first."""
        logits = self.model(input_ids=ids[:, :-1], use_cache=False).logits
        return negative_log_likelihood(logits, ids[:, 1:])

    def require_eos(self) -> None:
        """Refuse a tokenizer that has no token with which to end a sentence."""
        if self.end is None:
            raise InputError(
                f"{self._setting} can't be used: its tokenizer has no end-of-sequence (EOS) token. "
                "Save the tokenizer with an eos_token, or use a model such as gpt2."
            )

    def require_positions(self, max_length: int, prefix_length: int = 0) -> None:
        """Refuse a `max_length` that doesn't fit in the model's context after a prefix."""
        if max_length > (room := self.positions - prefix_length):
            raise InputError(
                f"max_length={max_length} is more than the {room} positions that {self._setting} "
                f"has for a sentence. Lower it to {room} or less."
            )

    @contextmanager
    def checking_logits(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield token ids [2, 4] and the model's own logits [2, 4, vocabulary] to compare with.

        Any error in the block becomes a refusal of this model, by its setting and name.
        """
        self.require_eos()
        try:
            with torch.no_grad():
                size, random = self.tokenizer.vocab_size, torch.Generator().manual_seed(0)
                ids = torch.randint(size, (2, 4), generator=random)
                ids[:, 0], ids[:, -1] = self.start, self.end
                yield ids, self.model(input_ids=ids, use_cache=False).logits
        except Exception as error:  # an unsupported architecture can fail in any way
            raise InputError(
                f"{self._setting} can't be used: this package can't reproduce the logits of a "
                f"{self.model.config.model_type} model ({first_line(error)}). Use another causal "
                "language model, such as gpt2."
            ) from error


def negative_log_likelihood(logits: Tensor, targets: Tensor) -> Tensor:
    """Score each of `targets` [batch, length] under `logits` [batch, length, vocabulary]."""
    losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return losses.view_as(targets)


def place_with_fp32_logits(model: Any, compute: Compute, dtype: torch.dtype | None = None) -> None:
    """Move an fp32 model to the device and cast it to `dtype`, except for its output layer.

    That layer computes in fp32 under autocast too. GPT-2's logits lie near −80, where bf16 has
    steps of 0.5: enough to change the likeliest token. `model` may be causal or encoder-decoder.
    """
    head = model.get_output_embeddings()
    exact = {name: weight.data for name, weight in head.named_parameters()}
    is_tied = head.weight is model.get_input_embeddings().weight
    compute.place(model, dtype)
    if dtype not in (None, torch.float32):
        for name, weight in exact.items():
            setattr(head, name, nn.Parameter(weight.to(compute.device), requires_grad=False))
        if is_tied:  # now a copy of the input embeddings, which mustn't count as more parameters
            copy = head.weight.data
            del head.weight
            head.register_buffer("weight", copy)
    head.forward = partial(in_fp32, head.forward)


def in_fp32(layer: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """Apply a layer that has fp32 weights in fp32, whatever the precision around it."""
    with torch.autocast(states.device.type, enabled=False):
        return layer(states.float())


def blocks_of(model: nn.Module, depth: int) -> list[nn.Module]:
    """Find the model's stack of `depth` blocks, whose attribute name varies by architecture."""
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return list(module)
    raise ValueError(f"it has no list of {depth} blocks")


def _fuse_gelu(model: nn.Module) -> None:
    """Replace GPT-2's GELU, which runs as eight kernels, with the same function in one."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ == "NewGELUActivation":
                setattr(parent, name, nn.GELU("tanh"))
