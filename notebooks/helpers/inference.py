"""A pass of its own over a grid's trained models, for inference times that can be compared.

The times in a run's record won't do: its cells may have run on different or busy machines.
"""

import json
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from book.helpers.study import CONTROL, TRAJECTORIES
from ldlm_core.config import Config
from ldlm_core.diffusion import sampling_times
from ldlm_core.errors import InputError, require_count
from ldlm_core.experiment import records
from ldlm_core.experiment.run import Run, load_run
from ldlm_core.latents.space import choose_compute
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.provenance import provenance
from ldlm_core.study.grid.plan import Grid, scoring_folder

BUSY_CORES = 0.25  # other processes' load, above which a CPU's times are not to be trusted


def finished_cells(grid: Grid) -> dict[str, Path]:
    """The scoring folder of each cell whose model is on this machine. The grid is the user's own,
    so any code that these name is trusted. Controls stay out, as they do of the regression."""
    scorings = {k: scoring_folder(c) for k, c in grid.cells.items() if not k.startswith(CONTROL)}
    finished = {name: folder for name, folder in scorings.items() if records.is_scored(folder)}
    if not finished:
        raise InputError(
            f"No cell of {grid.name} has a finished run in {storage.runs_dir()}. Run the grid "
            "first, or set LDLM_RUNS_DIR to where it ran."
        )
    if absent := [name for name in scorings if name not in finished]:
        log.warning("These cells have no finished run, and are left out: %s", ", ".join(absent))
    return finished


def time_cells(cells: Mapping[str, Path], results: Path, n: int, repeats: int, device: str) -> None:
    """In rounds, each in another order, so that a machine's drift falls on all cells alike.

    Each device, way of sampling and set of cells has its own record.
    """
    require_count("n", n, least=1)
    require_count("repeats", repeats, least=2)
    storage.ensure_writable(results / "inference", "results")
    opened = {
        name: partial(load_run, f, device=device, trust_code=True) for name, f in cells.items()
    }
    passes: dict[str, list[str]] = {}
    for name, load in opened.items():
        passes.setdefault(json.dumps(_setting(load().config, n, repeats)), []).append(name)
    for described, names in passes.items():
        setting = json.loads(described)
        runs = {name: cells[name].parent.name for name in names}
        path = results / "inference" / f"{storage.key_of([setting, runs])}.json"
        fresh = {k: {"run": run, "seconds": [], "other_load_cores": 0} for k, run in runs.items()}
        timed: dict[str, Any] = storage.read_record(path)["cells"] if path.exists() else fresh
        for seed in range(repeats):
            for name in np.random.default_rng(seed).permutation(names):
                if len(timed[name]["seconds"]) == seed:
                    log.info("Timing %s, round %d of %d", name, seed + 1, repeats)
                    _time(opened[name](), n, seed, timed[name])
                    storage.write_record(path, {"setting": setting, "cells": timed})


def trace_cells(cells: Mapping[str, Path], results: Path, count: int, device: str) -> None:
    """Keep each cell's first `count` sentences step by step, for the book's player."""
    require_count("trajectories", count)
    for name, folder in cells.items():
        path = results / "runs" / name / TRAJECTORIES
        if count and records.is_scored(path.parent) and not path.exists():
            log.info("Tracing %s", name)
            run = load_run(folder, device=device, trust_code=True)
            storage.write_lines(path, (_trace(run, seed) for seed in range(count)))


def _trace(run: Run, seed: int) -> dict[str, Any]:
    labels = [None, *run.labels]
    label, times = labels[seed % len(labels)], sampling_times(run.config.sampling_steps)
    texts = run.trajectory(seed=seed, label=label)
    return {"seed": seed, "label": label, "times": times, "texts": texts}


def _setting(config: Config, n: int, repeats: int) -> dict[str, Any]:
    compute = choose_compute(config)
    machine = {"hardware": compute.hardware, "precision": compute.precision}
    if compute.device.type == "cpu":
        # A virtual machine gives one name to several generations of processor.
        machine["processor"] = storage.key_of(dict(torch.cpu.get_capabilities()))
    sampling = config.model_dump(include={"sampling_steps", "decoding", "batch_tokens"})
    return {**machine, **sampling, "n": n, "repeats": repeats, "interleaved": True}


def _time(run: Run, n: int, seed: int, timing: dict[str, Any]) -> None:
    """Adds one round to the cell's `timing`."""
    compute = choose_compute(run.config)
    run.generate(min(n, 4), sampling_steps=2)  # loads the model, and warms it up
    others, start = _others_cpu_seconds(), compute.clock()
    run.generate(n, seed=seed)
    seconds = compute.clock() - start
    load = max(0.0, _others_cpu_seconds() - others) / seconds
    if load > BUSY_CORES and compute.device.type == "cpu":
        log.warning(
            "Other processes used %.1f cores meanwhile, which slows this cell. Stop them, delete "
            "the record in the results' inference folder, and run the pass again.",
            load,
        )
    timing["seconds"].append(round(seconds, 3))
    timing["other_load_cores"] = max(timing["other_load_cores"], round(load, 2))
    timing["provenance"] = provenance(compute)


def _others_cpu_seconds() -> float:
    machine = psutil.cpu_times()
    return machine.user + machine.system + getattr(machine, "nice", 0) - time.process_time()
