"""The sentences that a model learns from: as text, and as a data set of encoded batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.batching import Ragged, Rows
from ldlm_core.models.checks import checked_labels, checked_texts
from ldlm_core.models.device import Compute, send
from ldlm_core.models.diffusion import Batch


class Examples(NamedTuple):
    """Examples are sentences, each with any label and any source text."""

    texts: Sequence[str]
    labels: Sequence[Any] | None = None
    sources: Sequence[str] | None = None

    def checked(self) -> "Examples":
        """Return the examples as lists of one length, with each label in its canonical spelling."""
        texts, labels, sources = checked_texts(self.texts), self.labels, self.sources
        if labels is not None:
            labels = checked_labels(labels, len(texts))
        if sources is not None and len(sources := checked_texts(sources, name="sources")) != len(
            texts
        ):
            raise InputError(
                f"There are {len(texts)} texts and {len(sources)} sources. Give one for each text."
            )
        return Examples(texts, labels, sources)

    def subset(self, size: int) -> "Examples":
        """Draw a fixed random subset. The first rows of a sorted corpus would be biased."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self.texts))[:size])
        texts, labels, sources = (own and [own[row] for row in rows] for own in self)
        return Examples(texts or [], labels, sources)


@dataclass(frozen=True)
class Dataset:
    """A data set holds examples that have been encoded once, and reads batches of them."""

    texts: Sequence[str]
    ids: Ragged
    labels: Rows  # each sentence's class
    latents: Ragged  # as the encoder gave them
    normalise: Callable[[Tensor], Tensor] = Tensor.float
    sources: Ragged | None = None  # the latents of the distinct sources,
    source_rows: Rows | None = None  # and each sentence's row among them

    @property
    def lengths(self) -> Rows:
        """Return each sentence's length, in vectors."""
        return self.latents.lengths

    def on(self, compute: Compute) -> "Dataset":
        """Keep the latents on a GPU if they fit, so that no step has to copy its batch there."""
        sources = self.sources and self.sources.on(compute)
        return replace(self, latents=self.latents.on(compute), sources=sources)

    def batch(self, rows: Rows, device: torch.device, padded: Callable[[int], int] = int) -> Batch:
        """Read these rows as a batch on the device, whose length is `padded(longest)`."""
        length = padded(self.lengths[rows].max())
        latents, mask = self.latents.read(rows, device, length)
        labels, source = send(torch.from_numpy(self.labels[rows]), device), None
        if self.sources and self.source_rows is not None:
            own = self.source_rows[rows]
            states, real = self.sources.read(own, device, padded(self.sources.lengths[own].max()))
            source = self.normalise(states), real
        x = self.normalise(latents)
        return Batch(x, mask, self.ids.read(rows, device, length)[0], labels, x, source)


def distinct_rows(texts: Sequence[str]) -> tuple[list[str], Rows]:
    """Return the distinct texts, and each text's row among them."""
    row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    return list(row_of), np.array([row_of[text] for text in texts], np.int64)
