"""Sentences with gaps: their tokens, and a decoder constraint that keeps the given ones."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ldlm_core.runtime.batching import Rows

GAP = re.compile(r"_{3,}")


@dataclass(frozen=True)
class Template:
    """Given tokens and gaps in turn. The first piece has any start mark, the last the end mark."""

    pieces: Sequence[Sequence[int]]
    gaps: Sequence[int]  # each gap's tokens in the latent
    slack: int  # how many more the decoder may write in each
    spaced: Sequence[int] = ()  # the gaps, by number, that follow a space and so start a new word

    def tokens(self, filler: int) -> tuple[list[int], list[bool]]:
        """The whole sentence with `filler` in its gaps, and which of its tokens are given."""
        ids, given = [], []
        for piece, gap in zip(self.pieces, [*self.gaps, 0], strict=True):
            ids += [*piece, *[filler] * gap]
            given += [True] * len(piece) + [False] * gap
        return ids, given

    def next_token(self, written: Sequence[int]) -> tuple[int, str]:
        """The next given token, and whether the decoder "must", "may" or "can't" write it now.

        "new word" is "can't", at the start of a spaced gap.
        """
        at = 0
        for number, (piece, gap) in enumerate(zip(self.pieces, [0, *self.gaps], strict=True), -1):
            if len(written) == at and number in self.spaced:
                return piece[0], "new word"
            # A common word would otherwise end the gap long before its latents do.
            opens, closes = at + (gap + 1) // 2, at + gap + (self.slack if gap else 0)
            at = opens
            while at < min(closes, len(written)) and written[at] != piece[0]:
                at += 1
            if len(written) < closes and at >= len(written):
                return piece[0], "can't" if len(written) < opens else "may"
            if len(written) < at + len(piece):
                return piece[len(written) - at], "must"
            at += len(piece)
        return self.pieces[-1][-1], "must"


class KeepTemplates:
    """Leaves the decoder free inside a gap, and to choose its end. It holds no state, as beam
    search reorders its rows."""

    def __init__(
        self, templates: Sequence[Template], eos: int, endings: Sequence[int] = ()
    ) -> None:
        """`endings` are the tokens that would lengthen the word before them."""
        self._templates, self._eos = templates, eos
        self._endings = torch.tensor(endings, dtype=torch.long)

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor, sentences: Iterable[int]) -> None:
        """In place. `sentences` says which template each row is of."""
        rows = zip(sentences, ids[:, 1:].tolist(), strict=True)  # after the decoder's start token
        for row, (sentence, written) in enumerate(rows):
            token, duty = self._templates[sentence].next_token(written)
            ending = scores[row, self._eos].clone()
            scores[row, self._eos] = -torch.inf
            if duty == "new word":
                scores[row, self._endings] = -torch.inf
            if duty == "must":
                scores[row], scores[row, token] = -torch.inf, 0.0
            elif duty == "may":  # a decoder that would stop moves on to the given words instead
                scores[row, token] = torch.logaddexp(scores[row, token], ending)
            else:
                scores[row, token] = -torch.inf


def word_endings(tokenizer: Any, tokens: Sequence[int]) -> list[int]:
    """The places in `tokens` of those that don't part from a word before them, as the "s" of
    "films" doesn't. Special tokens count: they are unwritten, so the next token could join."""
    word, special = tokenizer("a", add_special_tokens=False)["input_ids"], tokenizer.all_special_ids
    alone, *texts = tokenizer.batch_decode([word, *([*word, token] for token in tokens)])
    joins = (text[len(alone) :][:1].isalnum() for text in texts)
    return [at for at, is_joined in enumerate(joins) if is_joined or tokens[at] in special]


# A decoder constraint: words that a sentence must have, wherever they suit it.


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
