"""Draw the figures of runs and reports, in Okabe and Ito's colour-blind-safe palette."""

import io
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ldlm_core.evaluation.scores import heading

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#e69f00", "#009e73", "#666666"
# Series differ in marker as well as colour, so that a figure can be read in greyscale.
SERIES = ((BLUE, "o"), (ORANGE, "s"), (GREEN, "^"), ("#cc79a7", "D"), ("#d55e00", "v"))


def new_figure(panels: int = 1, rows: int = 1, height: float = 3.4) -> tuple[Figure, Any]:
    """Create a figure with `rows` rows of `panels` axes. Return it and a flat array of its axes."""
    size = min(2.8 + 3.2 * panels, 9.2), height * rows
    # The gap between rows keeps a panel's title clear of the tick labels above it.
    figure = Figure(figsize=size, dpi=110, layout=ConstrainedLayoutEngine(h_pad=0.08))
    axes = figure.subplots(rows, panels, squeeze=False).ravel()
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def one_legend(figure: Figure, title: str | None = None, panels: Sequence[Any] = ()) -> Figure:
    """Add one legend below the figure, which lists each label of its panels once."""
    entries: dict[str, Any] = {}
    for panel in panels or figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    columns = 4 if max(map(len, entries), default=0) < 18 or len(entries) == 4 else 3
    figure.legend(
        entries.values(),
        entries,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        title=title,
    )
    return figure


def series(number: int) -> dict[str, Any]:
    """Return the plot style of a numbered series. The first 25 styles all differ."""
    colour, mark = SERIES[number % 5][0], SERIES[(number + number // 5) % 5][1]
    return {"color": colour, "marker": mark, "markersize": 4, "linewidth": 1}


def literal(text: str) -> str:
    """Escape a user's text, in which Matplotlib would read $ as maths and a leading _ as hidden."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def as_pdf(figure: Figure) -> bytes:
    """Render a figure as a PDF."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf")
    return buffer.getvalue()


def forest(effects: pd.DataFrame, metric: str) -> Figure:
    """Draw a forest plot of the rows of `compare`, which have the columns `factor` and `level`."""
    first = effects.groupby("factor")["level"].transform("first")
    rows = effects.assign(first=first)[effects["level"] != first]
    names = rows["factor"] + ": " + rows["level"] + " against " + rows["first"]
    figure, (panel,) = new_figure(height=1.1 + 0.35 * len(rows))
    figure.set_figwidth(9.2)
    panel.axvline(0, color=GREY, linewidth=1)
    panel.hlines(range(len(rows)), rows["low"], rows["high"], color=BLUE)
    panel.plot(rows["effect"], range(len(rows)), "o", color=BLUE)
    panel.set_yticks(range(len(rows)), list(map(literal, names)))
    panel.set(xlabel=f"{heading(metric)}: effect and 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


def loss_and_cost(models: pd.DataFrame, metric: str, legend_title: str) -> Figure:
    """Plot validation loss curves beside a metric against training time, with a colour per cell.

    `models` has a row for each model, with its `cell`, `history`, `training_seconds` and `value`.
    """
    cells = models.groupby("cell", sort=False)
    figure, (loss, cost) = new_figure(panels=2, height=3.4 + 0.08 * cells.ngroups)
    for number, (cell, own) in enumerate(cells):
        style = series(number)
        for history in own["history"]:
            logged = history.dropna(subset="validation_loss")
            loss.plot(logged["step"], logged["validation_loss"], **style)
        cost.plot(own["training_seconds"], own["value"], ls="", label=literal(str(cell)), **style)
    loss.set(xlabel="Step", ylabel="Validation loss")
    cost.set(xlabel="Seconds of training", ylabel=heading(metric))
    return one_legend(figure, legend_title, [cost])


def loss_curves(history: pd.DataFrame, loss: str, height: float = 3.4) -> Figure:
    """Plot a run's training and validation loss against the step."""
    figure, (panel,) = new_figure(height=height)
    held_out = history.dropna(subset="validation_loss")
    panel.plot(history["step"], history["loss"], color=BLUE, label="Training")
    panel.plot(
        held_out["step"],
        held_out["validation_loss"],
        "o--",
        color=ORANGE,
        label="Validation (EMA weights)",
    )
    panel.set(xlabel="Step", ylabel=f"{loss.capitalize()} loss")
    panel.legend(frameon=False)
    return figure


def adaptation_curves(history: pd.DataFrame) -> Figure | None:
    """Plot the signs of latent collapse as the encoder trains. Return None if it was frozen."""
    if "latent_spread" not in history:
        return None
    probes = history.dropna(subset="latent_spread")
    figure, (spread, exact) = new_figure(panels=2)
    panels = {
        "latent_spread": (spread, 1.0, "Latent spread, relative to frozen"),
        "round_trip": (exact, probes["frozen_round_trip"].iloc[0], "Exact round trips"),
    }
    for column, (panel, frozen, title) in panels.items():
        panel.axhline(frozen, color=GREY, linestyle="--", label="Frozen encoder")
        panel.plot(probes["step"], probes[column], "o-", color=BLUE, label="Adapting encoder")
        panel.set(xlabel="Step", ylabel=title, ylim=(-0.05, 1.1 * max(1, probes[column].max())))
    spread.legend(frameon=False)
    return figure
