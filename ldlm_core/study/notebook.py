"""Run inside a notebook: check its parameters, show progress, and copy the package's notebooks.

`read_parameters`, `show_progress` and `announce` are documented in the manual's page on notebooks.
"""

import ast
import difflib
import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from IPython import get_ipython
from IPython.display import display

from ldlm_core import storage
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.models.files import write_text
from ldlm_core.models.progress import log
from ldlm_core.study.terminal import TerminalHandler

FOLDER = Path(__file__).with_name("notebooks")  # `make generate` fills it from notebooks/
NAMES = ("run_experiment", "inspect_samples", "compare_runs", "score_samples", "own_parts")
EXPERIMENT = FOLDER / "run_experiment.ipynb"

_TITLE = "# Parameters"
_PARAMETER_TYPES = (type(None), int, float, str, list, tuple, dict, os.PathLike)
_ALREADY_CHECKED = "_parameters_checked"  # a flag among the notebook's own variables
_TYPO_SIMILARITY = 0.75  # by difflib's ratio, which two swapped letters in four still reach


def read_parameters(variables: dict[str, Any], names: str | Iterable[str]) -> dict[str, Any]:
    """Return a notebook's parameters from its `globals()`, and refuse a misspelt one.

    `names` lists the parameters, or is one string of them between spaces. papermill only warns of
    an unknown parameter, and Jupyter says nothing, so the run would go ahead on the default.

    Call this before the notebook defines other variables. The first time, any other variable that
    holds plain data is an unknown parameter. After that, later cells have added variables of their
    own, so only a name that resembles a parameter's is refused.
    """
    names = names.split() if isinstance(names, str) else list(names)
    _require_valid_parameters(variables.get("In", ()))
    ipythons_own = getattr(get_ipython(), "user_ns_hidden", ())
    unknown = [
        name
        for name, value in variables.items()
        if isinstance(value, _PARAMETER_TYPES)
        and not (name in names or name in ipythons_own or name.startswith("_"))
    ]
    if _ALREADY_CHECKED in variables:
        unknown = [
            name
            for name in unknown
            if difflib.get_close_matches(name.lower(), names, cutoff=_TYPO_SIMILARITY)
        ]
    if unknown:
        for name in unknown:  # or it would outlive its correction, and be refused again
            variables[f"_{name}"] = variables.pop(name)
        causes = (f"There is no parameter {name!r}.{did_you_mean(name, names)}" for name in unknown)
        raise InputError(
            f"{' '.join(causes)} `papermill --help-notebook` lists the parameters. If "
            f"{unknown[0]} is a variable of your own, call it _{unknown[0]}, which now holds "
            "its value."
        )
    variables[_ALREADY_CHECKED] = True
    return {name: variables[name] for name in names if name in variables}


def _require_valid_parameters(cells: Sequence[str]) -> None:
    """Refuse to go on after a syntax error in Parameters, which leaves its earlier values."""
    try:
        ast.parse(next((cell for cell in reversed(cells) if cell.startswith(_TITLE)), ""))
    except SyntaxError as error:
        raise InputError(
            f"Line {error.lineno} of the Parameters cell isn't valid Python ({error.msg}), so none "
            "of its values were taken. Put text in quotes, and run all cells again."
        ) from None


def copy_notebooks(folder: Path) -> list[Path]:
    """Copy the package's notebooks into a folder, keeping any copy that is already there."""
    storage.ensure_writable(folder, "FOLDER")
    for source in (sources := [FOLDER / f"{name}.ipynb" for name in NAMES]):
        if not (copy := folder / source.name).exists():
            write_text(copy, source.read_text("utf-8"))
        elif copy.read_bytes() != source.read_bytes():
            log.warning(
                "%s differs from this release's notebook, and was kept. Move it away and run this "
                "command again to get the new one.",
                copy,
            )
    return [folder / source.name for source in sources]


def copy_with_parameters(copy: Path, parameters: Mapping[str, Any]) -> None:
    """Copy the package's notebook of this name, with these values in its own Parameters cell."""
    notebook = json.loads((FOLDER / copy.name).read_text("utf-8"))
    cell = next(own for own in notebook["cells"] if own["source"][0] == f"{_TITLE}\n")
    for number, line in enumerate(cell["source"]):
        if (name := line.partition(" = ")[0]) in parameters:
            cell["source"][number] = f"{name} = {parameters[name]!r}  #{line.partition('  #')[2]}"
    write_text(copy, json.dumps(notebook, indent=1))


def use_helpers() -> None:
    """Let a notebook or chapter import `notebooks.helpers` and `book.helpers` from any folder."""
    if (checkout := storage.find_checkout()) is None:
        raise InputError(
            "This notebook's helpers come only with a checkout. Run it inside one, or install one "
            "with `pip install --editable`."
        )
    if str(checkout) not in sys.path:
        sys.path.insert(0, str(checkout))


def is_interactive() -> bool:
    """Say whether the notebook runs in a browser (Jupyter or Colab), and not under papermill."""
    return "JPY_SESSION_NAME" in os.environ or "google.colab" in sys.modules


def show_progress() -> None:
    """Show the package's log under the running cell and, under papermill, in the terminal."""
    log.handlers = [_CellHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    if not is_interactive():
        log.addHandler(TerminalHandler())


def announce(text: str) -> None:
    """Write text to the terminal that started papermill. In a browser, do nothing."""
    for handler in log.handlers:
        if isinstance(handler, TerminalHandler):
            handler.write(text)


class _CellHandler(logging.Handler):
    """Show log records under the running cell, redrawing one line for each stage.

    Progress bars won't do: widgets freeze under papermill, and text bars add a line per refresh.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lines: dict[str | None, Any] = {}  # by stage, since one can run inside another

    def emit(self, record: logging.LogRecord) -> None:
        style = "font-family: monospace"
        if record.levelno >= logging.WARNING:
            style = "border-left: 4px solid #e69f00; padding: 0.5em; font-weight: bold"
        # HTML alone: --log-output would echo plain text, which the terminal has already had.
        text = escape(record.getMessage()).replace("$", "<span>$</span>")  # or MathJax reads it
        content = {"text/html": f'<div class="mathjax_ignore" style="{style}">{text}</div>'}
        stage = getattr(record, "stage", None)
        if getattr(record, "continues", False) and self._lines.get(stage):
            self._lines[stage].update(content, raw=True)
        else:
            self._lines[stage] = display(content, raw=True, display_id=True)
