"""Tables for reading a run. `show` keeps text as text: no markup and no formulas."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from IPython.display import display

from ldlm_core.config import BUILT_IN_PARTS, Config, grouped_settings, own_parts
from ldlm_core.data.corpus import HELD_OUT, Corpus, random_subset
from ldlm_core.data.text import normalise
from ldlm_core.evaluation.scores import LEVEL, MODEL, NO_LABEL, heading, headline, summarise
from ldlm_core.experiment.records import is_scored
from ldlm_core.runtime import plugins

if TYPE_CHECKING:  # the book shows tables too, and needs no torch for it
    from matplotlib.figure import Figure

    from ldlm_core.experiment.parts import Space
    from ldlm_core.experiment.run import Run
    from ldlm_core.runtime.device import Compute


def show(table: pd.DataFrame) -> None:
    if not table.empty:
        display({"text/html": as_html(table), "text/plain": table.to_string(na_rep="–")}, raw=True)


def section(title: str, text: str, *parts: "pd.DataFrame | Figure | None") -> None:
    """Our own Markdown, and then the parts; or nothing, if they are all empty."""
    if shown := [part for part in parts if part is not None and not getattr(part, "empty", False)]:
        display({"text/markdown": f"## {title}\n\n{text}"}, raw=True)
    for part in shown:
        if isinstance(part, pd.DataFrame):
            show(part)
        else:
            display(part)


def show_folded(settings: pd.DataFrame) -> None:
    """`settings_table`, with each group under a heading that opens it."""
    groups = (
        f"<details><summary>{group}</summary>{as_html(settings.loc[names])}</details>"
        for group, names in grouped_settings().items()
    )
    display({"text/html": f"<h2>All settings</h2>{''.join(groups)}"}, raw=True)


def as_html(table: pd.DataFrame, index: bool = True) -> str:
    with pd.option_context("display.max_colwidth", None):
        html = table.to_html(
            na_rep="–", justify="left", classes="tex2jax_ignore mathjax_ignore", index=index
        )
    return without_formulas(html)


def without_formulas(html: str) -> str:
    """JupyterLab's MathJax reads a pair of dollars as a formula unless a tag parts them."""
    return html.replace("$", "<span>$</span>")


def mean_and_sd(mean: float, sd: float) -> str:
    return _number(mean) + (f" ± {_number(sd, like=mean)}" if pd.notna(sd) else "")


def settings_table(config: Config) -> pd.DataFrame:
    rows = {
        name: {"Value": str(getattr(config, name)), "Meaning": field.description}
        for name, field in Config.model_fields.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def changes_table(config: Config) -> pd.DataFrame:
    """The settings that differ from the preset's."""
    own, usual = settings_table(config), settings_table(config.as_preset())["Value"]
    own.insert(1, "The preset's", usual)
    return own[own["Value"] != usual]


def description(config: Config, corpus: Corpus, compute: "Compute") -> str:
    kind = "SYNTHETIC text" if corpus.synthetic else "real text"
    writer = f"; a writer, {config.writer_steps:,} steps" * config.has_writer
    kind += ", model-labelled" * (config.labeller != "none")
    return (
        f"The {config.preset} preset on {corpus.name} ({kind}): a {config.dim}×{config.layers} "
        f"denoiser, {config.steps:,} steps{writer}.\n"
        f"Computing on {compute.hardware}, in {compute.precision}."
    )


def corpus_table(corpus: Corpus, space: "Space", limit: int = 0) -> pd.DataFrame:
    rows, limit = {}, limit or space.max_length
    for name, split in corpus.splits.items():
        lengths = space.token_counts(split["text"].tolist())
        rows[name] = {
            "Sentences": len(split),
            "Distinct": split["text"].nunique(),
            **{f"Label: {label}": int((split["label"] == label).sum()) for label in corpus.labels},
            "Mean tokens": round(lengths.mean(), 1),
            "Longest": lengths.max(),
            f"Cut at {limit}": int((lengths > limit).sum()),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def dropped_table(corpus: Corpus) -> pd.DataFrame:
    """Empty unless a user's file had rows that couldn't be used."""
    return pd.DataFrame({"Rows dropped": dict(corpus.dropped)})


def round_trip_table(corpus: Corpus, space: "Space", n: int = 6) -> pd.DataFrame:
    from ldlm_core.latents.round_trips import round_trips  # loads torch

    texts = random_subset(corpus.validation, n)["text"].tolist()
    trips = round_trips(space, texts)
    exact = [normalise(a) == normalise(b) for a, b in zip(trips.decoded, texts, strict=True)]
    return pd.DataFrame(
        {"Sentence": texts, "Decoded from its latent": trips.decoded, "Same": exact}
    )


def samples_table(samples: pd.DataFrame, per_label: int = 8) -> pd.DataFrame:
    """The first samples of the first seed: never picked."""
    first = samples[(samples["variant"] == MODEL) & (samples["seed"] == samples["seed"].min())]
    shown = first.fillna({"label": NO_LABEL}).groupby("label", sort=False).head(per_label)
    shown = shown[["label", "text", "perplexity"]].round(1).reset_index(drop=True)
    return shown.rename(columns=str.capitalize)


def controls_table(samples: pd.DataFrame, n: int = 5) -> pd.DataFrame:
    """The first seeds through each variant. Empty without a tuned decoder or a baseline."""
    plain = samples["label"].isna() & (samples["variant"] != LEVEL)
    unconditional = samples[plain].groupby("variant", sort=False)["text"]
    columns = {variant: texts.head(n).tolist() for variant, texts in unconditional}
    return pd.DataFrame(columns if len(columns) > 1 else {})


def adaptation_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Round trips of test text. Empty unless the encoder was adapted."""
    metrics = ["round_trip_exact", "round_trip_bleu", "latent_spread"]
    return _by_metric(scores, metrics, ["n", "variant"])


def metrics_table(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each n and variant, a column for each metric. A user's own come last."""
    own = [name for name in scores["metric"].unique() if plugins.is_path(name)]
    metrics = [*BUILT_IN_PARTS["extra_metrics"], "in_grammar", "denoiser_loss", *own]
    summary = _summary(scores[scores["label"].isna()], metrics)
    splits = summary["reference"].fillna("")
    summary["heading"] = list(map(heading, summary["metric"], splits))
    table = summary.pivot(index=["n", "variant"], columns="heading", values="cell")
    headings = (heading(*pair) for pair in product(metrics, (HELD_OUT, "validation", "test", "")))
    return table[[name for name in headings if name in table]].rename_axis(columns=None)


def alignment_table(scores: pd.DataFrame) -> pd.DataFrame:
    """MAUVE of each requested label against each real class. Empty for an unconditional model."""
    summary = _summary(scores, ["class_mauve", "class_alignment"])
    pair = summary["label"] + " vs real " + summary["reference_label"]
    summary["heading"] = pair.fillna(heading("class_alignment"))
    table = summary.pivot(index=["n", "variant"], columns="heading", values="cell")
    return table[list(summary["heading"].unique())].rename_axis(columns=None)


def sampling_table(scores: pd.DataFrame) -> pd.DataFrame:
    metrics = ["inference_seconds", "empty_outputs", "in_grammar_with_label"]
    return _by_metric(scores.fillna({"label": NO_LABEL}), metrics, ["n", "variant", "label"])


def guidance_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Labelled sentences of all classes together. Empty without guidance or a classifier."""
    metrics = ["label_agreement", "labelled_mauve"]
    return _by_metric(scores, metrics, ["n", "variant"])


def level_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Each level's lean towards the second label. Empty unless levels were sampled."""
    metrics = ["level_score", "level_alignment", "level_spearman"]
    table = _by_metric(scores.fillna({"label": "all"}), metrics, ["n", "label"])
    return table.rename_axis(index={"label": "Level"})


def infill_table(scores: pd.DataFrame) -> pd.DataFrame:
    metrics = ["infill_kept", "infill_perplexity_median"]
    return _by_metric(scores, metrics, ["n", "variant"])


def closing_summary(run: "Run", per_label: int = 4) -> str:
    """Samples, the main metrics and where the results are, as plain text."""
    shown = samples_table(run.samples, per_label)
    lines = [
        f"  {text}" if label == NO_LABEL else f"  [{label}] {text}"
        for label, text in zip(shown["Label"], shown["Text"], strict=True)
    ]
    metrics = dict(run.metrics)
    n, oracle = metrics.pop("n"), run.result["config"]["oracle"]
    median = headline(run.scores, metrics=["perplexity_median"])["perplexity_median"]
    metrics = {"mauve": metrics.pop("mauve"), "median perplexity": median, **metrics}
    metrics["mean perplexity"] = metrics.pop("perplexity")
    scores = ", ".join(f"{name} {_number(value)}" for name, value in metrics.items())
    corpus = run.config.dataset + (" (SYNTHETIC)" if run.result["synthetic_data"] else "")
    heading = f"First samples from {corpus}:"
    ending = [f"At n = {n}, with {oracle} as oracle: {scores}", f"Results: {run.scoring_path}"]
    return "\n".join([heading, *lines, *ending])


def python_to_open(run: "Run") -> str:
    """It works wherever it is pasted."""
    folder = run.scoring_path if is_scored(run.scoring_path) else run.path
    trust = ", trust_code=True" if own_parts(run.config) else ""
    return f"import ldlm_core; run = ldlm_core.load_run({str(folder)!r}{trust})"


def _by_metric(scores: pd.DataFrame, metrics: Sequence[str], rows: list[str]) -> pd.DataFrame:
    table = _summary(scores, metrics).pivot(index=rows, columns="metric", values="cell")
    return table.rename(columns=heading).rename_axis(columns=None)


def _summary(scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    summary = summarise(scores[scores["metric"].isin(metrics)])
    summary["cell"] = list(map(mean_and_sd, summary["mean"], summary["sd"]))
    return summary


def _number(value: float | None, like: float | None = None) -> str:
    if value is None or np.isnan(value):
        return "–"
    return f"{value:,.1f}" if (like or value) >= 10 else f"{value:.3f}"
