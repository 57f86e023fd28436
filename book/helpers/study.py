"""A results folder, as the chapters read it."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from book.helpers import published
from book.helpers.factorial import FITS, Interval, effects, with_factors
from ldlm_core import InputError, load_results
from ldlm_core.evaluation.scores import FROZEN_DECODER, MODEL
from ldlm_core.experiment.results import read_history, read_samples
from ldlm_core.recovery.sweep import Results
from ldlm_core.runtime import storage

OWN_RESULTS = Path(__file__).parents[1] / "results"
TRAJECTORIES = "trajectories.jsonl"
RESCORED = "judged"  # the rescoring that stands in for a run's outdated scores
CONTROL = "control-"  # a cell whose name starts so stays out of the factorial model
_FACTORS = ["dataset", "encoder", "dim", "layers", "lora", "training_seed"]


class NoRecordError(InputError):
    """The folder lacks what a cell needs."""


class Study:
    """`folder` defaults to LDLM_RESULTS_DIR, and then to the project's own results."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        given = folder or os.environ.get("LDLM_RESULTS_DIR") or OWN_RESULTS
        self.folder = Path(given).expanduser().resolve()
        if not self.folder.is_dir():
            raise InputError(
                f"The results folder {self.folder} doesn't exist. Name the one that a grid wrote."
            )
        self.is_ours = self.folder == OWN_RESULTS.resolve()

    @cached_property
    def results(self) -> pd.DataFrame:
        """`load_results`, with the book's rescoring in place of the scores that it corrects."""
        self._paths("runs/*/result.json")
        own = load_results(self.folder)
        if not any(self.folder.glob(f"runs/*/{RESCORED}.csv")):
            return own
        again = load_results(self.folder, RESCORED)
        keys = ["run", "metric"]
        is_replaced = own.set_index(keys).index.isin(again.set_index(keys).index)
        return pd.concat([own[~is_replaced], again], ignore_index=True)

    @cached_property
    def scores(self) -> pd.DataFrame:
        return wide(self.results)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Each run's settings and provenance, and the `grid` that names it."""
        runs = self.results.drop_duplicates("run").set_index("run")
        grid = runs.index.map(self.planned) if self.planned else "runs"
        return runs.assign(
            grid=pd.Series(grid, runs.index, "string").str.removeprefix("grid-"),
            encoder_m=runs["encoder_decoder_parameters"] / 1e6,
            denoiser_m=runs["denoiser_parameters"] / 1e6,
        )

    @cached_property
    def planned(self) -> dict[str, str]:
        """The grid file of each cell, finished or not."""
        grids = sorted(self.folder.glob("grids/*.json"))
        return {cell: path.stem for path in grids for cell in storage.read_record(path)["cells"]}

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each trained model and decoder, and a column for each metric."""
        runs = self.runs.dropna(subset="grid")
        runs = runs[~runs.index.str.startswith(CONTROL)]
        _require_one_protocol(self.results.join(runs["grid"], on="run"))
        table = self.scores.reset_index().join(
            runs[["grid", *_FACTORS, "encoder_m", "denoiser_m"]], on="run", how="inner"
        )
        table = table[table["variant"].isin([MODEL, FROZEN_DECODER])]
        is_tuned = (table.pop("variant") == MODEL) & table["run"].map(runs["tune_decoder"])
        table["decoder"] = is_tuned.map({True: "tuned", False: "frozen"})
        table = with_factors(table).rename(columns={"dataset": "task"})
        return table.sort_values([*FITS, "encoder_m", "doublings", "run"], ignore_index=True)

    @cached_property
    def with_published(self) -> pd.DataFrame:
        return pd.concat([published.cells(), self.cells], ignore_index=True)

    def effect(
        self,
        name: str,
        metric: str = "mauve",
        *,
        grid: str = "answers",
        task: str = "sst",
        decoder: str = "tuned",
    ) -> Interval:
        """One row of `effects`. The thesis has only a frozen decoder."""
        fit = [grid, task, "frozen" if grid == published.GRID else decoder]
        cells = self.with_published
        found = effects(cells[(cells[FITS] == fit).all(axis=1)], metric).set_index("effect")
        return Interval(*found.loc[name][list(Interval._fields)])

    def effects(self, name: str, *metrics: str) -> pd.DataFrame:
        """In every fit. The judge is left out on E2E, where it fails even real training text."""
        table = effects(self.with_published, *metrics)
        is_blind = (table["task"] == "e2e") & (table["metric"] == "judge_mauve")
        return table[(table["effect"] == name) & ~is_blind]

    def timed_cells(self, timing: dict[str, Any]) -> pd.DataFrame:
        """The cells of one of the `inference` records, each with its mean `seconds`."""
        seconds = pd.Series({k: pd.Series(v["seconds"]).mean() for k, v in timing["cells"].items()})
        cells = self.cells.drop_duplicates("run")
        return cells.join(seconds.rename("seconds"), on="run", how="inner")

    def rescored(self, name: str) -> pd.DataFrame:
        self._paths(f"runs/*/{name}.csv")
        return load_results(self.folder, name)

    def record(self, name: str) -> dict[str, Any]:
        """A JSON record, such as `speed` or `runs/laptop-sst/result`."""
        if not (path := self.folder / f"{name}.json").is_file():
            raise NoRecordError(f"The results folder has no {name}.json.")
        return storage.read_record(path)

    def records(self, subfolder: str) -> dict[str, dict[str, Any]]:
        return {p.stem: storage.read_record(p) for p in self._paths(f"{subfolder}/*.json")}

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self._paths(f"{name}.csv")[0])

    def recovery(self, name: str) -> Results:
        return Results.read(self._paths(f"recovery/{name}.json")[0].parent, name)

    def recovered(self, name: str) -> pd.DataFrame:
        """A recovery study's scores for each sentence, with their cell's settings."""
        results = self.recovery(name)
        cells = pd.DataFrame([c["settings"] | c["language_model"] for c in results.cells])
        sizes = cells["dimension"] / cells["state_size"]
        is_least = cells["dimension"] == cells["dimension"].min()
        cells["size"] = np.select([is_least, sizes == 1, sizes > 1], ["least", "d*", "larger"], "")
        is_adam = cells["optimiser"] == "adam"
        cells["search"] = cells["optimiser"].mask(
            is_adam, "adam " + cells["learning_rate"].map(str)
        )
        cells["in_domain"] = [c["dataset"] in c["train_on"] for c in cells.to_dict("records")]
        return results.scores.join(cells.drop(columns="tokens"), on="cell")

    def samples(self, run: str) -> pd.DataFrame:
        return read_samples(str(self.folder / "runs" / run))

    def history(self, run: str) -> pd.DataFrame:
        return read_history(str(self.folder / "runs" / run))

    def first(self, run: str, n: int, variant: str = MODEL, label: str | None = None) -> list[str]:
        """A run's first sentences: never picked."""
        rows = self.samples(run)
        has_label = rows["label"].isna() if label is None else rows["label"] == label
        return rows["text"][(rows["variant"] == variant) & has_label].head(n).tolist()

    def _paths(self, pattern: str) -> list[Path]:
        if not (paths := sorted(self.folder.glob(pattern))):
            raise NoRecordError(f"The results folder has no {pattern}.")
        return paths


def _require_one_protocol(results: pd.DataFrame) -> None:
    mauve = results[results["metric"] == "mauve"]
    sizes = mauve.groupby(["grid", "run"])[["oracle", "n"]].max()
    mixed = sizes.groupby("grid")[["oracle", "n"]].nunique().max(axis=1) > 1
    if mixed.any():
        raise NoRecordError(
            f"The cells of {mixed.idxmax()} differ in their oracle or sample size, so their scores "
            "can't be compared. Give each kind a grid file of its own."
        )


def wide(results: pd.DataFrame, split: str = "test") -> pd.DataFrame:
    """By run and variant: each metric at its largest n, as the mean over sampling seeds."""
    rows = results[results["reference"].fillna(split) == split]
    is_matrix = rows["metric"] == "class_mauve"
    names = rows["metric"].mask(is_matrix, rows["label"] + "/" + rows["reference_label"])
    rows = rows.assign(metric=names)[is_matrix | rows["label"].isna()]
    rows = rows[rows["n"] == rows.groupby(["run", "metric"])["n"].transform("max")]
    return rows.pivot_table("value", ["run", "variant"], "metric").rename_axis(columns=None)
