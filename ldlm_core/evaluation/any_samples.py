"""Score sentences from any model, through the same evaluation as a run's.

`score()`, the `score` command and the `score_samples` notebook all end in `score_variants`.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import HELD_OUT, Corpus
from ldlm_core.errors import InputError, require_count
from ldlm_core.evaluation.models import Classifier, ModelName, load_oracle_and_judge
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.references import edit_scores
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import MIN_MAUVE_N, MODEL, Row, score_table
from ldlm_core.evaluation.subsets import SampleSizes
from ldlm_core.models.checks import checked_texts
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model

DEFAULT_JUDGE = "bert"
FEWEST_TEXTS = 10

Dataset = str | PathLike[str] | Corpus | None


def score(
    texts: Iterable[str],
    dataset: Dataset = None,
    *,
    sources: Iterable[str] | None = None,
    references: Iterable[Any] | None = None,
    labels: Iterable[Any] | None = None,
    split: str = "auto",
    oracle: ModelName = "gpt2",
    judge: ModelName = DEFAULT_JUDGE,
    classifier: ModelName = "sentiment",
    seed: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """Score sentences against `dataset`, the corpus that their model was trained on.

    The result has the rows of `scores.csv`, with real text's beside them, and names the corpus in
    a column `dataset`. `split` is `test`, `validation`, `held_out` (on E2E), or `auto`, which takes
    the one that is distributed like the training text. An `oracle` or `judge` of `none` leaves its
    metrics out. `seed` draws the real sentences.

    For edits, give each text's source, its reference or references, and the label that was asked
    for, which `classifier` checks. Any of the three may be left out.
    """
    sentences = checked_samples(texts)
    require_count("seed", seed)
    corpus = reference_corpus(dataset, split)
    split = resolve_split(corpus, split)
    compute = Compute.choose(device)
    edits = score_edits(
        texts if isinstance(texts, Set) else sentences,
        sources,
        references,
        labels,
        classifier,
        compute,
        corpus.name,
    )
    scorer = Scorer(corpus, *load_oracle_and_judge(oracle, judge, compute))
    return score_variants({MODEL: sentences}, scorer, split, seed, more=edits)


def score_edits(
    texts: Any,
    sources: Any,
    references: Any,
    labels: Any,
    classifier: ModelName,
    compute: Compute,
    corpus: str,
) -> list[Row]:
    """Score texts as edits, if they come with sources, references or labels."""
    if sources is references is labels is None:
        return []
    if isinstance(texts, Set):
        raise InputError("texts is a set, which has no order to match its sources by. Give a list.")
    checker = None
    if labels is not None:
        checker = Classifier(find_model("classifier", str(classifier)), compute)
    return list(edit_scores(texts, sources, references, labels, checker, corpus))


def checked_samples(texts: Iterable[str]) -> list[str]:
    """Check that texts can be scored. Empty ones stay: dropping them would flatter a model."""
    sentences = checked_texts(texts, may_be_blank=True)
    if len(sentences) < FEWEST_TEXTS:
        raise InputError(
            f"There are {len(sentences)} sentences, and scoring needs at least {FEWEST_TEXTS}. "
            f"MAUVE needs {MIN_MAUVE_N}, and is steady from 500."
        )
    if not any(map(str.strip, sentences)):
        raise InputError("Every one of the texts is empty, so there is nothing to score.")
    return sentences


def reference_corpus(dataset: Dataset, split: str, encoding: str = "utf-8") -> Corpus:
    """Load the corpus to score against. It is never guessed, since memorisation depends on it.

    Asking for the `held_out` split says that the model was trained without that text.
    """
    if dataset is None or dataset == "auto":
        raise InputError(
            "Name the corpus that the model was trained on: set dataset to sst, e2e, yelp, demo, "
            "or your file or folder. Scores against any other corpus would be wrong."
        )
    corpus = dataset if isinstance(dataset, Corpus) else load_corpus(dataset, encoding=encoding)
    return corpus.without_held_out() if split == HELD_OUT else corpus


def resolve_split(corpus: Corpus, split: str) -> str:
    """Check a split's name, and turn `auto` into `held_out` if the corpus has it, or else `test`.

    A corpus has held-out text where its test split is of another distribution, so that even real
    training text would fail against it.
    """
    known = ["test", "validation", *[HELD_OUT] * (corpus.held_out is not None)]
    if split not in ("auto", *known):
        raise InputError(f"split={split!r} is not one of {corpus.name}'s: {', '.join(known)}.")
    return (HELD_OUT if HELD_OUT in known else "test") if split == "auto" else split


def score_variants(
    variants: Mapping[str, Sequence[str]],
    scorer: Scorer,
    split: str,
    seed: int = 0,
    draws: int = 1,
    n: int | None = None,
    more: Sequence[Row] = (),
) -> pd.DataFrame:
    """Score `draws` disjoint subsets of n sentences from each variant. Without n, all are used.

    Unless one subset takes every sentence, they are drawn at random: the first rows of a sorted
    file would be no fair sample. `more` holds rows to put first.
    """
    corpus, fewest = scorer.corpus, min(map(len, variants.values()))
    n = n or max(fewest // draws, FEWEST_TEXTS)
    if n * draws > fewest:
        raise InputError(
            f"{draws} draws of n={n} need more than the {fewest} sentences. Lower either."
        )
    scored_n, rows = min(n, len(corpus.train), len(getattr(corpus, split))), []
    for variant, texts in variants.items():
        order = np.arange(len(texts))
        if scored_n < len(texts):
            order = np.random.default_rng(seed).permutation(len(texts))
        rows += [(texts[row], seed + i // n, variant) for i, row in enumerate(order[: n * draws])]
    samples = pd.DataFrame(rows, columns=["text", "seed", "variant"]).assign(label=None)
    sizes = SampleSizes(samples=n, sampling_seed=seed, sampling_repeats=draws)
    return score_table([*more, *evaluate(samples, scorer, sizes, split=split)]).assign(
        dataset=corpus.name
    )
