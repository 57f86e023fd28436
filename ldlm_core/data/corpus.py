"""A corpus: three splits of sentences, labelled or not."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ldlm_core.storage import key_of

SPLITS = ("train", "validation", "test")

# In this order, as Lovelace et al. prepare SST and clean decoded text.
_JOINED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Each split has the columns `text` and `label`; unlabelled text has None as its label."""

    name: str
    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    synthetic: bool = False

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(split)}" for name, split in self.splits.items())
        return f"Corpus({self.name!r}, {sizes}, labels={self.labels}, synthetic={self.synthetic})"

    @property
    def splits(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in SPLITS}

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted(self.train["label"].dropna().unique()))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any sentence, label or their order."""
        return key_of({name: split.to_dict("list") for name, split in self.splits.items()})


def as_split(texts: Iterable[str], labels: Iterable[str] | None = None) -> pd.DataFrame:
    return pd.DataFrame({"text": list(texts), "label": None if labels is None else list(labels)})


def random_subset(split: pd.DataFrame, size: int) -> pd.DataFrame:
    """Always the same rows, and never the first ones: E2E is grouped by restaurant."""
    rows = np.random.default_rng(0).permutation(len(split))[:size]
    return split.iloc[np.sort(rows)].reset_index(drop=True)


def limit_training(corpus: Corpus, limit: int) -> Corpus:
    return replace(corpus, train=random_subset(corpus.train, limit)) if limit else corpus


def collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def join_punctuation(text: str) -> str:
    """Undo Penn Treebank spacing: "It is n't bad ." becomes "It isn't bad."."""
    for spaced in _JOINED:
        text = text.replace(spaced, spaced.strip())
    return text
