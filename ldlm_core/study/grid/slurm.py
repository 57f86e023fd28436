"""Running cells on Slurm: a job for each, which is requeued when it is cut short."""

import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from ldlm_core.errors import InputError, RunError, first_line
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import log
from ldlm_core.study.grid.cell import LOG, Cell, cell_variables
from ldlm_core.study.grid.status import Board

MOST_TIMEOUTS = 20  # so that a job which gets nowhere doesn't hold a GPU for ever
POLL_SECONDS = 15
_SECONDS_FOR_SIGNAL = 5


class Entry(NamedTuple):
    """A job in Slurm's queue."""

    id: str
    state: str
    reason: str


@dataclass(frozen=True)
class _Job(submitit.helpers.Checkpointable):
    """submitit requeues it as it stands: the run folder holds all that there is to resume."""

    cell: Cell
    environment: Mapping[str, str]

    def __call__(self) -> None:
        self.cell.run(self.environment, stop=Event())
        if not self.cell.is_finished:
            # Slurm signals all of a job's processes, so the notebook may die just before the
            # signal that requeues this job arrives.
            time.sleep(_SECONDS_FOR_SIGNAL)
            raise RunError(self.cell.failure)


def require_slurm() -> None:
    if absent := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
        raise InputError(
            f"--slurm needs {', '.join(absent)} on the PATH. Run this on the cluster's login "
            "node, or leave --slurm out to run on this machine."
        )


def run_on_slurm(cells: Sequence[Cell], parameters: Mapping[str, Any], board: Board) -> None:
    """Submit the cells that have no job yet, and wait for all. The jobs outlive this process."""
    if not cells:
        return
    with storage.locked(cells[0].folder.parent):  # or two commands could both find no job
        queue = read_queue()
        waiting = [
            cell
            for cell in cells
            if job_name(cell) in queue or cell.is_finished or _submit(cell, parameters, board)
        ]
    log.info("Waiting for the jobs. Ctrl-C stops only the waiting.")
    _watch(waiting, board)


def job_name(cell: Cell) -> str:
    """By which a later command finds the job: a state file could be out of step with Slurm."""
    return f"ldlm-{cell.name}-{storage.key_of(str(cell.folder.resolve()))}"


def read_queue() -> dict[str, Entry]:
    """The user's jobs that have not ended, by name. Unlike sacct, it needs no accounting."""
    command = ["squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"]
    unfiltered = {k: value for k, value in os.environ.items() if not k.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, env=unfiltered)
    if answer.returncode:
        raise RunError(f"Slurm's queue can't be read: {' '.join(answer.stderr.split())}")
    rows = (line.split("|", 3) for line in answer.stdout.splitlines())
    return {row[3]: Entry(*row[:3]) for row in rows if len(row) == 4}


def _submit(cell: Cell, parameters: Mapping[str, Any], board: Board) -> bool:
    """Whether Slurm took the job."""
    executor = submitit.SlurmExecutor(cell.folder / "slurm", max_num_timeout=MOST_TIMEOUTS)
    executor.update_parameters(job_name=job_name(cell), **parameters)
    cell.note_failure(None)
    try:
        job = executor.submit(_Job(cell, cell_variables(cell.config)))
    except (FailedJobError, FailedSubmissionError) as error:
        cell.note_failure(f"Slurm refused it: {' '.join(str(error).split()).rstrip('.')}.")
        board.end(cell)
        return False
    board.report(cell.name, "queued", f"Job {job.job_id}")
    return True


def _watch(cells: Sequence[Cell], board: Board) -> None:
    absent: set[str] = set()
    while cells:
        try:
            queue = read_queue()  # before the results, or a job could finish in between
        except RunError as error:
            log.warning("%s. Trying again.", first_line(error))
        else:
            cells = [cell for cell in cells if _follow(cell, queue, absent, board)]
            absent = {cell.name for cell in cells if job_name(cell) not in queue}
        if cells:
            time.sleep(POLL_SECONDS)


def _follow(cell: Cell, queue: Mapping[str, Entry], absent: set[str], board: Board) -> bool:
    """Whether the cell is still to be waited for. `absent` had no job at the last look either."""
    if job := queue.get(job_name(cell)):
        if job.state == "PENDING":
            reason = "" if job.reason == "None" else f" ({job.reason})"
            board.report(cell.name, "queued", f"Job {job.id}{reason}")
        else:
            board.report(cell.name, "running", f"Job {job.id}. Log: {cell.folder / LOG}")
        return True
    if cell.is_finished:
        # The job may have come from a command with another results folder.
        board.end(cell, cell.collect())
        return False
    if cell.name not in absent:
        return True  # a shared disk can be slow to show a new file
    if not cell.failure:
        cell.note_failure(
            "Its job ended with no result: it was cancelled, never started, ran out of time "
            "too often, or had settings that have changed since."
        )
    board.end(cell)
    return False
