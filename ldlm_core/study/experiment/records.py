"""Name the files of a run folder, and read its records without torch or model weights.

A run folder holds one trained model. Each of its subfolders is a *scoring*: the samples and scores
of one evaluation of that model. A collected record is a copy of one scoring, with the training log.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ldlm_core import storage
from ldlm_core.errors import DamagedError, InputError
from ldlm_core.models.failures import failure_in
from ldlm_core.models.files import (
    KEY_LENGTH,
    MODEL_WEIGHTS,
    damaged,
    is_saved_model,
    read_record,
    reading,
    write_record,
)

if TYPE_CHECKING:  # generating reads no table, and pandas is slow to import
    import pandas as pd

CONFIG = "config.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.jsonl"
CHECKPOINT = "checkpoint.safetensors"
LATEST = "latest.json"
DECODER = "decoder.safetensors"
SOURCES = "sources.json"  # the paths of local models, which result.json leaves out
SAMPLES = "samples.jsonl"
SCORES = "scores.csv"
RESULT = "result.json"  # written last, so it is the proof that a scoring is complete
UNSCORED = "unscored.jsonl"
GUIDES = "guides.safetensors"  # in an export
FILES = (CONFIG, WEIGHTS, HISTORY, LATEST, DECODER, SOURCES, SAMPLES, SCORES, RESULT, UNSCORED)


_UNTRAINED_MARGIN = 1.09  # over an estimate of the untrained loss, to allow for its error
_REMEDY = "Restore it, or delete its folder and run again"


def is_trained(folder: Path) -> bool:
    """Return whether a run folder has finished training."""
    return (folder / WEIGHTS).exists() and (folder / CONFIG).exists()


def weights_file(folder: Path) -> Path:
    """Return the file of a run's or an export's trained weights."""
    return folder / (MODEL_WEIGHTS if is_saved_model(folder) else WEIGHTS)


def is_scored(scoring: Path) -> bool:
    """Return whether a scoring folder, or a collected record, is complete."""
    return (scoring / RESULT).is_file()


def divergence_in(scoring: Path) -> str | None:
    """Say so if a finished scoring is of a model that diverged."""
    if stored_result(scoring)["failure"] != "diverged":
        return None
    return "Its training diverged, so its scores mean nothing. Lower learning_rate."


def latest_scoring(folder: Path) -> str | None:
    """Return the name of the scoring that was last run in a run folder, if there is one."""
    file = folder / LATEST
    return read_record(file)["scoring_key"] if file.is_file() else None


def mark_latest(scoring: Path) -> None:
    """Make this the scoring that `load_run` opens for its run folder, unless that is read-only."""
    folder = scoring.parent
    if latest_scoring(folder) != scoring.name and os.access(folder, os.W_OK):
        with storage.locked(folder):
            write_record(folder / LATEST, {"scoring_key": scoring.name})


def is_own_folder(result: Mapping[str, Any], setting: str) -> bool:
    """Return whether the model that `setting` names was a local folder rather than a Hub model.

    A folder's revision is a short hash of its files, and a Hub model's is a full commit hash.
    """
    return len(result["provenance"].get(f"{setting}_revision", "")) == KEY_LENGTH


def upgrade(record: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Add the fields that an earlier release's result.json, or rescoring's record, lacks."""
    upgraded = dict(record)
    if "scoring_version" not in record:
        # Version 2 came with the field `spaced_marks`, and with rescorings, which have `draws`.
        upgraded["scoring_version"] = 2 if record.keys() & {"spaced_marks", "draws"} else 1
        if record.get("config", {}).get("dataset") == "yelp":  # which wasn't built in yet
            upgraded["config"] = record["config"] | {"dataset": "own-yelp"}
    if "config" in record and "failure" not in record:
        upgraded["failure"] = None
        with suppress(DamagedError):  # the scores don't depend on the log
            history = stored_history(_home_of_log(folder), record["config"].get("steps"))
            upgraded["failure"] = logged_failure(history)
    return upgraded


def logged_failure(history: Sequence[Mapping[str, Any]]) -> str | None:
    """Tell from its log whether a training failed, in a release that logged no trivial loss."""
    # The first losses are close to it, unless training blew up at once; but a new denoiser
    # predicts zero for latents of unit variance, so it is at most 1.
    losses = [entry["validation_loss"] for entry in history if "validation_loss" in entry]
    untrained = min(max([history[0]["loss"], *losses[:1]]), 1.0)
    last = {"validation_loss": (losses or [0])[-1], "trivial_loss": _UNTRAINED_MARGIN * untrained}
    return failure_in([*history, last])


# A file that was cut at the end of a line still parses, so each reader checks its length.


def stored_result(scoring: Path) -> dict[str, Any]:
    """Read a scoring's result.json."""
    result = read_record(path := scoring / RESULT)
    with reading(path, _REMEDY):
        result["config"] = dict(result["config"])
    return upgrade(result, scoring)


def stored_scores(scoring: Path) -> "pd.DataFrame":
    """Read a scoring's table of scores, and refuse one that is truncated."""
    from ldlm_core.evaluation.scores import read_scores

    result, path = stored_result(scoring), scoring / SCORES
    scores = read_scores(path, _REMEDY)
    if "rows" in result:
        _require_rows(path, len(scores), result["rows"]["scores"])
    elif "timings" in result:
        _require_last_rows(path, scores, result["config"])
    return scores


def stored_samples(scoring: Path) -> list[dict[str, Any]]:
    """Read a scoring's generated sentences, and refuse a file that is truncated."""
    if is_saved_model(scoring):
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
        raise damaged(path, f"it ends before step {steps:,}", remedy)
    return history


def training_log(scoring: Path) -> list[dict[str, Any]]:
    """Read the training log that belongs to a scoring."""
    return stored_history(_home_of_log(scoring), stored_result(scoring)["config"]["steps"])


def _home_of_log(scoring: Path) -> Path:
    """Find the log: a run folder keeps it beside its scorings, and a collected record inside."""
    return scoring.parent if (scoring.parent / CONFIG).exists() else scoring


def _count_timed_samples(scores: "pd.DataFrame") -> int:
    """Count the samples of an older record, which has no row counts but timed every sample set."""
    rows = zip(scores["metric"].tolist(), scores["n"].tolist(), strict=True)
    return sum(n for metric, n in rows if metric == "inference_seconds")


def _require_rows(path: Path, found: int, written: int) -> None:
    if found != written:
        raise damaged(path, f"it has {found:,} rows of {written:,}", _REMEDY)


def _require_last_rows(path: Path, scores: "pd.DataFrame", config: Mapping[str, Any]) -> None:
    """Check that an older record's scores end as written: with times, round trips and infills."""
    counts = Counter(scores["metric"].tolist())
    adapts_encoder = config.get("lora") or config.get("unfreeze_layers")
    samples = path.parent / SAMPLES
    with reading(samples, _REMEDY):
        lines = samples.read_bytes().count(b"\n")
    if (
        _count_timed_samples(scores) < lines
        or counts["latent_spread"] != (2 if adapts_encoder else 0)
        or counts["infill_perplexity_median"] != (3 if "infill_kept" in counts else 0)
    ):
        raise damaged(path, "it is cut short", _REMEDY)
