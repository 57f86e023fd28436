"""A grid's three uses: listing it, fetching what it needs, and running it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ldlm_core.config import Config
from ldlm_core.errors import InputError
from ldlm_core.experiment import records
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import duration, log
from ldlm_core.study.grid import inputs, local, slurm
from ldlm_core.study.grid.cell import Cell
from ldlm_core.study.grid.collected import is_record_of, write_cell_list
from ldlm_core.study.grid.plan import Grid, cpu_seconds
from ldlm_core.study.grid.status import Board
from ldlm_core.study.sweeps import choose


class Runner:
    """`board` says where each chosen cell stands, however a method ends."""

    def __init__(self, grid: Grid, results: Path | None = None, only: Sequence[str] = ()) -> None:
        self.grid, self.results = grid, _results_folder(results)
        self.folder = storage.runs_dir() / "grids" / grid.name
        self._chosen: dict[str, Config] = choose(grid.cells, only)
        self.board = Board(self._chosen)
        self.has_begun = False  # until then, the board may not be filled in

    def survey(self) -> None:
        """Fill in the board. It downloads and writes nothing."""
        due = [cell.config for cell in self._survey(fetch=False) if not cell.is_finished]
        with suppress(InputError):  # an encoder with damaged weights fails when its cell runs
            if due:
                log.info(
                    "On this CPU, %d cells take roughly %s, and then scoring.",
                    len(due),
                    duration(cpu_seconds(due)),
                )

    def fetch(self) -> None:
        """For finished cells too: the next machine may not have their results."""
        inputs.locate(self._chosen, inputs.fetch(self._chosen))
        self._survey(fetch=False)

    def run(self, job_parameters: Mapping[str, Any] | None = None) -> None:
        """On Slurm if there are parameters for its jobs, and else on this machine."""
        if job_parameters:
            slurm.require_slurm()
        cells = self._survey(fetch=True)
        unfinished = [cell for cell in cells if not cell.is_finished]
        gpus = [] if job_parameters else local.visible_gpus()
        if not job_parameters:
            local.require_devices(unfinished, gpus)
        self._begin()
        for cell in cells:
            if cell not in unfinished and (failure := cell.collect()):
                self.board.end(cell, failure)
        if job_parameters:
            slurm.run_on_slurm(unfinished, job_parameters, self.board)
        else:
            local.run_here(unfinished, gpus, self.board)

    def _survey(self, fetch: bool) -> list[Cell]:
        """The cells that can be run or collected: not those that have only a record."""
        recorded = {
            n for n, config in self._chosen.items() if is_record_of(config, self._record(n))
        }
        wanted = {name: config for name, config in self._chosen.items() if name not in recorded}
        failures = inputs.fetch(wanted) if fetch else {}
        checked = {n: c for n, c in self._chosen.items() if n in wanted or not inputs.missing(c)}
        scorings = inputs.locate(checked, failures)
        cells = {
            name: Cell(name, self._chosen[name], scoring, self.folder / name, self.results)
            for name, scoring in scorings.items()
            if name not in recorded or records.is_scored(scoring)
        }
        for name, config in self._chosen.items():
            if name in cells:
                self._describe(cells[name])
            elif name in recorded:
                self.board.set(name, "finished", "By its record in the results folder")
            else:
                lacking = ", ".join(given for _, given in inputs.missing(config))
                self.board.set(name, "not fetched", f"Needs {lacking}")
        return list(cells.values())

    def _describe(self, cell: Cell) -> None:
        place = str(cell.scoring.relative_to(storage.runs_dir()))
        if cell.is_finished:
            self.board.set(cell.name, "finished", place)
        elif cell.failure:
            self.board.set(cell.name, "to run", f"{place}  Last time: {cell.failure}")
        else:
            self.board.set(cell.name, "to run", place)
        record = self._record(cell.name)
        if records.is_scored(record) and not is_record_of(cell.config, record):
            log.warning(
                "%s is outdated, or of other settings or data. This cell's will replace it.",
                record,
            )

    def _begin(self) -> None:
        storage.ensure_writable(self.results, "--results")
        storage.ensure_writable(self.folder, "LDLM_RUNS_DIR")
        with storage.locked(self.folder):
            write_cell_list(self.grid, self.results)
        self.has_begun = True
        finished, total = self.board.count("finished"), len(self._chosen)
        log.info("%s: %d of %d cells are finished.", self.grid.name, finished, total)

    def _record(self, name: str) -> Path:
        return self.results / "runs" / name


def _results_folder(given: Path | None) -> Path:
    runs_folder = storage.runs_dir()
    results = given.expanduser().absolute() if given else storage.default_results_dir()
    if runs_folder.resolve().is_relative_to(results.resolve()):
        raise InputError(
            f"The results folder {results} would hold the runs folder, with its weights and "
            "logs. Name another with --results."
        )
    return results
