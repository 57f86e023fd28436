"""Which sentences are compared with which real ones, by MAUVE and by the detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from ldlm_core.config import Config
from ldlm_core.data import Corpus
from ldlm_core.evaluation.draws import Draw, class_config, full_n, plan_draws
from ldlm_core.evaluation.scores import LEVEL, REFERENCE
from ldlm_core.progress import log


@dataclass(frozen=True)
class Comparison:
    metric: str
    variant: str
    draw: Draw
    texts: list[str]
    references: list[str]
    split: str = "test"
    label: str | None = None
    reference_label: str | None = None


class Plan:
    """`samples` has the columns text, label, seed and variant, and level if any has one."""

    def __init__(self, samples: pd.DataFrame, corpus: Corpus, config: Config) -> None:
        self._samples, self._corpus, self._config = samples, corpus, config
        plain = samples[samples["variant"] != LEVEL]
        self.variants = [*plain["variant"][plain["label"].isna()].unique(), REFERENCE]
        self.draws = _draws(config, min(len(corpus.train), len(corpus.test)), "the corpus")
        self.labels, self._class_draws = self._classes(sorted(plain["label"].dropna().unique()))

    def texts(self, variant: str, draw: Draw, split: str, label: str | None = None) -> list[str]:
        """A variant's sentences; the reference's come from `split`."""
        if variant == REFERENCE:
            return draw.real(self._corpus, split, label)
        return draw.generated(self._samples[self._samples["variant"] == variant], label)

    def labelled(self, full_n_only: bool = False) -> Iterator[tuple[str, Draw]]:
        """Each variant that takes labels, with each draw that it has sentences for."""
        rows = self._samples[self._samples["label"].notna()]
        for variant in [*rows["variant"].unique(), REFERENCE]:
            seeds = set(rows["seed"][rows["variant"] == variant])
            for draw in self._class_draws:
                sampled = variant == REFERENCE or seeds.issuperset(draw.seeds)
                if sampled and (not full_n_only or draw.n == self._class_draws[-1].n):
                    yield variant, draw

    def comparisons(self) -> list[Comparison]:
        return [*self._fluency(), *self._by_class(), *self._all_classes(), *self._by_level()]

    def _classes(self, labels: Sequence[str]) -> tuple[list[str], list[Draw]]:
        """The labels that there is real text to compare with: a labeller may never give some."""
        splits = (self._corpus.train, self._corpus.test)
        sizes = {k: min(int((split["label"] == k).sum()) for split in splits) for k in labels}
        if rare := [label for label in labels if sizes[label] < 2]:
            log.warning("There is too little real text to score the label %s.", ", ".join(rare))
        kept = [label for label in labels if label not in rare]
        if len(kept) < 2:
            return [], []
        return kept, _draws(class_config(self._config), min(sizes[k] for k in kept), "a class")

    def _fluency(self) -> Iterator[Comparison]:
        corpus = self._corpus
        available = min(len(corpus.train), len(corpus.validation))
        held_out = _draws(self._config, available, "the validation split")
        for variant in self.variants:
            for split, draws in (("test", self.draws), ("validation", held_out)):
                for draw in draws:
                    texts, real = self.texts(variant, draw, "train"), draw.real(corpus, split)
                    yield Comparison("mauve", variant, draw, texts, real, split)

    def _by_class(self) -> Iterator[Comparison]:
        for (variant, draw), label, other in product(self.labelled(), self.labels, self.labels):
            texts = self.texts(variant, draw, "train", label)
            real = draw.real(self._corpus, "test", other)
            yield Comparison("class_mauve", variant, draw, texts, real, "test", label, other)

    def _all_classes(self) -> Iterator[Comparison]:
        """What guidance costs in quality: all labels' sentences together, against as many real."""
        if self._config.guidance == 1:
            return
        for variant, draw in self.labelled(full_n_only=True):
            texts = [t for k in self.labels for t in self.texts(variant, draw, "train", k)]
            real = [t for k in self.labels for t in draw.real(self._corpus, "test", k)]
            yield Comparison("labelled_mauve", variant, Draw(draw.seeds, len(texts)), texts, real)

    def _by_level(self) -> Iterator[Comparison]:
        rows = self._samples[self._samples["variant"] == LEVEL]
        if rows.empty or not self.labels:
            return
        available = int(self._corpus.test["label"].value_counts().min())
        for level, own in rows.groupby("level"):
            draw = Draw((self._config.sampling_seed,), min(len(own), available))
            for other in self.labels:
                texts, real = draw.generated(own), draw.real(self._corpus, "test", other)
                yield Comparison("level_mauve", LEVEL, draw, texts, real, "test", str(level), other)


def _draws(config: Config, available: int, limit: str) -> list[Draw]:
    if available < full_n(config):
        log.warning("n is lowered to %d where %s has no more sentences.", available, limit)
    return plan_draws(config, available)
