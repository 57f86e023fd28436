"""Many runs as one tidy table. It needs neither their weights nor torch."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.config import Config
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import SCORING_VERSION, read_scores
from ldlm_core.experiment import records
from ldlm_core.experiment.records import (
    stored_history,
    stored_result,
    stored_samples,
    stored_scores,
)
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import log

# Each setting's column. A score has a seed and an oracle of its own, which keep those names.
SETTING_COLUMNS = {name: name for name in Config.model_fields} | {
    "seed": "training_seed",
    "oracle": "run_oracle",
}
_OWN_SCORES = Path(records.SCORES).stem
_PROVENANCE = ("commit", "date", "hardware", "data_fingerprint", "encoder_revision")


def load_results(folder: str | PathLike[str], scores: str = _OWN_SCORES) -> pd.DataFrame:
    """A row for each score of each run, with the run's settings, sizes, timings and provenance.

    `folder` is a runs folder or a collected one. `scores` is the `name` of a rescoring, to read in
    place of the runs' own scores.
    """
    root, tables, facts = Path(folder).expanduser().absolute(), {}, []
    for name, scoring in _scorings(root):
        try:
            table, own = _read(scoring, scores)
        except InputError as error:
            log.warning("%s is left out. %s", name, error)
            continue
        tables[name] = table
        facts.append({"run": name, **own})
    if not tables:
        raise InputError(
            f"{root} holds no finished run with {scores}.csv. Name a runs folder, or the results "
            "folder of a grid."
        )
    runs = pd.DataFrame(facts)
    if outdated := runs["outdated"].sum():
        log.warning("%d runs may have outdated scores: see the column `outdated`.", outdated)
    rows = pd.concat(tables, names=["run"]).reset_index(level="run")
    return rows.merge(runs, on="run")


def read_samples(folder: str) -> pd.DataFrame:
    """Of a `folder` in the table."""
    return pd.DataFrame(stored_samples(Path(folder)))


def read_history(folder: str) -> pd.DataFrame:
    """Of a `folder` in the table. A run keeps it beside its scorings, and a record inside."""
    scoring = Path(folder)
    home = scoring.parent if (scoring.parent / records.CONFIG).exists() else scoring
    return pd.DataFrame(stored_history(home, stored_result(scoring)["config"]["steps"]))


def _scorings(root: Path) -> Iterator[tuple[str, Path]]:
    """Finished or not, each by its name."""
    home = root / "runs" if (root / "runs").is_dir() else root
    is_one = any((home / file).exists() for file in (records.CONFIG, records.RESULT))
    for folder in [home] if is_one else sorted(home.glob("[!.]*/")):
        if (folder / records.CONFIG).exists():
            inside = [own for own in folder.glob("?" * storage.KEY_LENGTH) if own.is_dir()]
            for scoring in sorted(inside) or [folder]:
                yield scoring.relative_to(folder.parent).as_posix(), scoring
        elif folder.name != "grids":
            yield folder.name, folder


def _read(scoring: Path, scores: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    if not records.is_scored(scoring):
        raise InputError(f"It is unfinished: there is no {records.RESULT}.")
    is_own, file = scores == _OWN_SCORES, scoring / f"{scores}.csv"
    if not is_own and not file.exists():
        raise InputError(f"It has no {file.name}.")
    result = stored_result(scoring)
    with storage.reading(scoring / records.RESULT, "Restore it"):
        outdated = is_own and records.scoring_version(result) < SCORING_VERSION
        facts = {**_facts(result), "outdated": outdated, "folder": str(scoring)}
    return stored_scores(scoring) if is_own else read_scores(file), facts


def _facts(result: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that is newer than the record takes its default, which is the old behaviour."""
    settings = {
        column: result["config"].get(name, Config.model_fields[name].default)
        for name, column in SETTING_COLUMNS.items()
    }
    return {
        **settings,
        "extra_metrics": ",".join(settings["extra_metrics"]),
        "trained_model": result["run"],
        **{f"{part}_parameters": count for part, count in result["parameters"].items()},
        **{f"{stage}_seconds": seconds for stage, seconds in result["timings"].items()},
        **{name: result["provenance"].get(name) for name in _PROVENANCE},
        "computed_in": result["provenance"]["precision"],
        "own_code": ",".join(sorted(result.get("own_code", {}).values())),
        "synthetic_data": result["synthetic_data"],
    }
