"""Choose the evaluation subsets: how many sentences are scored together, and from which seeds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ldlm_core.data.corpus import HELD_OUT, SPLITS, Corpus

THESIS_N = 100  # the sample size that the thesis's published tables fit
LEVELS = tuple(tenths / 10 for tenths in range(11))  # the blends of two labels that are sampled


@dataclass(frozen=True)
class Subset:
    """An evaluation subset is the first n sentences of one sampling seed, or of several pooled."""

    seeds: tuple[int, ...]
    n: int

    @property
    def seed(self) -> int | None:
        """Return the one sampling seed, or None if several are pooled."""
        return self.seeds[0] if len(self.seeds) == 1 else None

    def generated(self, samples: pd.DataFrame, label: str | None = None) -> list[str]:
        """Select this subset's samples that were generated with `label`, or with no label."""
        with_label = samples["label"].isna() if label is None else samples["label"] == label
        return samples["text"][with_label & samples["seed"].isin(self.seeds)].tolist()[: self.n]

    def real(self, corpus: Corpus, split: str, label: str | None = None) -> list[str]:
        """Draw n real sentences at random: afresh for each seed, and the same for every model."""
        table = getattr(corpus, split)
        texts = table["text"] if label is None else table["text"][table["label"] == label]
        random = np.random.default_rng(
            [(*SPLITS, HELD_OUT).index(split), len(self.seeds), *self.seeds]
        )
        return texts.iloc[random.permutation(len(texts))[: self.n]].tolist()


@dataclass(frozen=True)
class SampleSizes:
    """These say how many sentences are scored together, as the settings of these names do."""

    samples: int
    sampling_seed: int = 0
    sampling_repeats: int = 1
    pool_samples: bool = False
    class_samples: int = 0
    class_repeats: int = 0

    def seeds(self, labelled: bool = False) -> tuple[int, ...]:
        """List the sampling seeds of the unconditional samples, or of each label's samples."""
        repeats = (labelled and self.class_repeats) or self.sampling_repeats
        return tuple(range(self.sampling_seed, self.sampling_seed + repeats))

    def per_seed(self, labelled: bool = False) -> int:
        """Count the sentences that each seed generates with no label, or with each label."""
        return (labelled and self.class_samples) or self.samples

    def full_n(self, labelled: bool = False) -> int:
        """Count the sentences of the largest subset, given enough real text to compare with."""
        return self.per_seed(labelled) * (len(self.seeds(labelled)) if self.pool_samples else 1)

    def subsets(self, available: int, labelled: bool = False) -> list[Subset]:
        """List each seed at the thesis's n, and then the subsets at the full n.

        None has more sentences than the `available` real ones.
        """
        seeds, full = self.seeds(labelled), min(self.full_n(labelled), available)
        small = min(THESIS_N, self.per_seed(labelled), available)
        subsets = [Subset((seed,), small) for seed in seeds]
        if full > small:
            groups = [seeds] if self.pool_samples else [(seed,) for seed in seeds]
            subsets += [Subset(group, full) for group in groups]
        return subsets

    def largest(self, corpus: Corpus, split: str = "test") -> Subset:
        """Return a subset at the full n that `split` allows, for a metric that is measured once."""
        return self.subsets(len(getattr(corpus, split)))[-1]
