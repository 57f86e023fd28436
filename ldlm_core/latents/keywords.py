"""A decoder constraint: words that a sentence must have, wherever they suit it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ldlm_core.runtime.batching import Rows

_URGE = 0.4  # added to a missing word's logit for each token written


class RequireWords:
    """A missing word grows likelier until it is written, and no sentence ends without it. It holds
    no state, as beam search reorders its rows."""

    def __init__(
        self, words: Sequence[list[int]], end: int, longest: int, endings: Sequence[int]
    ) -> None:
        """`endings` are the tokens that would lengthen the word before them."""
        self._words, self._end, self._longest = words, end, longest
        self._endings = torch.tensor([token for token in endings if token != end], dtype=torch.long)

    def __call__(self, ids: Tensor, scores: Tensor, sentences: Rows) -> None:
        for row, written in zip(scores, ids.tolist(), strict=True):
            if any(written[-len(word) :] == word for word in self._words):
                row[self._endings] = -torch.inf
            if missing := [word for word in self._words if not _holds(written, word)]:
                self._urge(row, written, missing)

    def _urge(self, scores: Tensor, written: list[int], missing: Sequence[list[int]]) -> None:
        begun = (w[n] for w in missing for n in range(len(w) - 1, 0, -1) if written[-n:] == w[:n])
        has_room = len(written) + sum(map(len, missing)) + 1 < self._longest
        if (forced := next(begun, None if has_room else missing[0][0])) is not None:
            scores.fill_(-torch.inf)[forced] = 0.0
            return
        for first in {word[0] for word in missing}:
            scores[first] += _URGE * len(written)
        scores[self._end] = -torch.inf


def _holds(written: list[int], word: list[int]) -> bool:
    return any(written[at : at + len(word)] == word for at in range(len(written)))
