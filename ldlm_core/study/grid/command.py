"""List, fetch or run a grid: `ldlm grid params/grid-laptop.yaml`."""

import argparse
import logging
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ldlm_core.errors import InputError, RunError
from ldlm_core.experiment import records
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import duration, log
from ldlm_core.study.grid import plan, runners
from ldlm_core.study.grid.cell import Cell
from ldlm_core.study.sweeps import choose, refuse

FAILED, REFUSED, INTERRUPTED = 1, 2, 130  # exit statuses


class GridCommand:
    """The command acts on a grid's chosen cells. However it ends, `status` has their states."""

    def __init__(
        self, grid: plan.Grid, results: Path | None = None, only: Sequence[str] = ()
    ) -> None:
        self.grid, self.configs = grid, choose(grid.cells, only)
        self.results = results.expanduser().absolute() if results else storage.default_results_dir()
        self.folder = storage.runs_dir() / "grids" / grid.name
        self.status = runners.StatusTable(self.configs)
        self.has_started = False  # until then, `status` may not be filled in
        if storage.runs_dir().resolve().is_relative_to(self.results.resolve()):
            raise InputError(
                f"The results folder {self.results} would hold the runs folder, with its weights "
                "and logs. Name another with --results."
            )
        plan.check_names_are_free(grid, self.results)

    def show_plan(self) -> None:
        """Find each cell's state and estimate the time left, without downloading or writing."""
        if due := [cell.config for cell in self._survey(download=False) if not cell.is_finished]:
            with suppress(InputError):  # an encoder with damaged weights fails when its cell runs
                total = duration(plan.cpu_seconds(due))
                log.info(
                    "On this CPU, %d cells take roughly %s, and then scoring.", len(due), total
                )

    def fetch(self) -> None:
        """Download what any cell needs. The next machine may lack a finished cell's result."""
        plan.check_cells(self.configs, plan.download(self.configs.values()))
        self._survey(download=False)

    def run(self, job_parameters: Mapping[str, Any] | None = None) -> None:
        """Run the unfinished cells, on Slurm if `job_parameters` are given, and collect all."""
        if job_parameters:
            runners.require_slurm()
        cells = self._survey(download=True)
        unfinished = [cell for cell in cells if not cell.is_finished]
        if not job_parameters and not runners.visible_gpus():
            problem = "device is cuda, but PyTorch sees no GPU here. Use auto, or --slurm."
            faults = {c.name: [problem] if c.config.device == "cuda" else [] for c in unfinished}
            refuse("The grid can't be run", plan.group_by_problem(faults))
        self._start()
        for cell in cells:
            if cell not in unfinished and (failure := cell.collect()):
                self.status.report_end(cell, failure)
        if job_parameters:
            runners.run_on_slurm(unfinished, job_parameters, self.status)
        else:
            runners.run_locally(unfinished, self.status)

    def summary(self) -> str:
        """Format the cells' states, and the folders that hold their files."""
        return f"{self.status}\nResults: {self.results}\nNotebooks and logs: {self.folder}\n"

    def _survey(self, download: bool) -> list[Cell]:
        """Fill in `status`, and return the cells that can be run or collected on this machine."""
        configs, collected = self.configs, self.results / "runs"
        unrecorded = {n: c for n, c in configs.items() if not plan.is_record_of(c, collected / n)}
        failures = plan.download(unrecorded.values()) if download else {}
        # A cell that has its record needs no download.
        due = {n: c for n, c in configs.items() if n in unrecorded or not plan.missing_downloads(c)}
        scorings, cells = plan.check_cells(due, failures), []
        for name, config in configs.items():
            scoring = scorings.get(name)
            if scoring and (name in unrecorded or records.is_scored(scoring)):
                cells.append(cell := Cell(name, config, scoring, self.folder / name, self.results))
                note = str(scoring.relative_to(storage.runs_dir()))
                if not cell.is_finished and cell.failure:
                    note += f"  Last time: {cell.failure}"
                self.status.set(name, "finished" if cell.is_finished else "to run", note)
            elif name in unrecorded:
                missing = ", ".join(given for _, given in plan.missing_downloads(config))
                self.status.set(name, "not fetched", f"Needs {missing}")
            else:
                self.status.set(name, "finished", "By its record in the results folder")
            if name in unrecorded and records.is_scored(collected / name):
                log.warning(
                    "%s has outdated scores, or other settings or data. It moves to %s when this "
                    "cell is collected.",
                    collected / name,
                    self.results / "replaced",
                )
        return cells

    def _start(self) -> None:
        """List all of the grid's cells in the results folder, which claims their names."""
        storage.ensure_writable(self.results, "--results")
        storage.ensure_writable(self.folder, "LDLM_RUNS_DIR")
        with storage.locked(self.folder.parent):  # or two grids could both find a name free
            plan.check_names_are_free(self.grid, self.results)
            listing = self.results / "grids" / f"{self.grid.name}.json"
            storage.write_record(listing, {"cells": self.grid.written})
        self.has_started = True
        finished = self.status.counts()["finished"]
        log.info("%s: %d of %d cells are finished.", self.grid.name, finished, len(self.configs))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments, command = _parser().parse_args(argv), None
    try:
        with _in_a_terminal():
            job_parameters = _job_parameters(arguments)
            command = GridCommand(plan.read_grid(arguments.grid), arguments.results, arguments.only)
            if arguments.list:
                command.show_plan()
            elif arguments.fetch:
                command.fetch()
            else:
                command.run(job_parameters)
            sys.stdout.write(command.summary())
            return FAILED if command.status.counts()["failed"] else 0
    except (InputError, RunError, OSError) as error:
        sys.stderr.write(f"{error}\n")
        return REFUSED if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        if command and command.has_started:
            with suppress(OSError):  # the terminal may have been closed
                sys.stdout.write(command.summary())
        jobs = " Jobs that were submitted go on; scancel ends them." if arguments.slurm else ""
        sys.stderr.write(f"Stopped. The same command resumes.{jobs}\n")
        return INTERRUPTED


def _job_parameters(arguments: argparse.Namespace) -> dict[str, Any] | None:
    flags = arguments.partition, arguments.account, arguments.gres, arguments.time, arguments.sbatch
    if any(flags) and not arguments.slurm:
        raise InputError("--partition, --account, --gres, --time and --sbatch need --slurm.")
    return runners.job_parameters(*flags) if arguments.slurm else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ldlm grid",
        description="Run each experiment (cell) of a grid through run_experiment.ipynb, and "
        "collect its result. Running again skips finished cells and resumes the others.",
    )
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add = parser.add_argument
    add("grid", type=Path, help="a YAML file with base and cells, such as params/grid-laptop.yaml")
    add("--results", type=Path, metavar="FOLDER", help="default: results, beside the runs folder")
    add("--only", metavar="NAME", help="take only these cells", **many)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="check the cells and show the plan; run nothing")
    add("--fetch", action="store_true", help="download the cells' data and models; run nothing")
    add = parser.add_argument_group("Slurm").add_argument
    add("--slurm", action="store_true", help="submit a job for each cell, and wait for them")
    add("--partition", help="the partition to submit to")
    add("--account", help="the account to charge")
    add(
        "--gres",
        help=f"each job's GPUs: gpu:a100:1, say, or none (default: {runners.DEFAULT_GRES})",
    )
    add("--time", help=f"the limit at which a job is requeued (default: {runners.DEFAULT_TIME})")
    add("--sbatch", metavar="NAME=VALUE", help="other sbatch options, such as mem=32G", **many)
    return parser


class _TerminalHandler(logging.Handler):
    """This prints each message once, since cells that share a corpus repeat its notices."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = ("NOTICE: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if message not in self._printed or getattr(record, "is_change", False):
            self._printed.add(message)
            with suppress(OSError):  # a closed terminal is no reason to lose a cell
                sys.stderr.write(f"{time.strftime('%H:%M:%S')} {message}\n")


@contextmanager
def _in_a_terminal() -> Iterator[None]:
    """Print the log, and treat `kill` and a closed terminal as Ctrl-C, which stops the cells."""
    with ExitStack() as undo:
        log.addHandler(handler := _TerminalHandler())
        undo.callback(log.removeHandler, handler)
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        for number in (getattr(signal, n) for n in ("SIGTERM", "SIGHUP") if hasattr(signal, n)):
            if signal.getsignal(number) == signal.SIG_DFL:  # so nohup keeps its meaning
                signal.signal(number, signal.default_int_handler)
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield
