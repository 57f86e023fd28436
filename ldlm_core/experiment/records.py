"""Name the files of a run folder, and read its records without torch or model weights.

A run folder holds one trained model. Each of its subfolders is a *scoring*: the samples and scores
of one evaluation of that model. A collected record is a copy of one scoring, with the training log.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.config import stored_settings
from ldlm_core.data import Corpus, load_corpus
from ldlm_core.data.builtin import is_on_disk
from ldlm_core.data.corpus import limit_training
from ldlm_core.errors import DamagedError, InputError
from ldlm_core.evaluation.scores import has_collapsed, read_scores
from ldlm_core.runtime import storage

CONFIG = "config.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.jsonl"
LATEST = "latest.json"
DECODER = "decoder.safetensors"
SOURCES = "sources.json"  # the paths of local models, which result.json leaves out
SAMPLES = "samples.jsonl"
SCORES = "scores.csv"
RESULT = "result.json"  # written last, so it is the proof that a scoring is complete
UNSCORED = "unscored.jsonl"
EXPORTED_WEIGHTS, GUIDES = "model.safetensors", "guides.safetensors"  # in an export
FILES = (CONFIG, WEIGHTS, HISTORY, LATEST, DECODER, SOURCES, SAMPLES, SCORES, RESULT, UNSCORED)

_LOADING_SETTINGS = ("text_column", "label_column", "source_column", "line_format", "split_seed")
CORPUS_SETTINGS = ("dataset", *_LOADING_SETTINGS, "train_limit", "hold_out")

_DIVERGENCE_MARGIN = 1.1  # over an estimate of the untrained loss, to allow for its error
_REMEDY = "Restore it, or delete its folder and run again"


def is_trained(folder: Path) -> bool:
    """Return whether a run folder has finished training."""
    return (folder / WEIGHTS).exists() and (folder / CONFIG).exists()


def is_export(folder: Path) -> bool:
    """Return whether a folder was written by `Run.save_pretrained`."""
    return (folder / EXPORTED_WEIGHTS).is_file() and is_scored(folder)


def weights_file(folder: Path) -> Path:
    """Return the file of a run's or an export's trained weights."""
    return folder / (EXPORTED_WEIGHTS if is_export(folder) else WEIGHTS)


def is_scored(scoring: Path) -> bool:
    """Return whether a scoring folder, or a collected record, is complete."""
    return (scoring / RESULT).is_file()


def latest_scoring(folder: Path) -> str | None:
    """Return the name of the scoring that was last run in a run folder, if there is one."""
    file = folder / LATEST
    return storage.read_record(file)["scoring_key"] if file.is_file() else None


def mark_latest(scoring: Path) -> None:
    """Make this the scoring that `load_run` opens for its run folder, unless that is read-only."""
    folder = scoring.parent
    if latest_scoring(folder) != scoring.name and os.access(folder, os.W_OK):
        with storage.locked(folder):
            storage.write_record(folder / LATEST, {"scoring_key": scoring.name})


def is_own_folder(result: Mapping[str, Any], setting: str) -> bool:
    """Return whether the model that `setting` names was a local folder rather than a Hub model.

    A folder's revision is a short hash of its files, and a Hub model's is a full commit hash.
    """
    return len(result["provenance"].get(f"{setting}_revision", "")) == storage.KEY_LENGTH


def scoring_version(record: Mapping[str, Any]) -> int:
    """Return the version of the metrics' definitions behind a result.json or a rescoring's record.

    Older records store no version. Version 2, which normalises spacing before scoring, came with
    the field `spaced_marks` and with rescorings, whose records have `draws`.
    """
    return record.get("scoring_version", 2 if record.keys() & {"spaced_marks", "draws"} else 1)


# A file that was cut at the end of a line still parses, so each reader checks its length.


def stored_result(scoring: Path) -> dict[str, Any]:
    """Read a scoring's result.json."""
    result = storage.read_record(path := scoring / RESULT)
    with storage.reading(path, _REMEDY):
        result["config"] = dict(result["config"])
    return result


def stored_scores(scoring: Path) -> pd.DataFrame:
    """Read a scoring's table of scores, and refuse one that is truncated."""
    result, path = stored_result(scoring), scoring / SCORES
    scores = read_scores(path, _REMEDY)
    if "rows" in result:
        _require_rows(path, len(scores), result["rows"]["scores"])
    elif "timings" in result:
        _require_last_rows(path, scores, result["config"])
    return scores


def stored_samples(scoring: Path) -> list[dict[str, Any]]:
    """Read a scoring's generated sentences, and refuse a file that is truncated."""
    if is_export(scoring):
        raise InputError(
            f"{scoring} is an export, which holds no samples, since they may repeat training "
            "text. Generate some."
        )
    result, path = stored_result(scoring), scoring / SAMPLES
    samples = storage.read_lines(path, _REMEDY)
    if "rows" in result:
        _require_rows(path, len(samples), result["rows"]["samples"])
    elif "timings" in result:
        _require_rows(path, len(samples), _count_timed_samples(stored_scores(scoring)))
    return samples


def stored_history(folder: Path, steps: int) -> list[dict[str, Any]]:
    """Read the training log in `folder`, and refuse one that doesn't reach step `steps`."""
    path, remedy = folder / HISTORY, "Restore it; the weights and scores don't depend on it"
    history = storage.read_lines(path, remedy)
    if not history or history[-1].get("step") != steps:
        raise storage.damaged(path, f"it ends before step {steps:,}", remedy)
    return history


def training_log(scoring: Path) -> list[dict[str, Any]]:
    """Read the log that a run folder keeps beside its scorings, and a collected record inside."""
    home = scoring.parent if (scoring.parent / CONFIG).exists() else scoring
    return stored_history(home, stored_result(scoring)["config"]["steps"])


def failure_of(scoring: Path) -> str | None:
    """Return "collapsed" or "diverged" for a scored run whose training failed, and else None."""
    if "failure" in (result := stored_result(scoring)):
        return result["failure"]
    try:
        return failure_in(training_log(scoring))
    except DamagedError:  # the scores don't depend on the log
        return None


def failure_in(history: Sequence[Mapping[str, Any]]) -> str | None:
    """Tell from its log whether a training failed, for a release that didn't record it."""
    probes = [entry for entry in history if "latent_spread" in entry]
    if probes and has_collapsed(probes[-1]):
        return "collapsed"
    # The untrained loss wasn't logged. The first losses are close to it, unless training blew up
    # at once; but a new denoiser predicts zero for latents of unit variance, so it is at most 1.
    losses = [entry["validation_loss"] for entry in history if "validation_loss" in entry]
    untrained = min(max([history[0]["loss"], *losses[:1]]), 1.0)
    return "diverged" if losses and losses[-1] > _DIVERGENCE_MARGIN * untrained else None


def _count_timed_samples(scores: pd.DataFrame) -> int:
    """Count the samples of an older record, which has no row counts but timed every sample set."""
    rows = zip(scores["metric"].tolist(), scores["n"].tolist(), strict=True)
    return sum(n for metric, n in rows if metric == "inference_seconds")


def _require_rows(path: Path, found: int, written: int) -> None:
    if found != written:
        raise storage.damaged(path, f"it has {found:,} rows of {written:,}", _REMEDY)


def _require_last_rows(path: Path, scores: pd.DataFrame, config: Mapping[str, Any]) -> None:
    """Check that an older record's scores end as written: with times, round trips and infills."""
    counts = Counter(scores["metric"].tolist())
    adapts_encoder = config.get("lora") or config.get("unfreeze_layers")
    samples = path.parent / SAMPLES
    with storage.reading(samples, _REMEDY):
        lines = samples.read_bytes().count(b"\n")
    if (
        _count_timed_samples(scores) < lines
        or counts["latent_spread"] != (2 if adapts_encoder else 0)
        or counts["infill_perplexity_median"] != (3 if "infill_kept" in counts else 0)
    ):
        raise storage.damaged(path, "it is cut short", _REMEDY)


def load_training_corpus(config: Any) -> Corpus:
    """Load the corpus that a Config, or a record's `config`, trains on.

    `hold_out` and `train_limit` are applied. The first does nothing to a corpus that has no
    held-out text.
    """
    settings = stored_settings(dict(config))
    corpus = load_corpus(settings["dataset"], **{k: settings[k] for k in _LOADING_SETTINGS})
    if settings["hold_out"]:
        corpus = corpus.without_held_out()
    return limit_training(corpus, settings["train_limit"])


def find_training_corpus(config: Any, fingerprint: str) -> Corpus | None:
    """Load a run's corpus without downloading it. Return None if it is missing or has changed."""
    if not is_on_disk(dict(config)["dataset"]):
        return None
    try:
        corpus = load_training_corpus(config)
    except InputError:
        return None
    return corpus if corpus.fingerprint == fingerprint else None
