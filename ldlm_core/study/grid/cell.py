"""One cell's work: a papermill run of the experiment notebook, and collecting its result."""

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

from ldlm_core.config import Config, own_parts
from ldlm_core.errors import InputError, RunError
from ldlm_core.experiment import records
from ldlm_core.runtime import plugins, storage
from ldlm_core.runtime.progress import log
from ldlm_core.study.collect import collect
from ldlm_core.study.grid import processes
from ldlm_core.study.notebook import EXPERIMENT

PARAMETERS = "parameters.yaml"
NOTEBOOK = "notebook.ipynb"
LOG = "log.txt"
FAILURE = "failure.txt"

_POLL_SECONDS = 0.2
_POLLS_BETWEEN_CENSUSES = 10  # listing a process's descendants reads every process


class StoppedError(Exception):
    """The user asked for the work to stop. It is no failure of the cell's."""


@dataclass(frozen=True)
class Cell:
    name: str
    config: Config
    scoring: Path  # where the notebook will put its result
    folder: Path  # for the executed notebook and the log
    results: Path

    @property
    def is_finished(self) -> bool:
        """papermill's exit status can't say: a kernel that is killed may leave it at 0."""
        return records.is_scored(self.scoring)

    @property
    def failure(self) -> str | None:
        """Why the last attempt failed, if it did."""
        with suppress(FileNotFoundError):
            return (self.folder / FAILURE).read_text(encoding="utf-8").strip()
        return None

    def note_failure(self, reason: str | None) -> None:
        if reason is None:
            (self.folder / FAILURE).unlink(missing_ok=True)
        else:
            storage.write_text(self.folder / FAILURE, f"{reason}\n")

    def collect(self) -> str | None:
        """Why it can't be collected, if it can't."""
        try:
            with storage.locked(self.folder / "collecting"):  # a job and the command may both try
                collect([self.scoring], self.results, self.name)
        except (InputError, RunError) as error:
            return str(error)
        return None

    def run(self, environment: Mapping[str, str], stop: Event) -> str | None:
        """Finish the cell or note why not, and `collect` it. Setting `stop` raises StoppedError."""
        with _holding(self.folder, stop):
            if not self.is_finished:  # another process may have held the folder
                self.note_failure(None)
                (self.folder / NOTEBOOK).unlink(missing_ok=True)  # its error is not this attempt's
                status = _execute(self.command(), environment, self.folder / LOG, stop)
                if status or not self.is_finished:
                    self.note_failure(self._explain(status))
            return self.collect() if self.is_finished else None

    def command(self) -> list[str]:
        """It gives every setting, so that a preset edited meanwhile can't move the result."""
        parameters = self.folder / PARAMETERS
        storage.write_text(parameters, yaml.safe_dump(self.config.model_dump(), sort_keys=False))
        paths = [_literal(EXPERIMENT), _literal(self.folder / NOTEBOOK)]
        options = ["-f", str(parameters), "--no-progress-bar", "--start-timeout", "600"]
        return [sys.executable, "-m", "papermill", *paths, *options]

    def _explain(self, status: int) -> str:
        with suppress(OSError, ValueError):
            cells = json.loads((self.folder / NOTEBOOK).read_text(encoding="utf-8"))["cells"]
            for output in (output for cell in cells for output in cell.get("outputs", ())):
                if output["output_type"] == "error":
                    return f"{output['ename']}: {' '.join(output['evalue'].split())}"
        if status:
            return (
                f"It ended with status {status}: it was killed, or ran out of memory, or crashed."
            )
        return "It ended with no result: it was killed, or its data or a model changed meanwhile."


def cell_variables(config: Config) -> dict[str, str]:
    """Our folders and modules, wherever a cell starts. A node may keep a cache of its own."""
    variables = {
        "LDLM_RUNS_DIR": str(storage.runs_dir()),
        "LDLM_DATA_DIR": str(storage.data_dir()),
    }
    if roots := [str(plugins.import_root(name)) for name in own_parts(config)]:
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [*roots, os.environ.get("PYTHONPATH")])
        )
    return variables


def _literal(path: Path) -> str:
    """papermill reads braces in a notebook's path as a template."""
    return str(path).replace("{", "{{").replace("}", "}}")


@contextmanager
def _holding(folder: Path, stop: Event) -> Iterator[None]:
    """Like `storage.locked`, but a thread that waits here can be stopped."""
    folder.mkdir(parents=True, exist_ok=True)
    lock, has_waited = FileLock(folder / ".lock"), False
    while not lock.is_locked:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if not has_waited:
                log.warning("Waiting for another process that is running %s", folder.name)
            has_waited = True
            _pause(stop)
    try:
        yield
    finally:
        lock.release()


def _execute(command: Sequence[str], variables: Mapping[str, str], file: Path, stop: Event) -> int:
    with file.open("a", encoding="utf-8") as output:
        output.write(f"--- Started {datetime.now().astimezone():%Y-%m-%d %H:%M:%S %Z}\n")
        output.flush()
        # In a session of its own, Ctrl-C doesn't reach papermill, which would answer it by
        # marking the cells that never ran as completed.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **variables},
            start_new_session=True,
        )
    seen: set[psutil.Process] = set()
    try:
        with processes.guarded(process.pid):
            for poll in itertools.count():
                if process.poll() is not None:
                    break
                if poll % _POLLS_BETWEEN_CENSUSES == 0:
                    seen |= processes.family(process.pid)
                _pause(stop)
    finally:
        # Also if papermill has died: a kernel that outlived it would keep the run folder's lock.
        processes.end(seen | (processes.family(process.pid) if process.poll() is None else set()))
        process.wait()
    return process.returncode


def _pause(stop: Event) -> None:
    if stop.wait(_POLL_SECONDS):
        raise StoppedError
