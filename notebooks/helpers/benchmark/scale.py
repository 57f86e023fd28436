"""Whether time and memory stay flat as the corpus and the number of samples grow.

Both go through the real cache, training loop and generation loop. Only the pretrained model is left
out, which would take an hour and whose cost for a batch doesn't depend on the totals.
"""

import shutil
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import psutil
from torch import Tensor

from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import limit_training
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import TrainingOrder
from ldlm_core.models.examples import Dataset, Examples
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.training import Recipe, read_batches, training_loop
from ldlm_core.study.config import Config
from ldlm_core.study.experiment.building import build_model, choose_compute, recipe_of
from ldlm_core.study.experiment.cache import cache_folder
from ldlm_core.study.provenance import provenance
from notebooks.helpers.benchmark.timing import Work, alternate, working_memory

FACTOR = 10
_STEPS_PER_ROUND = 10


class _StandIn(Autoencoder):
    """This has the real tokenizer and width, a token's embedding as its latent, and no decoder."""

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(ids).float()

    def decode(self, latents: Tensor, *_: Any, **__: Any) -> list[str]:
        return ["text"] * len(latents)


def measure_scale(config: Config, n: int, rounds: int) -> dict[str, Any]:
    compute = choose_compute(config)
    made_by = provenance(compute)
    corpus = limit_training(load_corpus(config.dataset), config.train_limit)
    encoder = find_model("encoder", config.encoder)
    model: Any = build_model(config, {"encoder": encoder})
    # The revision differs, so that no run ever takes these for real latents.
    marked = replace(encoder, revision=f"{encoder.revision}-stand-in")
    model.autoencoder = _StandIn(marked, compute, config.max_length)
    corpora = {f"x{times}": corpus.train["text"].tolist() * times for times in (1, FACTOR)}
    model.prepare(Examples(corpora["x1"]))
    try:
        datasets = {name: model.dataset(Examples(texts)) for name, texts in corpora.items()}
        return {
            "setting": config.model_dump(include={"dataset", "dim", "layers", "batch_size"}),
            "training": _training(config, datasets, model, rounds),
            "sampling_working_memory_gb": {
                str(size): working_memory(partial(model.generate, size, sampling_steps=2), compute)
                for size in (n, FACTOR * n)
            },
            "provenance": made_by,
        }
    finally:
        for texts in corpora.values():
            shutil.rmtree(cache_folder(model.autoencoder, texts), ignore_errors=True)


def _training(
    config: Config, datasets: dict[str, Dataset], model: LatentDiffusionLM, rounds: int
) -> dict[str, Any]:
    sides = {name: _training_work(config, own, model) for name, own in datasets.items()}
    memory = {name: _peak_resident(work.run) for name, work in sides.items()}  # also warms up
    seconds = alternate("Training at scale", sides, rounds, model.compute)
    return {
        name: {
            "sentences": len(own.lengths),
            "cache_gb": own.latents.values.nbytes / 1e9,
            "seconds_per_step": seconds[name],
            "peak_process_gb": memory[name],
        }
        for name, own in datasets.items()
    }


def _training_work(config: Config, dataset: Dataset, model: LatentDiffusionLM) -> Work:
    """Steps on unread batches of the median length, so that every side does equal arithmetic."""
    loop, _ = training_loop(model, model.loss, dataset, Recipe(**recipe_of(config)))
    lengths, median = dataset.lengths, np.median(dataset.lengths)
    every_batch = map(TrainingOrder(lengths, config.batch_size, config.seed).rows, count())
    batches = (rows for rows in every_batch if lengths[rows].min() <= median <= lengths[rows].max())
    loop.batches = lambda step: read_batches(model, dataset, next(batches), step % 2 == 0)

    def run() -> None:
        for _ in range(_STEPS_PER_ROUND):
            loop.step()

    return Work(run, _STEPS_PER_ROUND)


def _peak_resident(run: Callable[[], object]) -> float:
    """The process's largest size in GB during a call, mapped file pages included."""
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        run()
    finally:
        finished.set()
    return max(sizes) / 1e9
