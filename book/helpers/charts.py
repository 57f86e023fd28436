"""Draw the book's line charts and forest plots from tidy tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from book.helpers import published
from book.helpers.factorial import MARGIN
from book.helpers.names import grid_name, heading, name
from ldlm_core.study.figures import GREY, ORANGE, SERIES, new_figure, one_legend, series

_ENCODERS = ["bart_base", "t5_small", "t5_base", "bart_small"]
_CORPORA = ["e2e", "sst", "yelp"]


def lines(
    rows: pd.DataFrame,
    x: str,
    y: str | Sequence[str],
    by: str | None = None,
    across: str | None = None,
    log_x: bool = False,
    real: Mapping[Any, float] | None = None,
) -> Figure:
    """Plot a marker for each row, and a line through their means for each value of `by`.

    Each `y` column and each value of `across` gets a panel. `real` maps either of those to real
    text's score, which is drawn as a dashed line.
    """
    metrics = [y] if isinstance(y, str) else [k for k in y if k in rows and rows[k].notna().any()]
    panels = [(k, value, own) for k in metrics for value, own in _groups(rows, across)]
    figure, axes = _panels(len(panels), 3.0)
    keys = sorted((key for key, _ in _groups(rows, by)), key=str)
    # An encoder or a corpus has one colour in every chart.
    keys = next((known for known in (_ENCODERS, _CORPORA) if set(keys) <= set(known)), keys)
    styles = {key: series(number) for number, key in enumerate(keys)}
    for panel, (metric, value, own) in zip(axes, panels, strict=True):
        own = own.assign(**{x: own[x] if own[x].dtype.kind in "iuf" else own[x].map(name)})
        for key, line in _groups(own, by):
            means = line.groupby(x, sort=own[x].dtype.kind in "iuf")[metric].mean()
            panel.plot(means, **styles[key] | {"marker": None})
            panel.plot(line[x], line[metric], ls="", label=by and name(key), **styles[key])
        for level in (real[key] for key in (metric, value) if real is not None and key in real):
            panel.axhline(level, color=GREY, ls="--", lw=1, label="real text")
        panel.set(xlabel=heading(x), ylabel=heading(metric), title=name(value) if across else "")
        if log_x:
            panel.set_xscale("log")
            panel.set_xticks(ticks := own[x].unique(), [f"{tick:.4g}" for tick in ticks])
            panel.minorticks_off()
    return one_legend(figure) if by or real is not None else figure


def forest(effects: pd.DataFrame, across: str = "effect", margin: float = MARGIN) -> Figure:
    """Draw a forest plot of `factorial.effects`. The band marks effects too small to matter."""
    within = "metric" if across == "effect" else "effect"
    fits = effects[["grid", "task", "decoder"]].to_numpy()
    labels = pd.Series([f"{heading(grid_name(g))}\n{name(t)}, {d} decoder" for g, t, d in fits])
    groups, kinds = list(_groups(effects, across)), list(effects[within].unique())
    places = {label: place for place, label in enumerate(labels.unique())}
    figure, axes = _panels(len(groups), 0.9 + (0.3 + 0.06 * len(kinds)) * len(places))
    effects = effects.reset_index(drop=True)
    for panel, (title, own) in zip(axes, _groups(effects, across), strict=True):
        panel.axvspan(-margin, margin, color=GREY, alpha=0.15, lw=0)
        panel.axvline(0, color=GREY, lw=1)
        for (kind, is_published), part in own.groupby([within, own["grid"] == published.GRID]):
            number = kinds.index(kind)
            y = labels[part.index].map(places) + 0.3 * (number - (len(kinds) - 1) / 2)
            colour, mark = (ORANGE, "s") if is_published else SERIES[2 * number % 5]
            label = heading(kind) + ", published" * bool(is_published)
            panel.hlines(y, part["low"], part["high"], color=colour)
            panel.plot(part["estimate"], y, mark, color=colour, markersize=4, label=label)
        panel.set_yticks(list(places.values()), list(places), fontsize=8)
        panel.set(title=heading(title), ylim=(len(places) - 0.5, -0.5))
        # Fixed ticks that enclose every interval keep one on each side of zero, at any width.
        panel.set_xticks(MaxNLocator(4).tick_values(*panel.dataLim.intervalx))
    return one_legend(figure)


def _groups(rows: pd.DataFrame, column: str | None) -> Iterator[tuple[Any, pd.DataFrame]]:
    return iter(rows.groupby(column, sort=False) if column else [(None, rows)])


def _panels(count: int, height: float) -> tuple[Figure, Any]:
    columns = count if count < 4 else 2
    figure, axes = new_figure(columns, -(-count // columns), height)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]
