"""Tables for reading a run. `show` keeps text as text: no markup and no formulas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import display

from ldlm_core.config import Config
from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.evaluation.scores import LEVEL, MODEL, summarise
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.decoding import UNCONSTRAINED
from ldlm_core.runs import Run

_METRIC_HEADINGS = {
    ("mauve", "validation"): "MAUVE (validation) ↑",
    ("mauve", "test"): "MAUVE (test) ↑",
    ("detector", "validation"): "Detector (validation) ↓",
    ("detector", "test"): "Detector (test) ↓",
    ("perplexity", ""): "Perplexity, mean ↓",
    ("perplexity_median", ""): "Perplexity, median ↓",
    ("perplexity_pooled", ""): "Perplexity, pooled ↓",
    ("diversity", ""): "Diversity ↑",
    ("memorisation", ""): "Memorisation ↓",
    ("english", ""): "English ↑",
    ("in_grammar", ""): "In the grammar ↑",
}


def show(table: pd.DataFrame) -> None:
    if not table.empty:
        display({"text/html": as_html(table), "text/plain": table.to_string(na_rep="–")}, raw=True)


def as_html(table: pd.DataFrame, index: bool = True) -> str:
    with pd.option_context("display.max_colwidth", None):
        html = table.to_html(
            na_rep="–", justify="left", classes="tex2jax_ignore mathjax_ignore", index=index
        )
    # JupyterLab's MathJax reads a pair of dollars as a formula unless a tag parts them.
    return html.replace("$", "<span>$</span>")


def mean_and_sd(mean: float, sd: float) -> str:
    return _number(mean) + (f" ± {_number(sd, like=mean)}" if pd.notna(sd) else "")


def settings_table(config: Config) -> pd.DataFrame:
    rows = {
        name: {"Value": str(getattr(config, name)), "Meaning": field.description}
        for name, field in Config.model_fields.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def corpus_table(corpus: Corpus, autoencoder: Autoencoder) -> pd.DataFrame:
    rows = {}
    for name, split in corpus.splits.items():
        lengths = autoencoder.whole_lengths(split["text"].tolist())
        rows[name] = {
            "Sentences": len(split),
            "Distinct": split["text"].nunique(),
            **{f"Label: {label}": int((split["label"] == label).sum()) for label in corpus.labels},
            "Mean tokens": round(lengths.mean(), 1),
            "Longest": lengths.max(),
            f"Cut at {autoencoder.max_length}": int((lengths > autoencoder.max_length).sum()),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def dropped_table(corpus: Corpus) -> pd.DataFrame:
    """Empty unless a user's file had rows that couldn't be used."""
    return pd.DataFrame({"Rows dropped": dict(corpus.dropped)})


def round_trip_table(corpus: Corpus, autoencoder: Autoencoder, n: int = 6) -> pd.DataFrame:
    texts = random_subset(corpus.validation, n)["text"].tolist()
    tokens = autoencoder.tokenize(texts)
    decoded = autoencoder.decode(*autoencoder.encode(tokens), UNCONSTRAINED)
    exact = np.array(decoded) == np.array(autoencoder.detokenize(tokens))
    return pd.DataFrame({"Sentence": texts, "Decoded from its latent": decoded, "Same": exact})


def samples_table(samples: pd.DataFrame, per_label: int = 8) -> pd.DataFrame:
    """The first samples of the first seed: never picked."""
    first = samples[(samples["variant"] == MODEL) & (samples["seed"] == samples["seed"].min())]
    shown = first.fillna({"label": "(none)"}).groupby("label", sort=False).head(per_label)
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
    headings = {
        "round_trip_exact": "Exact round trips ↑",
        "round_trip_bleu": "Round-trip BLEU ↑",
        "latent_spread": "Latent spread",
    }
    return _by_metric(scores, headings, ["n", "variant"])


def diagnostics_table(record: Mapping[str, Any]) -> pd.DataFrame:
    names = {"clean": "None", "noise": "Noise {level:g}", "components": "{level} components"}
    rows = {
        names[row["condition"]].format(**row): {
            "exact": f"{row['exact_match']:.1%}",
            "BLEU": f"{row['bleu']:.1f}",
            "not English": f"{row['not_english']:.1%}",
        }
        for row in record["conditions"]
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Damage")


def metrics_table(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each n and variant, a column for each metric."""
    summary = _summary(scores, [metric for metric, _ in _METRIC_HEADINGS])
    keys = zip(summary["metric"], summary["reference"].fillna(""), strict=True)
    summary["heading"] = [_METRIC_HEADINGS[key] for key in keys]
    table = summary.pivot(index=["n", "variant"], columns="heading", values="cell")
    headings = [heading for heading in _METRIC_HEADINGS.values() if heading in table]
    return table[headings].rename_axis(columns=None)


def match_table(scores: pd.DataFrame, n: int) -> pd.DataFrame:
    """A row for each variant: its n sentences without a label, against test text."""
    headings = {
        "mauve": "MAUVE ↑",
        "detector": "Detector ↓",
        "perplexity_median": "Perplexity, median",
        "diversity": "Diversity ↑",
        "memorisation": "Memorisation ↓",
        "inference_seconds": "Seconds ↓",
    }
    against_test = scores["reference"].fillna("test") == "test"
    own = scores[against_test & scores["label"].isna() & (scores["n"] == n)]
    return _by_metric(own, headings, ["variant"]).reindex(columns=list(headings.values()))


def alignment_table(scores: pd.DataFrame) -> pd.DataFrame:
    """MAUVE of each requested label against each real class. Empty for an unconditional model."""
    summary = _summary(scores, ["class_mauve", "class_alignment"])
    pair = summary["label"] + " vs real " + summary["reference_label"]
    summary["heading"] = pair.fillna("Alignment ratio ↑")
    table = summary.pivot(index=["n", "variant"], columns="heading", values="cell")
    return table[list(summary["heading"].unique())].rename_axis(columns=None)


def sampling_table(scores: pd.DataFrame) -> pd.DataFrame:
    headings = {
        "inference_seconds": "Seconds, noise to text",
        "empty_outputs": "Empty outputs (redrawn)",
        "in_grammar_with_label": "In the grammar, with that label ↑",
    }
    return _by_metric(scores.fillna({"label": "(none)"}), headings, ["n", "variant", "label"])


def guidance_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Labelled sentences of all classes together. Empty without guidance or a classifier."""
    headings = {"label_agreement": "Label obeyed ↑", "labelled_mauve": "MAUVE (test) ↑"}
    return _by_metric(scores, headings, ["n", "variant"])


def level_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Each level's lean towards the second label. Empty unless levels were sampled."""
    headings = {
        "level_score": "Classifier's probability",
        "level_alignment": "Alignment ratio",
        "level_spearman": "Spearman's ρ ↑",
    }
    table = _by_metric(scores.fillna({"label": "all"}), headings, ["n", "label"])
    return table.rename_axis(index={"label": "Level"})


def infill_table(scores: pd.DataFrame) -> pd.DataFrame:
    headings = {"infill_kept": "Words kept ↑", "infill_perplexity_median": "Perplexity, median ↓"}
    return _by_metric(scores, headings, ["n", "variant"])


def closing_summary(run: Run, per_label: int = 4) -> str:
    """Samples, the main metrics and where the results are, as plain text."""
    shown = samples_table(run.samples, per_label)
    lines = [
        f"  {text}" if label == "(none)" else f"  [{label}] {text}"
        for label, text in zip(shown["Label"], shown["Text"], strict=True)
    ]
    metrics = dict(run.metrics)
    n, oracle = metrics.pop("n"), run.result["config"]["oracle"]
    scores = ", ".join(f"{name} {_number(value)}" for name, value in metrics.items())
    corpus = run.config.dataset + (" (SYNTHETIC)" if run.result["synthetic_data"] else "")
    heading = f"First samples from {corpus}:"
    ending = [f"At n = {n}, with {oracle} as oracle: {scores}", f"Results: {run.scoring_path}"]
    return "\n".join([heading, *lines, *ending])


def _by_metric(scores: pd.DataFrame, headings: Mapping[str, str], rows: list[str]) -> pd.DataFrame:
    table = _summary(scores, list(headings)).pivot(index=rows, columns="metric", values="cell")
    return table.rename(columns=headings).rename_axis(columns=None)


def _summary(scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    summary = summarise(scores[scores["metric"].isin(metrics)])
    summary["cell"] = list(map(mean_and_sd, summary["mean"], summary["sd"]))
    return summary


def _number(value: float | None, like: float | None = None) -> str:
    if value is None or np.isnan(value):
        return "–"
    return f"{value:,.1f}" if (like or value) >= 10 else f"{value:.3f}"
