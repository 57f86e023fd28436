"""List, fetch or run a grid: `ldlm grid params/grid-laptop.yaml`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ldlm_core import storage
from ldlm_core.errors import InputError
from ldlm_core.models.files import write_record
from ldlm_core.models.progress import log
from ldlm_core.study.experiment import records
from ldlm_core.study.grid import plan, runners
from ldlm_core.study.grid.cell import Cell
from ldlm_core.study.grid.costs import describe_costs
from ldlm_core.study.sweeps import choose, refuse


class GridCommand:
    """The command acts on a grid's chosen cells. However it ends, `status` has their states."""

    def __init__(
        self, grid: plan.Grid, results: Path | None = None, only: Sequence[str] = ()
    ) -> None:
        self.grid, self.configs = grid, choose(grid.cells, only)
        self.results = results.expanduser().absolute() if results else storage.default_results_dir()
        self.folder = storage.runs_dir() / "grids" / grid.name
        self.status = runners.StatusTable(self.configs)
        self._costs: list[str] = []
        self.has_started = False  # until then, `status` may not be filled in
        if storage.runs_dir().resolve().is_relative_to(self.results.resolve()):
            raise InputError(
                f"The results folder {self.results} would hold the runs folder, with its weights "
                "and logs. Name another with --results."
            )
        plan.check_names_are_free(grid, self.results)

    def show_plan(self) -> None:
        """Find each cell's state, and what the rest will cost, without downloading or writing."""
        self._survey(download=False)
        rows = self.status.rows.items()
        due = [self.configs[k] for k, (state, _) in rows if state not in ("finished", "failed")]
        self._costs = describe_costs(due)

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
        folders = [f"Results: {self.results}", f"Notebooks and logs: {self.folder}"]
        return "\n".join([str(self.status), *self._costs, *folders])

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
            result = scoring if name in unrecorded else collected / name
            if result and records.is_scored(result) and (problem := records.divergence_in(result)):
                self.status.set(name, "failed", problem)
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
            write_record(listing, {"cells": self.grid.written})
        self.has_started = True
        finished = self.status.counts()["finished"]
        log.info("%s: %d of %d cells are finished.", self.grid.name, finished, len(self.configs))
