"""Fine-tune the writer, with LoRA and its steering map, to rebuild sentences from noisy vectors."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ldlm_core.models import finetune
from ldlm_core.models.causal import negative_log_likelihood
from ldlm_core.models.finetune import Updates, prefixed
from ldlm_core.models.loop import Checkpoint
from ldlm_core.models.next_token import Continuation, NextTokenTraining, TokenBatch, targets
from ldlm_core.models.parts import Parts
from ldlm_core.models.seeds import seeded
from ldlm_core.models.sentence.writer import Steering, Writer, mix_noise
from ldlm_core.models.tensor_files import Stored, tensors_digest

LORA_RANK = 16
TRAINING_NOISE = 0.0, 0.4  # the range of the fraction of a vector's variance that is noise
VALIDATION_NOISE = 0.05
VECTOR_DROPOUT = 0.05  # the fraction of training sentences whose vector is hidden
# With a source, the writer must do its task whatever the vector, and so sees less of it.
PAIRED_NOISE, PAIRED_DROPOUT = (0.1, 0.9), 0.3
# These weights start at zero behind a small input, so they take a multiple of the learning rate
# (Hayou et al., 2024). The steering map doesn't: the writer would repeat the vector's words.
_BOOSTED_WEIGHTS, _BOOST = (finetune.LORA_B, "token_bias"), 6
_VERSION = 2  # stored with the weights and in their cache key; raise it when training changes


class Split(NamedTuple):
    """A split holds the sentences that a writer learns from, or is validated on."""

    texts: Sequence[str]
    vectors: Tensor  # [texts, size]
    sources: Sequence[str] = ()  # of a paired corpus


def train_writer(
    parts: Parts,
    train: Split,
    validation: Split | None,
    plain: bool,
    on_log: Callable[[float, Updates], None],
) -> Stored:
    """Fine-tune a model's writer, or take it from the cache. Returns its updates and notes.

    A `plain` writer is the control, which never sees a vector. At each log entry, `on_log` gets the
    fraction of training that is done and the updates so far.
    """
    settings, pretrained = parts.settings, parts.pretrained["writer"]

    def fine_tune(checkpoint: Checkpoint | None) -> Stored:
        writer = Writer(pretrained, train.vectors.shape[1], parts.compute, {})
        writer.require_positions(settings.max_length)
        examples = _continuations(writer, train, settings.max_length)
        weights = _make_trainable(writer, examples, parts.seed)
        training = NextTokenTraining(
            partial(_token_losses, writer, bool(train.sources), plain),
            weights,
            _optimiser(weights, settings.writer_learning_rate),
            examples,
            parts.compute,
            settings.writer_steps,
            seed=parts.seed,
            stage="Fine-tuning the writer",
            remedy="Lower writer_learning_rate",
        )

        def updates() -> dict[str, Tensor]:
            fixed = {
                "steering.vocabulary": writer.steering.vocabulary,
                "version": torch.tensor(_VERSION),
            }
            return {name: tensor.detach().cpu() for name, tensor in (weights | fixed).items()}

        for entry in training.loop.run(checkpoint):
            on_log(entry["step"] / settings.writer_steps, updates())
        unseen = _continuations(writer, validation, settings.max_length) if validation else []
        losses = [entry["loss"] for entry in training.loop.history]
        return updates(), training.notes(unseen) | {"losses": losses}

    splits = [own for own in (train, validation) if own]
    vectors = [None if plain else tensors_digest({"": own.vectors}) for own in splits]
    inputs = [
        _VERSION,
        pretrained.revision,
        vectors,
        [[*own.texts, *own.sources] for own in splits],
    ]
    inputs += [settings.writer_steps, settings.writer_learning_rate, settings.max_length]
    inputs += [settings.vector_size, parts.seed, parts.compute.precision]
    return parts.cache.trained("writers", inputs, fine_tune)


def _continuations(writer: Writer, split: Split, max_length: int) -> list[Continuation]:
    prefixes = ([*own, writer.start] for own in writer.contexts(split.sources, len(split.texts)))
    return list(
        map(Continuation, prefixes, targets(writer, split.texts, max_length), split.vectors)
    )


def _make_trainable(
    writer: Writer, examples: Sequence[Continuation], seed: int
) -> dict[str, Tensor]:
    """Give the writer adapters and a steering map, and return their weights."""
    vocabulary = torch.tensor(sorted({writer.start}.union(*(own.target for own in examples))))
    depth, width = len(writer.blocks), writer.head.weight.shape[1]
    writer.steering = Steering(len(examples[0].vector), width, depth, vocabulary)
    # Mamba's fused kernel reads its output projection directly, so peft refuses to adapt it.
    layers = finetune.linear_layers(writer.model, *writer.blocks)
    layers = [name for name in layers if not re.search(r"(mixer|mamba)\.out_proj$", name)]
    with seeded(seed, torch.device("cpu")):
        lora = finetune.attach_lora(writer.model, layers, LORA_RANK)
    steering = writer.place(torch.float32).steering.named_parameters("steering")
    return prefixed("model.", lora) | dict(steering)


def _optimiser(weights: Mapping[str, Tensor], rate: float) -> torch.optim.Optimizer:
    groups = [
        {"params": [weight], "lr": rate * (_BOOST if name.endswith(_BOOSTED_WEIGHTS) else 1)}
        for name, weight in weights.items()
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)


def _token_losses(writer: Writer, is_paired: bool, plain: bool, batch: TokenBatch) -> Tensor:
    """Compute the loss [batch, length − 1] of each token after the first, given a noisy vector."""
    ids, x, tokens = batch.ids, batch.vectors, writer.steering.vocabulary
    fraction = torch.full_like(x[:, 0], VALIDATION_NOISE)
    if torch.is_grad_enabled():
        noise, dropout = (
            (PAIRED_NOISE, PAIRED_DROPOUT) if is_paired else (TRAINING_NOISE, VECTOR_DROPOUT)
        )
        fraction.uniform_(*noise).masked_fill_(torch.rand_like(fraction) < dropout, 1)
    else:  # validation text has tokens that the training text lacks
        tokens = torch.arange(len(writer.head.weight), device=ids.device)
    noisy = mix_noise(x, torch.randn_like(x), fraction.fill_(1) if plain else fraction)
    logits = writer.logits(ids[:, :-1], writer.steering(noisy), tokens)
    # A source's token may be none of these, and its loss is not counted.
    wanted = torch.searchsorted(tokens, ids[:, 1:].contiguous()).clamp(max=len(tokens) - 1)
    return negative_log_likelihood(logits, wanted)
