"""This module batches sentences by length, so that almost no work is spent on padding."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ldlm_core.models.device import Compute, send
from ldlm_core.models.progress import Progress

Rows = NDArray[np.int64]  # one integer for each sentence, such as its index or its length

# Decoding holds the logits of every sentence in a batch, so short ones count as this long.
_MIN_LENGTH = 16


def batches_by_length(lengths: Sequence[int] | Rows, max_tokens: int) -> Iterator[Rows]:
    """Yield batches of indices into `lengths`, shortest first, within `max_tokens` once padded."""
    order = np.argsort(lengths, kind="stable")
    start = 0
    for end, row in enumerate(order):
        if end > start and (end - start + 1) * max(lengths[row], _MIN_LENGTH) > max_tokens:
            yield order[start:end]
            start = end
    if start < len(order):
        yield order[start:]


class TrainingOrder:
    """This batch sampler reshuffles the sentences every epoch, and may group them by length.

    A step's batch depends on the seed and the step alone, so a resumed run needs no saved state.
    """

    def __init__(self, lengths: Rows, batch_size: int, seed: int, by_length: bool = True) -> None:
        self._lengths, self.seed, self._by_length = lengths, seed, by_length
        self._batch_size = min(batch_size, len(lengths))
        self._steps_per_epoch = len(lengths) // self._batch_size
        self._epoch, self._batches = 0, self._shuffle(0)

    def rows(self, step: int) -> Rows:
        """Return the indices of the sentences in this step's batch."""
        epoch, position = divmod(step, self._steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._shuffle(epoch)
        return self._batches[position]

    def _shuffle(self, epoch: int) -> Rows:
        random = np.random.default_rng([self.seed, epoch])
        # The remainder is dropped before sorting, or it would always be the longest sentences.
        rows = random.permutation(len(self._lengths))[: self._steps_per_epoch * self._batch_size]
        if self._by_length:
            rows = rows[np.argsort(self._lengths[rows], kind="stable")]
        return random.permutation(rows.reshape(self._steps_per_epoch, self._batch_size))


class Ragged:
    """This table holds a sequence of values for each sentence, end to end and without padding."""

    def __init__(self, values: torch.Tensor, lengths: Rows, starts: Rows | None = None) -> None:
        """`values` is [all tokens, ...]. Without `starts`, the sentences are in order."""
        self._values, self.lengths = values, lengths
        self.starts = np.cumsum(lengths) - lengths if starts is None else starts

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]]) -> "Ragged":
        """Make a table of token ids."""
        ids = torch.tensor([token for sentence in sentences for token in sentence]).long()
        return cls(ids, np.array(list(map(len, sentences)), np.int64))

    @property
    def values(self) -> torch.Tensor:
        """Return all the values, [all tokens, ...]."""
        return self._values

    def on(self, compute: Compute) -> "Ragged":
        """Return the table on a GPU that has room for it, and else as it is."""
        if not compute.has_room_for(self.values.nbytes):
            return self
        return Ragged(self.values.to(compute.device), self.lengths, self.starts)

    def read(
        self, rows: Rows, device: torch.device, length: int = 0
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Read these rows' values [batch, length or longest, ...] and mask. Padding is zero."""
        values, mask = self.values, length_mask(self.lengths[rows], length)
        places = (torch.from_numpy(self.starts[rows])[:, None] + torch.arange(mask.shape[1])) * mask
        batch, mask = send(values[send(places, values.device)], device), send(mask, device)
        return batch.masked_fill_(~mask.view(*mask.shape, *[1] * (batch.ndim - 2)), 0), mask


def starts_by_length(lengths: Rows) -> Rows:
    """Find where each sentence begins, if they are stored as `batches_by_length` yields them."""
    order = np.argsort(lengths, kind="stable")
    starts = np.empty_like(lengths)
    starts[order] = np.cumsum(lengths[order]) - lengths[order]
    return starts


def length_mask(lengths: Sequence[int] | Rows, length: int = 0) -> torch.Tensor:
    """Return a mask [batch, length or longest] that is true on real tokens and false on padding."""
    sizes = torch.as_tensor(lengths)
    return torch.arange(length or int(sizes.max())) < sizes[:, None]


def pad_tokens(sentences: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Pad token ids on the right with zeros. Return them and their mask, both [batch, longest]."""
    mask = length_mask([len(sentence) for sentence in sentences])
    ids = torch.zeros(mask.shape, dtype=torch.long)
    ids[mask] = torch.tensor([token for sentence in sentences for token in sentence]).long()
    return ids, mask


def padded(latents: Sequence[torch.Tensor], rows: Iterable[int]) -> torch.Tensor:
    """Stack these rows' latents, each [length, width], into one tensor [rows, longest, width]."""
    return torch.nn.utils.rnn.pad_sequence([latents[row] for row in rows], batch_first=True)


def unpad(latents: torch.Tensor, lengths: Iterable[int]) -> list[torch.Tensor]:
    """Split padded latents [batch, longest, width] into CPU copies, each [length, width]."""
    return [row[:length].to("cpu", copy=True) for row, length in zip(latents, lengths, strict=True)]


@torch.no_grad()
def read_in_batches(
    sentences: Sequence[Sequence[int]],
    forward: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    compute: Compute,
    stage: str,
    max_tokens: int = 0,
) -> NDArray[np.float32]:
    """Run a model's `forward(ids, mask)` in batches, and return its outputs in the input order."""
    lengths = [len(ids) for ids in sentences]
    progress = Progress(stage, sum(lengths), unit="tokens")
    batches, outputs = list(batches_by_length(lengths, max_tokens or compute.batch_tokens)), []
    for rows in batches:
        ids, mask = pad_tokens([sentences[row] for row in rows])
        outputs.append(forward(send(ids, compute.device), send(mask, compute.device)).cpu())
        progress.advance(int(mask.sum()))
    return torch.cat(outputs).numpy()[np.argsort(np.concatenate(batches))]
