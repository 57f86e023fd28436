"""Figures, in one style. The colours are Okabe and Ito's, which colour-blind readers can part."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#e69f00", "#009e73", "#666666"


def new_figure(panels: int = 1) -> tuple[Figure, Any]:
    """A figure and its row of axes."""
    figure = Figure(figsize=(2.8 + 3.2 * panels, 3.4), dpi=110, layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def loss_curves(history: pd.DataFrame, loss: str) -> Figure:
    figure, (panel,) = new_figure()
    held_out = history.dropna(subset="validation_loss")
    panel.plot(history["step"], history["loss"], color=BLUE, label="Training")
    panel.plot(
        held_out["step"],
        held_out["validation_loss"],
        "o--",
        color=ORANGE,
        label="Validation (averaged weights)",
    )
    panel.set(xlabel="Step", ylabel=f"{loss.upper()} loss")
    panel.legend(frameon=False)
    return figure


def quality_against_steps(curve: Mapping[str, Any]) -> Figure:
    points = pd.DataFrame(curve["points"])
    figure, (mauve, perplexity) = new_figure(panels=2)
    styles = {"greedy": ("o-", BLUE), "beam": ("s", ORANGE), "nucleus": ("^", GREEN)}
    for panel, metric in ((mauve, "mauve"), (perplexity, "perplexity_median")):
        for decoding, (marks, colour) in styles.items():
            own = points[points["decoding"] == decoding]
            values = own["sampling_steps"], own[metric], own[f"{metric}_sd"]
            panel.errorbar(*values, fmt=marks, color=colour, capsize=3, label=decoding)
        steps = points["sampling_steps"].unique()
        panel.set(xscale="log", xlabel="Sampling steps")
        panel.set_xticks(steps, labels=steps)
        panel.minorticks_off()
    real = curve["reference"]["perplexity_median"]
    perplexity.axhline(real, color=GREY, linestyle="--", label="real text")
    mauve.set(ylabel="MAUVE ↑")
    perplexity.set(ylabel="Median perplexity ↓")
    perplexity.legend(frameon=False)
    figure.suptitle(f"Validation text, n = {curve['n']}, oracle {curve['oracle']}", size="medium")
    return figure
