"""The search for a recipe. It reads validation text alone, so it may choose settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.errors import InputError
from ldlm_core.evaluation.references import round_trip_scores
from ldlm_core.evaluation.scorer import BY_JUDGE, BY_ORACLE
from ldlm_core.evaluation.scores import FROZEN_DECODER, NEAREST_TOKEN, PURE_NOISE, heading
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.files import read_record, write_record
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.progress import Progress, log
from ldlm_core.study.collect import shareable
from ldlm_core.study.config import Config, plugin_digests, stored_settings
from ldlm_core.study.display import mean_and_sd
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.provenance import provenance
from notebooks.helpers.validation import REFERENCE_DRAWS, Validation

# What a trial scores, under the key `score`: the model's sentences unless it says otherwise.
SUBJECTS = (
    *("model", "labelled", "real", "baseline_loss", "round_trip"),
    *(PURE_NOISE, NEAREST_TOKEN, FROZEN_DECODER),
)
_ROUND_TRIP = ("round_trip_exact", "round_trip_bleu")
_METRICS = (*BY_ORACLE, *BY_JUDGE, "perplexity_median", "diversity", "memorisation", "repetition")


def search(
    base: Config,
    trials: Mapping[str, Mapping[str, Any]],
    n: int,
    folder: Path,
    unused: bool = False,
) -> None:
    """Run each trial, a set of changes to `base`, that has no record of the same settings yet."""
    plans = {name: _plan(base, name, changes) for name, changes in trials.items()}
    for name, (config, subject) in plans.items():
        path = folder / f"{name}.json"
        asked = {
            "changes": _without_paths(trials[name]),
            "n": n,
            "unused": unused,
            "config": _without_paths(config.model_dump(mode="json")),
            "own_code": plugin_digests(config),
        }
        if path.exists() and _as_today(read_record(path)).items() >= asked.items():
            continue
        log.info("Trial %s", name)
        experiment = Experiment(config)
        made_by = provenance(experiment.compute)
        if subject == "baseline_loss":
            scores = _baseline_loss(experiment)
        elif subject == "round_trip":
            scores = _round_trip(experiment, Validation(experiment, n, unused))
        else:
            scores = _score(experiment, subject, n, unused)
        write_record(path, {**asked, **scores, "provenance": made_by})


def trial_table(folder: Path, names: Sequence[str]) -> pd.DataFrame:
    """A row for each trial. One without a record is left empty."""
    files = {name: folder / f"{name}.json" for name in names}
    rows = {name: _row(read_record(f)) if f.exists() else {} for name, f in files.items()}
    return pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="Trial"))


def _as_today(record: dict[str, Any]) -> dict[str, Any]:
    """An earlier record lacks the settings that have been added since."""
    config = Config(**stored_settings(record["config"]))
    return {"own_code": {}, "unused": False, **record, "config": config.model_dump(mode="json")}


def _row(record: Mapping[str, Any]) -> dict[str, str]:
    metrics = *_METRICS, *_ROUND_TRIP, "label_agreement", "validation_loss"
    changes = ", ".join(f"{name}={value}" for name, value in record["changes"].items())
    scores = {
        heading(name): mean_and_sd(record[name], record.get(f"{name}_sd", np.nan))
        for name in metrics
        if name in record
    }
    return {"Changes": changes or "none", **scores}


def _plan(base: Config, name: str, changes: Mapping[str, Any]) -> tuple[Config, str]:
    settings = dict(changes)
    subject = settings.pop("score", "model")
    if subject not in SUBJECTS:
        raise InputError(f"Trial {name}: score={subject!r} is not one of {', '.join(SUBJECTS)}.")
    config = base.replace(**settings)
    if subject == "round_trip" and config.latent != "tokens":
        raise InputError(f"Trial {name}: score='round_trip' needs latent='tokens'.")
    return config, subject


def _without_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k: Path(v).name if isinstance(v, str) and "/" in v else v for k, v in settings.items()}


def _baseline_loss(experiment: Experiment) -> dict[str, Any]:
    """After `steps` steps, not after a time, so that rates are compared on equal terms."""
    config = experiment.config
    notes = Experiment(config.replace(baseline_steps=config.steps)).baseline().fine_tune(seconds=0)
    return {"validation_loss": notes["validation_loss"]}


def _round_trip(experiment: Experiment, validation: Validation) -> dict[str, Any]:
    """Score real sentences as the trained model decodes them: the ceiling that its decoder sets."""
    experiment.train()
    model = experiment.variants.model
    assert isinstance(model, LatentDiffusionLM)
    texts = Subset((REFERENCE_DRAWS,), validation.n).real(validation.scorer.corpus, "validation")
    originals, decoded = model.round_trips(texts, model.autoencoder)
    scores = dict(zip(_ROUND_TRIP, round_trip_scores(originals, decoded), strict=True))
    return scores | validation.scores(decoded, *BY_ORACLE, *BY_JUDGE)


def _score(experiment: Experiment, subject: str, n: int, unused: bool) -> dict[str, Any]:
    validation = Validation(experiment, n, unused)
    texts, labels = _texts(experiment, subject, validation.n)
    scores: dict[str, Any] = {"oracle": experiment.pretrained["oracle"].name}
    scores |= validation.scores(texts, *_METRICS)
    if labels and (classifier := experiment.classifier):
        scores["label_agreement"] = classifier.agreement(texts, labels)
    first = shareable(texts[:8], experiment.corpus)
    return scores if subject == "real" else {**scores, "first_samples": first}


def _texts(experiment: Experiment, subject: str, n: int) -> tuple[list[str], list[str]]:
    """n sentences, and the label that each was asked for, if any."""
    config = experiment.config
    if subject == "real":
        return Subset((0,), n).real(experiment.corpus, "train"), []
    experiment.train()
    (model, stand_in, _), progress = experiment.variants.variant(subject), Progress("Sampling", n)

    def write(count: int, seed: int, label: str | None = None) -> list[str]:
        request = replace(model.request(label=label), on_batch=progress.advance, stand_in=stand_in)
        return model.draw(count, seed, request).texts

    if subject != "labelled" or not model.labels:
        return write(n, config.sampling_seed), []
    texts, labels = [], []
    for number, label in enumerate(model.labels):
        count = len(range(number, n, len(model.labels)))
        texts += write(count, config.sampling_seed + number, label)
        labels += [label] * count
    return texts, labels
