"""From a split's sentences to the batches that the trainer takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ldlm_core.diffusion import Batch, Window
from ldlm_core.latents.cache import LatentCache, cached_latents
from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.latents.space import LatentSpace, Normaliser
from ldlm_core.runtime.batching import Rows, batches_by_length, length_mask
from ldlm_core.runtime.device import DEFAULT_BATCH_TOKENS, Compute, derive_seed, send


def label_ids(split: pd.DataFrame, labels: Sequence[str]) -> Rows:
    """Each row's class; a model without labels has the null class, 0, alone."""
    if not labels:
        return np.zeros(len(split), np.int64)
    return np.array([labels.index(label) for label in split["label"]])


class Vectors:
    """Sentence vectors [sentences, width], read as a cache is. They are small enough to hold."""

    def __init__(self, vectors: Tensor) -> None:
        self._vectors, self.lengths = vectors, np.ones(len(vectors), np.int64)
        self.normaliser = Normaliser(torch.zeros(vectors.shape[1]), torch.ones(()))

    def read(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return self._vectors[rows, None], length_mask(self.lengths[rows])


@dataclass(frozen=True)
class Examples:
    """A split's cached latents and labels."""

    cache: LatentCache | Vectors
    labels: Rows
    normaliser: Normaliser  # the training set's, on the device
    compute: Compute

    def parts(self, rows: Rows, seed: int) -> Iterator[Batch]:
        """The rows as batches that fit the device."""
        for own, window in self.divide(rows):
            latents, mask = (send(tensor, self.compute.device) for tensor in self.cache.read(own))
            yield self.batch(own, seed, latents, mask, window)

    def divide(self, rows: Rows) -> Iterator[tuple[Rows, Window | None]]:
        """First as the device usually does, which settles dropout, and then by `batch_tokens`."""
        lengths = self.cache.lengths
        for usual in batches_by_length(
            lengths[rows], DEFAULT_BATCH_TOKENS[self.compute.device.type]
        ):
            whole = rows[usual]
            for part in batches_by_length(lengths[whole], self.compute.batch_tokens):
                window = Window(slice(part[0], part[-1] + 1), len(whole), int(lengths[whole].max()))
                yield whole[part], window if len(part) < len(whole) else None

    def batch(
        self, rows: Rows, seed: int, latents: Tensor, mask: Tensor, window: Window | None
    ) -> Batch:
        return Batch(
            self.normaliser.normalise(latents),
            mask,
            self.cache.lengths[rows].tolist(),
            self.labels[rows].tolist(),
            [derive_seed(seed, row) for row in rows],
            window=window,
        )


class Feed:
    """Where a training run's latents come from: here, a frozen encoder's caches."""

    def __init__(self, train: Examples, validation: Examples) -> None:
        self.train, self.validation, self.lengths = train, validation, train.cache.lengths
        self.weights: dict[str, nn.Parameter] = {}  # the encoder's that train, by name
        self.probe_steps: Sequence[int] = ()

    def training_parts(self, rows: Rows, step: int, seed: int) -> Iterator[Batch]:
        return self.train.parts(rows, seed)

    def validation_parts(self, steps_done: int) -> Iterator[Batch]:
        return self.validation.parts(np.arange(len(self.validation.labels)), seed=0)

    def probe(self) -> dict[str, Any]:
        """Readings for the history, after each of `probe_steps`."""
        return {}


def cached_feed(
    space: LatentSpace, train: pd.DataFrame, held_out: pd.DataFrame, labels: Sequence[str]
) -> Feed:
    """Both are splits of a corpus. The training text's statistics normalise both."""
    cache = _latents(space, train["text"].tolist(), "Encoding")
    held_cache = _latents(space, held_out["text"].tolist(), "Encoding held-out")
    normaliser = cache.normaliser.to(space.compute.device)
    return Feed(
        Examples(cache, label_ids(train, labels), normaliser, space.compute),
        Examples(held_cache, label_ids(held_out, labels), normaliser, space.compute),
    )


def _latents(space: LatentSpace, texts: list[str], stage: str) -> LatentCache | Vectors:
    if isinstance(space, SentenceSpace):
        return Vectors(space.corpus_vectors(texts))
    return cached_latents(space, texts, stage)
