"""Evaluate a model's samples: decide which are compared with which real text, and score them.

Real text is scored beside them as the `reference` variant, which is what a perfect model would
get. For MAUVE and the detector it is training text against the split; for other metrics, test text.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.data import Corpus, demo_label
from ldlm_core.data.corpus import HELD_OUT
from ldlm_core.data.text import normalise
from ldlm_core.evaluation.metrics import class_alignment
from ldlm_core.evaluation.models import Classifier
from ldlm_core.evaluation.references import pair_scores
from ldlm_core.evaluation.scorer import (
    COMPARING,
    COUNTING,
    METRICS,
    PERPLEXITIES,
    Metric,
    Scorer,
    Task,
)
from ldlm_core.evaluation.scores import (
    LEVEL,
    MIN_MAUVE_N,
    MODEL,
    REFERENCE,
    Row,
    missing_scores,
    score_row,
    score_table,
)
from ldlm_core.evaluation.subsets import SampleSizes, Subset
from ldlm_core.models.progress import log


def evaluate(
    samples: pd.DataFrame,
    scorer: Scorer,
    sizes: SampleSizes,
    classifier: Classifier | None = None,
    split: str | None = None,
    hold_out: bool = False,
    own_metrics: Mapping[str, Metric] | None = None,
) -> list[Row]:
    """Compute every metric of the samples, and of real text, as rows of the table of scores.

    `samples` has the columns text, label, seed and variant, and may have guidance and level. They
    are compared with each split that training didn't use, which with `hold_out` includes the
    held-out text. With a `split`, they are compared with that one alone, and only at the full n.
    """
    rows = list(pair_scores(samples, scorer.corpus)) if "row" in samples else []
    if rows:  # there is one sample for each source, and there may be few sources
        sizes = replace(sizes, samples=min(sizes.samples, samples["row"].nunique()))
    plan = _Plan(samples, scorer.corpus, sizes, split, hold_out)
    _warn_if_degenerate(samples)
    rows += scorer.score("Comparing with real text", plan.comparisons())
    rows += [*_alignment_scores(rows), *scorer.score("Other metrics", plan.descriptions())]
    if scorer.corpus.synthetic:
        rows += _grammar_scores(plan)
    if classifier and plan.labels:
        rows += _agreement_scores(plan, classifier)
        rows += _level_scores(classifier, samples, plan.labels[-1])
    if own_metrics:
        rows += scorer.score("Your metrics", plan.plugin_tasks(own_metrics))
    for reason in dict.fromkeys(missing_scores(score_table(rows)).values()):
        log.warning(reason)
    return rows


class _Plan:
    """A plan lists the scoring tasks for one table of samples."""

    def __init__(
        self,
        samples: pd.DataFrame,
        corpus: Corpus,
        sizes: SampleSizes,
        split: str | None,
        hold_out: bool,
    ) -> None:
        self._samples, self._corpus, self._sizes = samples, corpus, sizes
        self._only_split, self._hold_out = split, hold_out
        plain = samples[samples["variant"] != LEVEL]
        self.variants = [*plain["variant"][plain["label"].isna()].unique(), REFERENCE]
        self.split = split or "test"
        self.subsets = self._subsets_against(self.split)
        self.labels, self._class_subsets = self._classes(sorted(plain["label"].dropna().unique()))

    def texts(
        self, variant: str, subset: Subset, split: str, label: str | None = None
    ) -> list[str]:
        """Select a variant's sentences. Those of the reference are drawn from `split`."""
        if variant == REFERENCE:
            return subset.real(self._corpus, split, label)
        return subset.generated(self._samples[self._samples["variant"] == variant], label)

    def labelled(self, full_n_only: bool = False) -> Iterator[tuple[str, Subset]]:
        """Pair each variant that has labelled samples with each subset that it can fill."""
        rows = self._samples[self._samples["label"].notna()]
        for variant in [*rows["variant"].unique(), REFERENCE]:
            seeds = set(rows["seed"][rows["variant"] == variant])
            for subset in self._class_subsets:
                sampled = variant == REFERENCE or seeds.issuperset(subset.seeds)
                if sampled and (not full_n_only or subset.n == self._class_subsets[-1].n):
                    yield variant, subset

    def comparisons(self) -> list[Task]:
        """List the tasks that compare sentences with real text."""
        return [*self._unconditional(), *self._by_class(), *self._all_classes(), *self._by_level()]

    def descriptions(self) -> list[Task]:
        """List the tasks that describe the sentences alone."""
        corpus, split = self._corpus, self.split
        # Held-out text that is still in the training text would count as copied.
        if split == HELD_OUT and len(corpus.without_held_out().train) < len(corpus.train):
            split = "test"
        return [
            Task(PERPLEXITIES | COUNTING, variant, subset, self.texts(variant, subset, split))
            for variant, subset in product(self.variants, self.subsets)
        ]

    def plugin_tasks(self, metrics: Mapping[str, Metric]) -> list[Task]:
        """List the tasks of a user's own metrics.

        Such a metric may compare with the split or with training text, and either would score
        perfectly against itself. So the reference is validation text, unless that is the split.
        """
        source = "train" if self.split == "validation" else "validation"
        most = len(getattr(self._corpus, source))
        subsets = dict.fromkeys(replace(subset, n=min(subset.n, most)) for subset in self.subsets)
        tasks = []
        for variant, subset in product(self.variants, subsets):
            texts, real = self.texts(variant, subset, source), subset.real(self._corpus, self.split)
            tasks.append(Task(metrics, variant, subset, texts, real, self.split))
        return tasks

    def _classes(self, labels: Sequence[str]) -> tuple[list[str], list[Subset]]:
        """Keep the labels that have real text to compare with: a labeller may never give some."""
        splits = (self._corpus.train, self._corpus.test)
        counts = {k: min(int((split["label"] == k).sum()) for split in splits) for k in labels}
        if rare := [label for label in labels if counts[label] < 2]:
            log.warning("There is too little real text to score the label %s.", ", ".join(rare))
        kept = [label for label in labels if label not in rare]
        if len(kept) < 2:
            return [], []
        subsets = self._subsets(min(counts[k] for k in kept), "a class", labelled=True)
        # Classes are compared by MAUVE, so seeds that are too small for it are only scored pooled.
        return kept, [subset for subset in subsets if subset.n >= MIN_MAUVE_N] or subsets

    def _subsets_against(self, split: str) -> list[Subset]:
        available = min(len(self._corpus.train), len(getattr(self._corpus, split)))
        subsets = self._subsets(available, f"the {split} split or the training text")
        if self._only_split or split == HELD_OUT:
            return [subset for subset in subsets if subset.n == subsets[-1].n]
        return subsets

    def _subsets(self, available: int, limit: str, labelled: bool = False) -> list[Subset]:
        if available < self._sizes.full_n(labelled):
            log.warning("n is lowered to %d where %s has no more sentences.", available, limit)
        return self._sizes.subsets(available, labelled)

    def _unconditional(self) -> Iterator[Task]:
        corpus, subsets = self._corpus, {self.split: self.subsets}
        if not self._only_split:
            subsets["validation"] = self._subsets_against("validation")
            if self._hold_out and corpus.held_out is not None:
                subsets[HELD_OUT] = self._subsets_against(HELD_OUT)
        for variant, split in product(self.variants, subsets):
            for subset in subsets[split]:
                if variant == REFERENCE and split == HELD_OUT:  # the two sides must not overlap
                    texts = subset.real(corpus.without_held_out(), "train")
                else:
                    texts = self.texts(variant, subset, "train")
                yield Task(COMPARING, variant, subset, texts, subset.real(corpus, split), split)

    def _by_class(self) -> Iterator[Task]:
        """Compare each requested label's samples with each class of the test text."""
        metric = {"class_mauve": METRICS["mauve"]}
        for (variant, subset), label, other in product(self.labelled(), self.labels, self.labels):
            texts = self.texts(variant, subset, "train", label)
            real = subset.real(self._corpus, "test", other)
            yield Task(metric, variant, subset, texts, real, "test", label, other)

    def _all_classes(self) -> Iterator[Task]:
        """Compare all labels' samples together with test text, to show what guidance costs."""
        if "guidance" not in self._samples or (self._samples["guidance"] == 1).all():
            return
        metric = {"labelled_mauve": METRICS["mauve"]}
        for variant, subset in self.labelled(full_n_only=True):
            texts = [t for k in self.labels for t in self.texts(variant, subset, "train", k)]
            real = [t for k in self.labels for t in subset.real(self._corpus, "test", k)]
            yield Task(metric, variant, replace(subset, n=len(texts)), texts, real, "test")

    def _by_level(self) -> Iterator[Task]:
        """Compare the samples of each blend of two labels with each class of the test text."""
        rows = self._samples[self._samples["variant"] == LEVEL]
        if rows.empty or not self.labels:
            return
        metric = {"level_mauve": METRICS["mauve"]}
        available = int(self._corpus.test["label"].value_counts().min())
        for (level, own), other in product(rows.groupby("level"), self.labels):
            subset = Subset((self._sizes.sampling_seed,), min(len(own), available))
            texts, real = subset.generated(own), subset.real(self._corpus, "test", other)
            yield Task(metric, LEVEL, subset, texts, real, "test", str(level), other)


def _warn_if_degenerate(samples: pd.DataFrame) -> None:
    texts = samples["text"][samples["variant"] == MODEL].map(normalise)
    if (empty := (texts == "").mean()) > 0.5:
        log.warning("%.0f%% of the sentences are empty.", 100 * empty)
    elif (repeats := texts.duplicated().mean()) > 0.5:
        log.warning("%.0f%% of the sentences are identical to another.", 100 * repeats)


def _alignment_scores(mauves: Iterable[Row]) -> Iterator[Row]:
    """Summarise each matrix of `class_mauve`, and each level's pair of `level_mauve`."""
    matrices: dict[tuple[Any, ...], list[Row]] = {}
    levels: dict[str, list[Row]] = {}
    for row in mauves:
        if row["metric"] == "class_mauve":
            matrices.setdefault((row["variant"], row["seed"], row["n"]), []).append(row)
        elif row["metric"] == "level_mauve":
            levels.setdefault(row["label"], []).append(row)
    for cells in matrices.values():
        matrix = pd.DataFrame(cells).pivot(index="label", columns="reference_label", values="value")
        summary = {"metric": "class_alignment", "value": class_alignment(matrix)}
        yield {**cells[0], **summary, "label": None, "reference_label": None}
    for first, second in levels.values():  # above 1 where the text is nearer the second label's
        ratio = second["value"] / first["value"]
        yield {**first, "metric": "level_alignment", "value": ratio, "reference_label": None}


def _agreement_scores(plan: _Plan, classifier: Classifier) -> Iterator[Row]:
    """Measure how often the classifier finds the label that was requested."""
    for variant, subset in plan.labelled(full_n_only=True):
        texts = [t for label in plan.labels for t in plan.texts(variant, subset, "test", label)]
        agreement = classifier.agreement(texts, np.repeat(plan.labels, subset.n).tolist())
        together = replace(subset, n=len(texts))
        yield score_row("label_agreement", agreement, variant, together, classifier.name)


def _level_scores(classifier: Classifier, samples: pd.DataFrame, label: str) -> Iterator[Row]:
    """Measure `label`'s mean probability at each level, and its rank correlation with the level."""
    rows = samples[samples["variant"] == LEVEL]
    if rows.empty:
        return
    probabilities = classifier.probabilities(rows["text"].map(normalise).tolist())
    each = pd.Series(probabilities[:, classifier.labels.index(label)], rows.index)
    means = each.groupby(rows["level"].astype(float)).mean()
    subset = Subset((rows["seed"].iloc[0],), len(rows) // len(means))
    for level, mean in means.items():
        yield score_row("level_score", mean, LEVEL, subset, classifier.name, label=str(level))
    spearman = means.corr(means.index.to_series(), "spearman") if means.nunique() > 1 else math.nan
    yield score_row("level_spearman", spearman, LEVEL, subset, classifier.name)


def _grammar_scores(plan: _Plan) -> Iterator[Row]:
    """Check the samples exactly against the grammar of the synthetic demo corpus."""

    def parse(variant: str, subset: Subset, label: str | None = None) -> list[str | None]:
        return [demo_label(normalise(text)) for text in plan.texts(variant, subset, "test", label)]

    for variant, subset in product(plan.variants[:-1], plan.subsets):
        found = parse(variant, subset)
        yield score_row("in_grammar", 1 - found.count(None) / len(found), variant, subset)
    generated = (pair for pair in plan.labelled() if pair[0] != REFERENCE)
    for (variant, subset), label in product(generated, plan.labels):
        found = parse(variant, subset, label)
        correct = found.count(label) / len(found)
        yield score_row("in_grammar_with_label", correct, variant, subset, label=label)
