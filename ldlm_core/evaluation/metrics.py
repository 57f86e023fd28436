"""Compute each metric from texts, or from a pretrained model's features of them.

Nothing here loads a model or imports torch. N-grams keep case, and never cross sentences.
"""

import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldlm_core.data.text import normalise
from ldlm_core.errors import InputError
from ldlm_core.models.vocabulary import split_words

Floats = NDArray[np.float32]
Ngram = tuple[str, ...]

_MAUVE_TEXT_SEED = 25  # the library's default, so that one repeat gives the figure that others get
_DETECTOR_FOLDS = 5
_DETECTOR_PENALTY = 100  # strong, since there are about as many features as sentences
_FINISHED = re.compile(r"""[.!?…。！？।؟][ )\]}'"’”»」』]*$""")


# Comparisons with real text


def mauve_score(features: Floats, reference_features: Floats, repeats: int) -> float:
    """Compute MAUVE (Pillutla et al., 2021) of two sets of features, each [texts, width].

    It is the mean over `repeats` clustering seeds, which alone move a score at n = 100 by 0.1 or
    more.
    """
    if sys.platform != "darwin":
        return _mean_mauve(features, reference_features, repeats)
    # On macOS faiss and torch each bring an OpenMP, and a process that runs both can abort.
    from joblib.externals.loky import get_reusable_executor

    worker = get_reusable_executor(max_workers=1, timeout=60, initializer=_keep_torch_out)
    return worker.submit(_mean_mauve, features, reference_features, repeats).result()


def _mean_mauve(features: Floats, reference_features: Floats, repeats: int) -> float:
    import mauve  # slow to import

    with _hiding_stderr():  # faiss warns of any cluster under 39 points, and MAUVE's have 20
        scores = [
            mauve.compute_mauve(
                p_features=reference_features,
                q_features=features,
                num_buckets="auto",  # n / 10
                mauve_scaling_factor=5,
                seed=_MAUVE_TEXT_SEED + repeat,
            ).mauve
            for repeat in range(repeats)
        ]
    return float(np.mean(scores))


@contextmanager
def _hiding_stderr() -> Iterator[None]:
    """Discard what a C++ library writes to standard error, which Python's streams never see."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _keep_torch_out() -> None:
    """Stop mauve-text from importing torch, which it doesn't need for precomputed features."""
    import sklearn.decomposition  # noqa: F401 (SciPy would trip over the None entries below)

    sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]


def class_alignment(matrix: ArrayLike) -> float:
    """Divide the mean MAUVE where labels agree by the mean where they don't.

    `matrix` is [requested labels, real classes]. A result of 1 means that the label did nothing.
    """
    scores = np.asarray(matrix)
    agree = np.eye(len(scores), dtype=bool)
    return float(scores[agree].mean() / scores[~agree].mean())


def detector_accuracy(features: Floats, reference_features: Floats) -> float:
    """Measure how well a logistic regression tells generated text from real text by its features.

    The accuracy is cross-validated, and 0.5 is chance. It keeps falling where MAUVE has saturated.
    """
    from sklearn.model_selection import StratifiedKFold, cross_val_score  # slow to import
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    sizes = [len(features), len(reference_features)]
    if min(sizes) < _DETECTOR_FOLDS:
        return math.nan
    detector = make_pipeline(StandardScaler(), logistic_regression(_DETECTOR_PENALTY, max_iter=500))
    both, is_real = np.concatenate([features, reference_features]), np.repeat([0, 1], sizes)
    folds = StratifiedKFold(_DETECTOR_FOLDS, shuffle=True, random_state=0)
    return float(cross_val_score(detector, both, is_real, cv=folds).mean())


def logistic_regression(l2_penalty: float, **options: Any) -> Any:
    """Make an unfitted `LogisticRegression` with an L2 penalty of this strength.

    scikit-learn 1.10 replaces `C` with `alpha`, which is 1 / C. Python 3.11 can't install that
    version, so both names are needed.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    has_alpha = "alpha" in LogisticRegression().get_params()
    strength = {"alpha": l2_penalty} if has_alpha else {"C": 1 / l2_penalty}
    return LogisticRegression(**strength, **options)


def length_distance(texts: Sequence[str], real: Sequence[str]) -> float:
    """Compute the earth mover's distance between two distributions of length, in words."""
    from scipy.stats import wasserstein_distance  # slow to import

    lengths = ([len(_whole_words(text)) for text in side] for side in (texts, real))
    return float(wasserstein_distance(*lengths))


# Perplexity. `nll` is [texts, 2]: each text's negative log-likelihood, and its number of tokens.


def sentence_perplexities(nll: Floats) -> NDArray[np.float64]:
    """Compute each text's perplexity, which is NaN for an empty text."""
    total, tokens = nll.astype(np.float64).T
    return np.exp(total / np.where(tokens > 0, tokens, np.nan))


def perplexities(nll: Floats) -> dict[str, float]:
    """Summarise perplexity by the thesis's mean over sentences, by the median, and over all tokens.

    One garbled sentence can wreck the mean, but not the other two.
    """
    written = nll[nll[:, 1] > 0]
    names = ("perplexity", "perplexity_median", "perplexity_pooled")
    if not len(written):
        return dict.fromkeys(names, np.nan)
    each = sentence_perplexities(written)
    total, tokens = written.sum(0, dtype=np.float64)
    values = (each.mean(), np.median(each), np.exp(total / tokens))
    return dict(zip(names, map(float, values), strict=True))


# N-gram counts


def diversity(texts: Iterable[str]) -> float:
    """Multiply the fractions of distinct 2-grams, 3-grams and 4-grams. It is NaN without a 4-gram.

    Diversity falls as the number of texts grows, so compare equal numbers only.
    """
    sentences = words(texts)
    pools = [ngrams(sentences, n) for n in (2, 3, 4)]
    return math.prod(len(set(pool)) / len(pool) for pool in pools) if pools[-1] else math.nan


def memorisation(texts: Iterable[str], training_texts: Iterable[str]) -> float:
    """Compute the fraction of the texts' 4-grams that occur in the training texts.

    It is NaN without a 4-gram.
    """
    return fraction_known(texts, four_grams(training_texts))


def four_grams(texts: Iterable[str]) -> set[Ngram]:
    """Collect the distinct 4-grams of some texts."""
    return set(ngrams(words(texts), 4))


def fraction_known(texts: Iterable[str], known: set[Ngram]) -> float:
    """Compute memorisation against 4-grams that have been collected already."""
    pool = ngrams(words(texts), 4)
    return sum(ngram in known for ngram in pool) / len(pool) if pool else math.nan


def tokens(text: str) -> list[str]:
    """Split a text of any script and spacing into lower-case words and marks, for our own metrics.

    In a script without spaces, such as Chinese or Thai, each character counts as a word.
    """
    return [word.strip() for word in split_words(normalise(text).casefold())]


def _whole_words(text: str) -> list[str]:
    joined = re.sub(r"(?<=\w)-(?=\w)", "_", text)  # so that "so-so" is one word, and no stutter
    return [token for token in tokens(joined) if token[0].isalnum() or token[0] == "_"]


def words(texts: Iterable[str]) -> list[list[str]]:
    """Split each text into words and punctuation, with spaCy's English tokenizer."""
    if isinstance(texts, str):
        raise InputError("Give a list of sentences, not one string: wrap it as [text].")
    return [[token.text for token in sentence] for sentence in _tokenizer().pipe(texts)]


def ngrams(sentences: Sequence[Sequence[str]], n: int) -> list[Ngram]:
    """List every n-gram of some tokenised sentences, with repeats."""
    return [tuple(s[start : start + n]) for s in sentences for start in range(len(s) - n + 1)]


@cache
def _tokenizer() -> Any:
    import spacy  # takes a second or two, which generation shouldn't pay

    return spacy.blank("en").tokenizer


# Faults that a reader sees at once


def fraction(test: Callable[[str], bool], texts: Sequence[str]) -> float:
    """Compute the fraction of the texts for which `test` is true."""
    return sum(map(test, texts)) / len(texts)


def is_unfinished(text: str) -> bool:
    """Return whether a text has no word, or no final stop, question or exclamation mark."""
    return not (_FINISHED.search(text) and _whole_words(text))


def repeats_itself(text: str) -> bool:
    """Return whether a text has a word or two twice running, or any three words twice."""
    own = _whole_words(text)
    triples = ngrams([own], 3)
    stutters = (pair[:n] == pair[n:] for n in (1, 2) for pair in ngrams([own], 2 * n))
    return any(stutters) or len(set(triples)) < len(triples)
