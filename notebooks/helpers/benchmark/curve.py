"""Quality against sampling steps and decoding. It reads validation text, so it may pick them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ldlm_core.data.text import normalise
from ldlm_core.evaluation.metrics import Floats, sentence_perplexities
from ldlm_core.evaluation.scorer import PERPLEXITIES
from ldlm_core.models.progress import Progress
from ldlm_core.study.collect import shareable
from ldlm_core.study.config import Config
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.provenance import provenance
from notebooks.helpers.validation import Validation

_BOOTSTRAP_DRAWS = 1000


def measure_curve(
    experiment: Experiment, settings: Sequence[tuple[int, str]], n: int
) -> dict[str, Any]:
    """Score n sentences at each (sampling steps, decoding), all from one seed and its lengths."""
    configs = [experiment.config.replace(sampling_steps=s, decoding=d) for s, d in settings]
    made_by = provenance(experiment.compute)
    experiment.train()
    validation = Validation(experiment, n)
    points = [_generate(experiment, config, validation.n) for config in configs]

    def scores(texts: list[str], *more: str) -> dict[str, float]:
        found = validation.scores(texts, *more, *PERPLEXITIES, "diversity", "memorisation")
        return found | {
            "perplexity_median_sd": _bootstrap_median_sd(
                validation.scorer.surprise(list(map(normalise, texts)))
            )
        }

    for point in points:
        texts = point.pop("texts")
        point.update(scores(texts, "mauve"), first_samples=shareable(texts[:5], experiment.corpus))
    return {
        "run": experiment.path.name,
        "n": validation.n,
        "oracle": experiment.pretrained["oracle"].name,
        "reference_split": "validation",
        "reference": scores(validation.references[0]),
        "points": points,
        "provenance": made_by,
    }


def _generate(experiment: Experiment, config: Config, n: int) -> dict[str, Any]:
    model, steps = experiment.variants.model, config.sampling_steps
    progress = Progress(f"Sampling in {steps} steps, {config.decoding} decoding", n)
    request = model.request(sampling_steps=steps, decoding=config.decoding)
    start = experiment.compute.clock()
    texts = model.draw(n, config.sampling_seed, replace(request, on_batch=progress.advance)).texts
    seconds = round(experiment.compute.clock() - start, 2)
    return {
        "sampling_steps": steps,
        "decoding": config.decoding,
        "seconds": seconds,
        "texts": texts,
    }


def _bootstrap_median_sd(surprise: Floats) -> float:
    each = sentence_perplexities(surprise)
    resampled = np.random.default_rng(0).choice(each, (_BOOTSTRAP_DRAWS, len(each)))
    return float(np.nanmedian(resampled, axis=1).std())
