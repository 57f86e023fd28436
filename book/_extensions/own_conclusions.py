"""Leaves the cells tagged `conclusion` out of a book that is built from a reader's results."""

import json
import os
from pathlib import Path

from sphinx.application import Sphinx

OWN_RESULTS = Path(__file__).resolve().parents[1] / "results"


def without_conclusions(notebook: str) -> str:
    parsed = json.loads(notebook)
    cells = [c for c in parsed["cells"] if "conclusion" not in c["metadata"].get("tags", ())]
    return json.dumps(parsed | {"cells": cells})


def _read(app: Sphinx, page: str, source: list[str]) -> None:
    is_ours = Path(os.environ.get("LDLM_RESULTS_DIR") or OWN_RESULTS).resolve() == OWN_RESULTS
    if not is_ours and Path(app.env.doc2path(page)).suffix == ".ipynb":
        source[0] = without_conclusions(source[0])


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _read)
    return {"parallel_read_safe": True}
