"""Load the scores of many runs into one tidy table. This needs neither their weights nor torch."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import SCORING_VERSION, read_scores
from ldlm_core.models.files import KEY_LENGTH, key_of, read_record, reading
from ldlm_core.models.progress import log
from ldlm_core.study.config import BUILT_IN_PARTS, MODELS, Config, listed, stored_settings
from ldlm_core.study.experiment import records

# The column of each setting. A score has a seed and an oracle of its own, which keep those names.
SETTING_COLUMNS = {name: name for name in Config.model_fields} | {
    "seed": "training_seed",
    "oracle": "run_oracle",
}
_OWN_SCORES = Path(records.SCORES).stem
_PROVENANCE = ("commit", "date", "hardware", "data_fingerprint")
_CLASSIFIER_METRICS = ("label_agreement", "level_score", "level_spearman")


def load_results(folder: str | PathLike[str], scores: str = _OWN_SCORES) -> pd.DataFrame:
    """Load a table with a row for each score of each run, beside its settings and provenance.

    `folder` is a runs folder or a collected one. `scores` is the `name` of a rescoring, to read in
    place of the runs' own scores. A damaged or unfinished run is left out, and named in a warning.
    """
    root, tables, runs = Path(folder).expanduser().absolute(), {}, []
    for name, scoring in _find_scorings(root):
        try:
            tables[name], columns = _read_scoring(scoring, scores)
        except InputError as error:
            log.warning("%s is left out. %s", name, error)
        else:
            runs.append({"run": name, **columns})
    if not tables:
        raise InputError(
            f"{root} holds no finished run with {scores}.csv. Name a runs folder, or the results "
            "folder of a grid."
        )
    rows = pd.concat(tables, names=["run"]).reset_index(level="run")
    return rows.merge(pd.DataFrame(runs), on="run")


def read_samples(folder: str) -> pd.DataFrame:
    """Read a run's sentences, but for withheld ones, given its `folder` in the results table."""
    samples = pd.DataFrame(records.stored_samples(Path(folder)))
    return samples.dropna(subset="text").reset_index(drop=True)


def read_history(folder: str) -> pd.DataFrame:
    """Read the training log of a run, given its `folder` in the results table."""
    return pd.DataFrame(records.training_log(Path(folder)))


def _find_scorings(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and folder of each scoring or collected record, finished or not."""
    home = root / "runs" if (root / "runs").is_dir() else root
    is_single_run = any((home / file).exists() for file in (records.CONFIG, records.RESULT))
    for folder in [home] if is_single_run else sorted(home.glob("[!.]*/")):
        if (folder / records.CONFIG).exists():
            inside = [path for path in folder.glob("?" * KEY_LENGTH) if path.is_dir()]
            for scoring in sorted(inside) or [folder]:
                yield scoring.relative_to(folder.parent).as_posix(), scoring
        elif folder.name != "grids":
            yield folder.name, folder


def _read_scoring(scoring: Path, name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Read a scoring's scores, or its rescoring `name`, and the columns that all of them share."""
    if not records.is_scored(scoring):
        raise InputError(f"It is unfinished: there is no {records.RESULT}.")
    result = scored_by = records.stored_result(scoring)
    if name == _OWN_SCORES:
        table = records.stored_scores(scoring)
    elif (scoring / f"{name}.csv").exists():
        table = read_scores(scoring / f"{name}.csv")
        scored_by = records.upgrade(read_record(scoring / f"{name}.json"), scoring)
    else:
        raise InputError(f"It has no {name}.csv.")
    with reading(scoring / records.RESULT, "Restore it"):
        version, provenance = scored_by["scoring_version"], scored_by["provenance"]
        table["oracle_revision"] = _evaluator_revisions(table, provenance)
        return table, {
            # Names repeat across grids, and folders differ between copies of one record.
            "run_id": key_of([result["run"], result["config"], provenance, version, name]),
            **_run_columns(result),
            "failure": result["failure"],
            "scoring_version": version,
            "outdated": version < SCORING_VERSION,
            "folder": str(scoring),
        }


def _evaluator_revisions(table: pd.DataFrame, provenance: Mapping[str, Any]) -> "pd.Series[str]":
    """Return the revision of the oracle, judge or classifier that each score's `oracle` names."""

    def revision(metric: str) -> str | None:
        role = "classifier" if metric in _CLASSIFIER_METRICS else "oracle"
        return provenance.get(f"{'judge' if metric.startswith('judge_') else role}_revision")

    return table["metric"].map(revision).astype("string").where(table["oracle"].notna())


def _run_columns(result: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a result.json into a run's settings, sizes, timings and provenance."""
    config, provenance = stored_settings(result["config"]), result["provenance"]
    plugins = result.get("own_code", {})  # the hash of each plugin's source, by its name
    revisions = {name: provenance.get(f"{name}_revision") for name in MODELS}
    for setting in BUILT_IN_PARTS:
        used = {name: plugins[name] for name in listed(config[setting]) if name in plugins}
        revisions[setting] = key_of([listed(config[setting]), used]) if used else None
    training = provenance.get("training", provenance)
    attempts = [*training.get("resumed_from", []), training]
    return {
        **{column: config[name] for name, column in SETTING_COLUMNS.items()},
        "extra_metrics": ",".join(config["extra_metrics"]),
        "trained_model": result["run"],
        **{f"{part}_parameters": count for part, count in result["parameters"].items()},
        **{f"{stage}_seconds": seconds for stage, seconds in result["timings"].items()},
        **{name: provenance.get(name) for name in _PROVENANCE},
        **{f"{SETTING_COLUMNS[name]}_revision": value for name, value in revisions.items()},
        "trained_in": "+".join(sorted({attempt["precision"] for attempt in attempts})),
        "computed_in": provenance["precision"],
        "own_code": ",".join(sorted(plugins.values())),
        "synthetic_data": result["synthetic_data"],
    }
