"""The tidy table of scores: one row for each metric, variant, sample size and seed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ldlm_core.evaluation.draws import Draw
from ldlm_core.runtime import storage

# Raise it when a score's meaning is corrected. Version 1 didn't normalise the text's spacing.
SCORING_VERSION = 2

MODEL = "model"
REFERENCE = "reference"
FROZEN_DECODER = "frozen_decoder"  # the model's latents, read by the pretrained decoder
PURE_NOISE = "pure_noise"  # the decoder without the denoiser
FITTED_GAUSSIAN = "fitted_gaussian"  # a Gaussian in the denoiser's place
PLAIN_WRITER = "plain_writer"  # the same writer, trained with no vector
UNGUIDED = "unguided"  # labelled sentences at a guidance of 1
LEVEL = "level"  # sentences between two labels; a score's `label` is the level
BASELINE = "baseline"  # the fine-tuned language model
UNCONSTRAINED = "unconstrained"  # infilling by the latent alone
FROZEN_ENCODER = "frozen_encoder"  # round trips without the encoder's updates
HEADLINE_METRICS = ("mauve", "perplexity", "diversity", "memorisation")

NO_LABEL = "(No label)"  # in tables and menus. A label is in lower case, so none can be this

Row = dict[str, Any]
Floats = NDArray[np.float32]

# What every table and figure calls a metric. An arrow points the better way.
HEADINGS = {
    "mauve": "MAUVE ↑",
    "detector": "Detector ↓",
    "judge_mauve": "Judge's MAUVE ↑",
    "judge_detector": "Judge's detector ↓",
    "length_distance": "Length distance ↓",
    "perplexity_median": "Perplexity, median",
    "perplexity": "Perplexity, mean ↓",
    "perplexity_pooled": "Perplexity, pooled",
    "diversity": "Diversity ↑",
    "memorisation": "Memorisation ↓",
    "copied": "Copied ↓",
    "repetition": "Repetition ↓",
    "unfinished": "Unfinished ↓",
    "english": "English ↑",
    "in_grammar": "In the grammar ↑",
    "in_grammar_with_label": "In the grammar, with that label ↑",
    "class_alignment": "Class alignment ↑",
    "label_agreement": "Label obeyed ↑",
    "labelled_mauve": "MAUVE (all labels) ↑",
    "level_score": "Classifier's probability",
    "level_alignment": "Alignment ratio",
    "level_spearman": "Spearman's ρ ↑",
    "infill_kept": "Words kept ↑",
    "infill_perplexity_median": "Perplexity, median",
    "round_trip_exact": "Exact round trips ↑",
    "round_trip_bleu": "Round-trip BLEU ↑",
    "latent_spread": "Latent spread",
    "denoiser_loss": "Denoiser's held-out loss ↓",
    "inference_seconds": "Seconds ↓",
    "empty_outputs": "Empty outputs (redrawn)",
    "validation_loss": "Validation loss ↓",
}

# Where a cell can begin, also for a spreadsheet that splits at semicolons. A number is no formula.
_RUNS = r"""(?=['\s"]*[=+\-@＝＋－＠](?![\d.]*$))"""
_FORMULA, _DEFUSED = re.compile(f"(^|;){_RUNS}"), re.compile(f"(^|;)'{_RUNS}")

_COLUMNS = {
    "metric": "string",
    "value": "float64",
    "variant": "string",
    "reference": "string",  # the split that MAUVE compares with
    "n": "int64",
    "oracle": "string",
    "seed": "Int64",  # missing where seeds are pooled
    "label": "string",
    "reference_label": "string",
}


def heading(metric: str, split: str | None = None) -> str:
    """With the split that it compares with, if given. A user's own metric goes by its name."""
    words = HEADINGS.get(metric, metric)
    name = words.rstrip(" ↑↓")
    return f"{name} ({split}){words.removeprefix(name)}" if split else words


def score_row(
    metric: str, value: float, variant: str, draw: Draw, oracle: str | None = None, **tags: Any
) -> Row:
    row = {"metric": metric, "value": value, "variant": variant, "oracle": oracle}
    return {**row, "n": draw.n, "seed": draw.seed, **tags}


def score_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(_COLUMNS)).astype(_COLUMNS)


def write_scores(path: Path, scores: pd.DataFrame) -> None:
    """A label that a spreadsheet would run gets an apostrophe, which reading takes off again."""
    safe = scores.apply(
        lambda c: c.str.replace(_FORMULA, r"\1'", regex=True) if c.dtype == "string" else c
    )
    storage.write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def read_scores(path: Path, remedy: str = "Restore it") -> pd.DataFrame:
    with storage.reading(path, remedy):
        # Only an empty field is missing: a label may well be "NA" or "null".
        table = pd.read_csv(path, dtype=_COLUMNS, keep_default_na=False, na_values=[""])
        if absent := _COLUMNS.keys() - set(table):
            raise ValueError(f"it has no column {min(absent)}")
        if not (data := path.read_bytes()).endswith(b"\n"):
            raise ValueError("its last line is cut short")
    if b"'" not in data:  # as in nearly every file, and looking in each cell is slow
        return table
    return table.apply(
        lambda c: c.str.replace(_DEFUSED, r"\1", regex=True) if c.dtype == "string" else c
    )


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """Mean, s.d. and count over seeds. Rows that differ in n or oracle are never combined."""
    keys = [column for column in _COLUMNS if column not in ("value", "seed")]
    groups = scores.groupby(keys, dropna=False, sort=False)["value"]
    return groups.agg(mean="mean", sd="std", seeds="count").reset_index()


def headline(
    scores: pd.DataFrame, variant: str = MODEL, metrics: Sequence[str] = HEADLINE_METRICS
) -> dict[str, Any]:
    """The main metrics of unconditional samples, against test text at the full n."""
    summary = summarise(scores)
    rows = summary[
        (summary["variant"] == variant)
        & summary["metric"].isin(metrics)
        & (summary["reference"].fillna("test") == "test")
    ]
    n = int(rows["n"].max())
    means = rows[rows["n"] == n].set_index("metric")["mean"]
    values = {name: float(means[name]) if pd.notna(means[name]) else None for name in means.index}
    return {**values, "n": n}
