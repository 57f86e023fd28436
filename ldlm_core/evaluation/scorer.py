"""Apply metrics to texts. This is the one way from sentences to scores, and names every metric."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.text import english_fraction, normalise
from ldlm_core.evaluation import metrics
from ldlm_core.evaluation.feature_cache import cached_features
from ldlm_core.evaluation.metrics import Floats, fraction
from ldlm_core.evaluation.models import Judge, Oracle
from ldlm_core.evaluation.scores import MIN_MAUVE_N, PURE_NOISE, REFERENCE, Row, score_row
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.progress import UnevenProgress

# (the sentences to score, as many real ones, the scorer) → a number, or NaN where there is none
Metric = Callable[[list[str], list[str], "Scorer"], float]


def _mauve(features: str) -> Metric:
    def metric(texts: list[str], real: list[str], scorer: "Scorer") -> float:
        if min(len(texts), len(real)) < MIN_MAUVE_N:
            return math.nan
        extract = getattr(scorer, features)
        return metrics.mauve_score(extract(texts), extract(real), scorer.mauve_repeats)

    return metric


def _detector(features: str) -> Metric:
    def metric(texts: list[str], real: list[str], scorer: "Scorer") -> float:
        extract = getattr(scorer, features)
        return metrics.detector_accuracy(extract(texts), extract(real))

    return metric


def _perplexity(kind: str) -> Metric:
    return lambda texts, _, scorer: metrics.perplexities(scorer.surprise(texts))[kind]


# These metrics compare the sentences with real text.
BY_ORACLE = {"mauve": _mauve("features"), "detector": _detector("features")}
BY_JUDGE = {"judge_mauve": _mauve("judge_features"), "judge_detector": _detector("judge_features")}
COMPARING: dict[str, Metric] = {
    **BY_ORACLE,
    **BY_JUDGE,
    "length_distance": lambda texts, real, _: metrics.length_distance(texts, real),
}
# These describe the sentences alone.
PERPLEXITIES = {k: _perplexity(k) for k in ("perplexity_median", "perplexity", "perplexity_pooled")}
COUNTING: dict[str, Metric] = {
    "diversity": lambda texts, *_: metrics.diversity(texts),
    "memorisation": lambda texts, _, scorer: metrics.fraction_known(texts, scorer.known_four_grams),
    "copied": lambda texts, _, scorer: fraction(scorer.training_texts.__contains__, texts),
    "repetition": lambda texts, *_: fraction(metrics.repeats_itself, texts),
    "unfinished": lambda texts, *_: fraction(metrics.is_unfinished, texts),
    "english": lambda texts, *_: english_fraction(texts),
}
METRICS = COMPARING | PERPLEXITIES | COUNTING


@dataclass(frozen=True)
class Task:
    """A task holds some sentences, the metrics to compute on them, and the tags of their rows."""

    metrics: Mapping[str, Metric]  # by the name that each one's row gets
    variant: str
    subset: Subset
    texts: list[str]
    real: list[str] = field(default_factory=list)
    reference: str | None = None  # the split that `real` comes from
    label: str | None = None
    reference_label: str | None = None


class Scorer:
    """A scorer runs tasks against one corpus, and computes each sentence's features only once.

    A metric may use its `corpus`, the oracle's `features(texts)` and `surprise(texts)`, and the
    judge's `judge_features(texts)`. The built-in metrics of a model that is None are left out.
    """

    def __init__(
        self,
        corpus: Corpus,
        oracle: Oracle | None,
        judge: Judge | None = None,
        mauve_repeats: int = 5,
    ) -> None:
        self.corpus, self.oracle, self.judge = corpus, oracle, judge
        self.mauve_repeats = mauve_repeats
        self.features = FeatureCache(oracle, "features")
        self.surprise = FeatureCache(oracle, "surprise")
        self.judge_features = FeatureCache(judge, "features")

    @cached_property
    def training_texts(self) -> set[str]:
        """Collect the training sentences, with their spacing normalised."""
        return set(map(normalise, set(self.corpus.train["text"])))

    @cached_property
    def known_four_grams(self) -> set[metrics.Ngram]:
        """Collect the 4-grams of the training text."""
        return metrics.four_grams(self.training_texts)

    def score(self, stage: str, tasks: Sequence[Task]) -> list[Row]:
        """Compute each task's metrics, with the spacing of both sides normalised.

        `stage` names this work in the progress log.
        """
        normal = cache(normalise)
        tasks = [
            replace(t, texts=[*map(normal, t.texts)], real=[*map(normal, t.real)]) for t in tasks
        ]
        self.features.expect(tasks)
        self.surprise.expect(tasks)
        self.judge_features.expect([task for task in tasks if task.metrics.keys() & BY_JUDGE])
        progress, rows = UnevenProgress(stage, sum(task.subset.n for task in tasks)), list[Row]()
        for task in tasks:
            rows += self._rows(task)
            progress.advance(task.subset.n)
        return rows

    def _rows(self, task: Task) -> Iterator[Row]:
        tags = {tag: getattr(task, tag) for tag in ("reference", "label", "reference_label")}
        for name, metric in task.metrics.items():
            needs_no_model = name in COUNTING or name == "length_distance"
            model = None if needs_no_model else self.judge if name in BY_JUDGE else self.oracle
            # A user's own metric is named as module:name, and is scored whatever models there are.
            if model or needs_no_model or ":" in name:
                value = float(metric(list(task.texts), list(task.real), self))
                model_name = model.name if model else None
                yield score_row(name, value, task.variant, task.subset, model_name, **tags)


class FeatureCache:
    """A feature cache calls one method of a model, such as `features`, once for each text."""

    def __init__(self, model: Any, method: str) -> None:
        self._model, self._method = model, method
        self._by_text: dict[str, Floats] = {}
        self.expect([])

    def expect(self, tasks: Sequence[Task]) -> None:
        """Note the tasks' texts, so that the first request computes them all in large batches.

        Real text and pure noise's text are the same in other runs, so they are also cached on disk.
        """
        real = {text for task in tasks for text in task.real}
        real |= {text for task in tasks if task.variant == REFERENCE for text in task.texts}
        noise = {text for task in tasks if task.variant == PURE_NOISE for text in task.texts}
        self._shared = [real, noise]
        self._expected = {text for task in tasks for text in task.texts}

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Return a row for each text, and first compute any that are missing."""
        if missing := set(texts) - self._by_text.keys():
            for group in self._shared:
                if new := sorted(group - self._by_text.keys()):
                    self._keep(new, cached_features(self._model, self._method, new))
            if new := sorted((self._expected | missing) - self._by_text.keys()):
                self._keep(new, getattr(self._model, self._method)(new))
        return np.stack([self._by_text[text] for text in texts])

    def _keep(self, texts: Sequence[str], rows: Floats) -> None:
        self._by_text.update(zip(texts, rows, strict=True))
