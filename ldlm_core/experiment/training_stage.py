"""The training stage: from a corpus to the weights in a run folder."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from ldlm_core.config import Config
from ldlm_core.data.corpus import BUILT_IN, Corpus, random_subset
from ldlm_core.experiment import records
from ldlm_core.experiment.parent import Parent
from ldlm_core.experiment.parts import Space, new_diffusion
from ldlm_core.experiment.weights import model_tensors, text_model
from ldlm_core.experiment.writer_stage import with_writer
from ldlm_core.generation.model import Sampling
from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.runtime.device import derive_seed
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.provenance import peak_memory
from ldlm_core.runtime.tensor_files import write_tensors
from ldlm_core.training.denoiser import DenoiserTrainer, Recipe
from ldlm_core.training.encoder import Adaptation, AdaptingFeed
from ldlm_core.training.events import Events
from ldlm_core.training.feed import Feed, cached_feed
from ldlm_core.training.finetune import Updates
from ldlm_core.training.loop import CHECKPOINT, Reading, fit

VALIDATION_SENTENCES = 256  # behind the validation loss; fewer beside a tiny training set
_WATCHED_STEPS = 25  # of sampling, so that watching costs little beside training

# Gets the history so far, and a way to write n sentences with the weights as they stand.
Watcher = Callable[[Sequence[Reading], Callable[[int], list[str]]], None]


def train(
    config: Config,
    corpus: Corpus,
    labels: Sequence[str],
    space: Space,
    folder: Path,
    attempts: Sequence[Mapping[str, Any]],
    parent: Parent | None,
    watcher: Watcher | None,
) -> None:
    """`attempts` has the provenance of each start of this training, and this one's last."""
    compute, recipe = space.compute, config.pick(Recipe)
    start = time.monotonic()
    if corpus.name not in BUILT_IN:
        _report_cut_sentences(corpus, space, config.max_length)
    if isinstance(space, SentenceSpace):
        space = space.fitted_to(corpus.train["text"].tolist())
    diffusion = new_diffusion(config, space, len(labels))
    if parent:
        parent.start(diffusion.denoiser, tuple(labels))
        # Or it would meet its parent's batches and noise again.
        recipe = replace(recipe, seed=derive_seed(recipe.seed, int(parent.key, 16)))
    feed = _feed(config, corpus, labels, space)
    encoding = time.monotonic() - start
    trainer = DenoiserTrainer(diffusion, feed, recipe, compute)
    updates: Updates = feed.weights

    def tensors() -> dict[str, Tensor]:
        denoiser, _ = trainer.outcome()
        return model_tensors(denoiser, feed.train.normaliser, feed.lengths, updates)

    def write(n: int, through: Space = space) -> list[str]:
        sampling = Sampling(min(config.sampling_steps, _WATCHED_STEPS), "greedy")
        return text_model(config, labels, tensors(), through).generate(n, None, 0, sampling).texts

    def on_reading(reading: Reading) -> None:
        if config.tensorboard:
            events.add(reading)
        if watcher and "validation_loss" in reading:
            watcher(trainer.history, (lambda n: []) if config.has_writer else write)

    first_loss = trainer.validation_loss()
    with closing(Events(folder / "tensorboard")) as events:
        fit(trainer, folder / CHECKPOINT, folder / records.HISTORY, on_reading)
    if (last_loss := trainer.history[-1]["validation_loss"]) > first_loss:
        log.warning(
            f"The validation loss ended at {last_loss:.3g}, above the {first_loss:.3g} where it "
            f"began. {trainer.remedy}."
        )
    _, training = trainer.outcome()
    notes: dict[str, Any] = {"timings": {"encoding": encoding, "training": training["seconds"]}}
    if isinstance(space, SentenceSpace):
        write_tensors(folder / CHECKPOINT, trainer.state(), trainer.history)  # should this stop
        space, notes["writer"] = with_writer(config, corpus, space, partial(write, 3))
        notes["timings"]["writer_training"], updates = notes["writer"]["seconds"], space.updates
    notes |= {
        "peak_memory": peak_memory(compute),
        "provenance": {**attempts[-1], "resumed_from": attempts[:-1]},
    }
    write_tensors(folder / records.WEIGHTS, tensors(), notes)
    (folder / CHECKPOINT).unlink(missing_ok=True)


def _report_cut_sentences(corpus: Corpus, space: Space, limit: int) -> None:
    lengths = space.token_counts(corpus.train["text"].tolist())
    if cut := int((lengths > limit).sum()):
        log.warning(
            f"{cut:,} of {len(lengths):,} training sentences are cut at max_length={limit} "
            f"tokens. The longest has {lengths.max():,}; raise max_length to keep more."
        )


def _feed(config: Config, corpus: Corpus, labels: Sequence[str], space: Space) -> Feed:
    size = min(VALIDATION_SENTENCES, math.ceil(len(corpus.train) / 4))
    held_out = random_subset(corpus.validation, size)
    frozen = cached_feed(space, corpus.train, held_out, labels)
    if isinstance(space, SentenceSpace) or not config.adapts_encoder:
        return frozen
    texts = corpus.train["text"].tolist(), held_out["text"].tolist()
    return AdaptingFeed(frozen, texts, space, config.pick(Adaptation))
