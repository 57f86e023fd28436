"""Adapting the encoder together with the denoiser (thesis, sections 3.3 and 5.1).

Under the `naive` objective the diffusion loss reaches the encoder through the denoiser's input
and its target, and is least when every sentence has the same latent. `stable` stops the gradient
at the target, warms up the one through the input, and adds the frozen decoder's loss.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from ldlm_core.diffusion import Batch, SentenceNoise
from ldlm_core.latents.cache import cached_latents
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.device import derive_seed, seeded
from ldlm_core.training import finetune, monitor
from ldlm_core.training.feed import Examples, Feed

# The decoder reads a slightly noised latent: on a clean one BART's loss is already near zero, and
# would hold nothing in place until round trips had begun to fail.
RECONSTRUCTION_NOISE = 0.5
_WARM_UP_SHARE = 0.25  # of the adapting steps
_PROBES, _PROBE_GAP = 10, (10, 500)  # how many, and the fewest and most steps between two


@dataclass(frozen=True)
class Adaptation:
    """The settings of these names."""

    lora: bool
    lora_rank: int
    unfreeze_layers: int
    encoder_objective: str
    adapt_share: float
    steps: int
    seed: int

    @property
    def adapting_steps(self) -> range:
        """The middle of training: the denoiser has something to teach, and time to follow."""
        count = max(1, round(self.steps * self.adapt_share))
        first = (self.steps - count) // 2
        return range(first, first + count)

    def check(self, frozen: TokenSpace) -> None:
        if self.lora:
            finetune.query_and_value_layers(frozen.model)
        if self.unfreeze_layers:
            finetune.last_layer_weights(frozen.model, self.unfreeze_layers)


class AdaptingFeed(Feed):
    """Frozen latents, then live ones while the encoder adapts, then the merged encoder's cache.

    The frozen encoder's normaliser serves throughout, so the denoiser's coordinates never jump.
    """

    def __init__(
        self,
        cached: Feed,
        texts: tuple[Sequence[str], Sequence[str]],  # of the training and validation examples
        frozen: TokenSpace,
        adaptation: Adaptation,
    ) -> None:
        super().__init__(cached.train, cached.validation)
        self._texts, self._frozen, self._adaptation = texts, frozen, adaptation
        self._steps = steps = adaptation.adapting_steps
        gap = int(np.clip(math.ceil(len(steps) / _PROBES), *_PROBE_GAP))
        self.probe_steps = [*range(steps.start + gap, steps.stop, gap), steps.stop]
        self._live = frozen.trainable_copy()
        self.weights = _trainable_weights(self._live, adaptation)
        self._monitor = monitor.Monitor(frozen, texts[1])

    def training_parts(self, rows: Rows, step: int, seed: int) -> Iterator[Batch]:
        if step < self._steps.start:
            return self.train.parts(rows, seed)
        if step >= self._steps.stop:
            return self._merged.train.parts(rows, seed)
        encoded = self._encode(self.train, self._texts[0], rows, seed)
        if self._adaptation.encoder_objective == "naive":
            return (batch for batch, _ in encoded)
        return (self._stabilise(batch, sentences, step) for batch, sentences in encoded)

    def validation_parts(self, steps_done: int) -> Iterator[Batch]:
        if steps_done <= self._steps.start:
            return super().validation_parts(steps_done)
        if steps_done > self._steps.stop:
            return self._merged.validation_parts(steps_done)
        rows = np.arange(len(self.validation.labels))
        return (batch for batch, _ in self._encode(self.validation, self._texts[1], rows, seed=0))

    def probe(self) -> dict[str, Any]:
        return self._monitor.read(self._live)

    @cached_property
    def _merged(self) -> Feed:
        merged = self._frozen.with_updates(self.weights)
        train, validation = (
            replace(examples, cache=cached_latents(merged, texts, "Encoding again"))
            for examples, texts in zip((self.train, self.validation), self._texts, strict=True)
        )
        return Feed(train, validation)

    def _encode(
        self, examples: Examples, texts: Sequence[str], rows: Rows, seed: int
    ) -> Iterator[tuple[Batch, list[list[int]]]]:
        for own, window in examples.divide(rows):
            sentences = self._live.tokenize([texts[row] for row in own])
            with examples.compute.autocast():
                latents, mask = self._live.encode_ids(sentences)
            yield examples.batch(own, seed, latents, mask, window), sentences

    def _stabilise(self, batch: Batch, sentences: list[list[int]], step: int) -> Batch:
        x, target = batch.x, batch.x.detach()
        seeds = [derive_seed(seed) for seed in batch.seeds]  # apart from the diffusion noise
        noise = SentenceNoise(seeds, batch.lengths, x.shape[-1], x.device)()
        latents = self.train.normaliser.restore(x + RECONSTRUCTION_NOISE * noise)
        with self.train.compute.autocast():
            reconstruction = self._live.decoder_loss(latents, batch.mask, sentences)
        warmth = min(1.0, (step - self._steps.start) / (_WARM_UP_SHARE * len(self._steps)))
        throttled = target + warmth * (x - target)  # x, with that share of its gradient
        return replace(batch, x=throttled, target=target, penalty=reconstruction)


def _trainable_weights(live: TokenSpace, adaptation: Adaptation) -> dict[str, nn.Parameter]:
    model = live.model
    if adaptation.lora:
        with seeded(adaptation.seed, live.compute.device):
            layers = finetune.query_and_value_layers(model)
            return finetune.attach_lora(model, layers, adaptation.lora_rank)
    weights = finetune.last_layer_weights(model, adaptation.unfreeze_layers)
    for weight in weights.values():
        weight.requires_grad_()
    return weights
