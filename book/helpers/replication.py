"""Set our models of the thesis's design beside the thesis's own, in the form of its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from book.helpers import published
from book.helpers.names import grid_name, name
from book.helpers.study import NoRecordError, Study
from ldlm_core.evaluation.scores import FROZEN_DECODER, MODEL, PURE_NOISE, REFERENCE
from ldlm_core.evaluation.subsets import THESIS_N

THESIS, FULL_SIZE, SMALL = (
    "Thesis",
    "Ours, full size",
    "Ours, small",
)  # the values of the column `by`
CELL = ["task", "encoder", "dim", "layers", "lora"]
FLUENCY = ["mauve", "diversity", "memorisation", "perplexity"]
HIGHER_IS_BETTER = {"diversity": True, "mauve": True, "memorisation": False, "perplexity": False}
_DESIGN = {"model": "auto", "latent": "tokens", "denoiser": "thesis", "schedule": "linear"}
_DESIGN |= {"loss": "l1", "optimiser": "adamw"}
_PROTOCOL = ["run_oracle", "sampling_steps", "decoding"]
_SCALE = ["encoder_m", "denoiser_m", "steps", "batch_size", "run_oracle"]
_ENCODER_ORDER = ["bart_small", "bart_base", "t5_small", "t5_base"]


def of_the_design(runs: pd.DataFrame) -> pd.DataFrame:
    """Keep the runs with the thesis's model, objective and optimiser, unless they failed."""
    follows = (runs[list(_DESIGN)] == pd.Series(_DESIGN)).all(axis=1) & runs["failure"].isna()
    return runs[follows].rename(columns={"dataset": "task"})


def choose_runs(study: Study) -> pd.DataFrame:
    """Choose any full-size runs and then, unless those are all 30, the largest other grid.

    The column `by` names each group. Within one, all runs are sampled and scored alike.
    """
    runs, thesis = of_the_design(study.runs), published.cells()
    least = thesis[["dim", "layers", "steps", "batch_size"]].min()
    is_full = (runs[least.index] >= least).all(axis=1)
    groups, rest = {FULL_SIZE: runs[is_full]}, runs[~is_full].dropna(subset="grid")
    if len(rest) and len(thesis.merge(runs[is_full][CELL].drop_duplicates())) < len(thesis):
        work = (rest.denoiser_m * rest.steps * rest.batch_size).groupby(rest["grid"]).mean()
        groups[SMALL] = rest[rest["grid"] == work.idxmax()]
    alike = [
        max((own for _, own in group.groupby(_PROTOCOL)), key=len).assign(by=title)
        for title, group in groups.items()
        if len(group)
    ]
    if not alike:
        raise NoRecordError("The results folder has no finished cell of the thesis's design.")
    return pd.concat(alike)


def draws(results: pd.DataFrame, runs: pd.DataFrame, variant: str = MODEL) -> pd.DataFrame:
    """Return a row for each run and sampling seed at the thesis's n, and a column for each metric.

    A model's text is that of its frozen decoder, as in the thesis.
    """
    rows = results[results["run"].isin(runs.index) & (results["n"] == THESIS_N)]
    is_tuned = rows["run"].map(runs["tune_decoder"]).astype(bool)
    if variant == MODEL:
        rows = rows[rows["variant"] == is_tuned.map({True: FROZEN_DECODER, False: MODEL})]
    else:  # a tuned decoder's floor is not the frozen one's
        rows = rows[(rows["variant"] == variant) & ~(is_tuned & (variant == PURE_NOISE))]
    is_matrix, split = rows["metric"] == "class_mauve", rows["reference"].fillna("test")
    names = rows["metric"].mask(is_matrix, rows["label"] + "/" + rows["reference_label"])
    rows = rows.assign(metric=names.where(split == "test", names + "_" + split))
    table = rows[is_matrix | rows["label"].isna()].pivot_table("value", ["run", "seed"], "metric")
    columns = [*FLUENCY, "mauve_validation", *published.MATRIX]
    table = table.reindex(columns=columns).rename_axis(columns=None).reset_index()
    return table.join(runs[["by", *CELL, *_SCALE, "training_seed"]], on="run")


def summarised(rows: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Give each metric's mean, and its s.d. over sampling seeds, as the thesis does.

    Where a cell has several training seeds, both are averaged over them.
    """
    metrics = [*FLUENCY, "mauve_validation", *published.MATRIX]
    by_run = rows.groupby([*keys, "run"], sort=False)[metrics]
    both = by_run.mean().join(by_run.std().add_suffix("_sd"))
    return both.groupby(list(keys), sort=False).mean().reset_index()


class Replication:
    """A replication holds the thesis's cells and ours in one table, and real text's in another."""

    def __init__(
        self, study: Study, runs: pd.DataFrame | None = None, results: pd.DataFrame | None = None
    ) -> None:
        self.runs = choose_runs(study) if runs is None else runs
        results = study.results if results is None else results
        self.draws = draws(results, self.runs)
        if self.draws["mauve"].isna().all():
            raise NoRecordError(f"The results folder has no MAUVE at n = {THESIS_N}.")
        keys = ["by", *CELL]
        ours = summarised(self.draws, [*keys, *_SCALE])
        floors = draws(results, self.runs, PURE_NOISE).groupby(keys)["mauve"].mean()
        larger = results.query("metric == 'mauve' and reference == 'test' and n == 1000")
        larger = larger[(larger["variant"] == MODEL) & ~larger["tune_decoder"]]
        larger = larger.join(self.runs[["by", "task"]], on="run", how="inner")
        ours["class_alignment"] = published.class_alignment(ours)
        ours = ours.join(floors.rename("floor"), on=keys)
        ours = ours.join(larger.groupby(keys)["value"].mean().rename("mauve_1000"), on=keys)
        self.cells = _in_order(pd.concat([published.cells().assign(by=THESIS), ours]))
        real = summarised(draws(results, self.runs, REFERENCE), ["by", "task"])
        self.real = pd.concat([published.real_text().reset_index().assign(by=THESIS), real])

    def main_size(self) -> pd.DataFrame:
        """Keep each group's cells of one size: (512, 10), or else the size with the most cells."""
        kept = []
        for _, cells in self.cells.groupby("by", sort=False):
            sizes = cells.groupby(["dim", "layers"])
            usual = sizes.size().idxmax() if (512, 10) not in sizes.groups else (512, 10)
            kept.append(sizes.get_group(usual))
        return _in_order(pd.concat(kept))

    def baselines(self) -> pd.DataFrame:
        """Keep the cells of the thesis's baseline: BART-base at the main size, without LoRA."""
        return self.main_size().query("encoder == 'bart_base' and lora == 0")

    def table(
        self, cells: pd.DataFrame, metrics: Sequence[str], with_real: bool = False
    ) -> pd.DataFrame:
        """Lay cells out as "mean ± s.d.", under any real text's row. An empty column is dropped."""
        rows = cells.assign(model=[_model_name(own) for own in cells.to_dict("records")])
        if with_real:
            real = self.real.merge(cells[["by", "task"]].drop_duplicates()).assign(model=REFERENCE)
            rows = _in_order(pd.concat([real, rows]))
        shown = [k for k in metrics if rows[k].notna().any()]
        texts: dict[str, Any] = {
            k: [_with_sd(own, k) for own in rows.to_dict("records")] for k in shown
        }
        return rows.assign(**texts).set_index(["task", "by", "model"])[shown]

    def scale(self, cells: pd.DataFrame) -> str:
        """Say how large each group's models are, how long they trained, and what scored them."""
        sentences = []
        for title, own in cells.groupby("by", sort=False):
            sizes, steps, batch = (_span(own[k]) for k in ("denoiser_m", "steps", "batch_size"))
            sentences.append(
                f"{title}: {sizes} million denoiser parameters, {steps} steps of {batch}, scored "
                f"by {name(own['run_oracle'].iloc[0])}."
            )
        return " ".join(sentences)

    def lora_wins(self) -> pd.DataFrame:
        """Count LoRA's wins against its partners: for each sampling seed, and for each pair."""
        pair, rows = ["by", *CELL[:-1]], {}
        by_seed = self.draws.set_index([*pair, "training_seed", "seed", "lora"])
        rows[THESIS, "sampling seeds"] = {"comparisons": 75} | {
            metric: f"{rate:.0%}" for metric, rate in published.LORA_WIN_RATES.items()
        }
        units = {
            "sampling seeds": by_seed,
            "pairs of models": self.cells.set_index([*pair, "lora"]),
        }
        for unit, table in units.items():
            scores = table[FLUENCY].groupby(table.index.names).mean()
            sides = [scores[scores.index.get_level_values("lora") == k] for k in (False, True)]
            gains = (sides[1].droplevel("lora") - sides[0].droplevel("lora")).dropna()
            for title, own in gains.groupby("by"):
                rows[str(title), unit] = {"comparisons": len(own)} | {
                    metric: f"{(own[metric] > 0 if higher else own[metric] < 0).mean():.0%}"
                    for metric, higher in HIGHER_IS_BETTER.items()
                }
        table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["by", "over"]))
        return table.loc[[own for own in self.cells["by"].unique() if own in table.index]]

    def settings(self) -> pd.DataFrame:
        """Set each group's training settings beside those of the thesis's Table A.1."""
        table = pd.DataFrame({THESIS: pd.Series(published.SETTINGS, dtype=object).map(_setting)})
        for title, runs in self.runs.groupby("by", sort=False):
            values = (dict.fromkeys(map(_setting, runs[own])) for own in table.index)
            table[title] = [", ".join(own) for own in values]
        return table.rename_axis("setting")

    def sources(self) -> str:
        """Name the grids that our rows come from."""
        grids = self.runs.groupby("by", sort=False)["grid"].agg(lambda own: own.dropna().unique())
        return " ".join(
            f'The rows marked "{title}" are from '
            f"{' and '.join(map(grid_name, own)) or 'runs outside any grid'}."
            for title, own in grids.items()
        )


def headline(study: Study) -> Replication:
    """Set the thesis's baseline beside ours under GPT-2 Large: at full size, or else rescored."""
    baseline = "encoder == 'bart_base' and not lora"
    full = choose_runs(study).query(
        f"{baseline} and by == @FULL_SIZE and dim == 512 and layers == 10"
    )
    if len(full := full[full["run_oracle"] == "gpt2-large"]):
        return Replication(study, full)
    results = study.rescored("gpt2-large")
    runs = of_the_design(study.runs).query(f"{baseline} and not tune_decoder")
    runs = runs[runs.index.isin(results["run"])].assign(by=SMALL, run_oracle="gpt2-large")
    return Replication(study, runs, results)


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort as the thesis does, with its rows before ours, and real text before any model."""
    ranks = {
        "task": ["sst", "e2e"],
        "by": [THESIS, FULL_SIZE, SMALL],
        "encoder": _ENCODER_ORDER,
    }

    def key(column: "pd.Series[Any]") -> "pd.Series[Any]":
        if known := ranks.get(str(column.name)):
            return column.map(lambda own: known.index(own) if own in known else 9, "ignore")
        return column

    order = ["task", "by", *CELL[1:]]
    rows = rows.assign(lora=rows["lora"].astype(float))
    return rows.sort_values(order, key=key, na_position="first", ignore_index=True)


def _model_name(cell: Mapping[object, object]) -> str:
    size = f"({cell['dim']:.0f}, {cell['layers']:.0f})"
    return f"{name(cell['encoder'])} {size}" + " + LoRA" * bool(cell["lora"])


def _with_sd(row: Mapping[object, float], metric: str) -> str | None:
    mean, sd = row[metric], row.get(f"{metric}_sd")
    if pd.isna(mean):
        return None
    decimals = {"perplexity": 1, "seconds": 1, "class_alignment": 2}.get(metric, 3)
    return f"{mean:,.{decimals}f}" + (f" ± {sd:,.{decimals}f}" if pd.notna(sd) else "")


def _span(values: "pd.Series[float]") -> str:
    return " to ".join(dict.fromkeys(f"{own:,.0f}" for own in (values.min(), values.max())))


def _setting(value: object) -> str:
    return f"{value:,g}" if isinstance(value, int | float) else str(value)
