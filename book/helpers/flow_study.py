"""Analyse the flow model's grid as the plan says, by contrasts of least-squares fits."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from book.helpers.factorial import MARGIN, Interval, contrast
from book.helpers.study import NoRecordError, Study, wide
from ldlm_core.evaluation.scores import MODEL, REFERENCE

MAUVES = ["mauve", "judge_mauve"]
# Each cell's title, by its name in params/grid-flow.yaml without its corpus and "-flow".
CELLS = {
    "t5_small-192x4-static": "T5-small's input embeddings",
    "t5_small-192x4": "T5-small",
    "t5_base-192x4": "T5-base",
    "distilbert-base-cased-192x4": "DistilBERT",
    "bert-base-cased-192x4": "BERT",
    "distilroberta-192x4": "DistilRoBERTa",
    "roberta-base-192x4": "RoBERTa",
    "bart_base-192x4": "BART-base",
    "t5_small-128x4": "T5-small, width 128",
    "t5_small-256x4": "T5-small, width 256",
    "t5_small-128x4-timed": "T5-small, width 128, equal time",
    "t5_small-256x4-timed": "T5-small, width 256, equal time",
    "t5_small-192x4-lora-naive": "T5-small, naive LoRA",
    "t5_small-192x4-lora-stable": "T5-small, stable LoRA",
}
FLOOR, *ENCODERS = list(CELLS.values())[:8]
_BASE = ENCODERS[0]
CONTEXT = "Context, against input embeddings"
_LARGER = {"T5-base": _BASE, "BERT": "DistilBERT", "RoBERTa": "DistilRoBERTa"}


def _slope(suffix: str) -> dict[str, float]:
    """Weigh the three widths so as to give the slope over the base-2 logarithm of their size."""
    doublings = 2 * np.log2([128, 192, 256])
    centred = doublings - doublings.mean()
    cells = [f"{_BASE}, width 128{suffix}", _BASE, f"{_BASE}, width 256{suffix}"]
    return dict(zip(cells, centred / (centred @ centred), strict=True))


# Each effect is a weighted sum of cells' means.
Questions = dict[str, dict[str, dict[str, float]]]
QUESTIONS: Questions = {
    "encoder": {
        CONTEXT: dict.fromkeys(ENCODERS, 1 / 7) | {FLOOR: -1},
        "A larger encoder, in the mean": dict.fromkeys(_LARGER, 1 / 3)
        | dict.fromkeys(_LARGER.values(), -1 / 3),
        **{f"{large} for {small}": {large: 1, small: -1} for large, small in _LARGER.items()},
    },
    "denoiser": {
        "A doubled denoiser, at equal steps": _slope(""),
        "A doubled denoiser, at equal time": _slope(", equal time"),
    },
    # Collapsed models all score alike, which in a shared fit would narrow the other's interval.
    **{
        objective: {f"LoRA, {objective} objective": {f"{_BASE}, {objective} LoRA": 1, _BASE: -1}}
        for objective in ("naive", "stable")
    },
}


def repeated(best: str, worst: str) -> Questions:
    """Build a second corpus's contrasts: best against worst encoder, and both against the floor."""
    return {
        "encoder": {
            f"{best} for {worst}": {best: 1, worst: -1},
            CONTEXT: {best: 1 / 2, worst: 1 / 2, FLOOR: -1},
        }
    }


def models(study: Study, dataset: str = "e2e", variant: str = MODEL) -> pd.DataFrame:
    """Return a row for each finished model, with its `cell` and its scores (held-out on E2E)."""
    runs = study.runs[(study.runs["grid"] == "flow") & (study.runs["dataset"] == dataset)]
    if runs.empty:
        raise NoRecordError(f"The results folder has no finished {dataset} cell of grid-flow.yaml.")
    split = "held_out" if dataset == "e2e" else "test"
    scores = wide(study.results[study.results["run"].isin(runs.index)], split)
    table = scores.xs(variant, level="variant")
    names = table.index.str.extract(f"{dataset}-(.*)-flow", expand=False)
    return table.assign(cell=pd.Categorical(names.map(CELLS), list(CELLS.values())))


def means(study: Study, dataset: str = "e2e") -> pd.DataFrame:
    """Average each cell's scores over its training seeds, and add real text's as the last row."""
    metrics = [*MAUVES, "judge_detector", "repetition"]
    by_cell = models(study, dataset).groupby("cell", observed=True)
    table = by_cell[metrics].mean().rename(index=str)
    table.insert(0, "seeds", by_cell.size().rename(index=str).astype(object))
    table.loc["real text"] = models(study, dataset, REFERENCE)[metrics].mean()
    return table


def widths(study: Study) -> pd.DataFrame:
    """Return the models that compare widths, by their `budget`. The middle width is in both."""
    trained = models(study).join(study.runs[["dim", "training_seconds"]])
    budgets = {"equal steps": _slope(""), "equal time": _slope(", equal time")}
    return pd.concat(
        trained[trained["cell"].isin(cells)].assign(budget=name) for name, cells in budgets.items()
    )


def effects(trained: pd.DataFrame, questions: Questions = QUESTIONS) -> pd.DataFrame:
    """Estimate each effect on both MAUVEs, once its cells have finished and any has two seeds."""
    found = dict[str, dict[str, Interval]]()
    for contrasts in questions.values():
        rows = trained[trained["cell"].isin(set().union(*contrasts.values()))]
        rows = rows.assign(cell=rows["cell"].astype(str))
        for metric in MAUVES if rows["cell"].duplicated().any() else ():
            fit = smf.ols(f"{metric} ~ 0 + cell", rows).fit()
            for title, weights in contrasts.items():
                if weights.keys() <= set(rows["cell"]):
                    terms = {f"cell[{cell}]": weight for cell, weight in weights.items()}
                    found.setdefault(title, {})[metric] = contrast(fit, terms)
    table = pd.DataFrame.from_dict(found, orient="index").reindex(columns=MAUVES)
    return table.assign(answer=[answer(*own.values()) for own in found.values()])


def best_and_worst(trained: pd.DataFrame) -> tuple[str, str]:
    """Name the encoders with the highest and the lowest mean of both MAUVEs."""
    encoders = trained[trained["cell"].isin(ENCODERS)]
    scores = encoders.groupby("cell", observed=True)[MAUVES].mean().mean(axis=1)
    return str(scores.idxmax()), str(scores.idxmin())


def answer(*intervals: Interval) -> str:
    """Give the sign on which all intervals agree, or else the bound that they allow together."""
    low, high = min(own.low for own in intervals), max(own.high for own in intervals)
    if low > 0 or high < 0:
        return "It helps" if low > 0 else "It harms"
    if low > -MARGIN and high < MARGIN:
        return "No effect"
    loss, gain = np.ceil(np.round([-100 * low, 100 * high], 6)) / 100  # a bound is rounded outward
    return f"It loses at most {loss:.2f}, and gains at most {gain:.2f}"
