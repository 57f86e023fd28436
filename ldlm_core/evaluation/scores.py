"""Build, store and summarise the table of scores: a row for each metric, variant, n and seed.

A variant says whose sentences were scored: the model's, real text, or one of the controls.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.data.corpus import HELD_OUT
from ldlm_core.data.text import defused, undefused
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.files import reading, write_text

# Raise it when a score's meaning is corrected. Version 1 didn't normalise the text's spacing, and
# version 2 found words only in scripts with spaces and without combining marks.
SCORING_VERSION = 3

# The smallest n at which both MAUVEs tell damaged text from real text. The measurement is
# book/results/calibration/sst-sizes.csv, which calibrate_metrics.ipynb makes.
MIN_MAUVE_N = 100
MAUVE_METRICS = (
    *("mauve", "judge_mauve", "labelled_mauve"),
    *("class_mauve", "class_alignment", "level_mauve", "level_alignment"),
)
THESIS_METRICS = ("mauve", "perplexity", "diversity", "memorisation")

MODEL = "model"
REFERENCE = "reference"  # real text
FROZEN_DECODER = "frozen_decoder"  # the model's latents, decoded by the pretrained decoder
NEAREST_TOKEN = "nearest_token"  # the same, with each vector read as the token that is nearest
PURE_NOISE = "pure_noise"  # the decoder without the denoiser
FITTED_GAUSSIAN = "fitted_gaussian"  # a Gaussian in the denoiser's place
PLAIN_WRITER = "plain_writer"  # the same writer, trained with no vector
UNGUIDED = "unguided"  # labelled sentences at a guidance of 1
LEVEL = "level"  # sentences from a blend of two labels; a score's `label` is the level
BASELINE = "baseline"  # the fine-tuned language model
COPY = "copy"  # the sources of edits, unchanged
SHUFFLED_SOURCES = "shuffled_sources"  # a paired model's outputs, each for another source
UNCONSTRAINED = "unconstrained"  # infilling without lexical constraints
FROZEN_ENCODER = "frozen_encoder"  # round trips without the encoder's updates

NO_LABEL = "(No label)"  # in tables and menus. A label is in lower case, so none can be this

Row = dict[str, Any]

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
    "reference_bleu": "BLEU against references ↑",
    "chrf": "chrF ↑",
    "rouge_l": "ROUGE-L ↑",
    "slot_error_rate": "Slot error rate ↓",
    "draft_bleu": "BLEU between drafts",
    "source_bleu": "BLEU against sources",
    "label_accuracy": "Label accuracy ↑",
    "round_trip_exact": "Exact round trips ↑",
    "round_trip_bleu": "Round-trip BLEU ↑",
    "latent_spread": "Latent spread",
    "denoiser_loss": "Denoiser's held-out loss ↓",
    "inference_seconds": "Seconds ↓",
    "empty_outputs": "Empty outputs (redrawn)",
    "validation_loss": "Validation loss ↓",
}

# These need a source or a reference for each sentence.
TASK_METRICS = (
    "label_accuracy",
    "reference_bleu",
    "source_bleu",
    "chrf",
    "rouge_l",
    "slot_error_rate",
    "draft_bleu",
)
_SUMMARY_METRICS = (*TASK_METRICS, "judge_mauve", "mauve", "perplexity_median", *THESIS_METRICS[1:])

_COLUMNS = {
    "metric": "string",
    "value": "float64",
    "variant": "string",
    "reference": "string",  # the split of real text that the metric compares with
    "n": "int64",
    "oracle": "string",  # or the judge or classifier, for their metrics
    "seed": "Int64",  # missing where seeds are pooled
    "label": "string",
    "reference_label": "string",
}


def heading(metric: str, split: str | None = None) -> str:
    """Name a metric for a table, with the split that it compares with. A plugin keeps its name."""
    words = HEADINGS.get(metric, metric)
    name = words.rstrip(" ↑↓")
    return f"{name} ({split}){words.removeprefix(name)}" if split else words


def score_row(
    metric: str, value: float, variant: str, subset: Subset, oracle: str | None = None, **tags: Any
) -> Row:
    """Make one row of the table. `tags` may give its reference, label and reference_label."""
    row = {"metric": metric, "value": value, "variant": variant, "oracle": oracle}
    return {**row, "n": subset.n, "seed": subset.seed, **tags}


def score_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Gather rows into a table with the columns and types of scores.csv."""
    return pd.DataFrame(list(rows), columns=list(_COLUMNS)).astype(_COLUMNS)


def write_scores(path: Path, scores: pd.DataFrame) -> None:
    """Write scores as CSV. A label that a spreadsheet would run as a formula gets an apostrophe."""
    safe = _map_text(scores[list(_COLUMNS)], defused)
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def read_scores(path: Path, remedy: str = "Restore it") -> pd.DataFrame:
    """Read what `write_scores` wrote. `remedy` tells the user what to do about a damaged file."""
    with reading(path, remedy):
        # Only an empty field is missing: a label may well be "NA" or "null".
        table = pd.read_csv(path, dtype=_COLUMNS, keep_default_na=False, na_values=[""])
        if absent := _COLUMNS.keys() - set(table):
            raise ValueError(f"it has no column {min(absent)}")
        if not (data := path.read_bytes()).endswith(b"\n"):
            raise ValueError("its last line is cut short")
    # Nearly no file has an apostrophe, and looking in each cell is slow.
    return _map_text(table, undefused) if b"'" in data else table


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    texts: pd.DataFrame = (
        table.select_dtypes("string").map(change, na_action="ignore").astype("string")
    )
    return table.assign(**{str(name): column for name, column in texts.items()})


def blank_small_mauves(scores: pd.DataFrame) -> pd.DataFrame:
    """Make each MAUVE-based score missing where n is too small, as in an older release's record."""
    return scores.assign(value=scores["value"].mask(_is_small_mauve(scores)))


def missing_scores(scores: pd.DataFrame) -> dict[str, str]:
    """Give the reason for each metric that is missing from some rows because n is too small."""
    small = scores[_is_small_mauve(scores)]
    sizes = " and ".join(map(str, sorted(set(small["n"]))))
    reason = (
        f"MAUVE is missing at n = {sizes}: it can't tell bad text from good with fewer than "
        f"{MIN_MAUVE_N} samples and as many real sentences."
    )
    return dict.fromkeys(small["metric"], reason)


def _is_small_mauve(scores: pd.DataFrame) -> "pd.Series[bool]":
    return scores["metric"].isin(MAUVE_METRICS) & (scores["n"] < MIN_MAUVE_N)


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """Take the mean, s.d. and count over seeds. Rows that differ in n or oracle stay apart."""
    keys = [column for column in _COLUMNS if column not in ("value", "seed")]
    groups = scores.groupby(keys, dropna=False, sort=False)["value"]
    return groups.agg(mean="mean", sd="std", seeds="count").reset_index()


def headline(
    scores: pd.DataFrame, variant: str = MODEL, metrics: Sequence[str] = THESIS_METRICS
) -> dict[str, Any]:
    """Pick the main scores of the unconditional samples at the full n. A missing one is None.

    Any `TASK_METRICS` come first. A judge gives `judge_mauve`, against unseen text of the training
    distribution, and `real_judge_mauve` is what real text gets. `metrics` follow, against test
    text, and then their n.
    """
    tasks = {metric: _main_rows(scores, metric, variant) for metric in TASK_METRICS}
    found: dict[str, Any] = {metric: _mean(rows) for metric, rows in tasks.items() if len(rows)}
    for name, own in (("judge_mauve", variant), ("real_judge_mauve", REFERENCE)):
        if not (rows := _main_rows(scores, "judge_mauve", own)).empty:
            found[name] = _mean(rows)
    on_test = scores[scores["reference"].fillna("test") == "test"]
    rest = {metric: _main_rows(on_test, metric, variant) for metric in metrics}
    found |= {metric: _mean(rows) for metric, rows in rest.items() if not rows.empty}
    return {**found, "n": int(pd.concat(rest.values())["n"].max())}


def score_summary(scores: pd.DataFrame, variant: str = MODEL) -> list[str]:
    """Describe the main scores as lines of plain text, each with real text's score beside it."""
    lines = []
    for metric in _SUMMARY_METRICS:
        if (rows := _main_rows(scores, metric, variant)).empty:
            continue
        name, first = heading(metric).rstrip(" ↑↓"), rows.iloc[0]
        if reason := missing_scores(rows).get(metric):
            lines.append(reason.replace("MAUVE", name))
            continue
        rivals = {
            REFERENCE: "real text gets",
            COPY: "copying the input gets",
            SHUFFLED_SOURCES: "shuffled sources get",
        }
        means = {words: _mean(_main_rows(scores, metric, own)) for own, words in rivals.items()}
        scored = [f"{words} {_number(mean)}" for words, mean in means.items() if mean is not None]
        beside = f", where {' and '.join(scored)}" if scored else ""
        details = f"n = {first['n']}"
        if pd.notna(first["oracle"]):
            details += f", by {first['oracle']}"
        if pd.notna(first["reference"]):
            details += f", against {first['reference'].replace('_', '-')} text"
        lines.append(f"{name}: {_number(_mean(rows))}{beside} ({details})")
    return lines


def _main_rows(scores: pd.DataFrame, metric: str, variant: str) -> pd.DataFrame:
    """Select a metric's rows at its largest n, against its main split.

    That is test text, as in the thesis. The judge takes held-out training text where there is any,
    because it tells E2E's test split even from real training text.
    """
    rows = scores[(scores["metric"] == metric) & (scores["variant"] == variant)]
    splits = (HELD_OUT, "test") if metric == "judge_mauve" else ("test", HELD_OUT)
    for split in splits:
        if not (against := rows[rows["reference"].isin([split])]).empty:
            rows = against
            break
    return rows[rows["n"] == rows["n"].max()]


def _mean(rows: pd.DataFrame) -> float | None:
    mean = blank_small_mauves(rows)["value"].mean()
    return float(mean) if pd.notna(mean) else None


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.1f}" if value >= 10 else f"{value:.3f}"
