"""Fine-tune and sample the baseline: a causal language model trained in full on the same corpus.

A sentence follows its label, as in "positive\\nA fine film." To sample without a label, one is
drawn from the training labels, so no training step is spent on a null class.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from ldlm_core.data.corpus import Corpus
from ldlm_core.models.causal import CausalModel, place_with_fp32_logits
from ldlm_core.models.decoding import Bounds, NextTokens, Strategy, detokenize, write_tokens
from ldlm_core.models.device import Compute, send
from ldlm_core.models.loop import Checkpoint
from ldlm_core.models.next_token import Continuation, NextTokenTraining, targets
from ldlm_core.models.pretrained import Pretrained
from ldlm_core.models.request import Generated, OnBatch, Request, redrawing_empty
from ldlm_core.models.seeds import derive_seed
from ldlm_core.models.tensor_files import Stored
from ldlm_core.study.config import Config
from ldlm_core.study.experiment.cache import DiskCache

VALIDATION_SENTENCES = 256
_NUCLEUS = Strategy(top_p=0.95, min_length=0, no_repeated_ngram=0, repetition_penalty=1.0)
_CACHE_VERSION = 3  # raise it with any change to what training learns


class Baseline(CausalModel):
    """Loads the baseline language model, and refuses one that can't be decoded correctly.

    It is conditioned on `labels`, which may be empty. It stays on the CPU until it is trained.
    """

    def __init__(
        self,
        pretrained: Pretrained,
        config: Config,
        corpus: Corpus,
        labels: Sequence[str],
        compute: Compute,
    ) -> None:
        super().__init__(pretrained, compute)
        self.labels, self._config, self._corpus = tuple(labels), config, corpus
        self._training_labels = self._labels_of(corpus.train)
        longest_prefix = max(len(self._prefix(label)) for label in (None, *labels))
        self.require_positions(config.max_length, longest_prefix - 1)
        with self.checking_logits() as (ids, expected):
            NextTokens(self.model).check_against(ids, expected)

    def fine_tune(self, seconds: float) -> Mapping[str, Any]:
        """Fine-tune for `baseline_steps` or, if that is 0, for `seconds`, and return notes on it.

        Runs share the trained weights through the cache.
        """
        config, corpus = self._config, self._corpus

        def train(checkpoint: Checkpoint | None) -> Stored:
            place_with_fp32_logits(self.model, self.compute)
            weights = dict(self.model.train().requires_grad_().named_parameters())
            training = NextTokenTraining(
                lambda batch: self.token_losses(batch.ids),
                weights,
                torch.optim.AdamW(weights.values(), config.baseline_learning_rate, fused=True),
                self._examples(corpus.train),
                self.compute,
                config.baseline_steps,
                seconds,
                config.seed,
                stage="Fine-tuning the baseline",
                remedy="Lower baseline_learning_rate",
            )
            training.loop.finish(checkpoint)
            self.model.eval().requires_grad_(False)
            subset = corpus.validation.sample(frac=1, random_state=0)[:VALIDATION_SENTENCES]
            return weights, training.notes(self._examples(subset))

        inputs = [_CACHE_VERSION, self.revision, corpus.fingerprint, self._training_labels]
        inputs += [f"{config.baseline_steps} steps" if config.baseline_steps else seconds]
        inputs += [
            config.baseline_learning_rate,
            config.max_length,
            config.seed,
            self.compute.precision,
        ]
        weights, notes = DiskCache(config.checkpoint_seconds).trained("baselines", inputs, train)
        self.model.load_state_dict(weights, strict=False)  # a tied weight is stored only once
        place_with_fp32_logits(self.model, self.compute, self.compute.dtype)
        return notes

    def generate(
        self, n: int, label: str | None, seed: int, on_batch: OnBatch | None = None
    ) -> Generated:
        """Sample `n` sentences from the nucleus, for one label or for a mix of them."""
        # Most sentences end, and leave their batch, well before half of max_length.
        batch_size = max(1, 2 * self.compute.batch_tokens // self._config.max_length)

        def write(request: Request) -> list[str]:
            seeds, report = request.seeds, request.on_batch
            wanted = [label or self._draw_label(seed) for seed in seeds]
            texts: dict[int, str] = {}
            for own in dict.fromkeys(wanted):  # a batch needs prefixes of one length
                rows = [row for row, other in enumerate(wanted) if other == own]
                for start in range(0, len(rows), batch_size):
                    batch = rows[start : start + batch_size]
                    written = self._sample(self._prefix(own), [seeds[row] for row in batch])
                    texts.update(zip(batch, written, strict=True))
                    if report:
                        report(len(batch))
            return [texts[row] for row in range(len(seeds))]

        return redrawing_empty(write, n, seed, Request(None, _NUCLEUS, on_batch=on_batch))

    def _sample(self, prefix: list[int], seeds: Sequence[int]) -> list[str]:
        ids = send(torch.tensor([prefix] * len(seeds)), self.model.device)
        bounds = Bounds(self.end, len(prefix) + self._config.max_length)
        token_seeds = [derive_seed(seed) for seed in seeds]  # independent of the label's draw
        written = write_tokens(NextTokens(self.model), ids, _NUCLEUS, bounds, token_seeds)
        return detokenize(self.tokenizer, written, self._corpus.spaced_marks)

    def _examples(self, split: pd.DataFrame) -> list[Continuation]:
        prefixes = {label: self._prefix(label) for label in (None, *self.labels)}
        sentences = targets(self, split["text"].tolist(), self._config.max_length)
        pairs = zip(self._labels_of(split), sentences, strict=True)
        return [Continuation(prefixes[label], ids) for label, ids in pairs]

    def _labels_of(self, split: pd.DataFrame) -> list[str | None]:
        return [label if self.labels else None for label in split["label"]]

    def _prefix(self, label: str | None) -> list[int]:
        return [self.start, *self.token_ids([f"{label}\n" if label else ""])[0]]

    def _draw_label(self, seed: int) -> str | None:
        return self._training_labels[np.random.default_rng(seed).integers(len(self._corpus.train))]
