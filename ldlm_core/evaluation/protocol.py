"""The whole evaluation: from samples to a tidy table of scores, with real text as the reference.

The `reference` variant is what a perfect model would get: MAUVE and the detector for training
text against held-out text, and the other metrics of test text.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.config import Config
from ldlm_core.data import Corpus, demo_label
from ldlm_core.data.language import english_share
from ldlm_core.evaluation.classifier import Classifier
from ldlm_core.evaluation.comparisons import Plan
from ldlm_core.evaluation.control import level_scores
from ldlm_core.evaluation.detector import detector_accuracy
from ldlm_core.evaluation.divergence import class_alignment, mauve_score
from ldlm_core.evaluation.draws import Draw
from ldlm_core.evaluation.ngrams import diversity, four_grams, share_known
from ldlm_core.evaluation.oracle import Oracle, perplexities, sentence_perplexities
from ldlm_core.evaluation.readings import Readings
from ldlm_core.evaluation.scores import REFERENCE, score_row
from ldlm_core.progress import Progress

Row = dict[str, Any]


class Evaluation:
    """`samples` is as `Plan` takes it."""

    def __init__(
        self,
        samples: pd.DataFrame,
        corpus: Corpus,
        oracle: Oracle,
        config: Config,
        classifier: Classifier | None = None,
    ) -> None:
        self._samples, self._corpus, self._oracle, self._config = samples, corpus, oracle, config
        self._plan, self._classifier = Plan(samples, corpus, config), classifier
        test_texts = (text for draw in self._plan.draws for text in draw.real(corpus, "test"))
        self._surprise = Readings(oracle, "surprise", test_texts, samples["text"])

    def sample_perplexities(self) -> list[float | None]:
        each = sentence_perplexities(self._surprise.of(self._samples["text"].tolist()))
        return [round(float(value), 3) if np.isfinite(value) else None for value in each]

    def scores(self) -> list[Row]:
        compared = list(self._compare())
        grammar = self._grammar_scores() if self._corpus.synthetic else []
        control = self._classifier_scores(self._classifier) if self._classifier else []
        return [*compared, *_alignments(compared), *self._text_scores(), *grammar, *control]

    def _compare(self) -> Iterator[Row]:
        comparisons, oracle = self._plan.comparisons(), self._oracle
        real = (c.references + (c.texts if c.variant == REFERENCE else []) for c in comparisons)
        real_texts = (text for texts in real for text in texts)
        features = Readings(oracle, "features", real_texts, self._samples["text"])
        progress = Progress("MAUVE", sum(c.draw.n for c in comparisons))
        for c in comparisons:
            sides = features.of(c.texts), features.of(c.references)
            values = {c.metric: mauve_score(*sides, self._config.mauve_repeats)}
            if c.metric == "mauve":
                values["detector"] = detector_accuracy(*sides)
            tags = {"reference": c.split, "label": c.label, "reference_label": c.reference_label}
            for metric, value in values.items():
                yield score_row(metric, value, c.variant, c.draw, oracle.name, **tags)
            progress.advance(c.draw.n)

    def _text_scores(self) -> Iterator[Row]:
        plan, known = self._plan, four_grams(self._corpus.train["text"])
        for variant, draw in product(plan.variants, plan.draws):
            texts = plan.texts(variant, draw, "test")
            for metric, value in perplexities(self._surprise.of(texts)).items():
                yield score_row(metric, value, variant, draw, self._oracle.name)
            yield score_row("diversity", diversity(texts), variant, draw)
            yield score_row("memorisation", share_known(texts, known), variant, draw)
            yield score_row("english", english_share(texts), variant, draw)

    def _classifier_scores(self, classifier: Classifier) -> Iterator[Row]:
        plan = self._plan
        for variant, draw in plan.labelled(full_n_only=True):
            texts = [t for label in plan.labels for t in plan.texts(variant, draw, "test", label)]
            share = classifier.agreement(texts, np.repeat(plan.labels, draw.n).tolist())
            together = Draw(draw.seeds, len(texts))
            yield score_row("label_agreement", share, variant, together, classifier.name)
        if plan.labels:
            yield from level_scores(classifier, self._samples, plan.labels[-1])

    def _grammar_scores(self) -> Iterator[Row]:
        """Exact checks, which only the synthetic corpus allows."""
        plan = self._plan
        for variant, draw in product(plan.variants[:-1], plan.draws):
            found = [demo_label(text) for text in plan.texts(variant, draw, "test")]
            yield score_row("in_grammar", 1 - found.count(None) / len(found), variant, draw)
        generated = (pair for pair in plan.labelled() if pair[0] != REFERENCE)
        for (variant, draw), label in product(generated, plan.labels):
            found = [demo_label(text) for text in plan.texts(variant, draw, "test", label)]
            share = found.count(label) / len(found)
            yield score_row("in_grammar_with_label", share, variant, draw, label=label)


def _alignments(mauves: Iterable[Row]) -> Iterator[Row]:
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
