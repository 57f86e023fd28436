"""Build the book's sample gallery and its denoising player, each as self-contained HTML."""

import json
import shlex
from importlib import resources
from typing import Any

import pandas as pd

from book.helpers import page
from book.helpers.names import name
from book.helpers.study import TRAJECTORIES, Study
from ldlm_core import Config, storage
from ldlm_core.evaluation.scores import NO_LABEL
from ldlm_core.study.config import is_active, stored_settings

PER_GROUP = 20  # the first sentences of each run, variant and label


def gallery(study: Study) -> None:
    """Show every run's first sentences, with filters for corpus, encoder, variant and label."""
    rows = []
    for run, facts in study.runs.iterrows():
        samples = study.samples(str(run)).fillna({"label": NO_LABEL})
        for row in samples.groupby(["variant", "label"]).head(PER_GROUP).to_dict("records"):
            facets = name(facts["dataset"]), name(facts["encoder"]), run, name(row["variant"])
            perplexity = None if pd.isna(row["perplexity"]) else round(row["perplexity"])
            rows.append([*facets, row["label"], row["text"], perplexity])
    titles = ["Corpus", "Encoder", "Run", "Written by", "Label"]
    commands = {run: command(study, run) for run in study.runs.index}
    _embed("gallery", {"facets": titles, "rows": rows, "commands": commands})


def player(study: Study) -> None:
    """Show the recorded trajectories, in which a sentence emerges from noise step by step."""
    files = sorted(study.folder.glob(f"runs/*/{TRAJECTORIES}"))
    traces = [{"run": f.parent.name, **trace} for f in files for trace in storage.read_lines(f)]
    if not traces:
        return page.notice("No record: trajectories, which inference_times.ipynb writes.")
    return _embed("player", traces)


def command(study: Study, run: str) -> str:
    """Return the shell command that repeats a run, from the settings in its record."""
    config = Config(**stored_settings(study.record(f"runs/{run}/result")["config"]))
    usual = config.as_preset().model_dump() | {"preset": None, "latent": "tokens"}
    words = ["ldlm", "train"]
    for setting, value in config.model_dump().items():
        if value != usual[setting] and is_active(config, setting):
            text = ",".join(value) if isinstance(value, list) else str(value)
            words += [f"--{setting.replace('_', '-')}", text]
    return shlex.join(words)


def _embed(widget: str, data: Any) -> None:
    script = (resources.files(__package__) / f"{widget}.js").read_text(encoding="utf-8")
    safe = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # no text ends the tag
    page.html(
        f'<div class="ldlm-{widget}"><noscript>The {widget} needs JavaScript.</noscript>'
        f'<script type="application/json">{safe}</script></div><script>{script}</script>'
    )
