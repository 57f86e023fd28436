"""Measure a trained model on its tasks, and write a record for each part as soon as it is done."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from torch.utils.flop_counter import FlopCounterMode

from ldlm_core import Config, Experiment, InputError, Run
from ldlm_core.config import listed
from ldlm_core.experiment.run import read_weights
from ldlm_core.runtime import storage
from ldlm_core.runtime.provenance import provenance
from notebooks.helpers.benchmark.timing import Work, alternate
from notebooks.helpers.tasks.beam_rival import BeamRival
from notebooks.helpers.tasks.control import Control
from notebooks.helpers.tasks.describe import Describe
from notebooks.helpers.tasks.e2e_corpus import control_corpus
from notebooks.helpers.tasks.transfer import Transfer

Parts = dict[str, Callable[[], dict[str, Any]]]

STEPS = (4, 8, 16, 32, 64)  # of sampling, on the curve of quality against steps
_CURVE_SOURCES = 120  # for the curves of diversity, and for the guides toward a style
_STYLE_NOISE = 0.3  # of the plan: a guide acts only through what the writer sees of it
_TEXT_FILES = {
    "words-yelp/transfer": "yelp-transfer.txt",
    "describe-e2e/describe": "e2e-describe.txt",
}


def measure(
    file: Path, seed: int, split: str, n: int | None, wanted: object, folder: Path
) -> Iterator[Path]:
    """Train the model of a parameter file if need be, measure it, and yield each record's path."""
    settings = yaml.safe_load(file.read_text("utf-8")) | {"seed": seed}
    experiment = Experiment(
        Config(**{"dataset": settings.get("dataset") or control_corpus()} | settings)
    )
    made_by, _ = provenance(experiment.compute), experiment.train()
    run, training = (
        Run(experiment.path, experiment.scoring_path, experiment.config),
        read_weights(experiment.path)[1],
    )
    kind = _describe if run.config.is_paired else _transfer if run.labels else _control
    parts = kind(experiment, run, split, n)
    names = listed(wanted) or [name for name in parts if name != "speed"]
    if unknown := set(names) - parts.keys():
        raise InputError(f"There is no part {min(unknown)!r}. Choose from {', '.join(parts)}.")
    for name in names:
        found = parts[name]()
        if (text_file := _TEXT_FILES.get(f"{file.stem}/{name}")) and (split, seed, n) == (
            "test",
            0,
            None,
        ):
            storage.write_text(folder / text_file, "".join(f"{t}\n" for t in found.pop("outputs")))
        about = {"run": run.path.name, "seed": seed, "split": split, "training": training}
        record = folder / f"{file.stem}-{name}-seed_{seed}.json"
        storage.write_record(record, {**found, **about, "provenance": made_by})
        yield record


def _transfer(experiment: Experiment, run: Run, split: str, n: int | None) -> Parts:
    task = Transfer(experiment, split, n or 1000)

    def rewritten(**options: Any) -> dict[str, Any]:
        return task.scores(texts := task.rewritten(run, **options)) | {"outputs": texts}

    return {
        "transfer": rewritten,
        "one_pass": lambda: rewritten(sampling_steps=1) | {"outputs": None},
        "others": lambda: {"rows": {k: task.scores(own) for k, own in task.others().items()}},
    }


def _control(experiment: Experiment, run: Run, split: str, n: int | None) -> Parts:
    task = Control(experiment, split, n or 200)

    def by_diffusion() -> dict[str, Any]:
        toward = task.tagger(run).toward
        return task.follow_tags(
            lambda tags, seed: run.generate(guides=[toward(tags)], seed=seed)[0]
        )

    def by_beam_search() -> dict[str, Any]:
        rival, toward = BeamRival(experiment), task.tagger(run).toward
        found = task.follow_tags(lambda tags, _: rival.write(toward(tags).evidence()))
        return found | {"rival_training": rival.notes}

    def unconditional() -> dict[str, Any]:
        return task.against_real_text(texts := run.generate(n or 300)) | {"outputs": texts[:100]}

    def curve() -> dict[str, Any]:
        texts = {steps: run.generate(n or 100, sampling_steps=steps) for steps in STEPS}
        return {"rows": [{"steps": steps, **task.quality(own)} for steps, own in texts.items()]}

    return {
        "fact": partial(task.change_a_fact, run),
        "tags": by_diffusion,
        "tags_and_value": partial(task.tags_and_a_value, run),
        "three_fields": partial(task.three_fields, run),
        "unconditional": unconditional,
        "steps": curve,
        "tags_by_beam_search": by_beam_search,
        "speed": partial(_speed, experiment, run, n or 200),
    }


def _speed(experiment: Experiment, run: Run, n: int) -> dict[str, Any]:
    """Time unconditional sampling, and compare its FLOP/s with those of `torch.mm`."""
    with FlopCounterMode(display=False) as counter:
        run.generate(n)
    compute, sampling = experiment.compute, {"sampling": Work(partial(run.generate, n), n)}
    seconds = alternate("Timing", sampling, 3, compute)["sampling"]
    rate, most = counter.get_total_flops() / n / seconds["median"], compute.matmul_rate()
    return {
        "seconds_per_sentence": seconds,
        "flops_per_second": rate,
        "fraction_of_matmul": rate / most,
    }


def _describe(experiment: Experiment, run: Run, split: str, n: int | None) -> Parts:
    task, small = (Describe(experiment, split, size) for size in (n or 630, n or _CURVE_SOURCES))

    def described() -> dict[str, Any]:
        texts = task.write(run)
        return task.scores(texts) | {"shuffled_sources": task.shuffled(texts), "outputs": texts}

    parts: Parts = {"describe": described}
    if run.config.latent == "sentence":
        parts["diversity"] = lambda: {"rows": list(small.diversity_curves())}
        parts["style"] = lambda: {"rows": list(small.styles(_STYLE_NOISE))}
    return parts
