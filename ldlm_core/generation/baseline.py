"""The model to beat: a causal language model, fine-tuned in full on the same corpus.

A sentence is written after its label, as "positive\\n…". Without a requested label one is drawn as
often as it occurs in training, so no training step is spent on a null class.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from ldlm_core.data.corpus import Corpus
from ldlm_core.generation.decoding import Bounds, NextTokens, Strategy, as_written, write_tokens
from ldlm_core.generation.model import Generated, OnBatch, redrawing_empty
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.causal import CausalModel
from ldlm_core.runtime.device import Compute, derive_seed, keeping_freed_memory, send
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.training.finetune import Sentence, WriterTrainer
from ldlm_core.training.loop import trained_once

_STRATEGY = Strategy(top_p=0.95, min_length=0, no_repeated_ngram=0, repetition_penalty=1.0)
VALIDATION_SENTENCES = 256


class Baseline(CausalModel):
    """It generates as a `TextModel` does, through the same decoding loop."""

    def __init__(
        self,
        pretrained: Pretrained,
        corpus: Corpus,
        labels: Sequence[str],
        max_length: int,
        compute: Compute,
    ) -> None:
        super().__init__(pretrained, compute)
        self.labels, self._corpus, self._max_length = tuple(labels), corpus, max_length
        compute.place(self.model)
        self._training_labels = self._labels_of(corpus.train)

    def train(
        self, rate: float, seed: int, steps: int = 0, seconds: float = 0.0
    ) -> Mapping[str, Any]:
        """For some steps or seconds, unless the cache has the weights. Returns notes."""
        inputs = [self.revision, self._corpus.fingerprint, self._training_labels]
        key = storage.key_of(
            [*inputs, f"{steps} steps" if steps else seconds, rate, self._max_length, seed]
        )

        def new_trainer() -> WriterTrainer:
            held_out = self._corpus.validation.sample(frac=1, random_state=0)[:VALIDATION_SENTENCES]
            sentences = self._sentences(self._corpus.train), self._sentences(held_out)
            return WriterTrainer(self, *sentences, rate, seed, steps, seconds)

        path = storage.cache_dir() / "baselines" / key / "weights.safetensors"
        with keeping_freed_memory():
            weights, notes = trained_once(path, new_trainer)
        self.model.load_state_dict(weights, strict=False)  # a tied weight is stored once
        self.model.to(self.compute.dtype)
        return notes

    def generate(
        self, n: int, label: str | None, seed: int, on_batch: OnBatch | None = None
    ) -> Generated:
        def write(places: Rows, seeds: Sequence[int], report: OnBatch | None) -> list[str]:
            wanted = [label or self._draw_label(seed) for seed in seeds]
            texts: dict[int, str] = {}
            size = max(1, 2 * self.compute.batch_tokens // self._max_length)
            for own in dict.fromkeys(wanted):
                rows = [row for row, other in enumerate(wanted) if other == own]
                for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
                    written = self._continue(self._prefix(own), [seeds[row] for row in batch])
                    texts.update(zip(batch, written, strict=True))
                    if report:
                        report(len(batch))
            return [texts[row] for row in range(len(seeds))]

        return redrawing_empty(write, n, seed, on_batch)

    def _continue(self, prefix: list[int], seeds: Sequence[int]) -> list[str]:
        ids = send(torch.tensor([prefix] * len(seeds)), self.compute.device)
        bounds, draws = (
            Bounds(self.end, len(prefix) + self._max_length),
            list(map(derive_seed, seeds)),
        )
        written = write_tokens(NextTokens(self.model), ids, _STRATEGY, bounds, draws)
        return as_written(self.tokenizer, written, self._corpus.spaced_marks)

    def _sentences(self, split: pd.DataFrame) -> list[Sentence]:
        texts = self.token_ids(split["text"].tolist(), self._max_length - 1)
        prefixes = {label: self._prefix(label) for label in (None, *self.labels)}
        rows = zip(self._labels_of(split), texts, strict=True)
        return [Sentence(prefixes[label], [*ids, self.end]) for label, ids in rows]

    def _labels_of(self, split: pd.DataFrame) -> list[str | None]:
        return [label if self.labels else None for label in split["label"]]

    def _prefix(self, label: str | None) -> list[int]:
        (words,) = self.token_ids([f"{label}\n" if label else ""], self.positions)
        return [self.start, *words]

    def _draw_label(self, seed: int) -> str | None:
        return self._training_labels[np.random.default_rng(seed).integers(len(self._corpus.train))]
