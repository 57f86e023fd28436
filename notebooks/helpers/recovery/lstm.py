"""This module defines and trains the paper's decoder, a two-layer LSTM language model."""

import copy
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core import storage
from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.errors import RunError
from ldlm_core.models.batching import TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.models.denoisers import count_parameters
from ldlm_core.models.device import Compute
from ldlm_core.models.loop import VALIDATIONS, Checkpoint, LogEntry, TrainingLoop
from ldlm_core.models.seeds import seeded
from ldlm_core.models.tensor_files import Stored
from ldlm_core.study.config import Settings, setting
from ldlm_core.study.experiment.cache import DiskCache
from ldlm_core.study.recovery.decoders import Tokens, biased

LAYERS = 2
# With PyTorch's small initial weights, a short training leaves rare tokens with nearly the same
# output embedding, and no hidden state can then pick one of them. Larger ones keep them apart.
HEAD_SD = 0.25
PATIENCE = 2  # training stops after this many validations without a gain
VALIDATION_SENTENCES = 200  # from each corpus
VOCABULARY_SENTENCES = 1_000_000  # from each corpus, at most
MAX_LENGTH = 128  # a training sentence is truncated to this many tokens


class Training(Settings):
    """These settings define an LSTM language model and its training."""

    width: int = setting(256, "Hidden size d of the two-layer LSTM; its d* is 4d", ge=1, le=16_384)
    corpora: tuple[str, ...] = setting(
        ("sst", "e2e"), "Corpora that the vocabulary is made from", min_length=1
    )
    train_on: tuple[str, ...] = setting(
        (), "Corpora to train the LSTM on; unset takes those in corpora"
    )
    vocabulary: int = setting(
        2048, "Size of the byte-level BPE vocabulary, with the EOS token", ge=257, le=10**6
    )
    train_sentences: int = setting(8000, "Maximum training sentences from each corpus", ge=1)
    train_steps: int = setting(1000, "Maximum training steps", ge=1, le=10**8)
    train_batch: int = setting(32, "Batch size for training the LSTM", ge=1)
    train_rate: float = setting(0.005, "Peak learning rate for training the LSTM", gt=0)
    train_seed: int = setting(0, "Seed of the initial weights and the batches", ge=0, le=2**64 - 1)


def lstm_state_size(width: int) -> int:
    """Return d*, the total size of every layer's hidden and cell states."""
    return 2 * width * LAYERS


class Vocabulary:
    """This byte-level BPE can spell any text, so it needs no unknown token."""

    def __init__(self, texts: Iterable[str], size: int) -> None:
        self.bpe = Tokenizer(models.BPE())
        self.bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.bpe.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=size - 1, initial_alphabet=alphabet, show_progress=False
        )
        self.bpe.train_from_iterator(texts, trainer)
        # It serves as BOS too. The BPE doesn't know it, so no text can spell it.
        self.eos: int = self.bpe.get_vocab_size()

    def __len__(self) -> int:
        return self.eos + 1

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return [[*encoding.ids, self.eos] for encoding in self.bpe.encode_batch(list(texts))]

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]:
        return [self.bpe.decode([t for t in tokens if t != self.eos]) for tokens in sentences]


class LanguageModel(nn.Module):
    """This is an LSTM language model, whose `head` maps its hidden states to logits."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, LAYERS, batch_first=True)
        self.head = nn.Linear(width, vocabulary)
        nn.init.normal_(self.head.weight, std=HEAD_SD)

    def forward(self, ids: Tensor) -> Tensor:
        """Map ids [batch, length] to the last layer's states [batch, length, width], with no z."""
        return self.lstm(self.embedding(ids))[0]


class LSTMDecoder:
    """This `Decoder` adds z′ to every hidden and cell state of an LSTM, at each step.

    Its cache is the concatenation of those states, [batch, 1, d*].
    """

    positions = sys.maxsize
    has_exact_logits = True

    def __init__(self, model: LanguageModel, vocabulary: Vocabulary, compute: Compute) -> None:
        self.model, self.compute = compute.place(model.eval().requires_grad_(False)), compute
        self.head, self._vocabulary = model.head, vocabulary
        self.start = self.end = vocabulary.eos
        self.state_size = lstm_state_size(model.lstm.hidden_size)
        self.spare_padding = compute.batch_tokens // 4  # each batch is one more loop over time

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return self._vocabulary.tokenize(texts)

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]:
        return self._vocabulary.detokenize(sentences)

    def prepare(self, ids: Tensor) -> Tensor:
        return self.model.embedding(ids)

    def teacher_force(self, prepared: Tensor, columns: Tensor) -> Tensor:
        outputs, cache = [], None
        for inputs in prepared.unbind(1):
            output, cache = self._advance(inputs, columns, cache)
            outputs.append(output)
        return torch.stack(outputs, dim=1)

    def step(self, ids: Tensor, columns: Tensor, cache: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._advance(self.prepare(ids), columns, cache)

    def select(self, cache: Tensor, rows: Tensor) -> Tensor:
        return cache[rows]

    def _advance(self, x: Tensor, columns: Tensor, cache: Tensor | None) -> tuple[Tensor, Tensor]:
        """Compute hₜ = f(hₜ₋₁ + z′, xₜ)."""
        if cache is None:
            cache = x.new_zeros(len(x), 1, self.state_size)
        before, after = biased(cache, columns).squeeze(1).chunk(2 * LAYERS, dim=1), []
        for layer, weights in enumerate(self.model.lstm.all_weights):
            x, cell = torch.lstm_cell(x, before[2 * layer : 2 * layer + 2], *weights)
            after += [x, cell]
        return x, torch.cat(after, dim=1).unsqueeze(1)


def make_vocabulary(corpora: Sequence[Corpus], size: int) -> Vocabulary:
    """Train a vocabulary on equally many sentences from each corpus."""
    each = min(VOCABULARY_SENTENCES, *(len(corpus.train) for corpus in corpora))
    return Vocabulary(_texts(corpora, "train", each), size)


def trained_model(
    settings: Training, corpora: Sequence[Corpus], vocabulary: Vocabulary, compute: Compute
) -> tuple[LanguageModel, dict[str, Any]]:
    """Train an LSTM or load it from the cache. Return its best weights and training statistics."""
    recipe = settings.model_dump(include=set(Training.model_fields) - {"corpora", "train_on"})
    inputs = [recipe, [c.fingerprint for c in corpora], vocabulary.bpe.to_str()]
    with seeded(settings.train_seed, torch.device("cpu")):
        model = LanguageModel(len(vocabulary), settings.width)
    storage.ensure_writable(storage.cache_dir(), "LDLM_CACHE_DIR")
    train = partial(_train, model.to(compute.device), settings, corpora, vocabulary, compute)
    # With no wait between checkpoints, it saves at each entry of its log.
    weights, facts = DiskCache(checkpoint_seconds=0).trained("recovery/lstm", inputs, train)
    model.load_state_dict(weights)
    return model, facts


def _train(
    model: LanguageModel,
    settings: Training,
    corpora: Sequence[Corpus],
    vocabulary: Vocabulary,
    compute: Compute,
    checkpoint: Checkpoint | None,
) -> Stored:
    """Train until the validation loss stalls, and return the best weights with statistics."""
    best, steps = copy.deepcopy(model).requires_grad_(False), settings.train_steps
    train = vocabulary.tokenize(_texts(corpora, "train", settings.train_sentences))
    validation = vocabulary.tokenize(_texts(corpora, "validation", VALIDATION_SENTENCES))
    order = TrainingOrder(
        np.array(list(map(len, train))), settings.train_batch, settings.train_seed
    )
    validated_at = {*range(0, steps, math.ceil(steps / VALIDATIONS)), steps}

    def losses(sentences: Sequence[Tokens]) -> Tensor:
        """Return the negative log-likelihood of each token that is not padding."""
        padded = pad_tokens([tokens[:MAX_LENGTH] for tokens in sentences])
        ids, real = (tensor.to(compute.device) for tensor in padded)
        states = model(F.pad(ids[:, :-1], (1, 0), value=vocabulary.eos))
        return F.cross_entropy(model.head(states[real]), ids[real], reduction="none")

    @torch.no_grad()
    def validation_loss() -> float:
        batches = batches_by_length(list(map(len, validation)), compute.batch_tokens)
        return (
            torch.cat([losses([validation[row] for row in rows]) for rows in batches]).mean().item()
        )

    loop: TrainingLoop[Sequence[Tokens]] = TrainingLoop(
        lambda sentences: losses(sentences).mean(),
        lambda step: [([train[row] for row in order.rows(step)], 1.0)],
        nn.ModuleDict({"model": model, "best": best}).state_dict(),
        {
            "optimiser": torch.optim.Adam(
                model.parameters(), settings.train_rate, (0.9, 0.98), fused=True
            )
        },
        replace(compute, precision="fp32"),
        steps,
        rate=lambda step: min(1.0, 0.1 + 30 * step / steps, 3 * (1 - step / steps)),  # hold between
        stage=f"Training an LSTM of width {settings.width}",
        remedy=f"Lower train_rate (now {settings.train_rate:g})",
        seed=settings.train_seed,
        log_steps=validated_at,
    )

    def validated() -> list[LogEntry]:
        return [entry for entry in loop.history if "validation_loss" in entry]

    def best_entry() -> LogEntry:
        return min(validated(), key=lambda entry: entry["validation_loss"])

    for entry in (own for own in loop.run(checkpoint) if own["step"] in validated_at):
        entry["validation_loss"] = validation_loss()
        if not entry["validation_loss"] < 100:  # also if NaN
            raise RunError(f"The LSTM's training diverged by step {entry['step']}. {loop.remedy}.")
        if entry is best_entry():
            best.load_state_dict(model.state_dict())
        if best_entry() not in validated()[-PATIENCE:]:
            break
    return best.state_dict(), {
        "parameters": count_parameters(model),
        "training_sentences": len(train),
        "training_tokens": sum(map(len, train)),
        "best_step": best_entry()["step"],
        "validation_perplexity": math.exp(best_entry()["validation_loss"]),
    }


def _texts(corpora: Sequence[Corpus], split: str, each: int) -> list[str]:
    return [text for c in corpora for text in random_subset(c.splits[split], each)["text"]]
