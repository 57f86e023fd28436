"""Regenerate the files that derive from Config and the records, and pair the notebooks.

With --check, change nothing and fail if any file is stale.
"""

import json
import re
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import jupytext

from book.helpers import blocks
from book.helpers.study import OWN_RESULTS
from ldlm_core.models.files import read_record
from ldlm_core.study.config import Config, grouped_settings
from ldlm_core.study.grid import DATA
from ldlm_core.study.notebook import FOLDER, NAMES
from ldlm_core.study.request import Request

ROOT = Path(__file__).parents[1]


def parameters_cell() -> str:
    """Return the Parameters cell of run_experiment, with a line for each setting."""
    fields, lines = Config.model_fields | Request.model_fields, ["# Parameters"]
    for group, names in (
        grouped_settings() | {"Requests for text": [*Request.model_fields]}
    ).items():
        lines += ["#", f"# {group}"]
        for name in names:  # a second "=" on a line would hide it from `papermill --help-notebook`
            value = json.dumps(fields[name].default) if name == "preset" else None
            lines.append(f"{name} = {value}  # {fields[name].description}")
    return "\n".join(lines) + "\n"


def with_parameters(script: str) -> str:
    """Replace a notebook script's Parameters cell with the generated one."""
    return re.sub(r"(?m)^# Parameters\n(?:.+\n)*", lambda _: parameters_cell(), script, count=1)


def with_blocks(page: str) -> str:
    """Fill each `<!-- generated: NAME -->` block of a page from book/helpers/blocks.py."""

    def filled(block: re.Match[str]) -> str:
        name, *arguments = block[2].split()
        return f"{block[1]}\n\n{getattr(blocks, name)(*arguments)}\n\n<!-- end -->"

    return re.sub(r"(?s)(<!-- generated: (.+?) -->).*?<!-- end -->", filled, page)


def notebook_of(script: str, is_paired: bool = True) -> str:
    """Convert a jupytext script to a notebook. The same script always gives the same bytes."""
    notebook = jupytext.reads(script, "py:percent")
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"  # jupytext's are random
    notebook.metadata.jupytext = {"formats": "ipynb,py:percent"} if is_paired else {}
    notebook.metadata.language_info = {"name": "python"}
    return jupytext.writes(notebook, "ipynb") + "\n"


def grid_costs() -> str:
    """Gather the measurements from which `ldlm grid --list` estimates a grid's cost."""

    def record(name: str) -> Any:
        return read_record(OWN_RESULTS / f"{name}.json")

    gpu, timings = record("gpu"), map(read_record, sorted(OWN_RESULTS.glob("inference/*.json")))
    hardware, step = gpu["provenance"]["hardware"], gpu["training_step"]
    sampling = next(own for own in timings if own["setting"]["hardware"] == hardware)
    cell, setting = sampling["cells"]["sst-bart_base-512x10"], sampling["setting"]
    splits = {name: record(f"corpora/{name}")["splits"]["train"] for name in ("sst", "e2e")}
    costs = {
        "hardware": hardware,
        "dim": cell["dim"],
        "layers": cell["layers"],
        "parameters": round(1e6 * cell["denoiser_m"]),
        "training_step_seconds": step["seconds"][gpu["provenance"]["precision"]]["median"],
        "sentence_step_seconds": fmean(cell["seconds"]) / setting["n"] / setting["sampling_steps"],
        "device_gb": gpu["peak_memory"]["device_gb"],
        "mean_length": step["mean_length_timed"],
        "corpora": {k: {**own, "labels": len(own["labels"])} for k, own in splits.items()},
        "download_gb": record("downloads")["gb"],
    }
    return json.dumps(costs, indent=2) + "\n"


def generated_files() -> dict[Path, str]:
    """Return the content that each generated file should have."""
    experiment = ROOT / "notebooks/run_experiment.py"
    pages = [ROOT / "README.md", *ROOT.glob("book/manual/*.md")]
    paired = [*ROOT.glob("notebooks/*.py"), *ROOT.glob("book/chapters/*.py")]
    paired = [script for script in paired if "jupytext:" in script.read_text("utf-8")]
    scripts = {script: script.read_text("utf-8") for script in paired}
    scripts[experiment] = with_parameters(scripts[experiment])
    copies = {name: scripts[experiment.with_stem(name)] for name in NAMES}
    return {
        **{FOLDER / f"{k}.ipynb": notebook_of(text, is_paired=False) for k, text in copies.items()},
        DATA / "grid-thesis.yaml": (ROOT / "params/grid-thesis.yaml").read_text("utf-8"),
        DATA / "costs.json": grid_costs(),
        experiment: scripts[experiment],
        **{page: with_blocks(page.read_text("utf-8")) for page in pages},
        **{path.with_suffix(".ipynb"): notebook_of(text) for path, text in scripts.items()},
    }


def main() -> None:
    """Rewrite the stale files or, with --check, name them and fail."""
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
