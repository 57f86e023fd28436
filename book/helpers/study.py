"""Read a results folder into the tables and records that the book's chapters use."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from book.helpers import published
from book.helpers.factorial import FITS, Interval, effects, with_factors
from ldlm_core import InputError, load_results
from ldlm_core.evaluation.scores import FROZEN_DECODER, MODEL, PURE_NOISE
from ldlm_core.models.files import read_record
from ldlm_core.study.experiment.corpora import CORPUS_SETTINGS
from ldlm_core.study.experiment.results import read_history, read_samples
from notebooks.helpers.recovery.sweep import Results

OWN_RESULTS = Path(__file__).parents[1] / "results"
TRAJECTORIES = "trajectories.jsonl"
CONTROL = "control-"  # a cell whose name starts so stays out of the factorial model
_FACTORS = ["dataset", "encoder", "dim", "layers", "lora", "training_seed"]


class NoRecordError(InputError):
    """The results folder lacks a record that a chapter's cell needs."""


class Study:
    """The records in a results folder: `folder`, else LDLM_RESULTS_DIR, else the project's own."""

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
        """Load every score of every run."""
        self._paths("runs/*/result.json")
        return load_results(self.folder)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Return a row for each run and variant, and a column for each metric."""
        return wide(self.results)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Return each run's settings and provenance, and the `grid` that it belongs to."""
        runs = self.results.drop_duplicates("run").set_index("run")
        grid = runs.index.map(self.planned) if self.planned else "runs"
        return runs.assign(
            grid=pd.Series(grid, runs.index, "string").str.removeprefix("grid-"),
            encoder_m=runs["encoder_decoder_parameters"] / 1e6,
            denoiser_m=runs["denoiser_parameters"] / 1e6,
        )

    @cached_property
    def planned(self) -> dict[str, str]:
        """Map the name of each planned cell, finished or not, to that of its grid file."""
        grids = sorted(self.folder.glob("grids/*.json"))
        return {cell: path.stem for path in grids for cell in read_record(path)["cells"]}

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Return a row for each trained model and decoder, and a column for each metric.

        Controls and flow models are left out, and so are models that diverged or collapsed. A
        `…_floor` is the score of what the same decoder writes from pure noise.
        """
        runs = self.runs.dropna(subset="grid").query("model != 'flow'")
        runs = runs[~runs.index.str.startswith(CONTROL) & runs["failure"].isna()]
        if runs.empty:
            raise NoRecordError("The results folder has no finished cell of a grid.")
        _require_one_protocol(self.results.join(runs["grid"], on="run"))
        table = self.scores.reset_index().join(
            runs[["grid", *_FACTORS, "encoder_m", "denoiser_m"]], on="run", how="inner"
        )
        table = table[table["variant"].isin([MODEL, FROZEN_DECODER])]
        floors = self.scores[self.scores.index.isin([PURE_NOISE], "variant")].droplevel("variant")
        for metric in ("mauve", "judge_mauve"):
            floor = table["run"].map(floors.get(metric, {}))
            table[f"{metric}_floor"] = floor.where(table["variant"] == MODEL)
        is_tuned = (table.pop("variant") == MODEL) & table["run"].map(runs["tune_decoder"])
        table["decoder"] = is_tuned.map({True: "tuned", False: "frozen"})
        table = with_factors(table).rename(columns={"dataset": "task"})
        return table.sort_values([*FITS, "encoder_m", "doublings", "run"], ignore_index=True)

    @cached_property
    def with_published(self) -> pd.DataFrame:
        """Return the thesis's cells followed by ours."""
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
        """Estimate one effect in one fit. The thesis has only a frozen decoder."""
        fit = [grid, task, "frozen" if grid == published.GRID else decoder]
        cells = self.with_published
        found = effects(cells[(cells[FITS] == fit).all(axis=1)], metric).set_index("effect")
        return Interval(*found.loc[name][list(Interval._fields)])

    def effects(self, *metrics: str) -> pd.DataFrame:
        """Estimate each effect in every fit, except by the judge on E2E, where real text fails."""
        table = effects(self.with_published, *metrics)
        return table[(table["task"] != "e2e") | (table["metric"] != "judge_mauve")]

    def timed_cells(self, timing: dict[str, Any]) -> pd.DataFrame:
        """Return the cells that an `inference` record timed, each with its mean `seconds`."""
        cells = pd.DataFrame.from_dict(timing["cells"], orient="index")
        cells["seconds"] = cells["seconds"].map(np.mean)
        if "encoder_m" in cells:
            return cells
        # A record from an earlier release leaves each cell's sizes to its run's record.
        return self.cells.drop_duplicates("run").join(cells["seconds"], on="run", how="inner")

    def rescored(self, name: str) -> pd.DataFrame:
        """Load the scores of the rescoring `name`, from the runs that have it."""
        return pd.concat(load_results(p.parent, name) for p in self._paths(f"runs/*/{name}.csv"))

    def reading(self, name: str) -> "pd.Series[str]":
        """Count a blind reading's accepted texts, as "5 of 20", by their run and variant."""
        verdicts = self.table(f"readings/{name}").groupby(["run", "variant"])["accepted"]
        return verdicts.sum().astype(str) + " of " + verdicts.size().astype(str)

    def record(self, name: str) -> dict[str, Any]:
        """Read a JSON record, such as `speed` or `runs/laptop-sst/result`."""
        if not (path := self.folder / f"{name}.json").is_file():
            raise NoRecordError(f"The results folder has no {name}.json.")
        return read_record(path)

    def records(self, subfolder: str) -> dict[str, dict[str, Any]]:
        """Read every JSON record in a subfolder, by its name."""
        return {p.stem: read_record(p) for p in self._paths(f"{subfolder}/*.json")}

    def task(self, name: str) -> pd.DataFrame:
        """Read one part of a task, such as `words-yelp-transfer`, with a row for each seed."""
        return pd.DataFrame(map(read_record, self._paths(f"tasks/{name}-seed_*.json")))

    def task_means(self, names: Mapping[str, str], metrics: Sequence[str]) -> pd.DataFrame:
        """Average parts of tasks over training seeds. `names` maps each row's title to a part."""
        rows = {}
        for title, name in names.items():
            seeds = self.task(name)
            rows[title] = {"seeds": len(seeds), **seeds.filter(list(metrics)).mean()}
        return pd.DataFrame.from_dict(rows, orient="index")

    def table(self, name: str) -> pd.DataFrame:
        """Read a CSV record, such as `calibration/sst`."""
        return pd.read_csv(self._paths(f"{name}.csv")[0])

    def recovery(self, name: str) -> Results:
        """Read the results of a sentence recovery study."""
        return Results.read(self._paths(f"recovery/{name}.json")[0].parent, name)

    def recovered(self, name: str) -> pd.DataFrame:
        """Return a recovery study's scores for each sentence, beside their cell's settings."""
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
        """Read a run's generated sentences."""
        return read_samples(self._run_folder(run))

    def history(self, run: str) -> pd.DataFrame:
        """Read a run's training log."""
        return read_history(self._run_folder(run))

    def first(self, run: str, n: int, variant: str = MODEL, label: str | None = None) -> list[str]:
        """Return a run's first n sentences, so that none is cherry-picked."""
        rows = self.samples(run)
        has_label = rows["label"].isna() if label is None else rows["label"] == label
        return rows["text"][(rows["variant"] == variant) & has_label].head(n).tolist()

    def _run_folder(self, run: str) -> str:
        if not (folder := self.folder / "runs" / run).is_dir():
            raise NoRecordError(f"The results folder has no run named {run}.")
        return str(folder)

    def _paths(self, pattern: str) -> list[Path]:
        if not (paths := sorted(self.folder.glob(pattern))):
            raise NoRecordError(f"The results folder has no {pattern}.")
        return paths


def _require_one_protocol(results: pd.DataFrame) -> None:
    """Refuse a grid in which one name, or one metric, means different things in different cells."""
    mauve = results[results["metric"] == "mauve"]
    sizes = mauve.groupby(["grid", "run"])["n"].max()
    by_metric = results.groupby(["grid", "metric"])
    kinds: dict[str, list[Any]] = {
        "oracle or sample size": [
            sizes.groupby("grid"),
            by_metric["oracle"],
            by_metric["oracle_revision"],
        ],
        "scoring version": [by_metric["scoring_version"]],
        "encoder's revision": [results.groupby(["grid", "encoder"])["encoder_revision"]],
        "corpus's text": [results.groupby(["grid", *CORPUS_SETTINGS])["data_fingerprint"]],
    }
    for kind, groupings in kinds.items():
        for counts in (groups.nunique() for groups in groupings):
            if len(mixed := counts.index.get_level_values("grid")[counts > 1]):
                raise NoRecordError(
                    f"The cells of {mixed[0]} differ in their {kind}, so their scores can't be "
                    "compared. Run the grid again, or give each kind a grid file of its own."
                )


def wide(results: pd.DataFrame, split: str = "test") -> pd.DataFrame:
    """Pivot to a row per run and variant, with each metric's mean over seeds at its largest n."""
    rows = results[results["reference"].fillna(split) == split]
    is_matrix = rows["metric"] == "class_mauve"
    names = rows["metric"].mask(is_matrix, rows["label"] + "/" + rows["reference_label"])
    rows = rows.assign(metric=names)[is_matrix | rows["label"].isna()]
    rows = rows[rows["n"] == rows.groupby(["run", "metric"])["n"].transform("max")]
    return rows.pivot_table("value", ["run", "variant"], "metric").rename_axis(columns=None)
