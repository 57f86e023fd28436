"""Training an LSTM language model, once: it is kept in the cache, and resumed if stopped."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.denoisers import count_parameters
from ldlm_core.errors import RunError
from ldlm_core.recovery.lstm import LanguageModel, Vocabulary
from ldlm_core.recovery.options import Training
from ldlm_core.recovery.steerable import Tokens
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows, TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.runtime.device import Compute, seeded
from ldlm_core.training.loop import VALIDATIONS, Reading, Trainer, trained_once

PATIENCE = 2  # training stops after this many readings without a gain
VALIDATION_SENTENCES = 200  # from each corpus
VOCABULARY_SENTENCES = 1_000_000  # from each corpus, at most
LONGEST = 128  # tokens of a training sentence that are kept


def make_vocabulary(corpora: Sequence[Corpus], size: int) -> Vocabulary:
    """From as much of one corpus as of another."""
    each = min(VOCABULARY_SENTENCES, *(len(corpus.train) for corpus in corpora))
    return Vocabulary(_texts(corpora, "train", each), size)


def trained_model(
    settings: Training, corpora: Sequence[Corpus], vocabulary: Vocabulary, compute: Compute
) -> tuple[LanguageModel, dict[str, Any]]:
    """The weights with the lowest validation loss, and facts about their training."""
    recipe = settings.model_dump(include=set(Training.model_fields) - {"corpora", "train_on"})
    key = storage.key_of([recipe, [c.fingerprint for c in corpora], vocabulary.bpe.to_str()])
    folder = storage.cache_dir() / "lstm" / key
    with seeded(settings.train_seed, torch.device("cpu")):
        model = LanguageModel(len(vocabulary), settings.width)
    storage.ensure_writable(folder, "LDLM_CACHE_DIR")
    weights, facts = trained_once(
        folder / "weights.safetensors",
        lambda: _LSTMTrainer(model.to(compute.device), settings, corpora, vocabulary, compute),
    )
    model.load_state_dict(weights)
    return model, facts


class _LSTMTrainer(Trainer):
    checkpoint_seconds = 0.0  # at each of its few readings

    def __init__(
        self,
        model: LanguageModel,
        settings: Training,
        corpora: Sequence[Corpus],
        vocabulary: Vocabulary,
        compute: Compute,
    ) -> None:
        self._model, self._mark = model, vocabulary.mark
        self._best = copy.deepcopy(model).requires_grad_(False)
        self._train = vocabulary.tokenize(_texts(corpora, "train", settings.train_sentences))
        self._validation = vocabulary.tokenize(_texts(corpora, "validation", VALIDATION_SENTENCES))
        lengths = np.array([len(tokens) for tokens in self._train])
        adam = torch.optim.Adam(model.parameters(), settings.train_rate, (0.9, 0.98), fused=True)
        super().__init__(
            nn.ModuleDict({"model": model, "best": self._best}),
            {"optimiser": adam},
            TrainingOrder(lengths, settings.train_batch, settings.train_seed),
            settings.train_steps,
            compute,
        )
        self.stage = f"Training an LSTM of width {settings.width}"
        self.remedy = f"Lower train_rate (now {settings.train_rate:g})"

    def backward(self, rows: Rows) -> Tensor:
        loss = self._losses([self._train[row] for row in rows]).mean()
        loss.backward()
        return loss

    def rate_factor(self) -> float:
        elapsed = self.steps_done / self.steps
        return min(1.0, 0.1 + 30 * elapsed, 3 * (1 - elapsed))  # warm up, hold, cool down

    def is_finished(self) -> bool:
        stalled = self.history and self._best_reading() not in self.history[-PATIENCE:]
        return bool(stalled) or super().is_finished()

    def is_reading_due(self) -> bool:
        return self.steps_done % math.ceil(self.steps / VALIDATIONS) == 0 or self.is_finished()

    @torch.no_grad()
    def read(self) -> Reading:
        lengths = [len(tokens) for tokens in self._validation]
        batches = batches_by_length(lengths, self.compute.batch_tokens)
        losses = [self._losses([self._validation[row] for row in rows]) for rows in batches]
        loss = torch.cat(losses).mean().item()
        if not loss < 100:  # also if NaN
            raise RunError(
                f"The LSTM's training diverged by step {self.steps_done}. {self.remedy}."
            )
        if all(loss < earlier["validation_loss"] for earlier in self.history):
            self._best.load_state_dict(self._model.state_dict())
        return {"validation_loss": loss}

    def outcome(self) -> tuple[Mapping[str, Tensor], Any]:
        best = self._best_reading()
        return self._best.state_dict(), {
            "parameters": count_parameters(self._model),
            "training_sentences": len(self._train),
            "training_tokens": sum(map(len, self._train)),
            "best_step": best["step"],
            "validation_perplexity": math.exp(best["validation_loss"]),
        }

    def restore(self, state: Mapping[str, Tensor], history: list[Any]) -> None:
        if "steps_done" not in state:  # as release 4b24c9c wrote it: "model/…", "best/…", "0/…"
            history = [{"step": s, "validation_loss": loss, "seconds": 0} for s, loss in history]
            state = {
                ("optimiser." * key[0].isdigit() + key.replace("/", ".")): tensor
                for key, tensor in state.items()
            } | {"steps_done": torch.tensor(history[-1]["step"])}
        super().restore(state, history)

    def _best_reading(self) -> Reading:
        return min(self.history, key=lambda reading: reading["validation_loss"])

    def _losses(self, sentences: Sequence[Tokens]) -> Tensor:
        """[real tokens]."""
        padded = pad_tokens([tokens[:LONGEST] for tokens in sentences])
        ids, real = (tensor.to(self.compute.device) for tensor in padded)
        states = self._model(F.pad(ids[:, :-1], (1, 0), value=self._mark))
        return F.cross_entropy(self._model.head(states[real]), ids[real], reduction="none")


def _texts(corpora: Sequence[Corpus], split: str, each: int) -> list[str]:
    return [text for c in corpora for text in random_subset(c.splits[split], each)["text"]]
