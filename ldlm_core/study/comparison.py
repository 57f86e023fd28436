"""What a setting does to a metric, over trained models that differ in nothing else."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm

from ldlm_core.config import BUILT_IN_PARTS, Config, is_active, listed, stage_of
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.evaluation.scores import MODEL
from ldlm_core.experiment.records import CORPUS_SETTINGS
from ldlm_core.experiment.results import SETTING_COLUMNS
from ldlm_core.runtime.progress import log

_SEED = SETTING_COLUMNS["seed"]
_WITHOUT_EFFECT = ("preset", "device", "batch_tokens", "checkpoint_seconds", "tensorboard")
_REPLICATES = (_SEED, "sampling_seed")
_SWITCHES = ("lora", "unfreeze_layers", "tune_decoder", "baseline")  # off is one of their values
_JUDGES = ("run_oracle", "judge", "classifier", "baseline", "outdated")


def compare(
    results: pd.DataFrame,
    factor: str | Sequence[str],
    metric: str,
    *,
    variant: str = MODEL,
    split: str = "test",
) -> pd.DataFrame:
    """Each level's effect over the first level, with its 95% interval.

    `results` is from `load_results`. `factor` is a setting, or several that change together. The
    unit is the trained model: its sampling seeds are averaged first.
    """
    factors, rows = _factors(factor), comparable_scores(results, metric, variant, split)
    units = _units(rows, factors)
    in_a_pair = units.groupby("cell")["level"].transform("nunique") > 1
    first = units["cell"].where(in_a_pair).groupby(units["level"], sort=False).nunique().idxmax()
    units = _matched(units, ["cell"], first)
    if units.empty:
        others = [name for group in varied(results) for name in group if name not in factors]
        raise InputError(
            f"No two runs differ in {', '.join(factors)} alone. They also differ in: "
            f"{', '.join(others) or 'nothing'}. Give settings that change together as a list."
        )
    if units.groupby(["cell", "level"]).size().max() == 1:
        log.warning(
            "%s has no replicates, so an interval rests only on how well its cells agree, and one "
            "cell gives none. Add training seeds.",
            ", ".join(factors),
        )
    # Models of one seed share their start and their batches, so they are paired where they can be.
    paired = _matched(units, ["cell", _SEED], first)
    shares_models = all(map(_is_after_training, factors))
    if len(paired) == len(units) or (shares_models and len(paired)):
        units = paired.assign(block=paired.groupby(["cell", _SEED]).ngroup())
    else:
        units = units.assign(block=units["cell"])
    effects = _effects(units, first).rename_axis(", ".join(factors))
    return effects.assign(n=rows["n"].iloc[0], oracle=rows["oracle"].iloc[0])


def varied(results: pd.DataFrame) -> list[list[str]]:
    """The settings that differ, seeds aside. Those that change together share a list."""
    settings, groups = _settings(results.drop_duplicates("run")), dict[tuple[int, ...], list[str]]()
    for name in settings.columns:
        groups.setdefault(tuple(pd.factorize(settings[name])[0]), []).append(name)
    return list(groups.values())


def _factors(factor: str | Sequence[str]) -> list[str]:
    known = [name for name in SETTING_COLUMNS.values() if name not in _REPLICATES]
    for name in (factors := listed(factor)) or [""]:
        if name in (*_REPLICATES, "seed"):
            raise InputError(f"{name} tells replicates apart, and is no factor. Name a setting.")
        if name not in known:
            raise InputError(f"factor={name!r} is not a setting.{did_you_mean(name, known)}")
    return factors


def comparable_scores(
    results: pd.DataFrame, metric: str, variant: str = MODEL, split: str = "test"
) -> pd.DataFrame:
    """Under one oracle, at the largest n that every run has."""
    rows = results[results["label"].isna() & results["value"].notna()]
    wanted = {"metric": metric, "variant": variant, "reference": split}
    for column, value in wanted.items():
        known, rows = rows[column].dropna().unique(), rows[rows[column].fillna(value) == value]
        if rows.empty:
            raise InputError(f"No score has the {column} {value!r}. They have: {', '.join(known)}.")
    if rows["oracle"].nunique() > 1:
        raise InputError(
            f"Scores from different oracles ({', '.join(rows['oracle'].unique())}) can't be "
            "compared. Keep the rows of one, or score all the runs with one."
        )
    having = rows.groupby("n")["run"].nunique()
    if (shared := having[having == rows["run"].nunique()]).empty:
        raise InputError(
            f"Scores at different sample sizes (n = {', '.join(map(str, having.index))}) can't be "
            "compared, and the runs share none. Keep the rows of one n."
        )
    return rows[rows["n"] == shared.index.max()]


def _settings(runs: pd.DataFrame) -> pd.DataFrame:
    """Those that differ, and can change a result. One whose feature is off is missing."""
    rows = runs[list(SETTING_COLUMNS.values())].to_numpy(object)
    configs = [
        Config.model_construct(**dict(zip(SETTING_COLUMNS, row, strict=True))) for row in rows
    ]
    settings = {
        column: [
            getattr(c, name) if name in _SWITCHES or is_active(c, name) else None for c in configs
        ]
        for name, column in SETTING_COLUMNS.items()
        if column not in (*_WITHOUT_EFFECT, *_REPLICATES)
    }
    differing = {column: own for column, own in settings.items() if len(set(own) - {None}) > 1}
    return pd.DataFrame(differing, runs.index)


def _is_after_training(column: str) -> bool:
    return column in _JUDGES or (column in Config.model_fields and stage_of(column) == "scoring")


def _units(rows: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    """A row for each trained model and level. A `cell` holds those that can be compared."""
    runs = rows.drop_duplicates("run").set_index("run").sort_values(factors)
    runs["value"] = rows.groupby("run")["value"].mean()
    others = _settings(runs).drop(columns=factors, errors="ignore").join(runs["outdated"])
    # Two files, or two versions of a user's code, can have one name.
    for column, owners in (("data_fingerprint", CORPUS_SETTINGS), ("own_code", BUILT_IN_PARTS)):
        if not set(factors) & set(owners):
            others[column] = runs[column]
    others = others.loc[:, others.nunique() > 1]
    later = [name for name in others if _is_after_training(str(name))]
    runs["cell"], runs["scoring"] = _ids(others.drop(columns=later)), _ids(others[later])
    runs["level"] = runs[factors].astype(str).agg(", ".join, axis=1)
    cells = runs[["cell", "scoring", "level", _SEED, "value"]].groupby("cell", sort=False)
    return pd.concat([_over_scorings(own) for _, own in cells], ignore_index=True)


def _ids(settings: pd.DataFrame) -> Any:
    return pd.factorize(pd.Series([str(own) for own in settings.to_numpy().tolist()]))[0]


def _over_scorings(cell: pd.DataFrame) -> pd.DataFrame:
    """A model that was scored in several ways counts once, by the ways that all share."""
    if cell["scoring"].nunique() == 1:
        return cell.groupby(["cell", "level", _SEED], sort=False)["value"].mean().reset_index()
    table = cell.pivot_table("value", ["cell", "level", _SEED], "scoring", sort=False)
    shared = table[table[table.count().idxmax()].notna()].dropna(axis=1)
    return shared.mean(axis=1).rename("value").reset_index()


def _matched(units: pd.DataFrame, by: list[str], first: Any) -> pd.DataFrame:
    """The groups that hold the first level and another."""
    groups = units.groupby(by, sort=False)
    return groups.filter(lambda own: first in set(own["level"]) and own["level"].nunique() > 1)


def _effects(units: pd.DataFrame, first: Any) -> pd.DataFrame:
    """From least squares on value ~ level + block."""
    order = list(dict.fromkeys([first, *units["level"]]))
    levels = pd.get_dummies(units["level"])[order[1:]]
    design = pd.concat([levels, pd.get_dummies(units["block"])], axis=1).to_numpy(float)
    fit, own = sm.OLS(units["value"].to_numpy(float), design).fit(), slice(len(order) - 1)
    table = pd.DataFrame({"effect": fit.params[own], "low": np.nan, "high": np.nan}, order[1:])
    if fit.df_resid:
        table[["low", "high"]] = fit.conf_int()[own]
    by_level = units.groupby("level").agg(mean=("value", "mean"), models=("value", "size"))
    return by_level.loc[order].join(table).fillna({"effect": 0})[["mean", *table, "models"]]
