"""`score`: anyone's sentences, through the same evaluation as a run's."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import HELD_OUT, Corpus, checked_texts
from ldlm_core.errors import InputError, require_count
from ldlm_core.evaluation.draws import Sizes
from ldlm_core.evaluation.judge import Judge
from ldlm_core.evaluation.oracle import Oracle
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import MODEL, score_table
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import find_model

DEFAULT_JUDGE = "bert"
FEWEST_TEXTS = 10

Name = str | PathLike[str]


def score(
    texts: Iterable[str],
    dataset: Name | Corpus = "sst",
    *,
    split: str = "test",
    oracle: Name | None = "gpt2",
    judge: Name | None = DEFAULT_JUDGE,
    seed: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """The rows of `scores.csv` for sentences from any model, and real text's rows beside them.

    `split` is `test`, `validation` or, on E2E, `held_out`. An `oracle` or `judge` of `none` leaves
    its metrics out. `seed` draws the real sentences.
    """
    sentences = scorable(texts)
    require_count("seed", seed)
    corpus = dataset if isinstance(dataset, Corpus) else load_corpus(dataset)
    most = require_split(corpus, split)
    if split == HELD_OUT:  # or all of it would count as copied
        corpus = corpus.without_held_out()
    if len(sentences) > most:  # the first ones of a sorted file would be no fair sample
        sentences = [
            sentences[row] for row in np.random.default_rng(seed).permutation(len(sentences))
        ]
    scorer = Scorer(corpus, *load_readers(oracle, judge, Compute.choose(device)))
    samples = pd.DataFrame({"text": sentences, "label": None, "seed": seed, "variant": MODEL})
    return score_table(evaluate(samples, scorer, Sizes(len(sentences), seed), split=split))


def scorable(texts: Iterable[str]) -> list[str]:
    """An empty sentence counts as one, since leaving it out would flatter its model."""
    sentences = checked_texts(texts, may_be_blank=True)
    if len(sentences) < FEWEST_TEXTS:
        raise InputError(
            f"texts has {len(sentences)} sentences, and scoring needs at least {FEWEST_TEXTS}. "
            "Give 500 or more for a steady MAUVE."
        )
    if not any(map(str.strip, sentences)):
        raise InputError("Every one of the texts is empty, so there is nothing to score.")
    return sentences


def require_split(corpus: Corpus, split: str) -> int:
    """The most sentences that can be scored against it."""
    known = ["test", "validation", *[HELD_OUT] * (corpus.held_out is not None)]
    if split not in known:
        raise InputError(f"split={split!r} is not one of {corpus.name}'s: {', '.join(known)}.")
    return min(len(corpus.train), len(getattr(corpus, split)))


def load_readers(
    oracle: Name | None, judge: Name | None, compute: Compute
) -> tuple[Oracle | None, Judge | None]:
    def load(kind: Any, setting: str, name: Name | None) -> Any:
        return None if name in (None, "none") else kind(find_model(setting, str(name)), compute)

    return load(Oracle, "oracle", oracle), load(Judge, "judge", judge)
