"""Quality against sampling steps and decoding. It reads validation text, so it may pick them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ldlm_core.config import Config
from ldlm_core.data import Corpus
from ldlm_core.evaluation.divergence import mauve_score
from ldlm_core.evaluation.draws import Draw
from ldlm_core.evaluation.ngrams import diversity, four_grams, share_known
from ldlm_core.evaluation.oracle import Floats, perplexities, sentence_perplexities
from ldlm_core.evaluation.readings import Readings
from ldlm_core.experiment import Experiment
from ldlm_core.progress import Progress
from ldlm_core.provenance import provenance

REFERENCE_DRAWS = 5
_BOOTSTRAP_DRAWS = 1000


def measure_curve(
    experiment: Experiment, settings: Sequence[tuple[int, str]], n: int
) -> dict[str, Any]:
    """Score n sentences at each (sampling steps, decoding), all from one seed and its lengths."""
    configs = [experiment.config.replace(sampling_steps=s, decoding=d) for s, d in settings]
    made_by = provenance(experiment.compute)
    experiment.train()
    corpus, oracle = experiment.corpus, experiment.oracle
    references = validation_references(corpus, n)
    n = len(references[0])
    points = [_generate(experiment, config, n) for config in configs]
    written = [text for point in points for text in point["texts"]]
    features = Readings(oracle, "features", np.concatenate(references).tolist(), written)
    surprise = Readings(oracle, "surprise", references[0], written)
    known = four_grams(corpus.train["text"])

    def text_scores(texts: list[str]) -> dict[str, float]:
        return {
            **perplexities(surprise.of(texts)),
            "perplexity_median_sd": _bootstrap_median_sd(surprise.of(texts)),
            "diversity": diversity(texts),
            "memorisation": share_known(texts, known),
        }

    for point in points:
        texts = point.pop("texts")
        point.update(**mauve_over(features, texts, references), **text_scores(texts))
        point["first_samples"] = texts[:5]
    return {
        "run": experiment.path.name,
        "n": n,
        "oracle": oracle.name,
        "reference_split": "validation",
        "reference": text_scores(references[0]),
        "points": points,
        "provenance": made_by,
    }


def validation_references(corpus: Corpus, n: int) -> list[list[str]]:
    return [Draw((seed,), n).real(corpus, "validation") for seed in range(REFERENCE_DRAWS)]


def mauve_over(
    features: Readings, texts: list[str], references: Sequence[list[str]]
) -> dict[str, float]:
    mauves = [mauve_score(features.of(texts), features.of(real), 1) for real in references]
    return {"mauve": float(np.mean(mauves)), "mauve_sd": float(np.std(mauves, ddof=1))}


def _generate(experiment: Experiment, config: Config, n: int) -> dict[str, Any]:
    model, steps = experiment.text_model(), config.sampling_steps
    progress = Progress(f"Sampling in {steps} steps, {config.decoding} decoding", n)
    start = model.compute.clock()
    texts = model.generate(n, None, config.sampling_seed, config, progress.advance).texts
    seconds = round(model.compute.clock() - start, 2)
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
