"""The one way from sentences to scores: what a metric is, the built-in ones, and what runs them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.text import english_fraction, normalise
from ldlm_core.evaluation.detector import detector_accuracy
from ldlm_core.evaluation.divergence import mauve_score
from ldlm_core.evaluation.draws import Draw
from ldlm_core.evaluation.faults import is_unfinished, length_distance, repeats_itself, share
from ldlm_core.evaluation.judge import Judge
from ldlm_core.evaluation.ngrams import Ngram, diversity, four_grams, share_known
from ldlm_core.evaluation.oracle import Oracle
from ldlm_core.evaluation.perplexity import perplexities
from ldlm_core.evaluation.readings import Readings
from ldlm_core.evaluation.scores import PURE_NOISE, REFERENCE, Row, score_row
from ldlm_core.runtime import plugins
from ldlm_core.runtime.progress import UnevenProgress

# (the sentences to score, as many real ones, the scorer) → a number, or NaN where there is none
Metric = Callable[[list[str], list[str], "Scorer"], float]


def _mauve(reading: str) -> Metric:
    def metric(texts: list[str], real: list[str], scorer: "Scorer") -> float:
        read = getattr(scorer, reading)
        return mauve_score(read(texts), read(real), scorer.mauve_repeats)

    return metric


def _detector(reading: str) -> Metric:
    return lambda texts, real, scorer: detector_accuracy(
        *map(getattr(scorer, reading), (texts, real))
    )


def _perplexity(kind: str) -> Metric:
    return lambda texts, real, scorer: perplexities(scorer.surprise(texts))[kind]


# These compare with real text,
BY_ORACLE = {"mauve": _mauve("features"), "detector": _detector("features")}
BY_JUDGE = {"judge_mauve": _mauve("judge_features"), "judge_detector": _detector("judge_features")}
COMPARING: dict[str, Metric] = {
    **BY_ORACLE,
    **BY_JUDGE,
    "length_distance": lambda texts, real, _: length_distance(texts, real),
}
# and these describe the sentences alone.
PERPLEXITIES = {k: _perplexity(k) for k in ("perplexity_median", "perplexity", "perplexity_pooled")}
COUNTING: dict[str, Metric] = {
    "diversity": lambda texts, *_: diversity(texts),
    "memorisation": lambda texts, _, scorer: share_known(texts, scorer.training_four_grams),
    "copied": lambda texts, _, scorer: share(scorer.training_texts.__contains__, texts),
    "repetition": lambda texts, *_: share(repeats_itself, texts),
    "unfinished": lambda texts, *_: share(is_unfinished, texts),
    "english": lambda texts, *_: english_fraction(texts),
}
METRICS = COMPARING | PERPLEXITIES | COUNTING


@dataclass(frozen=True)
class Task:
    """Some sentences, the metrics to take of them, and what their rows are to say."""

    metrics: Mapping[str, Metric]  # by the name that its row gets
    variant: str
    draw: Draw
    texts: list[str]
    real: list[str] = field(default_factory=list)
    reference: str | None = None  # the split that `real` comes from
    label: str | None = None
    reference_label: str | None = None


class Scorer:
    """A metric may use its `corpus`, the oracle's `features(texts)` and `surprise(texts)`, and the
    judge's `judge_features(texts)`. Both sides reach a metric with their spacing normalised."""

    def __init__(
        self,
        corpus: Corpus,
        oracle: Oracle | None,
        judge: Judge | None = None,
        mauve_repeats: int = 5,
    ) -> None:
        """The built-in metrics of a model that is None are left out."""
        self.corpus, self.oracle, self.judge, self.mauve_repeats = (
            corpus,
            oracle,
            judge,
            mauve_repeats,
        )
        self.features, self.surprise = Readings(oracle, "features"), Readings(oracle, "surprise")
        self.judge_features = Readings(judge, "features")

    @cached_property
    def training_texts(self) -> set[str]:
        return set(map(normalise, set(self.corpus.train["text"])))

    @cached_property
    def training_four_grams(self) -> set[Ngram]:
        return four_grams(self.training_texts)

    def score(self, stage: str, tasks: Sequence[Task]) -> list[Row]:
        normal = cache(normalise)
        tasks = [
            replace(t, texts=[*map(normal, t.texts)], real=[*map(normal, t.real)]) for t in tasks
        ]
        for readings in (self.features, self.surprise):
            _expect(readings, tasks)
        _expect(self.judge_features, [t for t in tasks if t.metrics.keys() & BY_JUDGE])
        progress, rows = UnevenProgress(stage, sum(task.draw.n for task in tasks)), list[Row]()
        for task in tasks:
            rows += self._rows(task)
            progress.advance(task.draw.n)
        return rows

    def _rows(self, task: Task) -> Iterator[Row]:
        tags = {tag: getattr(task, tag) for tag in ("reference", "label", "reference_label")}
        for name, metric in task.metrics.items():
            reads_alone = name in COUNTING or name == "length_distance"
            reader = None if reads_alone else self.judge if name in BY_JUDGE else self.oracle
            if reader or reads_alone or plugins.is_path(name):
                value = float(metric(list(task.texts), list(task.real), self))
                yield score_row(
                    name, value, task.variant, task.draw, reader.name if reader else None, **tags
                )


def _expect(readings: Readings, tasks: Sequence[Task]) -> None:
    real = [text for task in tasks for text in task.real]
    real += [text for task in tasks if task.variant == REFERENCE for text in task.texts]
    floor = [text for task in tasks if task.variant == PURE_NOISE for text in task.texts]
    readings.expect([real, floor], (text for task in tasks for text in task.texts))


def find_own_metrics(names: Iterable[str]) -> dict[str, Metric]:
    """The built-in ones are always scored."""
    own = (name for name in names if name not in METRICS)
    return {name: plugins.find_part("extra_metrics", name, METRICS) for name in own}
