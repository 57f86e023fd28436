"""The search for a recipe. It reads validation text alone, so it may choose settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core import storage
from ldlm_core.config import Config
from ldlm_core.errors import InputError
from ldlm_core.evaluation.detector import detector_accuracy
from ldlm_core.evaluation.draws import Draw
from ldlm_core.evaluation.ngrams import diversity, memorisation
from ldlm_core.evaluation.readings import Readings
from ldlm_core.experiment import Experiment
from ldlm_core.generation import NoiseFloor
from ldlm_core.progress import Progress, log
from ldlm_core.provenance import provenance
from ldlm_core.study.benchmark.curve import mauve_over, validation_references

# What a trial scores, under the key `score`: the model's sentences unless it says otherwise.
SUBJECTS = ("model", "labelled", "pure_noise", "real", "baseline_loss")


def search(base: Config, trials: Mapping[str, Mapping[str, Any]], n: int, folder: Path) -> None:
    """Run each trial, a set of changes to `base`, that has no record of the same settings yet."""
    plans = {name: _plan(base, name, changes) for name, changes in trials.items()}
    for name, (config, subject) in plans.items():
        path = folder / f"{name}.json"
        asked = {
            "changes": _without_paths(trials[name]),
            "n": n,
            "config": _without_paths(dict(config)),
        }
        if path.exists() and storage.read_record(path).items() >= asked.items():
            continue
        log.info("Trial %s", name)
        experiment = Experiment(config)
        made_by = provenance(experiment.compute)
        scores = (
            _baseline_loss(experiment)
            if subject == "baseline_loss"
            else _score(experiment, subject, n)
        )
        storage.write_record(path, {**asked, **scores, "provenance": made_by})


def trial_table(folder: Path, names: Sequence[str]) -> pd.DataFrame:
    """A row for each trial. One without a record is left empty."""
    files = {name: folder / f"{name}.json" for name in names}
    rows = {name: _row(storage.read_record(f)) if f.exists() else {} for name, f in files.items()}
    return pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="Trial"))


def _row(record: Mapping[str, Any]) -> dict[str, str]:
    formats = {
        "MAUVE ↑": "{mauve:.3f} ± {mauve_sd:.3f}",
        "Detector ↓": "{detector:.3f}",
        "Diversity ↑": "{diversity:.3f}",
        "Memorisation ↓": "{memorisation:.3f}",
        "Label obeyed ↑": "{label_agreement:.3f}",
        "Validation loss ↓": "{validation_loss:.3f}",
    }
    changes = ", ".join(f"{name}={value}" for name, value in record["changes"].items())
    scores = {k: form for k, form in formats.items() if form[1 : form.index(":")] in record}
    return {
        "Changes": changes or "none",
        **{k: form.format(**record) for k, form in scores.items()},
    }


def _plan(base: Config, name: str, changes: Mapping[str, Any]) -> tuple[Config, str]:
    settings = dict(changes)
    subject = settings.pop("score", "model")
    if subject not in SUBJECTS:
        raise InputError(f"Trial {name}: score={subject!r} is not one of {', '.join(SUBJECTS)}.")
    return base.replace(**settings), subject


def _without_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k: Path(v).name if isinstance(v, str) and "/" in v else v for k, v in settings.items()}


def _baseline_loss(experiment: Experiment) -> dict[str, Any]:
    """After `steps` steps, not after a time, so that rates are compared on equal terms."""
    notes = experiment.baseline().fine_tune(lambda steps, _: steps / experiment.config.steps)
    return {"validation_loss": notes["validation_loss"]}


def _score(experiment: Experiment, subject: str, n: int) -> dict[str, Any]:
    corpus = experiment.corpus
    references = validation_references(corpus, n)
    texts, labels = _texts(experiment, subject, len(references[0]))
    features = Readings(experiment.oracle, "features", np.concatenate(references).tolist(), texts)
    detected = [detector_accuracy(features.of(texts), features.of(real)) for real in references]
    scores: dict[str, Any] = {
        "oracle": experiment.oracle.name,
        **mauve_over(features, texts, references),
        "detector": float(np.mean(detected)),
        "diversity": diversity(texts),
        "memorisation": memorisation(texts, corpus.train["text"]),
    }
    if labels and (classifier := experiment.classifier):
        scores["label_agreement"] = classifier.agreement(texts, labels)
    return scores if subject == "real" else {**scores, "first_samples": texts[:8]}


def _texts(experiment: Experiment, subject: str, n: int) -> tuple[list[str], list[str]]:
    """n sentences, and the label that each was asked for, if any."""
    config = experiment.config
    if subject == "real":
        return Draw((0,), n).real(experiment.corpus, "train"), []
    experiment.train()
    model, progress = experiment.text_model(), Progress("Sampling", n)
    if subject != "labelled" or not model.labels:
        writer = NoiseFloor(model) if subject == "pure_noise" else model
        return writer.generate(n, None, config.sampling_seed, config, progress.advance).texts, []
    texts, labels = [], []
    for number, label in enumerate(model.labels):
        count = len(range(number, n, len(model.labels)))
        seed = config.sampling_seed + number
        texts += model.generate(count, label, seed, config, progress.advance).texts
        labels += [label] * count
    return texts, labels
