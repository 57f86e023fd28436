"""Diversity and memorisation. Case is kept, and no n-gram crosses from a sentence to the next."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from ldlm_core.errors import InputError

Ngram = tuple[str, ...]


def diversity(texts: Iterable[str]) -> float:
    """The product, over n = 2, 3 and 4, of the share of n-grams that are distinct.

    It falls as the number of texts grows, so compare equal numbers only. NaN without a 4-gram.
    """
    sentences = words(texts)
    pools = [ngrams(sentences, n) for n in (2, 3, 4)]
    return math.prod(len(set(pool)) / len(pool) for pool in pools) if pools[-1] else math.nan


def memorisation(texts: Iterable[str], training_texts: Iterable[str]) -> float:
    """The share of the texts' 4-grams that occur in the training texts. NaN without a 4-gram."""
    return share_known(texts, four_grams(training_texts))


def four_grams(texts: Iterable[str]) -> set[Ngram]:
    return set(ngrams(words(texts), 4))


def share_known(texts: Iterable[str], known: set[Ngram]) -> float:
    pool = ngrams(words(texts), 4)
    return sum(ngram in known for ngram in pool) / len(pool) if pool else math.nan


def words(texts: Iterable[str]) -> list[list[str]]:
    if isinstance(texts, str):
        raise InputError("Give a list of sentences, not one string: wrap it as [text].")
    return [[token.text for token in sentence] for sentence in _tokenizer().pipe(texts)]


def ngrams(sentences: Sequence[Sequence[str]], n: int) -> list[Ngram]:
    return [tuple(s[start : start + n]) for s in sentences for start in range(len(s) - n + 1)]


@cache
def _tokenizer() -> Any:
    import spacy  # takes a second or two, which generation shouldn't pay

    return spacy.blank("en").tokenizer
