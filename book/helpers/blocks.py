"""Generate the tables and sample listings of the README and the manual.

In a page, `<!-- generated: samples 3 RUN -->` is filled with `samples("3", "RUN")`.
"""

import json
from collections.abc import Iterable
from functools import cache
from typing import get_args

import pandas as pd

from book.helpers import published
from book.helpers.factorial import EFFECTS, effects, with_intervals
from book.helpers.names import heading
from book.helpers.study import OWN_RESULTS, Study
from ldlm_core.study.config import Config, Preset
from ldlm_core.study.recovery.search import Search
from ldlm_core.study.request import Request
from notebooks.helpers.recovery.lstm import Training
from notebooks.helpers.recovery.sweep import Cell


def parameters() -> str:
    """Tabulate every setting, with its meaning and its value in each preset."""
    presets = {f"`{preset}`": Config(preset=preset).model_dump() for preset in get_args(Preset)}
    rows = {
        f"`{name}`": {
            "Meaning": field.description,
            **{key: json.dumps(values[name]).strip('"') for key, values in presets.items()},
        }
        for name, field in Config.model_fields.items()
    }
    return _markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("Parameter"))


def requests() -> str:
    """Tabulate the notebook parameters that request text from a trained model."""
    rows = {f"`{name}`": {"Meaning": f.description} for name, f in Request.model_fields.items()}
    return _markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("Parameter"))


def recovery_settings(kind: str) -> str:
    """Tabulate the settings of `recover` (`search`), or those that a sweep adds (`sweep`)."""
    swept = Cell.model_fields | Training.model_fields
    own = {name: field for name, field in swept.items() if name not in Search.model_fields}
    rows = {
        f"`{name}`": {"Meaning": field.description, "Default": json.dumps(field.default)}
        for name, field in {"search": Search.model_fields, "sweep": own}[kind].items()
    }
    return _markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("Setting"))


def samples(count: str, *runs: str) -> str:
    """List the first `count` generated sentences of each run, so that none is cherry-picked."""
    return _text(text for run in runs for text in _study().first(run, int(count)))


def edits() -> str:
    """List the Yelp model's edits of our own sentences, each under its source."""
    rows = _study().task("words-yelp-examples")["outputs"][0]
    return _text(f"{source}\n  → {label}: {text}" for source, label, text in rows)


def costs() -> str:
    """Tabulate the recorded time and memory of `make quick` and `make run`."""
    rows = {}
    for command, run in {"`make quick`": "quick-e2e", "`make run`": "default-e2e"}.items():
        result = _study().record(f"runs/{run}/result")
        memory = max(stage["host_gb"] for stage in result["peak_memory"].values())
        rows[command] = {
            "Minutes, without set-up": round(sum(result["timings"].values()) / 60),
            "Peak memory, GB": round(memory, 1),
            "On": "{hardware}, {precision}".format(**result["provenance"]),
        }
    return _markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("Command"))


def findings() -> str:
    """Tabulate the effects on MAUVE for SST, in the thesis's tables and in our grids."""
    fits = {
        (published.GRID, "frozen"): "The thesis's tables",
        ("answers", "frozen"): "Ours, frozen decoder",
        ("answers", "tuned"): "Ours, tuned decoder",
    }
    found = with_intervals(effects(_study().with_published, "mauve").query("task == 'sst'"))
    table = found.pivot(index="effect", columns=["grid", "decoder"], values="interval")
    table = table.reindex(index=EFFECTS, columns=list(fits)).set_axis(list(fits.values()), axis=1)
    return _markdown(table.fillna("not run").rename(heading).rename_axis("Change, on film reviews"))


def _text(lines: Iterable[str]) -> str:
    return "````text\n" + "\n".join(lines) + "\n````"


@cache
def _study() -> Study:
    return Study(OWN_RESULTS)


def _markdown(table: pd.DataFrame) -> str:
    flat = table.reset_index().map(str)
    rows = [list(flat.columns), ["---"] * flat.shape[1], *flat.to_numpy()]
    return "\n".join("| " + " | ".join(c.replace("*", r"\*") for c in row) + " |" for row in rows)
