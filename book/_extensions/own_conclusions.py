"""The cells tagged `conclusion` are about our results, and are left out of a reader's own book."""

import json
import os
from pathlib import Path

from sphinx.application import Sphinx

OWN_RESULTS = Path(__file__).resolve().parents[1] / "results"


def without_conclusions(notebook: str) -> str:
    parsed = json.loads(notebook)
    cells = [c for c in parsed["cells"] if "conclusion" not in c["metadata"].get("tags", ())]
    return json.dumps(parsed | {"cells": cells})


def _with_checks_named(notebook: str) -> str:
    parsed = json.loads(notebook)
    for cell in parsed["cells"]:
        if {"conclusion", "hide-input"} <= set(cell["metadata"].get("tags", ())):
            cell["metadata"]["mystnb"] = {"code_prompt_show": "Show the checks of these claims"}
    return json.dumps(parsed)


def _read(app: Sphinx, page: str, source: list[str]) -> None:
    is_ours = Path(os.environ.get("LDLM_RESULTS_DIR") or OWN_RESULTS).resolve() == OWN_RESULTS
    if Path(app.env.doc2path(page)).suffix == ".ipynb":
        source[0] = (_with_checks_named if is_ours else without_conclusions)(source[0])


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _read)
    return {"parallel_read_safe": True}
