"""Training an LSTM language model, once: it is kept in the cache, and resumed if stopped."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core import storage
from ldlm_core.batching import TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.diffusion.noise import seeded
from ldlm_core.errors import RunError
from ldlm_core.hardware import Compute
from ldlm_core.progress import Progress
from ldlm_core.recovery.decoder import Tokens
from ldlm_core.recovery.lstm import LanguageModel, Vocabulary
from ldlm_core.recovery.settings import Training

VALIDATIONS, PATIENCE = 10, 2  # training stops after this many readings without a gain
VALIDATION_SENTENCES = 200  # from each corpus
VOCABULARY_SENTENCES = 1_000_000  # from each corpus, at most
LONGEST = 128  # tokens of a training sentence that are kept
_REMEDY = "Delete it to train this language model again"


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
    with storage.locked(folder):
        path, checkpoint = folder / "weights.safetensors", folder / "checkpoint.safetensors"
        if not path.exists():
            trainer = _Trainer(model.to(compute.device), settings, corpora, vocabulary, compute)
            storage.write_tensors(path, *trainer.fit(checkpoint))
            checkpoint.unlink()
        weights, facts = storage.read_tensors(path, _REMEDY)
    model.load_state_dict(weights)
    return model, facts


class _Trainer:
    def __init__(
        self,
        model: LanguageModel,
        settings: Training,
        corpora: Sequence[Corpus],
        vocabulary: Vocabulary,
        compute: Compute,
    ) -> None:
        self._model, self._settings, self._compute = model, settings, compute
        self._mark = vocabulary.mark
        self._train = vocabulary.tokenize(_texts(corpora, "train", settings.train_sentences))
        self._validation = vocabulary.tokenize(_texts(corpora, "validation", VALIDATION_SENTENCES))
        lengths = np.array([len(tokens) for tokens in self._train])
        batch_size = min(settings.train_batch, len(lengths))
        self._order = TrainingOrder(lengths, batch_size, settings.train_seed)
        self._optimiser = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), fused=True)
        self._best: dict[str, Tensor] = {}
        self._history: list[tuple[int, float]] = []  # step, validation loss

    def fit(self, checkpoint: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if checkpoint.exists():
            self._restore(*storage.read_tensors(checkpoint, _REMEDY))
        steps, done = self._settings.train_steps, self._history[-1][0] if self._history else 0
        progress = Progress(f"Training an LSTM of width {self._settings.width}", steps, done)
        while done < steps and self._readings_since_best() < PATIENCE:
            stop = min(done + math.ceil(steps / VALIDATIONS), steps)
            for step in range(done, stop):
                self._step(step)
                progress.advance()
            done = stop
            self._validate(done)
            storage.write_tensors(checkpoint, self._state(), self._history)
        step, loss = min(self._history, key=lambda reading: reading[1])
        return self._best, {
            "parameters": sum(weight.numel() for weight in self._model.parameters()),
            "training_sentences": len(self._train),
            "training_tokens": sum(map(len, self._train)),
            "best_step": step,
            "validation_perplexity": math.exp(loss),
        }

    def _step(self, step: int) -> None:
        elapsed = step / self._settings.train_steps
        share = min(1.0, 0.1 + 30 * elapsed, 3 * (1 - elapsed))  # warm up, hold, cool down
        self._optimiser.param_groups[0]["lr"] = share * self._settings.train_rate
        self._optimiser.zero_grad()
        self._losses([self._train[row] for row in self._order.rows(step)]).mean().backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._optimiser.step()

    def _losses(self, sentences: Sequence[Tokens]) -> Tensor:
        """[real tokens]."""
        padded = pad_tokens([tokens[:LONGEST] for tokens in sentences])
        ids, real = (tensor.to(self._compute.device) for tensor in padded)
        states = self._model(F.pad(ids[:, :-1], (1, 0), value=self._mark))
        return F.cross_entropy(self._model.head(states[real]), ids[real], reduction="none")

    @torch.no_grad()
    def _validate(self, step: int) -> None:
        lengths = [len(tokens) for tokens in self._validation]
        batches = batches_by_length(lengths, self._compute.batch_tokens)
        losses = [self._losses([self._validation[row] for row in rows]) for rows in batches]
        loss = torch.cat(losses).mean().item()
        if not loss < 100:  # also if NaN
            raise RunError(
                f"The LSTM's training diverged by step {step}. Lower train_rate (now "
                f"{self._settings.train_rate:g})."
            )
        self._history.append((step, loss))
        if self._readings_since_best() == 0:
            self._best = {name: w.clone() for name, w in self._model.state_dict().items()}

    def _readings_since_best(self) -> int:
        losses = [loss for _, loss in self._history]
        return len(losses) - 1 - int(np.argmin(losses)) if losses else 0

    def _state(self) -> dict[str, Tensor]:
        parts = {"model": self._model.state_dict(), "best": self._best}
        parts |= self._optimiser.state_dict()["state"]  # by each weight's number
        return {f"{part}/{name}": t for part, own in parts.items() for name, t in own.items()}

    def _restore(self, state: dict[str, Tensor], history: list[tuple[int, float]]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = tensor
        self._model.load_state_dict(parts.pop("model"))
        self._best, self._history = parts.pop("best"), history
        moments = {int(number): own for number, own in parts.items()}
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": moments})


def _texts(corpora: Sequence[Corpus], split: str, each: int) -> list[str]:
    return [text for c in corpora for text in random_subset(c.splits[split], each)["text"]]
