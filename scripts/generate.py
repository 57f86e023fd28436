"""Rewrite the files that are generated from Config, and pair the notebooks.

With --check, change nothing and fail if any is stale.
"""

import json
import re
import sys
from pathlib import Path
from typing import get_args

import jupytext

from ldlm_core.config import Config, Preset

ROOT = Path(__file__).parents[1]


def parameters_cell() -> str:
    # A second "=" on a line would hide it from `papermill --help-notebook`.
    lines = [
        f"{name} = {json.dumps(field.default) if name == 'preset' else None}  # {field.description}"
        for name, field in Config.model_fields.items()
    ]
    return "\n".join(["# Parameters", *lines]) + "\n"


def parameters_table() -> str:
    presets = {preset: Config(preset=preset) for preset in get_args(Preset)}
    rows = [["Parameter", "Meaning", *(f"`{preset}`" for preset in presets)]]
    rows.append(["---"] * len(rows[0]))
    for name, field in Config.model_fields.items():
        values = (json.dumps(getattr(config, name)).strip('"') for config in presets.values())
        rows.append([f"`{name}`", str(field.description), *values])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def with_block(path: Path, first_line: str, block: str) -> str:
    """The file's text, with the paragraph that opens with `first_line` replaced."""
    pattern = rf"^{re.escape(first_line)}.*\n(?:.+\n)*"
    return re.sub(pattern, lambda _: block, path.read_text("utf-8"), count=1, flags=re.MULTILINE)


def paired_notebook(script: str) -> str:
    notebook = jupytext.reads(script, "py:percent")
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"  # jupytext's are random
    notebook.metadata.jupytext = {"formats": "ipynb,py:percent"}
    notebook.metadata.language_info = {"name": "python"}
    return jupytext.writes(notebook, "ipynb") + "\n"


def generated_files() -> dict[Path, str]:
    experiment, manual = ROOT / "notebooks/run_experiment.py", ROOT / "book/manual/parameters.md"
    scripts = {script: script.read_text("utf-8") for script in ROOT.glob("notebooks/*.py")}
    scripts[experiment] = with_block(experiment, "# Parameters", parameters_cell())
    return {
        experiment: scripts[experiment],
        manual: with_block(manual, "| Parameter |", parameters_table()),
        **{path.with_suffix(".ipynb"): paired_notebook(text) for path, text in scripts.items()},
    }


def main() -> None:
    stale = {
        path: text
        for path, text in generated_files().items()
        if not path.exists() or path.read_text("utf-8") != text
    }
    if stale and "--check" in sys.argv:
        sys.exit(f"Stale: {', '.join(path.name for path in stale)}. Run `make generate`.")
    for path, text in stale.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
