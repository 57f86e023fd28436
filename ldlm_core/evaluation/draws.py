"""Which sentences are scored together, and against which real ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ldlm_core.config import Config
from ldlm_core.data.corpus import SPLITS, Corpus

THESIS_N = 100  # the sample size that the thesis's published tables fit
LEVELS = tuple(tenths / 10 for tenths in range(11))


@dataclass(frozen=True)
class Draw:
    """The first n sentences of one sampling seed, or of several pooled."""

    seeds: tuple[int, ...]
    n: int

    @property
    def seed(self) -> int | None:
        return self.seeds[0] if len(self.seeds) == 1 else None

    def generated(self, samples: pd.DataFrame, label: str | None = None) -> list[str]:
        with_label = samples["label"].isna() if label is None else samples["label"] == label
        return samples["text"][with_label & samples["seed"].isin(self.seeds)].tolist()[: self.n]

    def real(self, corpus: Corpus, split: str, label: str | None = None) -> list[str]:
        """Drawn at random, afresh for each seed, and the same for every model."""
        table = corpus.splits[split]
        texts = table["text"] if label is None else table["text"][table["label"] == label]
        random = np.random.default_rng([SPLITS.index(split), len(self.seeds), *self.seeds])
        return texts.iloc[random.permutation(len(texts))[: self.n]].tolist()


def sampling_seeds(config: Config) -> tuple[int, ...]:
    return tuple(range(config.sampling_seed, config.sampling_seed + config.sampling_repeats))


def class_config(config: Config) -> Config:
    """With the sample size and seeds that each label gets."""
    samples, repeats = config.class_samples, config.class_repeats
    sizes = {
        "samples": samples or config.samples,
        "sampling_repeats": repeats or config.sampling_repeats,
    }
    return config.model_copy(update=sizes)


def full_n(config: Config) -> int:
    return config.samples * (config.sampling_repeats if config.pool_samples else 1)


def plan_draws(config: Config, available: int) -> list[Draw]:
    """Each seed at the thesis's n, then the full n; never more than the real text `available`."""
    seeds = sampling_seeds(config)
    small, full = min(THESIS_N, config.samples, available), min(full_n(config), available)
    draws = [Draw((seed,), small) for seed in seeds]
    if full > small:
        groups = [seeds] if config.pool_samples else [(seed,) for seed in seeds]
        draws += [Draw(group, full) for group in groups]
    return draws
