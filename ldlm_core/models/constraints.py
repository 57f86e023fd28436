"""Make the decoder write given text: a template with gaps, or a prompt and keywords.

`KeepTemplates` and `RequireWords` are lexical constraints for `decoding.Bounds.keep`. Both edit the
next-token scores in place, and hold no state, because beam search reorders its rows. Both keep a
given word whole, and keep it from landing after the sentence's final full stop.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.batching import Rows

GAP = re.compile(r"_{3,}")
KEYWORD_BONUS = 0.4  # added to a missing keyword's logit for each token written so far
_FULL_STOP = re.compile(r"[.!?…。！？؟।\n]")


@dataclass(frozen=True)
class Template:
    """Holds given tokens and gaps in turn. The first piece has any BOS token, and the last EOS."""

    pieces: Sequence[Sequence[int]]
    gaps: Sequence[int]  # how many latent vectors each gap has
    slack: int  # how many more tokens than that the decoder may write in a gap
    spaced: Sequence[int] = ()  # the indices of the gaps that follow a space

    @property
    def length(self) -> int:
        """Count the vectors of the sentence's latent."""
        return sum(map(len, self.pieces)) + sum(self.gaps)

    @property
    def word_starts(self) -> list[int]:
        """List the positions at which a gap begins after a space."""
        return [sum(map(len, self.pieces[: i + 1])) + sum(self.gaps[:i]) for i in self.spaced]

    def tokens(self, filler: int) -> tuple[list[int], list[bool]]:
        """Return the whole sentence with `filler` in its gaps, and which tokens are given."""
        ids, given = [], []
        for piece, gap in zip(self.pieces, [*self.gaps, 0], strict=True):
            ids += [*piece, *[filler] * gap]
            given += [True] * len(piece) + [False] * gap
        return ids, given

    def next_token(
        self, written: Sequence[int]
    ) -> tuple[int, Literal["must", "may", "can't", "new word"]]:
        """Return the next given token, and whether the decoder must, may or can't write it now.

        "new word" means that it can't, and that it is at the start of a gap after a space.
        """
        at = 0
        for index, (piece, gap) in enumerate(zip(self.pieces, [0, *self.gaps], strict=True), -1):
            if len(written) == at and index in self.spaced:
                return piece[0], "new word"
            # Half of the gap must be filled, or a common word would end it long before its latents.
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
    """Forces each template's given tokens, and lets the decoder fill each gap and choose its end.

    `endings` and `stops` are the results of `word_endings` and `full_stops`.
    """

    def __init__(
        self,
        templates: Sequence[Template],
        eos: int,
        endings: Sequence[int] = (),
        stops: Sequence[int] = (),
    ) -> None:
        self._templates, self._eos = templates, eos
        self._endings = torch.tensor(endings, dtype=torch.long)
        self._eos_and_stops = torch.tensor([eos, *stops])
        # A template that ends with its own full stop may have others in its gaps.
        self._lacks_stop = [set(own.pieces[-1]).isdisjoint(stops) for own in templates]

    def __call__(self, ids: Tensor, scores: Tensor, sentences: Iterable[int]) -> None:
        """Edit `scores` [rows, vocabulary]. `sentences` gives the index of each row's template."""
        rows = zip(scores, sentences, ids[:, 1:].tolist(), strict=True)  # skip the start token
        for row, sentence, written in rows:
            token, rule = self._templates[sentence].next_token(written)
            if rule == "must":
                _force(row, token)
                continue
            is_mid_sentence = self._lacks_stop[sentence] and token != self._eos
            closers = self._eos_and_stops if is_mid_sentence else self._eos_and_stops[:1]
            closing = row[closers].logsumexp(0)
            row[closers] = -torch.inf
            if rule == "new word":
                row[self._endings] = -torch.inf
            # A decoder that would end the sentence moves on to the given words instead.
            row[token] = torch.logaddexp(row[token], closing) if rule == "may" else -torch.inf


class RequireWords:
    """Makes each sentence contain all `keywords`, given as token ids, wherever they suit it.

    A missing keyword grows likelier with each token, and the sentence can't end without it.
    `endings` and `stops` are the results of `word_endings` and `full_stops`. The first
    `prefix_length` tokens are the prompt, whose last word is kept whole if `ends_in_word`.
    """

    def __init__(
        self,
        keywords: Sequence[list[int]],
        eos: int,
        longest: int,
        endings: Sequence[int] = (),
        stops: Sequence[int] = (),
        prefix_length: int = 1,
        ends_in_word: bool = False,
    ) -> None:
        self._keywords, self._longest = keywords, longest
        self._prefix_length, self._ends_in_word = prefix_length, ends_in_word
        self._endings, self._stops = set(endings) - {eos}, set(stops)
        self._ending_ids = torch.tensor(list(self._endings), dtype=torch.long)
        self._closer_ids = torch.tensor([eos, *self._stops - {word[0] for word in keywords}])

    def __call__(self, ids: Tensor, scores: Tensor, sentences: Rows) -> None:
        """Edit `scores` [rows, vocabulary], given each row's tokens so far."""
        if self._ends_in_word and ids.shape[1] == self._prefix_length:
            scores[:, self._ending_ids] = -torch.inf
        for row, written in zip(scores, ids.tolist(), strict=True):
            if any(written[-len(word) :] == word for word in self._keywords):
                row[self._ending_ids] = -torch.inf
            if missing := [word for word in self._keywords if not self._contains(written, word)]:
                self._encourage(row, written, missing)

    def _contains(self, written: list[int], word: list[int]) -> bool:
        """Say whether `word` occurs whole, and not only as the start of a longer word."""
        return any(
            written[end - len(word) : end] == word
            and self._endings.isdisjoint(written[end : end + 1])
            for end in range(len(word), len(written) + 1)
        )

    def _encourage(self, scores: Tensor, written: list[int], missing: list[list[int]]) -> None:
        new = written[self._prefix_length :]
        begun = [(n, w[n]) for w in missing for n in range(1, len(w)) if new[-n:] == w[:n]]
        if begun:  # finish the keyword that is furthest along
            _force(scores, max(begun)[1])
        elif len(written) + sum(map(len, missing)) + 1 >= self._longest:
            _force(scores, missing[0][0])
        else:
            scores[self._closer_ids] = -torch.inf
            if written[-1] not in self._stops:  # after a prompt's full stop, open a sentence first
                for first in {word[0] for word in missing}:
                    scores[first] += KEYWORD_BONUS * len(written)


def around_gaps(template: str) -> list[str]:
    """Split a template into the texts before, between and after its gaps."""
    first, *later = GAP.split(template)
    if not later:
        raise InputError(
            f"template={template!r} has no gap. Mark each with three underscores, as in "
            "'The film is ___ but ___.'"
        )
    return [first, *(text for text in later[:-1] if text.strip()), later[-1]]  # joins "___ ___"


def word_endings(tokenizer: Any, tokens: Sequence[int]) -> list[int]:
    """Find the tokens that would extend the word before them, as "s" extends "film".

    Returns their indices in `tokens`. Special tokens count too: they are dropped from the text, so
    the token after one could join the word.
    """
    word = tokenizer("a", add_special_tokens=False)["input_ids"]
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    alone, *texts = tokenizer.batch_decode([word, *([*word, token] for token in tokens)], **options)
    added = (text[len(alone) :] for text in texts)
    return [index for index, text in enumerate(added) if not text or _is_word_character(text[0])]


def full_stops(tokenizer: Any, tokens: Sequence[int]) -> list[int]:
    """Find the tokens that can end a sentence, such as "." and "?", by their index in `tokens`."""
    texts = tokenizer.batch_decode([[token] for token in tokens], skip_special_tokens=True)
    return [index for index, text in enumerate(texts) if _FULL_STOP.search(text)]


def ends_in_word(text: str) -> bool:
    """Say whether a letter after `text` would change its last word.

    It wouldn't in Chinese or Japanese, whose wide characters have no spaces between words.
    """
    return any(_is_word_character(c) and unicodedata.east_asian_width(c) != "W" for c in text[-1:])


def _is_word_character(character: str) -> bool:
    # Letters, numbers and combining accents. U+FFFD is how part of a letter's bytes decodes.
    return unicodedata.category(character)[0] in "LNM" or character in "_\ufffd"


def _force(scores: Tensor, token: int) -> None:
    scores.fill_(-torch.inf)[token] = 0.0
