"""A causal language model that writes out a vector (after Subramani et al., 2019).

A linear map turns the vector into a shift of the stream after each block. The output layer is
cut to the corpus's tokens, and a token goes by its place among them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.denoisers import zero_linear
from ldlm_core.generation.decoding import NextTokens
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.causal import CausalModel, blocks_of
from ldlm_core.runtime.device import Compute, keeping_freed_memory, seeded, send
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.tensor_files import tensors_digest
from ldlm_core.training import finetune
from ldlm_core.training.finetune import (
    LORA_B,
    Sentence,
    Updates,
    WriterTrainer,
    merge,
    prefixed,
    under,
)
from ldlm_core.training.loop import trained_once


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


# Teaching a language model to write a sentence from its vector: LoRA, and the steering map.


RANK = 16
NOISE_SHARES = 0.0, 0.4
BLIND_SHARE = 0.05  # so often, the writer is shown noise alone
# Weights that start at zero behind a small input learn at this multiple of the rate (Hayou et al.,
# 2024). The steering map can't: the writer would repeat the vector's words.
_BOOST, _BOOSTED = 6, (LORA_B, "token_bias")
_RECIPE_VERSION = 1  # in the cache's key: raise it with any change to what is learnt


@dataclass(frozen=True)
class WriterRecipe:
    """The settings of these names."""

    writer_steps: int
    writer_learning_rate: float
    seed: int


def trained_writer(
    space: Any,
    splits: tuple[Sequence[str], Sequence[str]],
    recipe: WriterRecipe,
    is_plain: bool = False,
    watch: Callable[[float, Updates], None] = lambda share_done, updates: None,
) -> tuple[Updates, Mapping[str, Any]]:
    """The space's updates and notes on their training, from a cache that runs share.

    `splits` are the training and held-out texts. A plain writer is never shown a vector.
    """
    vectors = "none" if is_plain else [space.revision, tensors_digest(vars(space.projection))]
    inputs = [_RECIPE_VERSION, space.language_model.revision, space.most_tokens, space.width]
    key = storage.key_of([*inputs, space.compute.precision, vectors, asdict(recipe), splits])
    with keeping_freed_memory():
        return trained_once(
            storage.cache_dir() / "writers" / key / "weights.safetensors",
            lambda: _SteeredTrainer(space, splits, recipe, is_plain),
            lambda trainer: watch(trainer.steps_done / trainer.steps, trainer.updates()),
        )


class _SteeredTrainer(WriterTrainer):
    stage, remedy = "Training the writer, %", "Lower writer_learning_rate"
    _writer: Writer

    def __init__(
        self,
        space: Any,
        splits: tuple[Sequence[str], Sequence[str]],
        recipe: WriterRecipe,
        is_plain: bool,
    ) -> None:
        self._is_plain, self._seed = is_plain, recipe.seed
        train, held_out = (_sentences(space, texts) for texts in splits)
        tokens = sorted({token for own in train for token in own.prefix + own.ids})
        untrained = {"writer.steering.vocabulary": torch.tensor(tokens)}
        writer = space.with_updates(untrained).new_writer()
        super().__init__(
            writer, train, held_out, recipe.writer_learning_rate, recipe.seed, recipe.writer_steps
        )

    def updates(self) -> Updates:
        own = {**self._weights, "steering.vocabulary": self._writer.steering.vocabulary}
        return prefixed("writer.", {name: tensor.detach().cpu() for name, tensor in own.items()})

    def outcome(self) -> tuple[Updates, Any]:
        notes = super().outcome()[1] | {"losses": [reading["loss"] for reading in self.history]}
        return self.updates(), notes

    def _trainable(self) -> dict[str, nn.Parameter]:
        writer = self._writer
        layers = finetune.block_layers(writer.model, writer.blocks)
        with seeded(self._seed, torch.device("cpu")):
            lora = finetune.attach_lora(writer.model, layers, RANK)
        steering = writer.place().steering.requires_grad_().named_parameters("steering")
        return {f"model.{name}": weight for name, weight in lora.items()} | dict(steering)

    def _optimiser(self, rate: float) -> torch.optim.Optimizer:
        groups = [
            {"params": [weight], "lr": rate * (_BOOST if name.endswith(_BOOSTED) else 1)}
            for name, weight in self._weights.items()
        ]
        return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def _token_losses(self, ids: Tensor, sentences: Sequence[Sentence]) -> Tensor:
        x = torch.stack([own.vector for own in sentences if own.vector is not None])
        share = torch.empty(len(x)).uniform_(*NOISE_SHARES)
        is_blind = torch.rand(len(x)) < BLIND_SHARE
        if not torch.is_grad_enabled():  # held-out text is read at the least noise
            share, is_blind = share.fill_(0.05), is_blind.fill_(False)
        seen = x, torch.randn_like(x), share.masked_fill(is_blind | self._is_plain, 1.0)
        shifts = self._writer.steering(*(send(part, ids.device) for part in seen))
        return self._writer.steered_losses(ids, shifts)


def _sentences(space: Any, texts: Sequence[str]) -> list[Sentence]:
    """One that is cut gets no end mark, or the writer would learn to stop in mid-air."""
    writer, most = space.writer, space.most_tokens
    pairs = zip(writer.token_ids(texts, most), space.corpus_vectors(texts), strict=True)
    return [Sentence([writer.start], [*ids, writer.end][:most], x) for ids, x in pairs]
