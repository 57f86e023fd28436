"""Figures, in one style. The colours are Okabe and Ito's, which colour-blind readers can part."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#e69f00", "#009e73", "#666666"
# For a series each. Marks differ as well as colours, so that a grey print can be read too.
SERIES = ((BLUE, "o"), (ORANGE, "s"), (GREEN, "^"), ("#cc79a7", "D"), ("#d55e00", "v"))


def new_figure(panels: int = 1, rows: int = 1, height: float = 3.4) -> tuple[Figure, Any]:
    """A figure and its axes, row after row. `panels` stand side by side."""
    size = min(2.8 + 3.2 * panels, 9.2), height * rows
    figure = Figure(figsize=size, dpi=110, layout="constrained")
    axes = figure.subplots(rows, panels, squeeze=False).ravel()
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def one_legend(figure: Figure) -> Figure:
    """Under all the panels, with each label once."""
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    columns = 4 if max(map(len, entries), default=0) < 18 or len(entries) == 4 else 3
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
    )
    return figure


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
    perplexity.set(ylabel="Median perplexity")
    handles = perplexity.get_legend_handles_labels()
    figure.legend(*handles, loc="outside right center", frameon=False)
    figure.suptitle(f"Validation text, n = {curve['n']}, oracle {curve['oracle']}", size="medium")
    return figure


def adaptation_curves(history: pd.DataFrame) -> Figure | None:
    """The encoder's monitor, or None for a run whose encoder was frozen."""
    if "latent_spread" not in history:
        return None
    probes = history.dropna(subset="latent_spread")
    figure, (spread, exact) = new_figure(panels=2)
    panels = {
        "latent_spread": (spread, 1.0, "Spread, over the frozen encoder's"),
        "round_trip": (exact, probes["frozen_round_trip"].iloc[0], "Exact round trips"),
    }
    for column, (panel, frozen, title) in panels.items():
        panel.axhline(frozen, color=GREY, linestyle="--", label="Frozen encoder")
        panel.plot(probes["step"], probes[column], "o-", color=BLUE, label="Adapting encoder")
        panel.set(xlabel="Step", ylabel=title, ylim=(-0.05, 1.1 * max(1, probes[column].max())))
    spread.legend(frameon=False)
    return figure


def round_trips_under_damage(record: Mapping[str, Any]) -> Figure:
    rows = pd.DataFrame(record["conditions"])
    figure, axes = new_figure(panels=2)
    kinds = {
        "noise": (0, "Noise, in units of the spread"),
        "components": (record["width"], "Principal components kept"),
    }
    for panel, (kind, (clean_level, title)) in zip(axes, kinds.items(), strict=True):
        own = rows[rows["condition"].isin(["clean", kind])].fillna({"level": clean_level})
        own = own.sort_values("level")
        shares = (
            ("exact_match", "Exact match", "o-", BLUE),
            ("not_english", "Not English", "^:", ORANGE),
        )
        for column, label, marks, colour in shares:
            panel.plot(own["level"], own[column], marks, color=colour, label=label)
            band = wilson_interval(own[column], record["n"])
            panel.fill_between(own["level"], *band, color=colour, alpha=0.2, linewidth=0)
        panel.plot(own["level"], own["bleu"] / 100, "s--", color=GREEN, label="BLEU / 100")
        panel.set(xlabel=title, ylim=(-0.03, 1.03))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    title = f"{record['encoder']} on {record['n']} {record['dataset']} validation sentences"
    figure.suptitle(title, size="medium", parse_math=False)
    return figure


def wilson_interval(share: pd.Series, n: Any, z: float = 1.96) -> tuple[pd.Series, pd.Series]:
    centre, scale = share + z**2 / (2 * n), 1 + z**2 / n
    margin = z * (share * (1 - share) / n + z**2 / (4 * n**2)) ** 0.5
    return (centre - margin) / scale, (centre + margin) / scale
