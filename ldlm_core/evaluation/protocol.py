"""The whole evaluation: from samples to a tidy table of scores, with real text as the reference.

The `reference` variant is what a perfect model would get: MAUVE of training text against
held-out text, and the other metrics of test text.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.config import Config
from ldlm_core.data import Corpus, demo_label
from ldlm_core.data.language import english_share
from ldlm_core.evaluation.divergence import class_alignment, mauve_score
from ldlm_core.evaluation.draws import Draw, full_n, plan_draws
from ldlm_core.evaluation.ngrams import diversity, four_grams, share_known
from ldlm_core.evaluation.oracle import Oracle, perplexities, sentence_perplexities
from ldlm_core.evaluation.readings import Readings
from ldlm_core.evaluation.scores import REFERENCE, score_row
from ldlm_core.progress import Progress, log

Row = dict[str, Any]


@dataclass(frozen=True)
class _Comparison:
    """One MAUVE to compute."""

    variant: str
    draw: Draw
    split: str
    label: str | None
    reference_label: str | None
    texts: list[str]
    references: list[str]


class Evaluation:
    """`samples` has the columns text, label, seed and variant."""

    def __init__(
        self, samples: pd.DataFrame, corpus: Corpus, oracle: Oracle, config: Config
    ) -> None:
        self._samples, self._corpus, self._oracle, self._config = samples, corpus, oracle, config
        self._labels = sorted(samples["label"].dropna().unique())
        self._variants = [*samples["variant"].unique(), REFERENCE]
        self._conditional = [*samples["variant"][samples["label"].notna()].unique(), REFERENCE]
        self._draws = self._plan(min(len(corpus.train), len(corpus.test)), "the corpus")
        test_texts = (text for draw in self._draws for text in draw.real(corpus, "test"))
        self._surprise = Readings(oracle, "surprise", test_texts, samples["text"])

    def sample_perplexities(self) -> list[float | None]:
        each = sentence_perplexities(self._surprise.of(self._samples["text"].tolist()))
        return [round(float(value), 3) if np.isfinite(value) else None for value in each]

    def scores(self) -> list[Row]:
        mauves = self._mauves([*self._fluency_comparisons(), *self._class_comparisons()])
        grammar = self._grammar_scores() if self._corpus.synthetic else []
        return [*mauves, *_alignments(mauves), *self._text_scores(), *grammar]

    def _plan(self, available: int, limit: str) -> list[Draw]:
        if available < full_n(self._config):
            log.warning("n is lowered to %d where %s has no more sentences.", available, limit)
        return plan_draws(self._config, available)

    def _texts(self, variant: str, draw: Draw, split: str, label: str | None = None) -> list[str]:
        """A variant's sentences; the reference's come from `split`."""
        if variant == REFERENCE:
            return draw.real(self._corpus, split, label)
        return draw.generated(self._samples[self._samples["variant"] == variant], label)

    def _compare(
        self, variant: str, draw: Draw, split: str, label: str | None, reference_label: str | None
    ) -> _Comparison:
        texts = self._texts(variant, draw, "train", label)
        references = draw.real(self._corpus, split, reference_label)
        return _Comparison(variant, draw, split, label, reference_label, texts, references)

    def _fluency_comparisons(self) -> Iterator[_Comparison]:
        available = min(len(self._corpus.train), len(self._corpus.validation))
        draws = {"test": self._draws, "validation": self._plan(available, "the validation split")}
        for variant, split in product(self._variants, draws):
            yield from (self._compare(variant, draw, split, None, None) for draw in draws[split])

    def _class_comparisons(self) -> Iterator[_Comparison]:
        if len(self._labels) < 2:
            return
        splits = (self._corpus.train, self._corpus.test)
        smallest = min(int(split["label"].value_counts().min()) for split in splits)
        draws = self._plan(smallest, "a class")
        for variant, draw, *pair in product(self._conditional, draws, self._labels, self._labels):
            yield self._compare(variant, draw, "test", *pair)

    def _mauves(self, comparisons: Sequence[_Comparison]) -> list[Row]:
        real = (c.references + (c.texts if c.variant == REFERENCE else []) for c in comparisons)
        real_texts = (text for texts in real for text in texts)
        features = Readings(self._oracle, "features", real_texts, self._samples["text"])
        progress, rows = Progress("MAUVE", sum(c.draw.n for c in comparisons)), []
        for c in comparisons:
            repeats = self._config.mauve_repeats
            value = mauve_score(features.of(c.texts), features.of(c.references), repeats)
            metric = "mauve" if c.label is None else "class_mauve"
            tags = {"reference": c.split, "label": c.label, "reference_label": c.reference_label}
            rows.append(score_row(metric, value, c.variant, c.draw, self._oracle.name, **tags))
            progress.advance(c.draw.n)
        return rows

    def _text_scores(self) -> Iterator[Row]:
        known = four_grams(self._corpus.train["text"])
        for variant, draw in product(self._variants, self._draws):
            texts = self._texts(variant, draw, "test")
            for metric, value in perplexities(self._surprise.of(texts)).items():
                yield score_row(metric, value, variant, draw, self._oracle.name)
            yield score_row("diversity", diversity(texts), variant, draw)
            yield score_row("memorisation", share_known(texts, known), variant, draw)
            yield score_row("english", english_share(texts), variant, draw)

    def _grammar_scores(self) -> Iterator[Row]:
        """Exact checks, which only the synthetic corpus allows."""
        for variant, draw in product(self._variants[:-1], self._draws):
            found = [demo_label(text) for text in self._texts(variant, draw, "test")]
            yield score_row("in_grammar", 1 - found.count(None) / len(found), variant, draw)
        for variant, draw, label in product(self._conditional[:-1], self._draws, self._labels):
            found = [demo_label(text) for text in self._texts(variant, draw, "test", label)]
            share = found.count(label) / len(found)
            yield score_row("in_grammar_with_label", share, variant, draw, label=label)


def _alignments(mauves: Iterable[Row]) -> Iterator[Row]:
    matrices: dict[tuple[Any, ...], list[Row]] = {}
    for row in mauves:
        if row["metric"] == "class_mauve":
            matrices.setdefault((row["variant"], row["seed"], row["n"]), []).append(row)
    for cells in matrices.values():
        matrix = pd.DataFrame(cells).pivot(index="label", columns="reference_label", values="value")
        summary = {"metric": "class_alignment", "value": class_alignment(matrix)}
        yield {**cells[0], **summary, "label": None, "reference_label": None}
