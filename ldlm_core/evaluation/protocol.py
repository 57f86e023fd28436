"""The whole evaluation: from samples to a tidy table of scores, with real text as the reference.

The `reference` variant is what a perfect model would get: MAUVE and the detector for training
text against held-out text, and the other metrics of test text.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.data import demo_label
from ldlm_core.data.text import normalise
from ldlm_core.evaluation.classifier import Classifier
from ldlm_core.evaluation.comparisons import Plan
from ldlm_core.evaluation.control import level_scores
from ldlm_core.evaluation.divergence import class_alignment
from ldlm_core.evaluation.draws import Draw, Sizes
from ldlm_core.evaluation.scorer import Scorer, find_own_metrics
from ldlm_core.evaluation.scores import MODEL, REFERENCE, Row, score_row
from ldlm_core.runtime.progress import log


def evaluate(
    samples: pd.DataFrame,
    scorer: Scorer,
    sizes: Sizes,
    classifier: Classifier | None = None,
    extra_metrics: Sequence[str] = (),
    split: str | None = None,
) -> list[Row]:
    """`samples` and `split` are as `Plan` takes them."""
    plan = Plan(samples, scorer.corpus, sizes, split)
    _notice_degenerate(samples)
    rows = scorer.score("MAUVE", plan.comparisons())
    rows += [*_alignments(rows), *scorer.score("Other metrics", plan.descriptions())]
    if scorer.corpus.synthetic:
        rows += _grammar_scores(plan)
    if classifier and plan.labels:
        rows += [
            *_agreements(plan, classifier),
            *level_scores(classifier, samples, plan.labels[-1]),
        ]
    if own := find_own_metrics(extra_metrics):
        rows += scorer.score("Your metrics", plan.tasks_for(own))
    return rows


def _notice_degenerate(samples: pd.DataFrame) -> None:
    texts = samples["text"][samples["variant"] == MODEL].map(normalise)
    if (empty := (texts == "").mean()) > 0.5:
        log.warning("%.0f%% of the sentences are empty, so their scores say little.", 100 * empty)
    elif (repeats := texts.duplicated().mean()) > 0.5:
        log.warning(
            "%.0f%% of the sentences are identical to another, so their scores say little.",
            100 * repeats,
        )


def _agreements(plan: Plan, classifier: Classifier) -> Iterator[Row]:
    for variant, draw in plan.labelled(full_n_only=True):
        texts = [t for label in plan.labels for t in plan.texts(variant, draw, "test", label)]
        share = classifier.agreement(texts, np.repeat(plan.labels, draw.n).tolist())
        together = Draw(draw.seeds, len(texts))
        yield score_row("label_agreement", share, variant, together, classifier.name)


def _grammar_scores(plan: Plan) -> Iterator[Row]:
    """Exact checks, which only the synthetic corpus allows."""
    for variant, draw in product(plan.variants[:-1], plan.draws):
        found = [demo_label(normalise(text)) for text in plan.texts(variant, draw, "test")]
        yield score_row("in_grammar", 1 - found.count(None) / len(found), variant, draw)
    generated = (pair for pair in plan.labelled() if pair[0] != REFERENCE)
    for (variant, draw), label in product(generated, plan.labels):
        found = [demo_label(normalise(text)) for text in plan.texts(variant, draw, "test", label)]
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
