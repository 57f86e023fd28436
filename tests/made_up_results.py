"""Results folders whose scores are planted, so that the right effects are known."""

import itertools
from pathlib import Path

import numpy as np
import yaml

from ldlm_core import Config, storage
from ldlm_core.evaluation.scores import SCORING_VERSION, score_row, score_table
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.files import write_record, write_text

ENCODERS = {"t5_small": 60, "t5_base": 240, "bart_base": 140}
SIZES = {(128, 2): 2, (192, 3): 4, (256, 4): 8}


def write_run(folder, name, mauve=0.5, n=300, text="A film.", labels=(), record=None, **settings):
    """Write a collected record. A tuned decoder scores 0.2 more than `mauve`, and pure noise 0.1.

    `record` replaces fields of result.json, and its `provenance` is added to the usual one.
    """
    config = Config(**{"dataset": "sst", "tune_decoder": True, **settings})
    variants = {"model": mauve + 0.2, "frozen_decoder": mauve, "pure_noise": 0.1}
    variants = variants if config.tune_decoder else {"model": mauve}
    rows = []
    for variant, value in {**variants, "reference": 0.95}.items():
        for draw in [Subset((0,), 100), Subset((1,), 100), Subset((0, 1), n)]:
            own = value + (0 if draw.seed is None else 0.01 + 0.02 * draw.seed)
            rows += [
                score_row("mauve", own, variant, draw, config.oracle, reference=s)
                for s in ("test", "validation")
            ]
            rows += [
                score_row(m, own, variant, draw) for m in ("diversity", "memorisation", "english")
            ]
            rows.append(score_row("perplexity", 50 / own, variant, draw))
        for a, b in itertools.product(labels, labels):
            tags = {"reference": "test", "label": a, "reference_label": b}
            rows.append(
                score_row("class_mauve", 0.6 if a == b else 0.4, variant, Subset((0,), 100), **tags)
            )
        if labels:
            rows.append(
                score_row("class_alignment", 1.5, variant, Subset((0,), 100), reference="test")
            )
            rows.append(score_row("label_agreement", 0.7, variant, Subset((0,), 200)))
    run = folder / "runs" / name
    write_text(run / "scores.csv", score_table(rows).to_csv(index=False))
    sample = {"text": text, "seed": 0, "guidance": 1.0, "perplexity": None}
    samples = [{**sample, "variant": v, "label": k} for v in variants for k in (None, *labels)]
    storage.write_lines(run / "samples.jsonl", samples)
    trace = {"seed": 0, "label": None, "times": [999, 499], "texts": ["the the", text]}
    storage.write_lines(run / "trajectories.jsonl", [trace])
    made_by = {"hardware": "A CPU", "device": "cpu", "precision": "fp32", "commit": None}
    made_by |= {f"{k}_revision": f"{getattr(config, k)}-revision" for k in ("encoder", "oracle")}
    made_by |= {"data_fingerprint": f"{config.dataset}-text", "versions": {"torch": "2"}}
    record = dict(record or {})
    made_by |= record.pop("provenance", {})
    history = [{"step": config.steps, "loss": 0.5, "validation_loss": 0.5}]
    storage.write_lines(run / "history.jsonl", history)
    result = {
        "run": name,
        "config": config.model_dump(),
        "metrics": {"n": n},
        "timings": {"training": 60.0},
        "scoring_version": SCORING_VERSION,
        "rows": {"scores": len(rows), "samples": len(samples)},
        "synthetic_data": False,
        "parameters": {
            "encoder_decoder": ENCODERS.get(config.encoder, 1) * 1e6,
            "denoiser": SIZES.get((config.dim, config.layers), config.dim * config.layers / 64)
            * 1e6,
        },
        "provenance": made_by,
    }
    write_record(run / "result.json", result | record)


def write_grid(folder, encoder_gain=0.0, denoiser_gain=0.0, lora_gain=0.0, noise=0.005, **common):
    """Write a whole grid. Each gain is in MAUVE; that of a size is for each doubling."""
    random, seconds = np.random.default_rng(0), {}
    for task, encoder, size, lora in itertools.product(
        ("e2e", "sst"), ENCODERS, SIZES, (False, True)
    ):
        if lora and size != (192, 3):
            continue
        name = f"{task}-{encoder}-{size[0]}" + "-lora" * lora
        mauve = 0.4 + encoder_gain * np.log2(ENCODERS[encoder] / 120) + lora_gain * lora
        mauve += denoiser_gain * np.log2(SIZES[size] / 4) + random.normal(0, noise)
        cell = {
            "dataset": task,
            "encoder": encoder,
            "dim": size[0],
            "layers": size[1],
            "lora": lora,
        }
        labels = {"labels": ("negative", "positive")} if task == "sst" else {}
        write_run(folder, name, mauve, **{**cell, **labels, **common})
        time = 3 + 0.05 * ENCODERS[encoder] + 2 * SIZES[size]
        seconds[name] = {"run": name, "seconds": list(time + random.normal(0, 0.05, 3))}
    write_times(folder, "A CPU", seconds)
    return seconds


def write_times(folder, hardware, cells):
    setting = {"hardware": hardware, "precision": "fp32", "n": 50}
    setting |= {"sampling_steps": 25, "decoding": "greedy"}
    write_record(folder / f"inference/{hardware}.json", {"setting": setting, "cells": cells})


def write_thesis_grid(folder):
    """Write the thesis's 30 cells as finished. Each scores 0.7, and 0.1 more with LoRA."""
    grid = yaml.safe_load((Path(__file__).parents[1] / "params/grid-thesis.yaml").read_text())
    for number, (name, cell) in enumerate(grid["cells"].items()):
        labels = ("negative", "positive") if cell["dataset"] == "sst" else ()
        mauve = 0.68 + 0.1 * cell.get("lora", 0) + number / 1e6
        write_run(
            folder, name, mauve, 1000, labels=labels, tune_decoder=False, **grid["base"] | cell
        )
    write_record(folder / "grids/grid-thesis.json", {"cells": grid["cells"]})
