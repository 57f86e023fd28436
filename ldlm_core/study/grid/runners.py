"""Run many cells, either on this machine's devices or as Slurm jobs, and track their states."""

import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any, Literal, NamedTuple

import submitit
import torch
from submitit.core.utils import FailedJobError, FailedSubmissionError

from ldlm_core import storage
from ldlm_core.errors import InputError, RunError, first_line
from ldlm_core.models.files import key_of
from ldlm_core.models.progress import log
from ldlm_core.study.experiment import records
from ldlm_core.study.grid import DEFAULT_GRES, DEFAULT_TIME
from ldlm_core.study.grid.cell import LOG, Cell, StoppedError, cell_variables
from ldlm_core.study.terminal import printable

State = Literal["finished", "failed", "stopped", "running", "queued", "to run", "not fetched"]

MIN_MINUTES = 5  # a job is told to requeue up to 150 s before its limit, and must start first
MAX_TIMEOUTS = 20  # so that a job which makes no progress doesn't hold a GPU for ever
POLL_SECONDS = 15

_SECONDS_FOR_SIGNAL = 5
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_OWN_FLAGS = ("partition", "account", "gres", "time")
_RESERVED = ("job-name", "signal", "requeue", "no-requeue", "array", "output", "error", "wait")
# These say how to reach the cluster, and which of its resources the user may take. Unlike
# Slurm's other variables, they don't describe the job that this command may be running in.
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_USER_DEFAULTS = ("account", "partition", "qos", "reservation", "constraint")  # as SBATCH_ACCOUNT
# In some releases of Slurm, srun doesn't inherit a job's CPUs.
_SETUP = ['[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK']


class StatusTable:
    """This holds each cell's state and a note. Runners fill it in, and the command prints it."""

    def __init__(self, names: Iterable[str]) -> None:
        self.rows: dict[str, tuple[State, str]] = dict.fromkeys(names, ("to run", ""))

    def __str__(self) -> str:
        rows = [("Cell", "State", "Note"), *((name, *row) for name, row in self.rows.items())]
        widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
        lines = [f"{name:{widths[0]}}  {state:{widths[1]}}  {note}" for name, state, note in rows]
        summary = ", ".join(f"{count} {state}" for state, count in self.counts().items())
        return "\n".join([*map(str.rstrip, lines), "", summary])

    def counts(self) -> Counter[State]:
        """Count the cells in each state."""
        return Counter(state for state, _ in self.rows.values())

    def set(self, name: str, state: State, note: str = "") -> None:
        """Set a cell's state without logging it."""
        self.rows[name] = state, printable(note)

    def report(self, name: str, state: State, note: str = "") -> None:
        """Set a cell's state, and log it if it has changed."""
        if self.rows[name] != (state, printable(note)):
            self.set(name, state, note)
            line = f"{name}: {state}  {printable(note)}".rstrip()
            log.info("%s", line, extra={"is_change": True})

    def report_end(self, cell: Cell, failure: str | None = None) -> None:
        """Report how a cell ended. `failure` is one that the cell could not store itself."""
        if failure or not cell.is_finished:
            self.report(cell.name, "failed", f"{failure or cell.failure} See {cell.folder}")
        elif problem := records.divergence_in(cell.scoring):
            self.report(cell.name, "failed", problem)
        elif cell.failure:
            self.report(cell.name, "finished", f"Its notebook then stopped. See {cell.folder}")
        else:
            self.report(cell.name, "finished")


# On this machine


def visible_gpus() -> list[str]:
    """Name each GPU as CUDA_VISIBLE_DEVICES must, to give a child process that one alone."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    listed = os.environ.get(_VISIBLE_GPUS)
    names = listed.split(",") if listed else map(str, range(count))
    return [name.strip() for name in names][:count]  # CUDA ignores all after an invalid name


def run_locally(cells: Sequence[Cell], status: StatusTable) -> None:
    """Run the cells in order, one at a time on each GPU and on the CPU. None is left running."""
    gpus, stop = visible_gpus(), Event()
    for_gpus: SimpleQueue[Cell] = SimpleQueue()
    for_cpu: SimpleQueue[Cell] = SimpleQueue()
    for cell in cells:
        (for_gpus if gpus and cell.config.device in ("auto", "cuda") else for_cpu).put(cell)
    slots = [*((gpu, for_gpus) for gpu in gpus), ("", for_cpu)]  # "" hides every GPU from a cell
    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            workers = [pool.submit(_work, *slot, status, stop) for slot in slots]
            for worker in wait(workers, return_when=FIRST_EXCEPTION).done:
                worker.result()
        finally:
            stop.set()


def _work(gpu: str, queue: SimpleQueue[Cell], status: StatusTable, stop: Event) -> None:
    device = f"GPU {gpu}" if gpu else "the CPU"
    with suppress(Empty):
        while not stop.is_set():
            cell = queue.get_nowait()
            status.report(cell.name, "running", f"On {device}. Log: {cell.folder / LOG}")
            try:
                failure = cell.run({**cell_variables(cell.config), _VISIBLE_GPUS: gpu}, stop)
            except StoppedError:
                status.set(cell.name, "stopped")
            except (OSError, InputError, RunError) as error:
                status.report_end(cell, f"Its files can't be written ({first_line(error)}).")
            else:
                status.report_end(cell, failure)


# On Slurm


def job_parameters(
    partition: str | None,
    account: str | None,
    gres: str | None,
    limit: str | None,
    others: Sequence[str],
) -> dict[str, Any]:
    """Turn the command's flags into parameters for submitit's Slurm executor.

    `others` are sbatch's long options, as NAME or NAME=VALUE.
    """
    options = dict(map(_sbatch_option, others))
    if gres is None and not any(name.startswith("gpus") for name in options):
        gres = DEFAULT_GRES
    return {
        "partition": partition,
        "account": account,
        "gres": None if gres == "none" else gres,
        "time": minutes(limit or DEFAULT_TIME),
        "ntasks_per_node": 1,
        "stderr_to_stdout": True,
        "setup": _SETUP,
        "additional_parameters": {**options, "requeue": True},
    }


def minutes(limit: str) -> int:
    """Convert a time limit in any of Slurm's forms to minutes, rounded up as Slurm does."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)):
        raise InputError(f"--time {limit} can't be read. Give minutes, HH:MM:SS or DAYS-HH:MM:SS.")
    days, parts = match[1], [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86_400 + sum(n * unit for n, unit in zip(parts, units, strict=False))
    if (total := -(-seconds // 60)) < MIN_MINUTES:
        raise InputError(
            f"--time {limit} is {total} min, in which a job can't start and save its work. Give "
            f"at least {MIN_MINUTES}; hours are written as 4:00:00."
        )
    return total


def _sbatch_option(text: str) -> tuple[str, str | bool]:
    name, has_value, value = text.lstrip("-").partition("=")
    name = name.replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z-]+", name) or not value.isprintable():
        raise InputError(f"--sbatch {text!r} can't be read. Give a long option, such as mem=32G.")
    if name in _OWN_FLAGS:
        raise InputError(f"--sbatch {name} has a flag of its own: use --{name}.")
    if name in _RESERVED:
        raise InputError(f"--sbatch {name} can't be set: finding and requeueing jobs depend on it.")
    return name, value if has_value else True


def require_slurm() -> None:
    """Refuse to go on unless Slurm's commands are installed."""
    if absent := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
        raise InputError(
            f"--slurm needs {', '.join(absent)} on the PATH. Run this on the cluster's login "
            "node, or leave --slurm out to run on this machine."
        )


def run_on_slurm(cells: Sequence[Cell], parameters: Mapping[str, Any], status: StatusTable) -> None:
    """Submit a job for each cell that has none, and wait for all. The jobs outlive this process."""
    if not cells:
        return
    with storage.locked(cells[0].folder.parent):  # or two commands could both find no job
        queue = _read_queue()
        cells = [
            cell
            for cell in cells
            if _job_name(cell) in queue or cell.is_finished or _submit(cell, parameters, status)
        ]
    log.info("Waiting for the jobs. Ctrl-C stops only the waiting.")
    absent: set[str] = set()
    while cells:
        try:
            queue = _read_queue()  # before the results are read, or a job could finish in between
        except RunError as error:
            log.warning("%s. Trying again.", first_line(error))
        else:
            cells = [c for c in cells if _is_pending(c, queue.get(_job_name(c)), absent, status)]
            absent = {cell.name for cell in cells if _job_name(cell) not in queue}
        if cells:
            time.sleep(POLL_SECONDS)


@dataclass(frozen=True)
class _Job(submitit.helpers.Checkpointable):
    """submitit requeues this callable unchanged, since the run folder holds the checkpoint."""

    cell: Cell
    environment: Mapping[str, str]

    def __call__(self) -> None:
        self.cell.run(self.environment, stop=Event())
        if not self.cell.is_finished:
            # Slurm signals all of a job's processes, so the notebook may die just before the
            # signal that requeues this job arrives.
            time.sleep(_SECONDS_FOR_SIGNAL)
            raise RunError(self.cell.failure)


class _QueueEntry(NamedTuple):
    id: str
    state: str
    reason: str


def _job_name(cell: Cell) -> str:
    """Name a cell's job so that a later command finds it. A state file could fall out of step."""
    return f"ldlm-{cell.name}-{key_of(str(cell.folder.resolve()))}"


def _read_queue() -> dict[str, _QueueEntry]:
    """Read the user's unfinished jobs, by name. Unlike sacct, squeue needs no accounting."""
    command = ["squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"]
    unfiltered = {k: value for k, value in os.environ.items() if not k.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, env=unfiltered)
    if answer.returncode:
        raise RunError(f"Slurm's queue can't be read: {' '.join(answer.stderr.split())}")
    rows = (line.split("|", 3) for line in answer.stdout.splitlines())
    return {row[3]: _QueueEntry(*row[:3]) for row in rows if len(row) == 4}


def _submit(cell: Cell, parameters: Mapping[str, Any], status: StatusTable) -> bool:
    """Submit a cell's job, and return whether Slurm accepted it."""
    executor = submitit.SlurmExecutor(cell.folder / "slurm", max_num_timeout=MAX_TIMEOUTS)
    executor.update_parameters(job_name=_job_name(cell), **parameters)
    cell.note_failure(None)
    try:
        with _outside_any_job(parameters):
            job = executor.submit(_Job(cell, cell_variables(cell.config)))
    except (FailedJobError, FailedSubmissionError) as error:
        cell.note_failure(f"Slurm refused it: {' '.join(str(error).split()).rstrip('.')}.")
        status.report_end(cell)
        return False
    status.report(cell.name, "queued", f"Job {job.job_id}")
    return True


@contextmanager
def _outside_any_job(parameters: Mapping[str, Any]) -> Iterator[None]:
    """Hide the variables of a job that we run in, whose CPUs and memory ours would inherit."""
    # A variable overrides the job's script, so a user's default is kept only where no flag is set.
    flags = {**parameters, **parameters["additional_parameters"]}
    defaults = (f"SBATCH_{name.upper()}" for name in _USER_DEFAULTS if not flags.get(name))
    kept = {k: os.environ[k] for k in (*_CLUSTER_VARIABLES, *defaults) if k in os.environ}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def _is_pending(
    cell: Cell, job: _QueueEntry | None, absent: Collection[str], status: StatusTable
) -> bool:
    """Report a cell's state, and return whether to keep waiting for it.

    `absent` names the cells that had no job at the previous poll either.
    """
    if job and job.state == "PENDING":
        reason = "" if job.reason == "None" else f" ({job.reason})"
        status.report(cell.name, "queued", f"Job {job.id}{reason}")
    elif job:
        status.report(cell.name, "running", f"Job {job.id}. Log: {cell.folder / LOG}")
    elif cell.is_finished:
        # The job may have come from a command with another results folder.
        status.report_end(cell, cell.collect())
    elif cell.name not in absent:
        return True  # a shared disk can be slow to show a new file
    else:
        if not cell.failure:
            cell.note_failure(
                "Its job ended with no result: it was cancelled, never started, ran out of time "
                "too often, or had settings that have changed since."
            )
        status.report_end(cell)
    return job is not None
