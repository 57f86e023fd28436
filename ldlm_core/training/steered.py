"""Teaching a language model to write a sentence from its vector: LoRA, and the steering map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.latents.updates import LORA_B, Updates, prefixed
from ldlm_core.latents.writer import Writer
from ldlm_core.runtime import storage
from ldlm_core.runtime.hardware import keeping_freed_memory, send
from ldlm_core.runtime.seeds import seeded
from ldlm_core.runtime.tensor_files import tensors_digest
from ldlm_core.training import adapters
from ldlm_core.training.loop import trained_once
from ldlm_core.training.writer import Sentence, WriterTrainer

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
    space: SentenceSpace,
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
        space: SentenceSpace,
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
        layers = adapters.block_layers(writer.model, writer.blocks)
        with seeded(self._seed, torch.device("cpu")):
            lora = adapters.attach_lora(writer.model, layers, RANK)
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


def _sentences(space: SentenceSpace, texts: Sequence[str]) -> list[Sentence]:
    """One that is cut gets no end mark, or the writer would learn to stop in mid-air."""
    writer, most = space.writer, space.most_tokens
    pairs = zip(writer.token_ids(texts, most), space.corpus_vectors(texts), strict=True)
    return [Sentence([writer.start], [*ids, writer.end][:most], x) for ids, x in pairs]
