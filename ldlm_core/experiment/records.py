"""The files of a run folder, and which of them say that a stage is finished."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.data import Corpus, load_corpus
from ldlm_core.data.builtin import is_on_disk
from ldlm_core.data.corpus import limit_training
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import read_scores
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import log

CONFIG = "config.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.jsonl"
LATEST = "latest.json"
DECODER = "decoder.safetensors"
SOURCES = "sources.json"  # the paths of models that were folders, which a result leaves out
SAMPLES = "samples.jsonl"
SCORES = "scores.csv"
RESULT = "result.json"
UNSCORED = "unscored.jsonl"


def is_scored(scoring: Path) -> bool:
    return (scoring / RESULT).is_file()


def latest_scoring(folder: Path) -> str | None:
    file = folder / LATEST
    return storage.read_record(file)["scoring_key"] if file.is_file() else None


def mark_latest(scoring: Path) -> None:
    """So that `load_run(run.path)` is the run that `run_experiment` has just returned."""
    folder = scoring.parent
    if latest_scoring(folder) != scoring.name and os.access(folder, os.W_OK):
        with storage.locked(folder):
            storage.write_record(folder / LATEST, {"scoring_key": scoring.name})


def is_trained(folder: Path) -> bool:
    return (folder / WEIGHTS).exists() and (folder / CONFIG).exists()


def is_own_folder(result: Mapping[str, Any], setting: str) -> bool:
    """Whether a result's model was a folder, whose revision is a key and not the Hub's commit."""
    return len(result["provenance"].get(f"{setting}_revision", "")) == storage.KEY_LENGTH


# Reading a scoring's records whole, in a run folder or a collected one. A file that was cut at a
# line's end still parses, so each is checked against `result.json`.


_REMEDY = "Restore it, or delete its folder and run again"


def stored_result(scoring: Path) -> dict[str, Any]:
    result = storage.read_record(path := scoring / RESULT)
    with storage.reading(path, _REMEDY):
        result["config"] = dict(result["config"])
    return result


def stored_scores(scoring: Path) -> pd.DataFrame:
    result, path = stored_result(scoring), scoring / SCORES
    scores = read_scores(path, _REMEDY)
    if "rows" in result:
        _require_rows(path, len(scores), result["rows"]["scores"])
    elif "timings" in result:
        _require_last_rows(path, scores, result["config"])
    return scores


def stored_samples(scoring: Path) -> list[dict[str, Any]]:
    result, path = stored_result(scoring), scoring / SAMPLES
    samples = storage.read_lines(path, _REMEDY)
    if "rows" in result:
        _require_rows(path, len(samples), result["rows"]["samples"])
    elif "timings" in result:  # an earlier release counted no rows, but timed every set
        _require_rows(path, len(samples), _timed_sentences(stored_scores(scoring)))
    return samples


def stored_history(folder: Path, steps: int) -> list[dict[str, Any]]:
    path, remedy = folder / HISTORY, "Restore it; the weights and scores don't depend on it"
    history = storage.read_lines(path, remedy)
    if not history or history[-1].get("step") != steps:
        raise storage.damaged(path, f"it ends before step {steps:,}", remedy)
    return history


def _timed_sentences(scores: pd.DataFrame) -> int:
    rows = zip(scores["metric"].tolist(), scores["n"].tolist(), strict=True)
    return sum(n for metric, n in rows if metric == "inference_seconds")


def _require_rows(path: Path, found: int, written: int) -> None:
    if found != written:
        raise storage.damaged(path, f"it has {found:,} rows of {written:,}", _REMEDY)


def _require_last_rows(path: Path, scores: pd.DataFrame, config: Mapping[str, Any]) -> None:
    """For an earlier release's record: each set's time, and then any round trips and infills."""
    counts = Counter(scores["metric"].tolist())
    adapts = config.get("lora") or config.get("unfreeze_layers")
    samples = path.parent / SAMPLES
    with storage.reading(samples, _REMEDY):
        lines = samples.read_bytes().count(b"\n")
    if (
        _timed_sentences(scores) < lines
        or counts["latent_spread"] != (2 if adapts else 0)
        or counts["infill_perplexity_median"] != (3 if "infill_kept" in counts else 0)
    ):
        raise storage.damaged(path, "it is cut short", _REMEDY)


# The corpus that a run was trained on, where this machine still has it.


_READING = ("text_column", "label_column", "line_format", "split_seed")  # not in older records
CORPUS_SETTINGS = ("dataset", *_READING, "train_limit", "hold_out")


def corpus_of(config: Any) -> Corpus:
    """The corpus that a Config, or a record's `config`, names."""
    settings = dict(config)
    reading = {name: settings[name] for name in _READING if name in settings}
    corpus = load_corpus(settings["dataset"], **reading)
    if settings.get("hold_out"):
        if corpus.held_out is None:
            log.warning("hold_out has no effect: only E2E has training text that can be set apart.")
        corpus = corpus.without_held_out()
    return limit_training(corpus, settings["train_limit"])


def corpus_at_hand(config: Any, fingerprint: str) -> Corpus | None:
    """None if it is missing or has changed. Nothing is downloaded."""
    if not is_on_disk(dict(config)["dataset"]):
        return None
    try:
        corpus = corpus_of(config)
    except InputError:
        return None
    return corpus if corpus.fingerprint == fingerprint else None


def has_outdated_scores(
    result: Mapping[str, Any], find_corpus: Callable[[], Corpus | None]
) -> bool:
    """Whether a result is from before scoring normalised spacing, on a corpus that this changes.
    One that is not at hand is taken to be."""
    if "spaced_marks" in result or result["synthetic_data"]:
        return False
    return (corpus := find_corpus()) is None or corpus.is_respaced
