"""Generate the tables of the README and the manual.

In a page, `<!-- generated: recovery_settings search -->` is filled with that function's result.
"""

import json
from functools import cache
from typing import get_args

import pandas as pd

from book.helpers import findings as stated
from book.helpers.study import OWN_RESULTS, Study
from ldlm_core.study.config import Config, Preset, feature_of, grouped_settings, is_active
from ldlm_core.study.recovery.search import Search
from ldlm_core.study.request import Request
from notebooks.helpers.recovery.lstm import Training
from notebooks.helpers.recovery.sweep import Cell


def parameters() -> str:
    """List each group of settings in a table that folds, with the values that have an effect."""
    presets = {preset: Config(preset=preset) for preset in get_args(Preset)}

    def needed(name: str) -> str | None:
        """Name what a setting needs. A switch, such as `lora`, matters when it is off too."""
        return None if (feature := feature_of(name)) == name else feature

    def values(name: str) -> str:
        """The default preset's value comes first. Presets that share it go unnamed."""
        active = {k: own for k, own in presets.items() if needed(name) and is_active(own, name)}
        active = active or presets
        texts = {k: json.dumps(own.model_dump()[name]).strip('"') for k, own in active.items()}
        usual = texts.get(Config().preset, next(iter(texts.values())))
        others = (f"{text} in `{k}`" for k, text in texts.items() if text != usual)
        return "; ".join([f"<b>{usual}</b>", *(others if name != "preset" else ())])

    def row(name: str) -> dict[str, str]:
        needs = f". Needs `{feature}`" if (feature := needed(name)) else ""
        meaning = f"{Config.model_fields[name].description}{needs}"
        return {"Parameter": f"`{name}`", "Meaning": meaning, "Value": values(name)}

    return "\n\n".join(
        f"<details><summary>{group}</summary>\n\n"
        f"{_markdown(pd.DataFrame(map(row, names)).set_index('Parameter'))}\n\n</details>"
        for group, names in grouped_settings().items()
    )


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


def answer() -> str:
    """Say whether the thesis's headline was reproduced."""
    return stated.answer(_study())


def findings() -> str:
    """Tabulate the thesis's changes to its model, and their effects."""
    return _markdown(stated.table(_study()))


@cache
def _study() -> Study:
    return Study(OWN_RESULTS)


def _markdown(table: pd.DataFrame) -> str:
    flat = table.reset_index().map(str)
    rows = [list(flat.columns), ["---"] * flat.shape[1], *flat.to_numpy()]
    return "\n".join("| " + " | ".join(c.replace("*", r"\*") for c in row) + " |" for row in rows)
