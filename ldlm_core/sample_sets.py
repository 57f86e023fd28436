"""Every variant, seed and label's sentences, saved as each set is done."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core import storage
from ldlm_core.config import Config
from ldlm_core.evaluation.draws import Draw, sampling_seeds
from ldlm_core.evaluation.scores import score_row
from ldlm_core.generation import TextModel
from ldlm_core.progress import Progress

UNSCORED = "unscored.jsonl"


@dataclass(frozen=True)
class SampleSet:
    variant: str
    seed: int
    label: str | None
    texts: list[str]
    empty_outputs: int
    seconds: float  # from noise to text


def draw_sample_sets(
    models: Mapping[str, TextModel], config: Config, folder: Path
) -> list[SampleSet]:
    plan = [
        (variant, seed, label)
        for variant, model in models.items()
        for label in (None, *model.labels)
        for seed in sampling_seeds(config)
    ]
    saved = folder / UNSCORED
    sets = [SampleSet(**line) for line in storage.read_lines(saved)] if saved.exists() else []
    progress = Progress("Sampling", len(plan) * config.samples, len(sets) * config.samples)
    for variant, seed, label in plan[len(sets) :]:
        model = models[variant]
        start = model.compute.clock()
        generated = model.generate(config.samples, label, seed, config, progress.advance)
        seconds = model.compute.clock() - start
        sets.append(SampleSet(variant, seed, label, seconds=seconds, **asdict(generated)))
        storage.write_lines(saved, map(asdict, sets))
    return sets


def sample_table(sets: Sequence[SampleSet]) -> pd.DataFrame:
    rows = [
        # A guidance weight of 1 is the plain conditional model.
        {"text": text, "label": s.label, "seed": s.seed, "guidance": 1.0, "variant": s.variant}
        for s in sets
        for text in s.texts
    ]
    return pd.DataFrame(rows, dtype=object)  # so that a missing label stays None


def sampling_scores(sets: Sequence[SampleSet]) -> Iterator[dict[str, Any]]:
    for s in sets:
        draw = Draw((s.seed,), len(s.texts))
        yield score_row("empty_outputs", s.empty_outputs, s.variant, draw, label=s.label)
        yield score_row("inference_seconds", s.seconds, s.variant, draw, label=s.label)
