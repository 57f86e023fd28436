"""Whether time and memory stay flat as the corpus and the number of samples grow.

Both go through the real cache, trainer and generation loop. Only the pretrained model is left
out, which would take an hour and whose cost for a batch doesn't depend on the totals.
"""

import shutil
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import psutil
from torch import Tensor

from ldlm_core.config import Config
from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import limit_training
from ldlm_core.latents.cache import LatentCache, cache_folder, cached_latents
from ldlm_core.latents.space import choose_compute
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime.batching import pad_tokens
from ldlm_core.runtime.device import send
from ldlm_core.runtime.pretrained import find_model
from ldlm_core.runtime.provenance import provenance
from ldlm_core.training.denoiser import DataLoader, DenoiserTrainer
from notebooks.helpers.benchmark.bench import untrained_model
from notebooks.helpers.benchmark.timing import Work, alternate, working_memory

FACTOR = 10
_STEPS_PER_ROUND = 10


class _StandIn(TokenSpace):
    """The real tokenizer and width, with a token's embedding as its latent and no decoder."""

    def encode_ids(self, sentences: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        ids, mask = (send(tensor, self.compute.device) for tensor in pad_tokens(sentences))
        return self.model.get_input_embeddings()(ids).float(), mask

    def decode(self, latents: Tensor, *_: Any, **__: Any) -> list[str]:
        return ["text"] * len(latents)


def measure_scale(config: Config, n: int, rounds: int) -> dict[str, Any]:
    compute = choose_compute(config)
    made_by = provenance(compute)
    corpus = limit_training(load_corpus(config.dataset), config.train_limit)
    stand_in = _StandIn(config, {"encoder": find_model("encoder", config.encoder)})
    stand_in.revision += "-stand-in"  # so that no run ever takes these for real latents
    corpora = {f"x{times}": corpus.train["text"].tolist() * times for times in (1, FACTOR)}
    try:
        caches = {
            name: cached_latents(stand_in, texts, "Writing") for name, texts in corpora.items()
        }
        return {
            "setting": config.model_dump(include={"dataset", "dim", "layers", "batch_size"}),
            "training": _training(config, caches, stand_in, rounds),
            "sampling_working_memory_gb": _sampling(stand_in, caches["x1"], n),
            "provenance": made_by,
        }
    finally:
        for texts in corpora.values():
            shutil.rmtree(cache_folder(stand_in, texts), ignore_errors=True)


def _training(
    config: Config, caches: dict[str, LatentCache], stand_in: _StandIn, rounds: int
) -> dict[str, Any]:
    sides = {name: _training_work(config, cache, stand_in) for name, cache in caches.items()}
    memory = {name: _peak_resident(work.run) for name, work in sides.items()}  # also warms up
    seconds = alternate("Training at scale", sides, rounds, stand_in.compute)
    return {
        name: {
            "sentences": len(cache.lengths),
            "cache_gb": cache.path.stat().st_size / 1e9,
            "seconds_per_step": seconds[name],
            "peak_process_gb": memory[name],
        }
        for name, cache in caches.items()
    }


def _training_work(config: Config, cache: LatentCache, stand_in: _StandIn) -> Work:
    """Steps on unread batches of the median length, so that every side does equal arithmetic."""
    compute = stand_in.compute
    lengths, normaliser = cache.lengths, cache.normaliser.to(compute.device)
    loader = DataLoader(cache, np.zeros_like(lengths), normaliser, compute)
    trainer = DenoiserTrainer(config, stand_in.new_diffusion(0), loader, loader)
    order, median = trainer.order, np.median(lengths)
    every_batch = (order.rows(step) for step in count())
    batches = (rows for rows in every_batch if lengths[rows].min() <= median <= lengths[rows].max())

    def run() -> None:
        for _ in range(_STEPS_PER_ROUND):
            trainer.step(next(batches))

    return Work(run, _STEPS_PER_ROUND)


def _sampling(stand_in: _StandIn, cache: LatentCache, n: int) -> dict[str, float]:
    model = untrained_model(stand_in, (), cache).with_options(sampling_steps=2)
    return {
        str(size): working_memory(partial(model.generate, size), stand_in.compute)
        for size in (n, FACTOR * n)
    }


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
