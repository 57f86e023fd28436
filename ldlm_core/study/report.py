"""Build the tables and figures that compare runs, and save them as CSV, LaTeX and PDF."""

import csv
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ldlm_core.data.corpus import HELD_OUT
from ldlm_core.data.text import defused
from ldlm_core.errors import InputError, first_line
from ldlm_core.evaluation.scores import MODEL
from ldlm_core.models.files import atomic, file_digest, read_record, write_record, writing
from ldlm_core.models.progress import log
from ldlm_core.study import comparison, figures
from ldlm_core.study.config import listed
from ldlm_core.study.experiment.results import read_history, read_samples

_DEFAULT_METRICS = ("judge_mauve", "mauve", "perplexity_median", "perplexity")  # the best first
_DEFAULT_SPLITS = (HELD_OUT, "test")
_PROTOCOL = ["dataset", "metric", "reference", "n", "oracle", "scoring_version"]
_MANIFEST = ".report.json"  # the hash of each file that a report wrote
_LIGATURE = re.compile(r"(?<=[-<>,`'!?])(?=[-<>,`'])")  # TeX would set -- as a dash, and << as «
_LATIN, _CYRILLIC = "\n -~\xa0-\xff–—‘’“”„…€", "\u0400-\u045f№"  # what pdfLaTeX can set
_LINE_CHARACTERS = 66  # about what fits across a page
_WRAP_CHARACTERS = 25  # a LaTeX column with a longer cell is wrapped


def format_number(value: float | None, decimals: int = 3, signed: bool = False) -> str:
    """Format a number for a reader. One too small for `decimals` keeps two significant digits.

    So a non-zero value never reads as zero, or loses its sign. A missing one becomes a dash.
    """
    if value is None or pd.isna(value):
        return "–"
    precision = ".2g" if 0 < abs(value) < 10**-decimals else f".{decimals}f"
    return format(value, f"{'+' * signed}z,{precision}")


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Format a table's floating-point numbers for display."""
    return table.astype(object).map(lambda x: format_number(x) if isinstance(x, float) else x)


def as_csv(table: pd.DataFrame, is_start: bool = True) -> bytes:
    """Export a table, or its further rows, as CSV in which no text can run as a formula."""

    def defuse(cell: Any) -> Any:
        return defused(cell) if isinstance(cell, str) else cell

    safe = table.astype(object).map(defuse).rename(columns=defuse)
    text = safe.to_csv(
        index=False, header=is_start, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n"
    )
    # Without the BOM, Excel assumes Latin-1.
    return text.encode("utf-8-sig" if is_start else "utf-8", errors="replace")


def as_latex(*tables: pd.DataFrame) -> str:
    """Export each table as a LaTeX `tabular`, in which text is escaped and long text is wrapped.

    The first line is a comment that names the packages which their characters need.
    """
    body = "\n\\medskip\n".join(map(_tabular, tables))
    for letters, encodings in {_LATIN: "T1", _LATIN + _CYRILLIC: "T1,T2A"}.items():
        if re.fullmatch(f"[{letters}]*", body):
            return f"% Needs \\usepackage{{booktabs}} \\usepackage[{encodings}]{{fontenc}}\n{body}"
    return f"% Needs XeLaTeX, \\usepackage{{booktabs,fontspec}} and a font for its text\n{body}"


def _tabular(table: pd.DataFrame) -> str:
    widths = {k: max(len(str(x)) for x in [k, *cells]) for k, cells in as_text(table).items()}
    long = [column for column, width in widths.items() if width > _WRAP_CHARACTERS]
    used = sum(2 + width * (column not in long) for column, width in widths.items())
    fraction = max((1 - used / _LINE_CHARACTERS) / max(len(long), 1), 0.2)
    box = rf"\parbox[t]{{{fraction:.2f}\linewidth}}{{\raggedright%s\strut}}"
    style = table.style.hide(axis="index").format(_latex_cell, na_rep="--", escape="latex")
    style.format(lambda cell: box % _latex_cell(cell), long, na_rep="--", escape="latex")
    return style.format_index(_latex_cell, axis=1, escape="latex").to_latex(hrules=True)


def _latex_cell(cell: Any) -> str:
    if isinstance(cell, float):
        number = format_number(cell).replace(",", "{,}").replace("inf", r"\infty")
        return "$" + re.sub(r"e-0*(\d+)", r" \\times 10^{-\1}", number) + "$"
    # The braces keep a row's opening [ or * from being read as an option of the \\ before it.
    return "{" + _LIGATURE.sub("{}", " ".join(str(cell).split())) + "}"


@dataclass(frozen=True, eq=False)
class Group:
    """Runs whose scores can be compared, with their tables and figures.

    They share a corpus, a metric, a reference split, an oracle, an n and a scoring version.
    """

    rows: pd.DataFrame  # of the results table, for that metric alone
    protocol: dict[str, Any]  # what the runs share
    factor: str | None = None  # the one setting whose effect is wanted, or several between commas

    @property
    def title(self) -> str:
        """Say what the runs share."""
        shared = (f"{name} {value}" for name, value in self.protocol.items() if pd.notna(value))
        return f"Runs with {', '.join(shared)}"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Return the runs, and their models' mean and s.d., for each combination of settings."""
        cells = self._models.groupby(self.settings, sort=False)
        table = cells["value"].agg(mean="mean", sd="std", models="count")
        table = table.assign(failed=cells["failure"].count())
        table.insert(0, "runs", cells["run"].agg(", ".join))
        return table.reset_index()[[*table.columns, *self.settings]]

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Return the rows of `compare` for each setting that varies on its own in some cell."""
        found, metric, split = {}, self.protocol["metric"], self.protocol["reference"]
        for factors in [listed(self.factor)] if self.factor else comparison.varied(self.rows):
            try:
                table = comparison.compare(self.rows, factors, metric, split=split or "test")
            except InputError as error:
                log.warning("%s", error)
            else:
                found[", ".join(factors)] = table.drop(columns=_PROTOCOL, errors="ignore")
        return (
            pd.concat(found, names=["factor", "level"]).reset_index() if found else pd.DataFrame()
        )

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Return the first three sentences of each combination of settings."""
        first, rows = self._models.drop_duplicates("cell"), []
        for samples in map(read_samples, first["folder"]):
            texts = samples["text"][(samples["variant"] == MODEL) & samples["label"].isna()]
            rows.append({f"Sentence {i}": text for i, text in enumerate(texts.head(3), 1)})
        return first[self.settings].reset_index(drop=True).join(pd.DataFrame(rows))

    def effects_figure(self) -> Figure | None:
        """Plot the effects, if there are any."""
        return None if self.effects.empty else figures.forest(self.effects, self.protocol["metric"])

    def training_figure(self) -> Figure:
        """Plot the validation losses, and the metric against training time."""
        models = self._models.assign(history=self._models["folder"].map(read_history))
        return figures.loss_and_cost(models, self.protocol["metric"], ", ".join(self.settings))

    @cached_property
    def settings(self) -> list[str]:
        """List the settings that tell the rows of the tables apart."""
        return [name for names in comparison.varied(self.rows) for name in names] or ["dataset"]

    @cached_property
    def _models(self) -> pd.DataFrame:
        """Return a row for each trained model. A model that failed to train has no `value`."""
        settings = comparison.effective_settings(self.rows).sort_values(
            [*self.settings, comparison.SEED]
        )
        exact = {name: comparison.level_names(settings[[name]]) for name in self.settings}
        runs = self.rows.groupby("run_id")
        table = settings[[comparison.SEED]].assign(
            **exact,
            cell=comparison.level_names(settings[self.settings]),
            value=runs["value"].mean(),
            **runs[["run", "failure", "folder", "training_seconds"]].first(),
        )
        models = table.groupby(["cell", comparison.SEED], sort=False)
        table = models.first().assign(value=models["value"].mean()).reset_index()
        return table.assign(value=table["value"].where(table["failure"].isna()))


def comparable_groups(
    results: pd.DataFrame,
    metric: str | None = None,
    split: str | None = None,
    where: str | None = None,
    factor: str | None = None,
) -> list[Group]:
    """Divide a table from `load_results` into groups of runs that can be compared.

    `where` is a pandas query that selects runs. Without a `metric` or a `split`, each corpus takes
    the best one that all of its runs have. Without a `factor`, every setting that varies is one.
    """
    if factor:
        comparison.check_factors(factor)
    try:
        if where:
            results = results[pd.Series(results.eval(where), dtype="boolean")]
    except (SyntaxError, NameError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"where={where!r} is not a query of the results table ({first_line(error)}). Give one "
            "such as \"dataset == 'sst' and dim > 128\"."
        ) from None
    if results.empty:
        raise InputError(f"No run matches where={where!r}. Loosen it, or leave it out.")
    corpora = results["run_id"].map(comparison.effective_settings(results)["dataset"]).to_numpy()
    groups, problems = [], []
    for (corpus, _), rows in results.groupby([corpora, "scoring_version"]):
        try:
            groups += _groups_of_corpus(rows, str(corpus), metric, split)
        except InputError as error:
            problems.append(f"The runs on {corpus} are left out. {error}")
    if not groups:
        raise InputError(" ".join(problems))
    for problem in problems:
        log.warning("%s", problem)
    return [replace(group, factor=factor) for group in groups]


def _groups_of_corpus(
    results: pd.DataFrame, corpus: str, metric: str | None, split: str | None
) -> list[Group]:
    metric = metric or _first_shared(results.dropna(subset="value"), "metric", _DEFAULT_METRICS)
    if not split and results["hold_out"].all():
        split = _first_shared(results[results["metric"] == metric], "reference", _DEFAULT_SPLITS)
    groups, scores = [], comparison.select_scores(results, metric, split=split or "test")
    if lacking := sorted(set(results["run"]) - set(scores["run"])):
        log.warning("These runs have no %s, and are left out: %s.", metric, ", ".join(lacking))
    for _, rows in scores.groupby("oracle", dropna=False):
        # Runs that share no sample size are divided by their largest.
        shared = comparison.largest_shared(rows, "n", "run_id")
        sizes = shared or rows.groupby("run_id")["n"].transform("max")
        for _, own in rows[rows["n"] == sizes].groupby("n"):
            protocol = {
                str(k): None if pd.isna(v) else v for k, v in own.iloc[0][_PROTOCOL].items()
            }
            groups.append(Group(own, {**protocol, "dataset": corpus}))
    return groups


def _first_shared(rows: pd.DataFrame, column: str, choices: Sequence[str]) -> str:
    """Return the first choice that every run has in `column`, or else the last choice."""
    counts = rows.groupby(column)["run_id"].nunique()
    return next((k for k in choices if counts.get(k) == rows["run_id"].nunique()), choices[-1])


def save_report(groups: Sequence[Group], folder: str | PathLike[str]) -> None:
    """Save each group's tables and figures, in place of those of any earlier report in `folder`."""
    folder, files = Path(folder).expanduser(), dict[str, bytes]()
    for number, group in enumerate(groups, 1):
        suffix = f"-group{number}" if len(groups) > 1 else ""
        # Three sentences don't fit across a page, so each gets a LaTeX table of its own.
        sentences = group.samples.columns.drop(group.settings)
        parts = {"samples": [group.samples[[*group.settings, name]] for name in sentences]}
        tables = {"scores": group.scores, "effects": group.effects, "samples": group.samples}
        for name, table in tables.items():
            if not table.empty:
                latex = f"{as_latex(*parts.get(name, [table]))}% {' '.join(group.title.split())}\n"
                files[f"{name}{suffix}.tex"] = latex.encode()
                files[f"{name}{suffix}.csv"] = as_csv(table.assign(**group.protocol))
        plots = {"effects": group.effects_figure(), "training": group.training_figure()}
        files |= {f"{k}{suffix}.pdf": figures.as_pdf(plot) for k, plot in plots.items() if plot}
    earlier = read_record(folder / _MANIFEST)["files"] if (folder / _MANIFEST).exists() else {}
    there = [path for path in folder.glob("*") if path.name in {*files, *earlier}]
    ours = [
        path for path in there if path.is_file() and file_digest(path) == earlier.get(path.name)
    ]
    if others := [path.name for path in there if path not in ours and path.name in files]:
        raise InputError(
            f"A report in {folder} would overwrite {', '.join(others)}, which it didn't write, or "
            "which has been edited since. Name another folder, or move them."
        )
    for path in ours:
        with writing(path):
            path.unlink()
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    write_record(folder / _MANIFEST, {"files": digests})
    for name, content in files.items():
        with atomic(folder / name) as draft:
            draft.write_bytes(content)
