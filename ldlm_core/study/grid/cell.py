"""Run one cell of a grid: execute the experiment notebook with papermill, then collect."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Event

import psutil
import yaml
from filelock import FileLock, Timeout

from ldlm_core import storage
from ldlm_core.errors import InputError, RunError
from ldlm_core.models.files import write_text
from ldlm_core.models.progress import log
from ldlm_core.study import plugins
from ldlm_core.study.collect import collect
from ldlm_core.study.config import Config, plugins_in
from ldlm_core.study.experiment import records
from ldlm_core.study.notebook import EXPERIMENT

PARAMETERS = "parameters.yaml"
NOTEBOOK = "notebook.ipynb"
LOG = "log.txt"
FAILURE = "failure.txt"

_POLL_SECONDS = 0.2
_POLLS_PER_LISTING = 10  # listing a process's descendants is slow: it reads every process
_SECONDS_TO_EXIT = 5

# This program ends a cell when the grid's command dies, even by `kill -9`, which closes its stdin.
# It is not a module of ours, since that would load pandas once more for each running cell.
_WATCHDOG = """
import contextlib, psutil, sys
with contextlib.suppress(psutil.Error):
    papermill = psutil.Process(int(sys.argv[1]))
    sys.stdin.read()
    for process in [papermill, *papermill.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            process.kill()
"""


class StoppedError(Exception):
    """The user stopped the grid, so the cell has neither finished nor failed."""


@dataclass(frozen=True)
class Cell:
    """A cell is one named experiment of a grid, with the folders that it writes to."""

    name: str
    config: Config
    scoring: Path  # where the notebook will put its result
    folder: Path  # runs/grids/<grid>/<cell>, for the executed notebook and the log
    results: Path  # where its record is collected

    @property
    def is_finished(self) -> bool:
        """Say whether its result exists. papermill can exit with 0 after its kernel is killed."""
        return records.is_scored(self.scoring)

    @property
    def failure(self) -> str | None:
        """Read why the last attempt failed, if it did."""
        with suppress(FileNotFoundError):
            return (self.folder / FAILURE).read_text(encoding="utf-8").strip()
        return None

    def note_failure(self, reason: str | None) -> None:
        """Store why this attempt failed. None clears an earlier attempt's reason."""
        if reason is None:
            (self.folder / FAILURE).unlink(missing_ok=True)
        else:
            write_text(self.folder / FAILURE, f"{reason}\n")

    def collect(self) -> str | None:
        """Copy its record into the results folder. Returns the reason if that fails."""
        try:
            # A Slurm job, its command and another grid with the same cell may all try at once.
            with storage.locked(self.folder.parents[1] / ".collecting" / self.name):
                collect([self.scoring], self.results, self.name, self.config.dataset)
        except (InputError, RunError) as error:
            return str(error)
        return None

    def run(self, environment: Mapping[str, str], stop: Event) -> str | None:
        """Run the cell unless it is finished, and collect it. Returns why collecting failed, if so.

        A failure of the experiment goes to `failure`. Setting `stop` raises StoppedError.
        """
        with _locked(self.folder, stop):
            if not self.is_finished:  # another process may have finished it while we waited
                self.note_failure(None)
                (self.folder / NOTEBOOK).unlink(missing_ok=True)  # it may hold an earlier error
                status = _execute(self.command(), environment, self.folder / LOG, stop)
                if status or not self.is_finished:
                    self.note_failure(self._explain(status))
            return self.collect() if self.is_finished else None

    def command(self) -> list[str]:
        """Write the cell's parameter file, and return the papermill command that runs it."""
        parameters = self.folder / PARAMETERS
        # With every setting given, a preset that is edited meanwhile can't change the result.
        write_text(parameters, yaml.safe_dump(self.config.model_dump(), sort_keys=False))
        # papermill reads braces in a notebook's path as a template.
        notebooks = EXPERIMENT, self.folder / NOTEBOOK
        paths = [str(path).replace("{", "{{").replace("}", "}}") for path in notebooks]
        options = ["-f", str(parameters), "--no-progress-bar", "--start-timeout", "600"]
        return [sys.executable, "-m", "papermill", *paths, *options]

    def _explain(self, status: int) -> str:
        with suppress(OSError, ValueError):
            cells = json.loads((self.folder / NOTEBOOK).read_text(encoding="utf-8"))["cells"]
            for output in (output for cell in cells for output in cell.get("outputs", ())):
                if output["output_type"] == "error":
                    return f"{output['ename']}: {' '.join(output['evalue'].split())}"
        if status:
            return f"It ended with status {status}: it was killed, ran out of memory or crashed."
        return "It ended with no result: it was killed, or its data or a model changed meanwhile."


def cell_variables(config: Config) -> dict[str, str]:
    """Return the environment variables with which a cell finds our folders and its plugins.

    The cache's folder is left out, so that each node of a cluster may keep its own.
    """
    variables = {
        "LDLM_RUNS_DIR": str(storage.runs_dir()),
        "LDLM_DATA_DIR": str(storage.data_dir()),
    }
    if roots := [str(plugins.import_root(name)) for name in plugins_in(config)]:
        paths = filter(None, [*roots, os.environ.get("PYTHONPATH")])
        variables["PYTHONPATH"] = os.pathsep.join(paths)
    return variables


@contextmanager
def _locked(folder: Path, stop: Event) -> Iterator[None]:
    """Lock a folder as `storage.locked` does, but let `stop` end the waiting."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    for attempt in itertools.count():
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        if attempt == 0:
            log.warning("Waiting for another process that is running %s", folder.name)
        _pause(stop)
    try:
        yield
    finally:
        lock.release()


def _execute(command: Sequence[str], variables: Mapping[str, str], file: Path, stop: Event) -> int:
    """Run a command with its output appended to `file`. No process of it outlives this call."""
    with file.open("a", encoding="utf-8") as output:
        output.write(f"--- Started {datetime.now().astimezone():%Y-%m-%d %H:%M:%S %Z}\n")
        output.flush()
        # In a session of its own, Ctrl-C doesn't reach papermill, which would answer it by
        # marking the notebook cells that never ran as completed.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **variables},
            start_new_session=True,
        )
    watch = [sys.executable, "-P", "-c", _WATCHDOG, str(process.pid)]
    # Descendants are noted as they appear: a kernel that outlived papermill could no longer be
    # found, and would keep the run folder's lock.
    seen: set[psutil.Process] = set()
    with subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            for poll in itertools.count():
                if process.poll() is not None:
                    break
                if poll % _POLLS_PER_LISTING == 0:
                    seen |= _descendants(process)
                _pause(stop)
        finally:
            seen |= _descendants(process)
            process.kill()
            for descendant in seen:
                with suppress(psutil.Error):
                    descendant.kill()
            process.wait()
            psutil.wait_procs(list(seen), timeout=_SECONDS_TO_EXIT)
            watchdog.kill()
    return process.returncode


def _descendants(process: subprocess.Popen[bytes]) -> set[psutil.Process]:
    """List a running process's descendants. Its process group would miss the kernel."""
    with suppress(psutil.Error):
        if process.poll() is None:
            return set(psutil.Process(process.pid).children(recursive=True))
    return set()


def _pause(stop: Event) -> None:
    if stop.wait(_POLL_SECONDS):
        raise StoppedError
