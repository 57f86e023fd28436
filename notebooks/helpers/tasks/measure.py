"""Measure a trained model on its tasks, and write a record for each part as soon as it is done."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml
from torch.utils.flop_counter import FlopCounterMode

from ldlm_core import Config, Experiment, InputError, Run
from ldlm_core.models.device import keeping_freed_memory
from ldlm_core.models.files import write_record, write_text
from ldlm_core.models.training import Recipe, training_loop
from ldlm_core.study.config import listed
from ldlm_core.study.experiment.building import recipe_of
from ldlm_core.study.experiment.run import read_weights
from ldlm_core.study.provenance import provenance
from notebooks.helpers.benchmark.timing import Work, alternate, matmul_rate
from notebooks.helpers.tasks.beam_rival import BeamRival
from notebooks.helpers.tasks.control import Control
from notebooks.helpers.tasks.describe import Describe
from notebooks.helpers.tasks.e2e_corpus import control_corpus
from notebooks.helpers.tasks.transfer import Transfer, as_typed

Parts = dict[str, Callable[[], dict[str, Any]]]

STEPS = (4, 8, 16, 32, 64)  # of sampling, on the curve of quality against steps
_CURVE_SOURCES = 120  # for the curves of diversity, and for the guides toward a style
_STYLE_NOISE = 0.3  # of the plan: a guide acts only through what the writer sees of it
_KEPT_OUTPUTS = 100  # in a record
_TIMED_STEPS = 20  # of training, in each round
_TEXT_FILES = {
    "words-yelp-transfer": "yelp-transfer.txt",
    "describe-e2e-describe": "e2e-describe.txt",
}
# These sentences are our own, so that a page can show an edit beside its source.
_EXAMPLES = {
    "the soup was cold and our waiter was rude .": "positive",
    "i would never bring my car to this garage again .": "positive",
    "we waited an hour for a table at zorblat 's .": "positive",
    "the rooms are clean and the staff is very helpful .": "negative",
    "best pad thai in town , and at a fair price .": "negative",
    "my kids loved the pancakes here !": "negative",
}


def measure(
    file: Path, seed: int, split: str, n: int | None, wanted: object, folder: Path
) -> Iterator[Path]:
    """Train the model of a parameter file if need be, measure it, and yield each record's path."""
    settings = yaml.safe_load(file.read_text("utf-8")) | {"seed": seed}
    settings["dataset"] = settings.get("dataset") or control_corpus()
    experiment = Experiment(Config(**settings))
    experiment.train()
    run = Run(experiment.path, experiment.scoring_path, experiment.config)
    kind = _describe if run.config.is_paired else _transfer if run.labels else _control
    parts = kind(experiment, run, split, n)
    names = listed(wanted) or [name for name in parts if name != "speed"]
    if unknown := set(names) - parts.keys():
        raise InputError(f"There is no part {min(unknown)!r}. Choose from {', '.join(parts)}.")
    about = {"run": run.path.name, "seed": seed, "split": split}
    about |= {"training": read_weights(run.path)[1], "provenance": provenance(experiment.compute)}
    for name in names:
        found, text_file = parts[name](), _TEXT_FILES.get(f"{file.stem}-{name}")
        outputs = found.pop("outputs", [])
        if text_file and (split, seed, n) == ("test", 0, None):
            write_text(folder / text_file, "".join(f"{text}\n" for text in outputs))
        elif outputs:
            found["outputs"] = outputs[:_KEPT_OUTPUTS]
        write_record(record := folder / f"{file.stem}-{name}-seed_{seed}.json", found | about)
        yield record


def _transfer(experiment: Experiment, run: Run, split: str, n: int | None) -> Parts:
    task = Transfer(experiment, split, n or 1000)

    edits = cache(partial(task.rewritten, run))

    def rewritten(**options: Any) -> dict[str, Any]:
        return task.scores(edits(**options)) | {"outputs": edits(**options)}

    def retyped() -> dict[str, Any]:
        """BLEU depends on spacing, so the tokenised input's edits are retyped before scoring."""
        typed = task.retyped()
        texts = {"tokenised": list(map(as_typed, edits())), "retyped": typed.rewritten(run)}
        rows = {name: typed.scores(own) for name, own in texts.items()}
        return {"rows": rows, "outputs": texts["retyped"]}

    def examples() -> dict[str, Any]:
        texts = run.rewrite(list(_EXAMPLES), label=list(_EXAMPLES.values()))
        return {
            "outputs": [
                [*asked, text] for asked, text in zip(_EXAMPLES.items(), texts, strict=True)
            ]
        }

    return {
        "transfer": rewritten,
        "retyped": retyped,
        "one_pass": partial(rewritten, sampling_steps=1),
        "examples": examples,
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
        return task.against_real_text(texts := run.generate(n or 300)) | {"outputs": texts}

    def curve() -> dict[str, Any]:
        texts = {
            steps: run.generate(n or 100, sampling_steps=steps, candidates=1) for steps in STEPS
        }
        return {"rows": [{"steps": steps, **task.quality(own)} for steps, own in texts.items()]}

    return {
        "fact": partial(task.change_a_fact, run),
        "tags": by_diffusion,
        "tags_and_value": partial(task.tags_and_a_value, run),
        "three_fields": partial(task.three_fields, run),
        "unconditional": unconditional,
        "steps": curve,
        "tags_by_beam_search": by_beam_search,
        "speed": partial(_speed, experiment, run, n or 100),
    }


def _speed(experiment: Experiment, run: Run, n: int) -> dict[str, Any]:
    """Time training, and compare the FLOP/s of unconditional sampling with those of `torch.mm`."""
    compute, model = experiment.compute, experiment.build(read_weights(run.path)[0]).train()
    dataset, recipe = model.dataset(experiment.examples()[0]), Recipe(**recipe_of(run.config))
    loop, _ = training_loop(model, model.loss, dataset, recipe)

    def train() -> None:
        for _ in range(_TIMED_STEPS):
            loop.step()

    with FlopCounterMode(display=False) as counter:
        run.generate(n)
    sides = {"sentence": Work(partial(run.generate, n), n), "step": Work(train, _TIMED_STEPS)}
    with keeping_freed_memory():  # as the training loop does
        train()
        seconds = alternate("Timing", sides, 3, compute)
    rate = counter.get_total_flops() / n / seconds["sentence"]["median"]
    return {
        "seconds": seconds,
        "training_minutes": run.config.steps * seconds["step"]["median"] / 60,
        "flops_per_second": rate,
        "fraction_of_matmul": rate / matmul_rate(compute),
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
