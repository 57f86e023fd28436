"""Define the corpus, which is three splits of sentences, and take subsets of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ldlm_core.errors import InputError
from ldlm_core.models.files import key_of
from ldlm_core.models.text import find_spaced_marks

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devset", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
HELD_OUT = "held_out"
BUILT_IN = ("e2e", "sst", "yelp", "demo")
MIN_SENTENCES = 100  # in a user's corpus
MIN_CLASS = 20  # sentences in each of its classes
MIN_CLASS_IN_SPLIT = 5  # for MAUVE to have something to cluster
_SPACING_SAMPLE = 10_000  # sentences of a split, to judge its spacing from


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """A corpus holds the train, validation and test splits of a data set.

    Each split has the columns `text` and `label`. Unlabelled text has None as its label. A paired
    corpus also has the column `source`, and all the targets of one source are in one split.
    """

    name: str
    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    synthetic: bool = False
    dropped: Mapping[str, int] = field(default_factory=dict)  # a user's rows left out, by reason
    # Training rows that can be set aside, for a corpus whose test split has another distribution.
    held_out: pd.DataFrame | None = None
    source_column: str | None = None  # what a paired corpus's files call the sources

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(split)}" for name, split in self.splits.items())
        return f"Corpus({self.name!r}, {sizes}, labels={self.labels}, synthetic={self.synthetic})"

    @property
    def splits(self) -> dict[str, pd.DataFrame]:
        """Return the three splits by name."""
        return {name: getattr(self, name) for name in SPLITS}

    @property
    def labels(self) -> tuple[str, ...]:
        """Return the classes in sorted order, or an empty tuple for an unlabelled corpus."""
        return tuple(sorted(self.train["label"].dropna().unique()))

    def sentences(self) -> list[str]:
        """List every sentence and every source, of all three splits."""
        columns = (own[k] for own in self.splits.values() for k in ("text", "source") if k in own)
        return [text for column in columns for text in column]

    def without_held_out(self) -> "Corpus":
        """Return the corpus with the held-out sentences removed from its training split."""
        if self.held_out is None:
            return self
        rest = self.train[~self.train["text"].isin(self.held_out["text"])]
        return replace(self, train=rest.reset_index(drop=True))

    @cached_property
    def spaced_marks(self) -> tuple[str, ...]:
        """Return the punctuation that the corpus puts a space before, as in "cold , late ."."""
        return find_spaced_marks(random_subset(self.train, _SPACING_SAMPLE)["text"])

    @cached_property
    def fingerprint(self) -> str:
        """Hash the sentences, the labels and their order. Training keys depend on this."""
        return key_of({name: split.to_dict("list") for name, split in self.splits.items()})


def as_split(
    texts: Iterable[str], labels: Iterable[str] | None = None, sources: Iterable[str] | None = None
) -> pd.DataFrame:
    """Build a split from its sentences and, if it has any, their labels and sources."""
    split = pd.DataFrame({"text": list(texts), "label": None if labels is None else list(labels)})
    return split if sources is None else split.assign(source=list(sources))


def random_subset(split: pd.DataFrame, size: int) -> pd.DataFrame:
    """Draw a fixed random subset. The first rows would be biased: E2E is sorted by restaurant."""
    rows = np.random.default_rng(0).permutation(len(split))[:size]
    return split.iloc[np.sort(rows)].reset_index(drop=True)


def limit_training(corpus: Corpus, limit: int) -> Corpus:
    """Keep a random subset of `limit` training sentences, or all of them if `limit` is 0."""
    if not limit:
        return corpus
    # A built-in corpus keeps the plain subset, on which its training keys depend.
    keep_classes = corpus.labels and corpus.name not in BUILT_IN
    subset = _subset_with_every_class if keep_classes else random_subset
    return replace(corpus, train=subset(corpus.train, limit))


def _subset_with_every_class(split: pd.DataFrame, size: int) -> pd.DataFrame:
    """Draw a few rows of each class first, since a plain random subset could lose a rare one."""
    shuffled = split.iloc[np.random.default_rng(0).permutation(len(split))]
    spare = shuffled.groupby("label").cumcount() >= MIN_CLASS_IN_SPLIT
    if size < (needed := int((~spare).sum())):
        raise InputError(
            f"train_limit={size} can't hold {MIN_CLASS_IN_SPLIT} sentences of each class. Raise "
            f"it to at least {needed}, or set it to 0 to take all."
        )
    kept = spare.sort_values(kind="stable").index[:size]
    return split.loc[kept.sort_values()].reset_index(drop=True)
