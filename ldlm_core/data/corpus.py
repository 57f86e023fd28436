"""A corpus: three splits of sentences, labelled or not."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ldlm_core.data.text import find_spaced_marks, normalise
from ldlm_core.errors import InputError
from ldlm_core.runtime.storage import key_of

SPLITS = ("train", "validation", "test")
HELD_OUT = "held_out"
BUILT_IN = ("e2e", "sst", "demo")
MIN_CLASS_IN_SPLIT = 5  # for MAUVE to have something to cluster
_SPACING_SAMPLE = 10_000  # sentences of a split


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Each split has the columns `text` and `label`; unlabelled text has None as its label."""

    name: str
    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    synthetic: bool = False
    dropped: Mapping[str, int] = field(default_factory=dict)  # a user's rows left out, by reason
    # Where the published splits are of another distribution: some of the training text, set apart.
    held_out: pd.DataFrame | None = None

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(split)}" for name, split in self.splits.items())
        return f"Corpus({self.name!r}, {sizes}, labels={self.labels}, synthetic={self.synthetic})"

    @property
    def splits(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in SPLITS}

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted(self.train["label"].dropna().unique()))

    def without_held_out(self) -> "Corpus":
        if self.held_out is None:
            return self
        rest = self.train[~self.train["text"].isin(self.held_out["text"])]
        return replace(self, train=rest.reset_index(drop=True))

    @cached_property
    def spaced_marks(self) -> tuple[str, ...]:
        """The punctuation that its text sets apart, as in "cold , and late ."."""
        return find_spaced_marks(random_subset(self.train, _SPACING_SAMPLE)["text"])

    @cached_property
    def is_respaced(self) -> bool:
        """Whether scoring changes the spacing of any of its sentences."""
        samples = (random_subset(split, _SPACING_SAMPLE) for split in self.splits.values())
        return any(normalise(text) != text for sample in samples for text in sample["text"])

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
    if not limit:
        return corpus
    # A built-in corpus keeps the plain subset, on which its run keys depend.
    keep_classes = corpus.labels and corpus.name not in BUILT_IN
    subset = _subset_with_every_class if keep_classes else random_subset
    return replace(corpus, train=subset(corpus.train, limit))


def _subset_with_every_class(split: pd.DataFrame, size: int) -> pd.DataFrame:
    """A few rows of each class, then random ones: chance alone could lose a rare class."""
    shuffled = split.iloc[np.random.default_rng(0).permutation(len(split))]
    spare = shuffled.groupby("label").cumcount() >= MIN_CLASS_IN_SPLIT
    if size < (needed := int((~spare).sum())):
        raise InputError(
            f"train_limit={size} can't hold {MIN_CLASS_IN_SPLIT} sentences of each class. Raise "
            f"it to at least {needed}, or set it to 0 to take all."
        )
    kept = spare.sort_values(kind="stable").index[:size]
    return split.loc[kept.sort_values()].reset_index(drop=True)


def checked_texts(texts: Iterable[str], may_be_blank: bool = False) -> list[str]:
    """Sentences that a caller passed in."""
    if isinstance(texts, str | bytes | pd.DataFrame) or not isinstance(texts, Iterable):
        raise InputError(
            f"texts is a {type(texts).__name__}. Give a list of sentences, such as ['A sentence.']."
        )
    texts = list(texts)
    if not texts:
        raise InputError("texts is empty. Give at least one sentence.")
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"texts[{number}] is {text!r}, which is not text. Give strings only.")
        if not (text.strip() or may_be_blank):
            raise InputError(f"texts[{number}] is empty. Remove it.")
        if text != text.encode(errors="replace").decode():
            raise InputError(f"texts[{number}] is not valid Unicode. Read its file as UTF-8.")
    return texts
