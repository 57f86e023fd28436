"""Show each stage of an experiment in a notebook: settings, data, training, samples and scores.

The manual's page on notebooks documents what users may call. Text from a corpus or a model is
always shown as text, never as markup or as a formula.
"""

import shlex
from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import product
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure

from ldlm_core.data.corpus import HELD_OUT, Corpus, random_subset
from ldlm_core.data.text import normalise
from ldlm_core.errors import RunError
from ldlm_core.evaluation.scores import (
    LEVEL,
    MODEL,
    NO_LABEL,
    TASK_METRICS,
    blank_small_mauves,
    heading,
    score_summary,
    summarise,
)
from ldlm_core.study import figures, notebook, plugins
from ldlm_core.study.config import BUILT_IN_PARTS, Config, grouped_settings, plugins_in
from ldlm_core.study.experiment.records import divergence_in, is_scored, latest_scoring

if TYPE_CHECKING:  # the book shows tables too, and needs no torch for it
    from ldlm_core import Experiment, Run

_FAILURES = {
    "diverged": "training diverged. Lower learning_rate",
    "collapsed": "the encoder's latents collapsed. Use encoder_objective='stable'",
}


def show(*items: pd.DataFrame | Figure | None) -> None:
    """Show tables and figures under the running cell, leaving out any that is empty."""
    for item in filter(_has_content, items):
        if isinstance(item, pd.DataFrame):
            display({"text/html": _html(item), "text/plain": item.to_string(na_rep="–")}, raw=True)
        else:
            display(item)


def show_settings(config: Config) -> None:
    """Show the settings that differ from the preset's, and then all of them, in folded groups."""
    settings, preset = _settings_table(config), _settings_table(config.as_preset())["Value"]
    changed = settings.assign(Preset=preset)[settings["Value"] != preset]
    show(changed[["Value", "Preset", "Meaning"]])
    groups = "".join(
        f"<details><summary>{group}</summary>{_html(settings.loc[names])}</details>"
        for group, names in grouped_settings().items()
    )
    display({"text/html": f"<p>All settings, by group:</p>{groups}"}, raw=True)


def show_corpus(experiment: "Experiment") -> None:
    """Show each split's size, labels and sentence lengths, and any rows that were dropped."""
    corpus, max_length, rows = experiment.corpus, experiment.config.max_length, {}
    for name, split in corpus.splits.items():
        lengths = experiment.untrained.token_counts(split["text"].tolist())
        rows[name] = {
            "Sentences": len(split),
            "Distinct": split["text"].nunique(),
            **{f"Label: {label}": int((split["label"] == label).sum()) for label in corpus.labels},
            "Mean tokens": round(lengths.mean(), 1),
            "Most tokens": lengths.max(),
            f"Over {max_length} tokens": int((lengths > max_length).sum()),
        }
    dropped = pd.DataFrame({"Rows dropped": dict(corpus.dropped)})
    show(pd.DataFrame.from_dict(rows, orient="index"), dropped)


class LiveTraining:
    """Redraw the loss curve and three samples at each validation. Pass it to `Experiment.train`.

    Under papermill nobody is watching, so it draws nothing and spends no time on sampling.
    """

    def __init__(self, config: Config) -> None:
        self._loss, self._outputs = config.loss, list[Any]()

    def __call__(
        self, history: Sequence[Mapping[str, float]], generate: Callable[[int], list[str]]
    ) -> None:
        if not notebook.is_interactive():
            return
        items = "".join(f'<li dir="auto">{escape(text)}</li>' for text in generate(3))
        text = f'After {history[-1]["step"]:,} steps:<ul class="mathjax_ignore">{items}</ul>'
        curve = figures.loss_curves(pd.DataFrame(history), self._loss, height=2.2)
        views = curve, HTML(without_formulas(text))
        for output, view in zip(self._outputs, views, strict=False):
            output.update(view)
        self._outputs = self._outputs or [display(view, display_id=True) for view in views]


def show_training(history: pd.DataFrame, config: Config) -> None:
    """Plot the training and validation losses, and the encoder's monitor if it was trained too."""
    show(figures.loss_curves(history, config.loss))
    _section(
        "The encoder",
        """With `lora` or `unfreeze_layers`, the encoder trains too. The easiest latents to denoise
are all alike, so the loss can't tell progress from collapse. These two curves can: the standard
deviation of the latents, and how often the model still reconstructs a sentence.""",
        figures.adaptation_curves(history),
    )


def show_samples(samples: pd.DataFrame) -> None:
    """Show the first samples for each label, and the first of each control and baseline."""
    show(samples_table(samples))
    unconditional = samples[samples["label"].isna() & (samples["variant"] != LEVEL)]
    by_variant = unconditional.groupby("variant", sort=False)["text"]
    columns = {variant: texts.head(5).tolist() for variant, texts in by_variant}
    _section(
        "Controls and baselines",
        """These show how much of the text is the work of diffusion. `frozen_decoder` decodes the
model's latents with the pretrained decoder, and `nearest_token` reads each vector as its nearest
token. `pure_noise` has no denoiser at all, and `fitted_gaussian` has a Gaussian in the denoiser's
place. `baseline` is a language model fine-tuned on the same text, and `plain_writer` is the writer
fine-tuned with no sentence vector.""",
        pd.DataFrame(columns) if len(columns) > 1 else None,
    )


def show_reconstructions(experiment: "Experiment") -> None:
    """Show validation sentences beside what the trained model decodes from their own latents."""
    if not experiment.config.is_paired:  # there, a latent alone doesn't fix the text
        show(reconstruction_table(experiment.corpus, experiment.variants.model.reconstruct))


def show_scores(run: "Run") -> None:
    """Show the metrics beside real text's, and then a section for each other thing measured."""
    scores = run.scores
    show(metrics_table(scores).T)
    _section(
        "Class control",
        """Samples of each requested label are compared, by MAUVE, with the test text of each class.
Class alignment divides the matching scores by the others: 1 means that the label did nothing.""",
        _alignment_table(scores),
    )
    _section(
        "Guidance",
        r"""Classifier-free `guidance` $w$ pushes each estimate away from the unconditional one:
$\hat x = \hat x_\varnothing + w\,(\hat x_\text{label} - \hat x_\varnothing)$. The `classifier` says
how often a sample has the requested label, and MAUVE says what that cost in quality.""",
        _by_metric(scores, ["label_agreement", "labelled_mauve"]),
    )
    level_metrics = ["level_score", "level_alignment", "level_spearman"]
    levels = _by_metric(scores.fillna({"label": "all"}), level_metrics, "label")
    _section(
        "Levels",
        "A level blends the embeddings of two labels, though training saw only one or the other.",
        levels.rename_axis(index={"label": "level"}),
    )
    _section(
        "Infilling",
        "The model fills in test sentences that have two gaps cut into each.",
        _by_metric(scores, ["infill_kept", "infill_perplexity_median"]),
    )
    _section(
        "Reconstruction",
        "Test sentences are encoded and decoded, with and without the encoder's updates.",
        _by_metric(scores, ["round_trip_exact", "round_trip_bleu", "latent_spread"]),
    )
    sampling_metrics = ["inference_seconds", "empty_outputs", "in_grammar_with_label"]
    _section(
        "Sampling",
        "The time is from noise to text, for n sentences. An empty output is sampled again.",
        _by_metric(scores.fillna({"label": NO_LABEL}), sampling_metrics, "variant", "label"),
    )


def summary(run: "Run") -> str:
    """Summarise a run as plain text: any failure, the main scores, samples, and its folder."""
    lines = []
    if failure := run.result.get("failure"):
        lines.append(f"THIS RUN FAILED: {_FAILURES[failure]}.")
    lines += score_summary(run.scores)
    synthetic = " (SYNTHETIC)" if run.result["synthetic_data"] else ""
    lines.append(f"First samples, trained on {run.config.dataset}{synthetic}:")
    shown, corpus = (
        samples_table(run.samples, per_label=4),
        run.corpus() if run.config.is_paired else None,
    )
    if corpus:
        shown["Label"] = corpus.test["source"][run.samples["row"][: len(shown)]].tolist()
    for label, text in shown[["Label", "Text"]].to_numpy():
        lines.append(f"  {text}" if label == NO_LABEL else f"  [{label}] {text}")
    return "\n".join([*lines, f"Results: {run.scoring_path}", f"Next, try: {_next_command(run)}"])


def require_success(run: "Run") -> None:
    """Raise a `RunError` if the run diverged, so that a command or a notebook ends as failed."""
    if problem := divergence_in(run.scoring_path):
        raise RunError(problem)


def _next_command(run: "Run") -> str:
    """Suggest a command that shows what this kind of model can do."""
    is_latest = latest_scoring(run.path) == run.scoring_path.name
    folder = run.path if is_latest else run.scoring_path
    words = ["ldlm", "generate", str(folder)]
    if run.config.is_paired:
        words += ["--source", "Your source text"]
    elif "keep" in run.controls:
        words = ["ldlm", "rewrite", str(folder), "Your sentence"]
    words += ["--label", run.labels[-1]] if run.labels else []
    words += ["--trust-code"] if plugins_in(run.config) else []
    return shlex.join(words)


def python_to_open(run: "Run") -> str:
    """Return a line of Python that opens this run, from any working folder."""
    folder = run.scoring_path if is_scored(run.scoring_path) else run.path
    trust = ", trust_code=True" if plugins_in(run.config) else ""
    return f"import ldlm_core; run = ldlm_core.load_run({str(folder)!r}{trust})"


def samples_table(samples: pd.DataFrame, per_label: int = 8) -> pd.DataFrame:
    """Tabulate the model's first samples for each label. They are never picked for quality."""
    first = samples[(samples["variant"] == MODEL) & (samples["seed"] == samples["seed"].min())]
    shown = first.fillna({"label": NO_LABEL}).groupby("label", sort=False).head(per_label)
    shown = shown.filter(["label", "text", "perplexity"]).round(1).reset_index(drop=True)
    return shown.rename(columns=str.capitalize)


def reconstruction_table(
    corpus: Corpus, reconstruct: Callable[[list[str]], list[str]], n: int = 6
) -> pd.DataFrame:
    """Tabulate n validation sentences beside the text that is decoded from their latents."""
    texts = random_subset(corpus.validation, n)["text"].tolist()
    decoded = reconstruct(texts)
    is_same = [normalise(a) == normalise(b) for a, b in zip(decoded, texts, strict=True)]
    return pd.DataFrame({"Sentence": texts, "Decoded from its latent": decoded, "Same": is_same})


def metrics_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the unconditional scores: a row for each n and variant, a column for each metric.

    The primary metric comes first, and plugin metrics last. Cells are the mean ± s.d. over seeds.
    """
    plugin_metrics = [name for name in scores["metric"].unique() if plugins.is_path(name)]
    built_in = ["judge_mauve", *BUILT_IN_PARTS["extra_metrics"], "in_grammar", "denoiser_loss"]
    metrics = list(dict.fromkeys([*TASK_METRICS, *built_in, *plugin_metrics]))
    cells = _cells(scores[scores["label"].isna()], metrics)
    cells["heading"] = list(map(heading, cells["metric"], cells["reference"].fillna("")))
    table = cells.pivot(index=["n", "variant"], columns="heading", values="cell")
    headings = (heading(*pair) for pair in product(metrics, (HELD_OUT, "validation", "test", "")))
    return table[[name for name in headings if name in table]].rename_axis(columns=None)


def mean_and_sd(mean: float, sd: float) -> str:
    """Format a score as "mean ± s.d.", or as the mean alone if there is no s.d."""
    return _number(mean) + (f" ± {_number(sd, like=mean)}" if pd.notna(sd) else "")


def without_formulas(html: str) -> str:
    """Wrap each dollar sign in a tag, or JupyterLab's MathJax reads a pair of them as a formula."""
    return html.replace("$", "<span>$</span>")


def _settings_table(config: Config) -> pd.DataFrame:
    rows = {
        name: {"Value": str(getattr(config, name)), "Meaning": field.description}
        for name, field in Config.model_fields.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def _alignment_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the MAUVE of each requested label against each real class."""
    cells = _cells(scores, ["class_mauve", "class_alignment"])
    pair = cells["label"] + " vs real " + cells["reference_label"]
    cells["heading"] = pair.fillna(heading("class_alignment"))
    table = cells.pivot(index=["n", "variant"], columns="heading", values="cell")
    return table[list(cells["heading"].unique())].rename_axis(columns=None)


def _by_metric(scores: pd.DataFrame, metrics: Sequence[str], *rows: str) -> pd.DataFrame:
    """Tabulate some metrics, with a row for each n and each value of `rows` (the variant)."""
    index = ["n", *(rows or ["variant"])]
    table = _cells(scores, metrics).pivot(index=index, columns="metric", values="cell")
    return table.rename(columns=heading).rename_axis(columns=None)


def _cells(scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Average some metrics over seeds, and add a column `cell` with each as text."""
    means = summarise(blank_small_mauves(scores[scores["metric"].isin(metrics)]))
    return means.assign(cell=list(map(mean_and_sd, means["mean"], means["sd"])))


def _number(value: float | None, like: float | None = None) -> str:
    if value is None or pd.isna(value):
        return "–"
    return f"{value:,.1f}" if (like or value) >= 10 else f"{value:.3f}"


def _section(title: str, explanation: str, item: pd.DataFrame | Figure | None) -> None:
    """Show a table or figure under a Markdown heading, or nothing at all if it is empty."""
    if _has_content(item):
        display({"text/markdown": f"### {title}\n\n{explanation}"}, raw=True)
        show(item)


def _has_content(item: pd.DataFrame | Figure | None) -> bool:
    return not item.empty if isinstance(item, pd.DataFrame) else item is not None


def _html(table: pd.DataFrame) -> str:
    with pd.option_context("display.max_colwidth", None):
        html = table.to_html(na_rep="–", justify="left", classes="tex2jax_ignore mathjax_ignore")
    return without_formulas(html)
