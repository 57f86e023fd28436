"""Time a grid's models from noise to text, and trace the trained ones for the book's player.

The times in a run's record can't be compared, since its cells may have run on different or busy
machines. Timing needs no training: with the lengths fixed, any weights do the same arithmetic.
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from transformers import AutoModelForSeq2SeqLM

from book.helpers.study import CONTROL, TRAJECTORIES
from ldlm_core import Config, InputError, Run, load_corpus, load_run, storage
from ldlm_core.data.corpus import random_subset
from ldlm_core.errors import require_count
from ldlm_core.models.batching import Rows
from ldlm_core.models.denoisers import count_parameters
from ldlm_core.models.diffusion import sampling_times
from ldlm_core.models.files import key_of, read_record, write_record
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.pretrained import Pretrained, find_model, load_tokenizer
from ldlm_core.models.progress import log
from ldlm_core.study.collect import collect_trajectories
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.building import build_model, choose_compute, parameter_counts
from ldlm_core.study.experiment.keys import scoring_folder
from ldlm_core.study.experiment.run import read_weights
from ldlm_core.study.grid.plan import Grid
from ldlm_core.study.provenance import provenance
from notebooks.helpers.benchmark.steps import randomise

BUSY_CORES = 0.25  # other processes' load, above which a CPU's times are not to be trusted
_LENGTH_SENTENCES = 2000  # of the training text, from which the lengths are taken
# How BART-small differs from BART-base. It gives the 70 million parameters that the thesis states.
_BART_SMALL = {"d_model": 512} | {
    f"{half}_{size}": value
    for half in ("encoder", "decoder")
    for size, value in {"attention_heads": 8, "ffn_dim": 2048}.items()
}

Timed = tuple[Config, Path | None]  # a model's settings, and its run folder if it is trained


def time_grid(grid: Grid, results: Path, n: int, repeats: int, device: str) -> None:
    """Time every cell but the controls, with untrained denoisers."""
    cells = {
        k: c.replace(device=device) for k, c in grid.cells.items() if not k.startswith(CONTROL)
    }
    _time_in_rounds({k: (c, None) for k, c in cells.items()}, results / "inference", n, repeats)


def time_trained(runs: Sequence[str], results: Path, n: int, repeats: int, device: str) -> None:
    """Time each run with its trained denoiser and with an untrained one, which should agree."""
    models: dict[str, Timed] = {}
    for run in map(partial(load_run, device=device), runs):
        models[f"{run.path.name} trained"] = run.config, run.path
        models[f"{run.path.name} untrained"] = run.config, None
    _time_in_rounds(models, results / "inference" / "trained", n, repeats)


def _time_in_rounds(models: Mapping[str, Timed], folder: Path, n: int, repeats: int) -> None:
    """Time in rounds, each in another order, so that a machine's drift falls on all cells alike.

    Each device, way of sampling and set of cells has its own record.
    """
    require_count("n", n, least=1)
    require_count("repeats", repeats, least=2)
    storage.ensure_writable(folder, "results")
    passes: dict[str, list[str]] = {}
    for name, (config, _) in models.items():
        if config.latent != "tokens" or config.is_paired:
            raise InputError(
                f"{name} can't be timed here: it needs latent='tokens', and no source."
            )
        passes.setdefault(json.dumps(_setting(config, n, repeats)), []).append(name)
    for described, names in passes.items():
        setting = json.loads(described)
        key = key_of([setting, {k: models[k][0].model_dump(mode="json") for k in names}])
        path = folder / f"{key}.json"
        fresh = {name: {"seconds": [], "other_load_cores": 0} for name in names}
        timed: dict[str, Any] = read_record(path)["cells"] if path.exists() else fresh
        for name in names:  # so that any download or fault comes before the first timing
            timed[name] |= _described(*models[name], n)
        write_record(path, {"setting": setting, "cells": timed})
        for seed in range(repeats):
            for name in np.random.default_rng(seed).permutation(names):
                if len(timed[name]["seconds"]) == seed:
                    log.info("Timing %s, round %d of %d", name, seed + 1, repeats)
                    _time(*models[name], n, timed[name])
                    write_record(path, {"setting": setting, "cells": timed})


def trace_cells(grid: Grid, results: Path, count: int, device: str) -> None:
    """Keep the first sentences of each finished cell step by step, if its run is on this machine.

    The grid is the user's own, so any code that it names is trusted.
    """
    require_count("trajectories", count)
    for name, config in grid.cells.items():
        path = results / "runs" / name / TRAJECTORIES
        is_wanted = count and records.is_scored(path.parent) and not path.exists()
        if is_wanted and records.is_scored(folder := scoring_folder(config)):
            log.info("Tracing %s", name)
            run = load_run(folder, device=device, trust_code=True)
            collect_trajectories((_trace(run, seed) for seed in range(count)), folder, path.parent)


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
        machine["processor"] = key_of(dict(torch.cpu.get_capabilities()))
    sampling = config.model_dump(include={"sampling_steps", "decoding", "batch_tokens"})
    return {**machine, **sampling, "n": n, "repeats": repeats, "interleaved": True}


def fixed_work(config: Config, run: Path | None, n: int) -> tuple[LatentDiffusionLM, Rows]:
    """Build a model that always decodes to one length, and choose the lengths of n latents.

    These are evenly spaced quantiles of the training text's, and the output has their mean length.
    """
    texts, labels = _sample_of(config.dataset)
    tensors = read_weights(run)[0] if run else None
    model: Any = build_model(config, {"encoder": _encoder(config.encoder)}, labels, tensors=tensors)
    if not run:
        randomise(model.denoiser)
    quantiles = (np.arange(n) + 0.5) / n
    lengths = np.quantile(model.latent_lengths(texts), quantiles, method="nearest").astype(int)
    model.autoencoder.max_length = round(lengths.mean())
    return model, lengths


def write_fixed(model: LatentDiffusionLM, lengths: Rows, steps: int | None = None) -> list[str]:
    """Go from noise to text, with EOS banned until the last position."""
    request = model.request(sampling_steps=steps).for_seeds(range(len(lengths)))
    strategy = replace(request.strategy, slack=None, min_length=model.autoencoder.max_length - 1)
    return model.write(replace(request, strategy=strategy, lengths=lengths.tolist()), model.latents)


@cache
def _sample_of(dataset: str) -> tuple[list[str], Sequence[str]]:
    corpus = load_corpus(dataset)
    return random_subset(corpus.train, _LENGTH_SENTENCES)["text"].tolist(), corpus.labels


@cache
def _encoder(name: str) -> Pretrained:
    """Find an encoder-decoder. BART-small is built from its shape, and needs no download."""
    if name != "bart_small":
        return find_model("encoder", name)
    base, folder = find_model("encoder", "bart_base"), storage.cache_dir() / "untrained-bart-small"
    architecture = base.architecture()
    architecture.update(_BART_SMALL)
    AutoModelForSeq2SeqLM.from_config(architecture).save_pretrained(folder)
    load_tokenizer(base.folder).save_pretrained(folder)
    return find_model("encoder", str(folder))


def _time(config: Config, run: Path | None, n: int, timing: dict[str, Any]) -> None:
    """Add one round to a cell's `timing`."""
    model, lengths = fixed_work(config, run, n)
    compute = model.compute
    write_fixed(model, lengths, steps=2)  # to warm up
    others, start = _others_cpu_seconds(), compute.clock()
    write_fixed(model, lengths)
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


def _described(config: Config, run: Path | None, n: int) -> dict[str, Any]:
    """Build a cell's model, and list what the regression needs to know of it."""
    model, lengths = fixed_work(config, run, n)
    return {
        "task": Path(config.dataset).name,
        "encoder": Path(config.encoder).name,
        **config.model_dump(include={"dim", "layers", "lora"}),
        "encoder_m": parameter_counts(model)["encoder_decoder"] / 1e6,
        "denoiser_m": count_parameters(model.denoiser) / 1e6,
        "lengths": lengths.tolist(),
    }


def _others_cpu_seconds() -> float:
    machine = psutil.cpu_times()
    return machine.user + machine.system + getattr(machine, "nice", 0) - time.process_time()
