"""Every variant, seed and label's sentences, saved as each set is done."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from ldlm_core.config import Config
from ldlm_core.evaluation.scores import (
    BASELINE,
    FITTED_GAUSSIAN,
    FROZEN_DECODER,
    LEVEL,
    MODEL,
    PLAIN_WRITER,
    PURE_NOISE,
    UNGUIDED,
    Row,
    score_row,
)
from ldlm_core.evaluation.subsets import LEVELS, Subset, samples_per_seed, sampling_seeds
from ldlm_core.experiment.records import UNSCORED
from ldlm_core.generation.model import Generated, OnBatch
from ldlm_core.runtime import storage
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.progress import Progress


@dataclass(frozen=True)
class Order:
    """One set to be written."""

    variant: str
    n: int
    seed: int
    label: str | None = None
    level: float | None = None
    guidance: float = 1.0


@dataclass(frozen=True)
class SampleSet:
    variant: str
    seed: int
    label: str | None
    texts: list[str]
    empty_outputs: int
    seconds: float  # from noise to text
    level: float | None = None
    guidance: float = 1.0

    @property
    def order(self) -> Order:
        tags = self.seed, self.label, self.level, self.guidance
        return Order(self.variant, len(self.texts), *tags)


def plan_orders(config: Config, labels: Sequence[str]) -> list[Order]:
    def unconditional(variant: str) -> list[Order]:
        return [Order(variant, config.samples, seed) for seed in sampling_seeds(config)]

    def labelled(variant: str, guidance: float = 1.0) -> list[Order]:
        n, seeds = samples_per_seed(config, labelled=True), sampling_seeds(config, labelled=True)
        # Seeds beyond the usual sharpen the model's class alignment. Its controls go without.
        every_seed = variant == MODEL or config.pool_samples
        seeds = seeds[: None if every_seed else config.sampling_repeats]
        pairs = ((seed, label) for label in labels for seed in seeds)
        return [Order(variant, n, *pair, guidance=guidance) for pair in pairs]

    guided = config.guidance != 1
    orders = unconditional(MODEL) + labelled(MODEL, config.guidance)
    if config.tune_decoder:  # labelled sets are dear, so they get one control: this, or the next
        orders += unconditional(FROZEN_DECODER) + ([] if guided else labelled(FROZEN_DECODER))
    # Sentence vectors are half whitened, so noise would be their Gaussian over again.
    if config.tune_decoder or (config.gaussian_floor and not config.has_writer):
        orders += unconditional(PURE_NOISE)
    if config.gaussian_floor:
        orders += unconditional(FITTED_GAUSSIAN)
    if config.has_writer and config.plain_writer:
        orders += unconditional(PLAIN_WRITER)
    if guided:
        orders += labelled(UNGUIDED)
    if config.level_samples and len(labels) == 2:
        n, seed = config.level_samples, config.sampling_seed
        orders += [Order(LEVEL, n, seed, None, level, config.guidance) for level in LEVELS]
    if config.has_baseline:
        orders += unconditional(BASELINE) + labelled(BASELINE)
    return orders


def draw_sample_sets(
    orders: Sequence[Order],
    writer_for: Callable[[Order], Callable[[OnBatch], Generated]],
    compute: Compute,
    folder: Path,
) -> list[SampleSet]:
    """`writer_for(order)` makes the model ready, untimed, and returns the call that is timed."""
    saved = folder / UNSCORED
    sets = [SampleSet(**line) for line in storage.read_lines(saved)] if saved.exists() else []
    written = {s.order for s in sets}
    done = sum(order.n for order in orders if order in written)
    progress = Progress("Sampling", sum(order.n for order in orders), done)
    for order in (order for order in orders if order not in written):
        write = writer_for(order)
        start = compute.clock()
        generated = write(progress.advance)
        tags = {name: value for name, value in asdict(order).items() if name != "n"}
        sets.append(SampleSet(**tags, **asdict(generated), seconds=compute.clock() - start))
        storage.write_lines(saved, map(asdict, sets))
    return sets


def sample_table(sets: Sequence[SampleSet]) -> pd.DataFrame:
    tags = ["label", "seed", "guidance", "variant"]
    tags += ["level"] if any(s.level is not None for s in sets) else []
    rows = [{"text": text, **{t: getattr(s, t) for t in tags}} for s in sets for text in s.texts]
    return pd.DataFrame(rows, dtype=object)  # so that a missing label stays None


def sampling_scores(sets: Sequence[SampleSet]) -> Iterator[Row]:
    for s in sets:
        draw, label = Subset((s.seed,), len(s.texts)), s.label if s.level is None else str(s.level)
        yield score_row("empty_outputs", s.empty_outputs, s.variant, draw, label=label)
        yield score_row("inference_seconds", s.seconds, s.variant, draw, label=label)
