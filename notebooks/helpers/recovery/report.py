"""This module tabulates and plots recovery's records, with 95% intervals over sentences."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from statsmodels.stats.proportion import proportion_confint

from ldlm_core.evaluation.scores import heading
from ldlm_core.study.figures import BLUE, GREEN, GREY, ORANGE, new_figure
from notebooks.helpers.recovery.sweep import Results

THRESHOLD = 0.8  # the paper's τ
RESAMPLES = 2000
UNUSED = "–"  # a varied setting that has no effect on some cell
_SEEDS = {"seed", "projection_seed", "train_seed"}
_STYLES = ((BLUE, "o-"), (ORANGE, "s--"), (GREEN, "^-."), (GREY, "D:"))
_FRACTION_LIMITS = (-0.03, 1.03)
# The settings that are drawn as curves: the summary's column, and the axis's title.
_AXES = {
    "dimension": ("dimension", "Dimension of z (thin lines: d*)"),
    "tokens": ("mean_tokens", "Mean tokens in a sentence"),
    "layer": ("layer", "Block that z is added before"),
}


def summary(results: Results) -> pd.DataFrame:
    """Return a row for each cell, with the varied settings and the mean scores."""
    rows = []
    for number, cell in enumerate(results.cells):
        own = results.scores[results.scores["cell"] == number]
        means = own[["exact_match", "prefix_match", "bleu", "evaluations", "words"]].mean()
        low, high = mean_interval(own["exact_match"])
        rows.append(
            {
                **{name: _label(name, cell["settings"].get(name)) for name in results.varied},
                **means,
                "low": low,
                "high": high,
                "n": len(own),
                "whole": int((own["exact_match"] == 1).sum()),
                "mean_tokens": own["tokens"].mean(),
                "state_size": cell["language_model"]["state_size"],
            }
        )
    return pd.DataFrame(rows)


def study_table(results: Results) -> pd.DataFrame:
    """Format each cell's scores, with their intervals."""
    cells = summary(results)
    table = {
        **{name: cells[name].astype(str) for name in results.varied},
        "Mean tokens (words)": _each("{mean_tokens:.0f} ({words:.0f})", cells),
        "Exact match ↑": _each("{exact_match:.2f} ({low:.2f} to {high:.2f})", cells),
        "Prefix match ↑": _each("{prefix_match:.2f}", cells),
        "BLEU ↑": _each("{bleu:.1f}", cells),
        "Whole sentences ↑": list(map(_count, cells["whole"], cells["n"])),
        "Mean evaluations": _each("{evaluations:.0f}", cells),
    }
    return pd.DataFrame(table).set_index(results.varied or "Mean tokens (words)")


def effective_dimension_table(results: Results) -> pd.DataFrame:
    """Tabulate the effective dimension, if the study varies the dimension."""
    if "dimension" not in results.varied:
        return pd.DataFrame()
    rows = []
    for labels, own in curves(results, "dimension"):
        mean, high, low = (
            effective_dimension(dict(zip(own["dimension"], own[column], strict=True)), THRESHOLD)
            or f"over {own['dimension'].max()}"
            for column in ("exact_match", "high", "low")
        )
        found = {
            f"Least dimension with exact match > {THRESHOLD}": str(mean),
            "At the intervals' ends": f"{high} to {low}",
        }
        rows.append({**labels, "d*": own["state_size"].iloc[0], **found})
    return pd.DataFrame(rows).set_index([*labels, "d*"])


def randomness_table(*studies: Results) -> pd.DataFrame:
    """Tabulate the scores' standard deviation over repeats, for studies that vary only a seed."""
    rows = {}
    for results in studies:
        if len(results.varied) == 1 and results.varied[0] in _SEEDS and len(results.cells) > 1:
            cells = summary(results)
            mean, sd = (
                cells[["exact_match", "prefix_match", "bleu"]].agg(f) for f in ("mean", "std")
            )
            by_sentence = results.scores.groupby("row")["exact_match"]
            rows[results.varied[0]] = {
                "Repeats": len(cells),
                "n": cells["n"].iloc[0],
                "Exact match": f"{mean['exact_match']:.3f} ± {sd['exact_match']:.3f}",
                "Prefix match": f"{mean['prefix_match']:.3f} ± {sd['prefix_match']:.3f}",
                "BLEU": f"{mean['bleu']:.1f} ± {sd['bleu']:.1f}",
                "One sentence's s.d. of exact match": f"{by_sentence.var().mean() ** 0.5:.3f}",
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Varied")


def language_model_table(*studies: Results) -> pd.DataFrame:
    """Describe the studies' LSTMs. Each perplexity is on its own corpora's validation text."""
    rows = [
        {
            "width": cell["settings"]["width"],
            "train_on": _label("train_on", cell["settings"]["train_on"]),
            "Training sentences": f"{facts['training_sentences']:,}",
            "Training tokens": f"{facts['training_tokens']:,}",
            "Parameters": f"{facts['parameters']:,}",
            "Best step": facts["best_step"],
            "Validation perplexity": f"{facts['validation_perplexity']:.1f}",
        }
        for results in studies
        for cell in results.cells
        if "parameters" in (facts := cell["language_model"])
    ]
    return pd.DataFrame(rows).drop_duplicates().set_index("width") if rows else pd.DataFrame()


def interpolation_table(record: Mapping[str, Any]) -> pd.DataFrame:
    """Tabulate the decoded text's scores at each interpolation weight."""
    rows = {
        f"{point['mix']:g}": {
            "Ends by itself ↑": _count(point["ended"], record["n"]),
            "Copies an end": _count(point["copies"], record["n"]),
            "BLEU to the nearer end": _number(point["bleu"], 1),
            heading("perplexity_median"): _number(point["perplexity_median"], 1),
            heading("diversity"): _number(point["diversity"], 2),
        }
        for point in record["points"]
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Mix")


def examples_table(record: Mapping[str, Any]) -> pd.DataFrame:
    """List the sentences that were decoded between the user's own pairs."""
    table = pd.DataFrame(record["examples"], columns=["pair", "mix", "text"])
    return table.rename(columns=str.capitalize).set_index(["Pair", "Mix"])


def sentiment_table(record: Mapping[str, Any]) -> pd.DataFrame:
    """Tabulate how often a step along each direction flips the label."""
    rows = [
        {
            "Direction": point["direction"],
            "Strength": f"{point['strength']:g}",
            "Judged to have the other label ↑": _count(point["flipped"], record["n"]),
            "BLEU to the original": _number(point["bleu"], 1),
            "Held-out AUC": _number(record["auc"].get(point["direction"]), 2),
        }
        for point in record["points"]
    ]
    return pd.DataFrame(rows).set_index(["Direction", "Strength"])


def noise_table(record: Mapping[str, Any]) -> pd.DataFrame:
    """Tabulate how many sentences survive each level of noise."""
    rows: dict[str, dict[str, str]] = {}
    for point in record["points"]:
        rows.setdefault(f"{point['level']:g}", {}).update(
            {
                f"{point['code']}: whole": _count(point["whole"], record["n"]),
                f"{point['code']}: BLEU": _number(point["bleu"], 1),
            }
        )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Noise")


def effective_dimension(recoverability: Mapping[int, float], threshold: float) -> int | None:
    """Return the smallest dimension whose recoverability exceeds the threshold, if any does."""
    return min((size for size, value in recoverability.items() if value > threshold), default=None)


def curves(results: Results, along: str) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Group the summary's rows by every varied setting except `along`."""
    cells, others = summary(results), [name for name in results.varied if name != along]
    groups = cells.groupby(others, sort=False) if others else [((), cells)]
    return [(dict(zip(others, values, strict=True)), own) for values, own in groups]


def mean_interval(values: pd.Series) -> tuple[float, float]:
    """Return a 95% percentile bootstrap interval for the mean."""
    resamples = np.random.default_rng(0).choice(values.to_numpy(), (RESAMPLES, len(values)))
    low, high = np.quantile(resamples.mean(1), [0.025, 0.975])
    return low, high


def proportion_interval(count: int, n: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion."""
    return proportion_confint(count, n, method="wilson")


def _count(count: int, n: int) -> str:
    low, high = proportion_interval(count, n)
    return f"{count}/{n} ({low:.2f} to {high:.2f})"


def _number(value: float | None, places: int) -> str:
    return "–" if value is None else f"{value:,.{places}f}"


def _each(template: str, cells: pd.DataFrame) -> list[str]:
    return [template.format_map(cell) for cell in cells.to_dict("records")]


def _label(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return (" to " if name == "tokens" else " + ").join(map(str, value))
    return UNUSED if value is None else value


def recoverability_figure(results: Results) -> Figure:
    """Plot exact match against the study's last varied setting, or else for each cell."""
    figure, (panel,) = new_figure()
    if results.varied and results.varied[-1] in _AXES:
        _curves(panel, results, results.varied[-1])
        _legend(figure, panel)
    else:
        _cells(panel, results)
    n = sorted(set(summary(results)["n"]))
    count = f"{n[0]} to {n[-1]}" if len(n) > 1 else n[0]
    figure.suptitle(f"{results.name}, n = {count}", size="medium", parse_math=False)
    return figure


def sentiment_figure(record: Mapping[str, Any]) -> Figure:
    """Plot flipped labels and BLEU against the step along each direction."""
    points = pd.DataFrame(record["points"])
    unmoved = points[points["direction"] == "none"]
    moved = points.drop(unmoved.index).groupby("direction", sort=False)
    lines = {name: pd.concat([unmoved, own]) for name, own in moved}
    axes = (
        ("strength", "Step, in standard deviations"),
        ("flipped", "Judged to have the other label"),
    )
    return _fraction_and_bleu(lines, record["n"], *axes)


def noise_figure(record: Mapping[str, Any]) -> Figure:
    """Plot exact reconstructions and BLEU against the level of noise."""
    lines = dict(list(pd.DataFrame(record["points"]).groupby("code", sort=False)))
    axes = ("level", "Noise, in standard deviations"), ("whole", "Whole sentences")
    return _fraction_and_bleu(lines, record["n"], *axes)


def _curves(panel: Any, results: Results, along: str) -> None:
    column, title = _AXES[along]
    for (labels, own), (colour, marks) in zip(curves(results, along), cycle(_STYLES)):
        own = own.sort_values(column)
        panel.plot(own[column], own["exact_match"], marks, color=colour, label=_named(labels))
        panel.fill_between(own[column], own["low"], own["high"], color=colour, alpha=0.2, lw=0)
        if along == "dimension":
            panel.axvline(own["state_size"].iloc[0], color=colour, linewidth=0.7)
    if along != "tokens":
        ticks = sorted(set(summary(results)[column]))
        panel.set_xscale("log" if along == "dimension" else "linear")
        panel.set_xticks(ticks, labels=ticks, rotation=45 if len(ticks) > 7 else 0)
        panel.minorticks_off()
    panel.set(xlabel=title, ylabel="Exact match", ylim=_FRACTION_LIMITS)


def _cells(panel: Any, results: Results) -> None:
    cells = summary(results)
    panel.hlines(cells.index, cells["low"], cells["high"], color=BLUE)
    panel.plot(cells["exact_match"], cells.index, "o", color=BLUE)
    labels = [_named({name: cells[name][row] for name in results.varied}) for row in cells.index]
    panel.set_yticks(cells.index, labels=labels, size="small", parse_math=False)
    panel.set(xlabel="Exact match", xlim=_FRACTION_LIMITS, ylim=(len(cells) - 0.5, -0.5))


def _fraction_and_bleu(
    lines: Mapping[Any, pd.DataFrame], n: int, x: tuple[str, str], count: tuple[str, str]
) -> Figure:
    """Plot count / n and BLEU against x. `x` and `count` each name a column and its axis."""
    figure, (fraction, bleu) = new_figure(panels=2)
    for (name, own), (colour, marks) in zip(lines.items(), cycle(_STYLES)):
        own = own.sort_values(x[0])
        fraction.plot(own[x[0]], own[count[0]] / n, marks, color=colour, label=name)
        band = zip(*(proportion_interval(k, n) for k in own[count[0]]), strict=True)
        fraction.fill_between(own[x[0]], *band, color=colour, alpha=0.2, lw=0)
        bleu.plot(own[x[0]], own["bleu"], marks, color=colour)
    fraction.set(xlabel=x[1], ylabel=count[1], ylim=_FRACTION_LIMITS)
    bleu.set(xlabel=x[1], ylabel="BLEU to the original", ylim=(-3, 103))
    _legend(figure, fraction)
    figure.suptitle(f"n = {n}", size="medium")
    return figure


def _legend(figure: Figure, panel: Any) -> None:
    handles, labels = panel.get_legend_handles_labels()
    if len(handles) > 1:
        legend = figure.legend(handles, labels, loc="outside right center", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)


def _named(labels: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in labels.items() if value != UNUSED)
