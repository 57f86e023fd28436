"""Guides for the word model: toward a class, and toward a tag for each word.

A guide does three things. It gives evidence for each word while sampling, it says which words of
a sentence it objects to, and it scores whole drafts.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.models.guides import Probe, checked_weight, fit_classifier
from ldlm_core.models.text import clean_text
from ldlm_core.models.vocabulary import RARE_ID, Vocabulary

Ids = Sequence[int]  # of a sentence's words

L2_PENALTY = 1.0
_PAIRS_IN_A_BUCKET = 3  # of the training text's, on average, which leaves 5% of buckets unused
_MOST_EVIDENCE = 2.0  # for or against one word; with more, sentences fill up with that word
_CONFIDENT = 4.0  # the log-odds beyond which a draft gains nothing more
_OBEYED = 1.0  # the log-odds below which a sentence counts as not of the wanted class
_USUAL_TAG = 0.1  # the share of a word's uses above which it counts as able to have a tag
_TAG_EVIDENCE = 2.0  # multiplies log p(tag | word)


@dataclass(frozen=True, eq=False)
class NgramWeights:
    """These are the weights of a linear classifier over a sentence's words and word pairs.

    Pairs are hashed into so few buckets that nearly all are used, so none can be read back.
    """

    # [features], ascending: the words, and then the buckets. Version 0.1 listed the pairs instead.
    keys: Tensor
    weights: Tensor  # [classes, features]
    biases: Tensor  # [classes]

    def buckets(self, words: int) -> int:
        """Count the buckets of pairs. There are none where the pairs are listed."""
        return len(self.keys) - words if self.keys[-1] == len(self.keys) - 1 else 0

    def hashed(self, words: int) -> "NgramWeights":
        """Add the weights of listed pairs into buckets, so that the classifier can be shared."""
        if self.buckets(words) or len(self.keys) == words:
            return self
        buckets = _bucket_count(len(self.keys) - words)
        columns = [*range(words), *(_bucket(k, words, buckets) for k in self.keys[words:].tolist())]
        weights = torch.zeros(len(self.weights), words + buckets)
        weights.index_add_(1, torch.tensor(columns), self.weights)
        return NgramWeights(torch.arange(words + buckets), weights, self.biases)


@dataclass(frozen=True, eq=False)
class WordGuide:
    """A word guide steers sampling and editing. Guides add up, so any of them combine."""

    weight: float
    made_for: str  # identifies the vocabulary

    @property
    def length(self) -> int | None:
        """Return the number of words that a sentence must have, if it is fixed."""
        return None

    def evidence(self) -> Tensor:
        """Return what to add to each word's logit: [positions, words], or [1, words] for all."""
        raise NotImplementedError

    def objections(self, ids: Ids) -> Tensor:
        """Return the log-odds by which each word of a sentence speaks against the guide."""
        raise NotImplementedError

    def score(self, ids: Ids) -> float:
        """Say how well a sentence obeys, in log-odds. A score of 0, the highest, is fully."""
        raise NotImplementedError

    def rejects(self, ids: Ids) -> bool:
        """Say whether a sentence plainly fails the guide, so that an edit should try harder."""
        return False

    def is_obeyed(self, ids: Ids) -> bool:
        """Say whether the guide's own classifier finds what it asks for in a sentence."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ClassGuide(WordGuide):
    """This guide steers toward the `wanted` classes of an n-gram classifier."""

    classifier: NgramWeights
    wanted: Sequence[int]
    words: int  # in the vocabulary

    def evidence(self) -> Tensor:
        margins = self._margin(self.classifier.weights[:, : self.words])
        return self.weight * margins.clamp(-_MOST_EVIDENCE, _MOST_EVIDENCE)[None]

    def objections(self, ids: Ids) -> Tensor:
        alone, pairs = self._contributions(ids).split([len(ids), len(ids) - 1], dim=1)
        return -self.weight * self._margin(alone + F.pad(pairs, (1, 0)) + F.pad(pairs, (0, 1)))

    def score(self, ids: Ids) -> float:
        # A weight above 1 makes the guide a requirement, which `rejects` enforces. If it raised the
        # score too, an edit would trade other words away for a little more confidence.
        return min(1.0, self.weight) * min(0.0, self._log_odds(ids) - _CONFIDENT)

    def rejects(self, ids: Ids) -> bool:
        return self.weight > 0 and self._log_odds(ids) < _OBEYED

    def is_obeyed(self, ids: Ids) -> bool:
        return bool(ids) and self._log_odds(ids) > 0

    def _log_odds(self, ids: Ids) -> float:
        # A repeated word counts once, as in training, so that repeating it gains nothing.
        _, first = np.unique(self._keys(ids), return_index=True)
        logits = self._contributions(ids)[:, first].sum(1) + self.classifier.biases
        return float(self._margin(logits))

    def _contributions(self, ids: Ids) -> Tensor:
        """Look up the weights of a sentence's words, and then of its pairs: [classes, 2n − 1]."""
        known, keys = self.classifier.keys, torch.tensor(self._keys(ids))
        columns = torch.searchsorted(known, keys).clamp(max=len(known) - 1)
        return self.classifier.weights[:, columns] * (known[columns] == keys)

    def _keys(self, ids: Ids) -> list[int]:
        return ngram_keys(ids, self.words, self.classifier.buckets(self.words))

    def _margin(self, logits: Tensor) -> Tensor:
        others = [index for index in range(len(logits)) if index not in self.wanted]
        return logits[list(self.wanted)].amax(0) - logits[others].amax(0)


@dataclass(frozen=True, repr=False, eq=False)
class NgramProbe(Probe):
    """This probe classifies a sentence by its words and word pairs."""

    default_weight = 1.0
    keys: Tensor
    words: int

    def make_guide(self, wanted: list[int], weight: float) -> ClassGuide:
        classifier = NgramWeights(self.keys, self.weights, self.biases)
        return ClassGuide(weight, self.made_for, classifier, wanted, self.words)


def ngram_keys(ids: Ids, words: int, buckets: int = 0) -> list[int]:
    """Number a sentence's words, and then its pairs of neighbours or their buckets."""
    pairs = [(a + 1) * words + b for a, b in pairwise(ids)]
    return [*ids, *(_bucket(pair, words, buckets) if buckets else pair for pair in pairs)]


def _bucket(pair: int, words: int, buckets: int) -> int:
    return words + zlib.crc32(pair.to_bytes(8)) % buckets


def _bucket_count(pairs: int) -> int:
    return max(1, pairs // _PAIRS_IN_A_BUCKET)


def ngram_features(sentences: Sequence[Ids], words: int) -> tuple[Tensor, Tensor]:
    """Mark the n-grams of each sentence, [sentences, features], and return the features' keys."""
    buckets = _bucket_count(len({pair for ids in sentences for pair in pairwise(ids)}))
    rows = [list(set(ngram_keys(ids, words, buckets))) for ids in sentences]
    places = np.repeat(np.arange(len(rows)), list(map(len, rows))), list(chain(*rows))
    keys = torch.arange(words + buckets)
    marks = torch.from_numpy(np.array(places)), torch.ones(len(places[1])), (len(rows), len(keys))
    return torch.sparse_coo_tensor(*marks, check_invariants=False).coalesce(), keys


def fit_ngram_weights(sentences: Sequence[Ids], classes: Any, words: int) -> NgramWeights:
    """Fit the classifier to sentences and their classes, which count from 0."""
    features, keys = ngram_features(sentences, words)
    return NgramWeights(keys, *fit_classifier(features, classes, L2_PENALTY))


def guide_to_words(ids: Ids, log_prior: Tensor, weight: float, made_for: str) -> ClassGuide:
    """Make a guide toward a sentence's words, the more strongly the rarer they are."""
    weights = torch.zeros(2, len(log_prior))
    weights[1, ids] = (-log_prior[ids] / 2 - 1.5).clamp(0, _MOST_EVIDENCE)
    weights[1, RARE_ID] = 0
    biases = torch.tensor([float(weights.sum()), _CONFIDENT])  # so that it wants them all
    classifier = NgramWeights(torch.arange(len(log_prior)), weights, biases)
    return ClassGuide(checked_weight(weight), made_for, classifier, [1], len(log_prior))


@dataclass(frozen=True, eq=False)
class TagGuide(WordGuide):
    """This guide asks for a tag at each position, and so fixes the length."""

    log_probabilities: Tensor  # [positions, words], of the position's tag given each word

    @property
    def length(self) -> int:
        return len(self.log_probabilities)

    def evidence(self) -> Tensor:
        return self.weight * _TAG_EVIDENCE * self.log_probabilities

    def objections(self, ids: Ids) -> Tensor:
        return -self.weight * self.log_probabilities[range(len(ids)), ids]

    def score(self, ids: Ids) -> float:
        return -float(self.objections(ids).sum())

    def is_obeyed(self, ids: Ids) -> bool:
        if len(ids) != self.length:
            return False
        return bool((self.log_probabilities[range(len(ids)), ids].exp() > _USUAL_TAG).all())


@dataclass(frozen=True, repr=False, eq=False)
class Tagger:
    """A tagger knows how often each word has each tag, and makes guides toward tag sequences."""

    tags: tuple[str, ...]
    log_probabilities: Tensor  # [tags, words]
    made_for: str

    def __repr__(self) -> str:
        return f"Tagger({', '.join(self.tags)})"

    def toward(self, tags: Iterable[str | None], weight: float = 1.0) -> TagGuide:
        """Make a guide toward one tag for each word. None or "_" leaves a position open."""
        wanted = tags.split() if isinstance(tags, str) else _in_order("tags", tags)
        index = {tag.casefold(): number for number, tag in enumerate(self.tags)}
        index |= {tag: number for number, tag in enumerate(self.tags)}
        rows = []
        for tag in wanted:
            row = index.get(str(tag), index.get(str(tag).casefold()))
            if row is None and tag not in (None, "_"):
                raise InputError(
                    f"The tag {tag!r} is not one of this guide's: {', '.join(self.tags)}."
                    + did_you_mean(str(tag), index)
                )
            rows.append(
                torch.zeros_like(self.log_probabilities[0])
                if row is None
                else self.log_probabilities[row]
            )
        if not rows:
            raise InputError("tags is empty. Give one tag for each word of the sentence.")
        return TagGuide(checked_weight(weight), self.made_for, torch.stack(rows))


def fit_tagger(words: Iterable[Any], tags: Iterable[Any], known: Vocabulary, digest: str) -> Tagger:
    """Count each word's tags. Both are flat lists, or both have a list for each sentence."""
    pairs = _paired("", words, tags)
    names = sorted({tag for _, tag in pairs})
    if len(names) < 2:
        raise InputError("A tag guide needs words with two or more different tags.")
    counts = {word.strip(): torch.zeros(len(names)) for word in known.words}
    rare = counts[known.words[RARE_ID].strip()]
    for (word, tag), count in Counter(pairs).items():
        for part in known.read(word):
            counts.get(part.strip(), rare)[names.index(tag)] += count
    table = torch.stack([counts[word.strip()] for word in known.words], dim=1)
    # One more use, with a tag that is none of these, makes a word with few examples doubtful.
    return Tagger(tuple(names), ((table + 1e-3) / (table.sum(0) + 1)).log(), digest)


def _paired(place: str, words: Any, tags: Any) -> list[tuple[str, str]]:
    words, tags = _in_order(f"words{place}", words), _in_order(f"tags{place}", tags)
    if len(words) != len(tags):
        raise InputError(
            f"words{place} has {len(words)} entries, and tags{place} has {len(tags)}. Give one tag "
            "for each word."
        )
    pairs = []
    for number, (word, tag) in enumerate(zip(words, tags, strict=True)):
        if isinstance(word, str) and not isinstance(tag, list | tuple):
            pairs.append((clean_text(word), str(tag)))
        else:
            own = word.split() if isinstance(word, str) else word
            pairs += _paired(f"{place}[{number}]", own, tag)
    return pairs


def _in_order(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | set | frozenset | dict) or not isinstance(values, Iterable):
        raise InputError(f"{name} is a {type(values).__name__}. Give a list.")
    return list(values)
