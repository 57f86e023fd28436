"""The `ldlm` command. Each subcommand only wraps the API, and imports it when it runs.

`text.py` has the subcommands that write text, and `grids.py` those for many runs. Results go to
standard output, and progress and errors to standard error.
"""

import atexit
import gc
import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import yaml

import ldlm_core
from ldlm_core import storage
from ldlm_core.errors import InputError, RunError, first_line
from ldlm_core.models.progress import log
from ldlm_core.study.cli import grids, text
from ldlm_core.study.cli.rows import show
from ldlm_core.study.cli.text import DEVICE, GUIDE_FILES, TRUST_CODE
from ldlm_core.study.config import Config
from ldlm_core.study.terminal import TerminalHandler

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_SETTING = r"(?<![\w/.-])([a-z]\w*(?==)|[a-z]+_[a-z_]+(?![\w/(])|^[a-z]+(?= can't))(=True\b|=?)"
_PASSED_ON = {"ignore_unknown_options": True}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group(
    commands=[text.generate, text.rewrite, text.infill, grids.grid, grids.collect],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda name: name.replace("_", "-"),
        "max_content_width": 100,
    },
)
@click.version_option(package_name="ldlm-core", prog_name="ldlm")
def ldlm() -> None:
    """Train latent diffusion language models, and generate, edit and score text with them.

    To begin: ldlm train --preset words --dataset my.csv
    """


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 2 for bad input, and 1 for a failed run."""
    if argv is None:  # so the process is ours
        # Importing torch and transformers makes a million lasting objects. Searching them for
        # cycles, as they appear and again on exit, would take a fifth of a short command's time.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    level = log.level
    log.addHandler(handler := TerminalHandler())
    log.setLevel(logging.INFO)
    if "" not in sys.path:  # so that a plugin is found in the current folder, as under papermill
        sys.path.append("")
    try:
        return ldlm.main(argv, "ldlm", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        click.echo("Stopped. Training resumes if you run the same command again.", err=True)
        return 130
    except (InputError, RunError) as error:
        click.echo(_naming_options(str(error), sys.argv[1:] if argv is None else argv), err=True)
        return 2 if isinstance(error, InputError) else 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _naming_options(message: str, argv: Sequence[str]) -> str:
    """Reword an error of the Python API, so that `top_p=2` becomes the command's `--top-p 2`."""
    command = ldlm.commands.get(argv[0]) if argv else None
    options = {flag: own for own in (command.params if command else ()) for flag in own.opts}

    def as_option(match: re.Match[str]) -> str:
        flag = f"{'-' if len(match[1]) == 1 else '--'}{match[1].replace('_', '-')}"
        if getattr(options.get(flag), "is_flag", False):  # which can only be switched on
            return flag if match[2] == "=True" else match[0]
        return flag + match[2].replace("=", " ") if flag in options else match[0]

    # A quoted text is the user's own, and stays as it is.
    return re.sub(
        r"(?<!\w)'[^'\n]*'(?!\w)|" + _SETTING, lambda m: as_option(m) if m[1] else m[0], message
    )


def _with_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add an option for each setting. Config reads and checks the values."""
    for name, field in reversed(Config.model_fields.items()):
        switch = {"is_flag": False, "flag_value": "true", "metavar": "[true|false]"}
        kind = switch if field.annotation is bool else {"metavar": "VALUE"}
        option = click.option(f"--{name.replace('_', '-')}", help=field.description, **kind)
        command = option(command)
    return command


@ldlm.command()
@click.option("-f", "--file", type=_FILE, help="A YAML file of settings, which options override")
@_with_settings
def train(file: Path | None, **options: str | None) -> None:
    """Train a model, sample from it and score it.

    A setting that is left out takes the preset's value. Running the same command again resumes.
    """
    given = {name: value for name, value in options.items() if value is not None}
    config = Config(**(_read_settings(file) if file else {}) | given)
    from ldlm_core.study import display

    experiment = ldlm_core.Experiment(config)
    log.info(experiment.describe())
    show(display.summary(run := experiment.score()).splitlines())
    display.require_success(run)


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        return {str(k): value for k, value in (yaml.safe_load(file.read_bytes()) or {}).items()}
    except (yaml.YAMLError, AttributeError) as error:
        raise InputError(
            f"{file} can't be read ({first_line(error)}). Give each setting as `name: value`."
        ) from None


@ldlm.command()
@click.argument("samples", metavar="FILE")
@click.option("--dataset", help="The model's training corpus, or its run; required for a file")
@click.option("--encoding", help="Of the file, and of a corpus that is a file (default: utf-8)")
@click.option("--text-column", help="The file's column of sentences (default: text)")
@click.option("--source-column", help="The column of inputs (default: original or source)")
@click.option(
    "--reference-column", multiple=True, help="A column of references; repeat it for more"
)
@click.option("--label-column", help="For edits, the column of requested labels (default: label)")
@click.option("--classifier", help="Classifier that checks those labels (default: auto)")
@click.option("--split", help="The real text: test, validation or held_out (default: auto)")
@click.option("--oracle", help="Causal model behind MAUVE and perplexity, or none (default: gpt2)")
@click.option("--judge", help="Masked model behind judge_mauve, or none (default: bert)")
@click.option("--seed", help="Seed for drawing the sentences (default: 0)")
@DEVICE
def score(reference_column: Sequence[str], **options: Any) -> None:
    """Score the sentences of a file, a run or a record, beside real text."""
    from ldlm_core.study import display, rescoring

    options["reference_column"] = ",".join(reference_column) or None
    for source, scores in rescoring.rescore(rescoring.Rescoring(**options)).items():
        table = display.metrics_table(scores).T.to_string(na_rep="–")
        show([*rescoring.describe(source, scores), "", *table.splitlines(), ""])


@ldlm.command()
@click.argument("results", required=False)
@click.option("--where", help='A pandas query that selects runs, such as "dim > 128"')
@click.option("--factor", help="The setting whose effect you want (default: each that varies)")
@click.option("--metric", help="The score to compare (default: the best that all runs have)")
@click.option("--split", help="The real text: validation, test or held_out")
@click.option("--report", metavar="FOLDER", help="Also save CSV, LaTeX and PDF files there")
def compare(results: str | None, report: str | None, **selection: str | None) -> None:
    """Estimate what each setting did, in a folder of runs or results (default: the runs)."""
    from ldlm_core.study.report import as_text, comparable_groups, save_report

    groups = comparable_groups(ldlm_core.load_results(results or storage.runs_dir()), **selection)
    for group in groups:
        tables = (as_text(own) for own in (group.scores, group.effects) if not own.empty)
        lines = "\n\n".join(table.to_string(index=False) for table in tables).splitlines()
        show([group.title, *lines, ""])
    if report:
        save_report(groups, report)


@ldlm.command()
@click.argument("run")
@click.argument("folder")
@click.option("--repo-id", help="The Hub id that you will upload it as, for its card's example")
@GUIDE_FILES
@TRUST_CODE
@DEVICE
def export(
    run: str, folder: str, repo_id: str | None, guide_files: Sequence[str], **loading: Any
) -> None:
    """Write a run as one folder that generates on any machine."""
    opened = ldlm_core.load_run(run, **loading)
    opened.save_pretrained(folder, text.fit_guides(opened, guide_files), repo_id)
    show([f"Exported to {folder}. Try: ldlm generate {shlex.quote(folder)}"])


@ldlm.command(context_settings=_PASSED_ON)
@click.option("--run", type=click.Path(exists=True, resolve_path=True), help="A run to open first")
@click.option("--results", type=click.Path(exists=True, resolve_path=True), help="Records to list")
@TRUST_CODE
@DEVICE
@click.argument("jupyter_options", nargs=-1, type=click.UNPROCESSED)
def explore(jupyter_options: Sequence[str], **parameters: Any) -> int:
    """Open the explorer in JupyterLab, to browse samples and try a model's controls."""
    from ldlm_core.study.notebook import copy_with_parameters

    if not find_spec("jupyterlab"):
        raise InputError("The explorer needs JupyterLab. Run `pip install jupyterlab`.")
    storage.ensure_writable(folder := storage.cache_dir() / "explorer", "LDLM_CACHE_DIR")
    copy = folder / "inspect_samples.ipynb"
    copy_with_parameters(copy, parameters)
    # The kernel starts beside the copy, so it is told where our runs and plugins are.
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path.cwd())]))
    where = {"LDLM_RUNS_DIR": str(storage.runs_dir()), "PYTHONPATH": paths}
    command = [sys.executable, "-m", "jupyterlab", str(copy), *jupyter_options]
    return subprocess.call(command, env=os.environ | where)


@ldlm.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
def notebooks(folder: Path) -> None:
    """Copy the notebooks into a folder, and overwrite none."""
    from ldlm_core.study.notebook import copy_notebooks

    show(copy_notebooks(folder))
