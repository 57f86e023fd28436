"""Estimate a setting's effect on a metric, over trained models that differ in nothing else.

A *factor* is the setting under study, and its values are *levels*. A *cell* holds the models that
differ only in their level and their training seed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.data.corpus import HELD_OUT
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.evaluation.scores import MODEL, blank_small_mauves
from ldlm_core.models.progress import log
from ldlm_core.study.config import Config, is_active, listed, stage_of
from ldlm_core.study.experiment.corpora import CORPUS_SETTINGS
from ldlm_core.study.experiment.results import SETTING_COLUMNS

SEED = SETTING_COLUMNS["seed"]
_REPLICATES = (SEED, "sampling_seed")
_WITHOUT_EFFECT = (
    *("preset", "device", "batch_tokens", "cuda_graphs", "checkpoint_seconds", "tensorboard"),
)
# These only add other variants or metrics to a scoring, and change none of its scores.
_ADDITIONS = ("plain_writer", "gaussian_floor", "extra_metrics", "level_samples", "infill_samples")
# These change a score only as the model in its `oracle` column, which is checked on its own.
_EVALUATORS = ("run_oracle", "judge", "classifier")
_SWITCHES = ("lora", "unfreeze_layers", "tune_decoder", "baseline")  # "off" is one of their levels
_SAMPLING_PRECISION = "computed_in"


def compare(
    results: pd.DataFrame,
    factor: str | Sequence[str],
    metric: str,
    *,
    variant: str = MODEL,
    split: str = "test",
) -> pd.DataFrame:
    """Estimate each level's effect over the first level, with its 95% confidence interval.

    `results` is from `load_results`. `factor` is a setting, or several that change together. The
    unit of analysis is the trained model, whose sampling seeds are averaged first. A model whose
    training diverged or collapsed is left out, and counted in the column `failed`.
    """
    factors, rows = check_factors(factor), comparable_scores(results, metric, variant, split)
    models = _trained_models(rows, factors)
    usable = models[~models["failed"] & models["value"].notna()]
    if (first := _first_level(usable) or _first_level(models)) is None:
        others = [name for group in varied(rows) for name in group if name not in factors]
        raise InputError(
            f"No two runs differ in {', '.join(factors)} alone. They also differ in: "
            f"{', '.join(others) or 'nothing'}. Give settings that change together as a list."
        )
    if rows["value"].isna().all():
        log.warning("Every run's %s is missing at n = %d.", metric, rows["n"].iloc[0])
    models = _matched(models, ["cell"], first)
    fitted = _with_blocks(_matched(usable, ["cell"], first), factors, first)
    counted = usable[usable.index.isin(models.index)] if fitted.empty else fitted
    table = _fit_effects(fitted, first).reindex(list(dict.fromkeys([first, *models["level"]])))
    table.insert(0, "mean", counted.groupby("level")["value"].mean())
    return table.rename_axis(", ".join(factors)).assign(
        models=counted["level"].value_counts().reindex(table.index, fill_value=0),
        failed=models.groupby("level")["failed"].sum(),
        **{column: rows[column].iloc[0] for column in ("n", "oracle", "scoring_version")},
    )


def select_scores(
    results: pd.DataFrame, metric: str, variant: str = MODEL, split: str = "test"
) -> pd.DataFrame:
    """Select the rows of one metric, for one variant's unlabelled samples against one split."""
    if "run_id" not in results:
        raise InputError("results has no column run_id. Give a table from load_results, whole.")
    rows = blank_small_mauves(results[results["label"].isna()])
    for column, value in {"metric": metric, "variant": variant, "reference": split}.items():
        known, rows = rows[column].dropna().unique(), rows[rows[column].fillna(value) == value]
        if rows.empty:
            raise InputError(f"No score has the {column} {value!r}. They have: {', '.join(known)}.")
    if not rows["hold_out"][rows["reference"].isin([HELD_OUT])].all():
        raise InputError(
            "Some of these runs trained on the held-out text, so their scores against it flatter "
            "them. Use split='test', or keep the others: results.query('hold_out')."
        )
    return rows.assign(oracle=_unique_names(rows["oracle"], rows["oracle_revision"]))


def comparable_scores(
    results: pd.DataFrame, metric: str, variant: str = MODEL, split: str = "test"
) -> pd.DataFrame:
    """Select a metric's rows under one oracle, one scoring version and one sample size.

    It takes the newest version and the largest n that all runs have, and refuses if there is none.
    """
    rows = select_scores(results, metric, variant, split)
    if (version := largest_shared(rows, "scoring_version", "trained_model")) is None:
        raise InputError(
            "Scores of different scoring versions can't be compared. Run the older experiments "
            "again, which reuses their weights, or keep one version: results.query('not outdated')."
        )
    rows = rows[rows["scoring_version"] == version]
    if rows["oracle"].nunique() > 1:
        raise InputError(
            f"Scores from different oracles ({', '.join(rows['oracle'].dropna().unique())}) can't "
            "be compared. Keep the rows of one oracle_revision, or rescore all the runs with one."
        )
    if (n := largest_shared(rows, "n", "run_id")) is None:
        raise InputError(
            f"Scores at different sample sizes (n = {', '.join(map(str, rows['n'].unique()))}) "
            "can't be compared, and the runs share none. Keep the rows of one n."
        )
    return rows[rows["n"] == n]


def largest_shared(rows: pd.DataFrame, column: str, unit: str) -> int | None:
    """Return the largest value of `column` that every `unit` has, or None if they share none."""
    counts = rows.groupby(column)[unit].nunique()
    return max(counts.index[counts == rows[unit].nunique()], default=None)


def effective_settings(results: pd.DataFrame) -> pd.DataFrame:
    """Return each run's settings as they took effect, indexed by `run_id`.

    Two runs have equal values exactly when they used the same thing: models and plugins go by their
    revision, corpora by their fingerprint, and precision by what the hardware computed in. A
    setting that had no effect on a run is None.
    """
    runs = results.drop_duplicates("run_id").set_index("run_id")
    settings = runs[list(SETTING_COLUMNS.values())].astype(object)
    for column in SETTING_COLUMNS.values():
        if f"{column}_revision" in runs:
            settings[column] = _unique_names(runs[column], runs[f"{column}_revision"])
    corpus, fingerprints = list(CORPUS_SETTINGS), runs["data_fingerprint"]
    settings[corpus] = runs[corpus].groupby(fingerprints).transform("first")
    was_edited = fingerprints.groupby([settings[k] for k in corpus]).transform("nunique") > 1
    rows = []
    for values in settings.to_numpy(object):
        own = dict(zip(SETTING_COLUMNS, values, strict=True))
        rows.append([value if _applies(own, name) else None for name, value in own.items()])
    settings = pd.DataFrame(rows, runs.index, settings.columns, dtype=object)
    settings.loc[was_edited, "dataset"] = settings["dataset"] + "@" + fingerprints.str[:7]
    settings["precision"] = runs["trained_in"]
    is_unchanged = runs["computed_in"] == runs["trained_in"]
    settings[_SAMPLING_PRECISION] = runs["computed_in"].mask(is_unchanged, "as trained")
    return settings


def varied(results: pd.DataFrame) -> list[list[str]]:
    """List the settings that differ between runs. Those that change together share a list."""
    settings, groups = effective_settings(results), dict[tuple[int, ...], list[str]]()
    for name in (name for name in _differing(settings) if not name.startswith("baseline")):
        groups.setdefault(tuple(pd.factorize(settings[name])[0]), []).append(name)
    return list(groups.values())


def level_names(settings: pd.DataFrame) -> "pd.Series[str]":
    """Name each row by its exact values, so that learning rates of 1e-4 and 3e-4 stay apart."""
    rows = settings.to_numpy(object)
    names = [", ".join("unused" if value is None else str(value) for value in row) for row in rows]
    return pd.Series(names, settings.index)


def _applies(settings: Mapping[str, Any], name: str) -> bool:
    if name == "hold_out":
        return settings["dataset"] == "e2e"  # the only corpus that has held-out text
    return name in _SWITCHES or is_active(settings, name)


def _unique_names(names: "pd.Series[str]", revisions: "pd.Series[str]") -> "pd.Series[str]":
    """Give each revision one name, and add the revision to a name that several of them share."""
    pairs = [(n, r if pd.notna(r) else n) for n, r in zip(names, revisions, strict=True)]
    first = {revision: name for name, revision in reversed(pairs) if pd.notna(name)}
    taken = list(first.values())
    unique = {r: f"{name}@{r[:7]}" if taken.count(name) > 1 else name for r, name in first.items()}
    return pd.Series([unique.get(revision) for _, revision in pairs], names.index, "string")


def _differing(settings: pd.DataFrame) -> list[str]:
    """List the settings that can change a score and have more than one value, seeds aside."""
    candidates = settings.drop(columns=[*_WITHOUT_EFFECT, *_ADDITIONS, *_REPLICATES, *_EVALUATORS])
    return [str(name) for name, values in candidates.items() if len(set(values) - {None}) > 1]


def check_factors(factor: str | Sequence[str]) -> list[str]:
    """List the settings that `factor` names, and refuse any that can have no effect."""
    known = [k for k in (*SETTING_COLUMNS.values(), _SAMPLING_PRECISION) if k not in _REPLICATES]
    for name in (factors := listed(factor)) or [""]:
        if name in (*_REPLICATES, "seed"):
            raise InputError(f"{name} tells replicates apart, and is no factor. Name a setting.")
        if name in _ADDITIONS:
            raise InputError(f"{name} only adds other scores, and is no factor. Name another.")
        if name not in known:
            raise InputError(f"factor={name!r} is not a setting.{did_you_mean(name, known)}")
    return factors


def _applies_after_training(column: str) -> bool:
    return column in (*_EVALUATORS, "baseline", _SAMPLING_PRECISION) or (
        column in Config.model_fields and stage_of(column) == "scoring"
    )


def _trained_models(rows: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    """Return a row for each trained model and level: its cell, seed, failure and mean score."""
    settings, by_run = effective_settings(rows).sort_values(factors), rows.groupby("run_id")
    others = [name for name in _differing(settings) if name not in factors]
    later = [name for name in others if _applies_after_training(name)]
    runs = settings[[SEED]].assign(
        cell=level_names(settings[[name for name in others if name not in later]]),
        protocol=level_names(settings[later]),
        level=level_names(settings[factors]),
        failed=by_run["failure"].count() > 0,
        value=by_run["value"].mean(),
    )
    keys = ["cell", "level", SEED, "failed"]
    runs = runs.groupby([*keys, "protocol"], sort=False)["value"].mean().reset_index()
    runs["model"] = runs.groupby(keys).ngroup()
    if later:
        runs = pd.concat(_shared_protocols(cell) for _, cell in runs.groupby("cell")).sort_index()
    return runs.groupby(keys, sort=False)["value"].mean().reset_index()


def _shared_protocols(cell: pd.DataFrame) -> pd.DataFrame:
    """Keep the models with the commonest sampling settings, and the settings that they all have."""
    counts = cell.groupby("protocol")[["level", "model"]].nunique().sort_values(["level", "model"])
    models = cell["model"][cell["protocol"] == counts.index[-1]]
    cell = cell[cell["model"].isin(models)]
    return cell[cell.groupby("protocol")["model"].transform("size") == len(models)]


def _first_level(models: pd.DataFrame) -> Any:
    """Return the level that most cells can compare with another, or None if no cell can."""
    paired = models[models.groupby("cell")["level"].transform("nunique") > 1]
    return None if paired.empty else paired.groupby("level", sort=False)["cell"].nunique().idxmax()


def _matched(models: pd.DataFrame, by: list[str], first: str) -> pd.DataFrame:
    """Keep the groups of models that hold the first level and another."""
    groups = models.groupby(by, sort=False)
    return groups.filter(
        lambda group: first in set(group["level"]) and len(set(group["level"])) > 1
    )


def _with_blocks(models: pd.DataFrame, factors: list[str], first: str) -> pd.DataFrame:
    """Pair models by seed where possible, since a seed fixes their initial weights and batches."""
    if models.groupby(["cell", "level"]).size().max() == 1:
        log.warning(
            "%s has no replicates, so an interval rests only on how well its cells agree, and one "
            "cell gives none. Add training seeds.",
            ", ".join(factors),
        )
    paired = _matched(models, ["cell", SEED], first)
    if len(paired) == len(models) or (len(paired) and all(map(_applies_after_training, factors))):
        return paired.assign(block=paired.groupby(["cell", SEED]).ngroup())
    return models.assign(block=models["cell"])


def _fit_effects(models: pd.DataFrame, first: str) -> pd.DataFrame:
    """Fit `value ~ level + block` by least squares. Return each level's effect and interval."""
    from statsmodels.regression.linear_model import OLS  # slow to import, and only needed here

    table = pd.DataFrame(np.nan, pd.Index(models["level"].unique()), ["effect", "low", "high"])
    if models.empty:
        return table
    levels = pd.get_dummies(models["level"]).drop(columns=first)
    design = pd.concat([levels, pd.get_dummies(models["block"])], axis=1)
    fit, count = OLS(models["value"].to_numpy(float), design.to_numpy(float)).fit(), levels.shape[1]
    table.loc[[first, *levels], "effect"] = [0, *fit.params[:count]]
    if fit.df_resid:
        table.loc[levels.columns, ["low", "high"]] = fit.conf_int()[:count]
    return table
