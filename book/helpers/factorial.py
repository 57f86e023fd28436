"""Fit the regression behind every effect in the book, to the thesis's results and to ours."""

from typing import Any, NamedTuple
from warnings import catch_warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.tools.sm_exceptions import ModelWarning

MARGIN = 0.05  # of MAUVE: the smallest effect of interest
EFFECTS = ["larger encoder", "doubled denoiser", "T5 for BART", "LoRA"]
FITS = ["grid", "task", "decoder"]  # each has a fit of its own
# This grid's plan compares each LoRA cell with its partner, and keeps it out of the regression.
PAIRED = "answers"
# The encoders before and after each change. A grid uses the first pair of which it has both.
_SWAPS = {
    "larger encoder": [("bart_small", "bart_base"), ("t5_small", "t5_base")],
    "T5 for BART": [("bart_small", "t5_small"), ("bart_base", "t5_base")],
}


class Interval(NamedTuple):
    """An estimate and its 95% confidence interval."""

    estimate: float
    low: float
    high: float

    def __repr__(self) -> str:
        # All three have one precision, at which none reads as zero.
        decimals = next((k for k in (2, 3) if all(round(part, k) for part in self)), 4)
        estimate, low, high = (f"{part:+.{decimals}f}" for part in self)
        return f"{estimate} ({low} to {high})".replace("-", "−")

    def is_within(self, margin: float) -> bool:
        """Return whether the whole interval lies within ±`margin`."""
        return -margin < self.low and self.high < margin


def with_factors(cells: pd.DataFrame) -> pd.DataFrame:
    """Add the regression's numeric columns, `doublings` and `lora`.

    A denoiser's size is measured by its blocks alone, which don't depend on the encoder's width.
    """
    doublings = np.log2(cells["layers"] * cells["dim"] ** 2)
    return cells.assign(doublings=doublings, lora=cells["lora"].astype(int))


def regression_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Leave out the LoRA cells that are only compared with their partners."""
    return cells[(cells["grid"] != PAIRED) | (cells["lora"] == 0)]


def effects(cells: pd.DataFrame, *metrics: str) -> pd.DataFrame:
    """Estimate each effect on each metric, with a separate fit for each grid, task and decoder."""
    rows = []
    for metric in (name for name in metrics if name in cells):
        for keys, own in cells.dropna(subset=metric).groupby(FITS, sort=False):
            fitted = regression_cells(own)
            found = {k: [*v, len(fitted)] for k, v in _regressed(fitted, metric).items()}
            if keys[0] == PAIRED and len(gains := lora_gains(own, metric)) > 1:
                fit = smf.ols(f"{metric} ~ 1", gains.to_frame()).fit()  # a paired t test
                found["LoRA"] = [*contrast(fit, {"Intercept": 1}), 2 * len(gains)]
            rows += [[effect, *keys, metric, *numbers] for effect, numbers in found.items()]
    table = pd.DataFrame(rows, columns=["effect", *FITS, "metric", *Interval._fields, "models"])
    return table.sort_values("effect", key=lambda names: names.map(EFFECTS.index), kind="stable")


def lora_gains(cells: pd.DataFrame, metric: str) -> "pd.Series[float]":
    """Subtract from each LoRA cell's score that of its partner, the same cell without LoRA."""
    pair = [*FITS, "encoder", "doublings", "training_seed"]
    scores = cells.pivot_table(metric, pair, "lora").reindex(columns=[0, 1])
    return (scores[1] - scores[0]).dropna().rename(metric)


def with_intervals(rows: pd.DataFrame) -> pd.DataFrame:
    """Add a column `interval`, as text, to rows from `effects`."""
    parts = rows[list(Interval._fields)].to_numpy()
    return rows.assign(interval=[repr(Interval(*row)) for row in parts])


def contrast(fit: Any, weights: dict[str, float]) -> Interval:
    """Estimate a weighted sum of a statsmodels fit's coefficients."""
    test = fit.t_test(_row(fit, weights))
    return Interval(test.effect[0], *test.conf_int()[0])


def is_estimable(fit: Any, weights: dict[str, float]) -> bool:
    """Return whether a contrast is not confounded, and the fit has residuals to test it with."""
    row, design = _row(fit, weights), fit.model.exog
    return bool(fit.df_resid) and np.allclose(row @ np.linalg.pinv(design) @ design, row)


def coefficients(fit: Any) -> pd.DataFrame:
    """Tabulate a statsmodels fit's coefficients with their 95% confidence intervals."""
    table = fit.conf_int().set_axis(["low", "high"], axis=1).rename_axis("term")
    return table.assign(estimate=fit.params)[list(Interval._fields)]


def _regressed(cells: pd.DataFrame, metric: str) -> dict[str, Interval]:
    """Fit the regression, and return each effect that the cells can show."""
    if cells.empty:
        return {}
    with catch_warnings(action="ignore", category=ModelWarning):  # see `is_estimable`
        fit = smf.ols(f"{metric} ~ 0 + encoder + doublings + lora", cells).fit()
    return {k: contrast(fit, own) for k, own in _contrasts(cells).items() if is_estimable(fit, own)}


def _row(fit: Any, weights: dict[str, float]) -> Any:
    return np.array([weights.get(term, 0) for term in fit.params.index])


def _contrasts(cells: pd.DataFrame) -> dict[str, dict[str, float]]:
    wanted = {"doubled denoiser": {"doublings": 1.0}, "LoRA": {"lora": 1.0}}
    for effect, pairs in _SWAPS.items():
        for before, after in pairs:
            if {before, after} <= set(cells["encoder"]):
                wanted.setdefault(effect, {f"encoder[{before}]": -1, f"encoder[{after}]": 1})
    return wanted
