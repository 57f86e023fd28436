"""A trained model: from a seed and a label to latents, and from latents to sentences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ldlm_core.diffusion import (
    Condition,
    Diffusion,
    Estimator,
    Guides,
    Noise,
    Sampler,
    SentenceNoise,
    estimator,
    sample,
    sampling_times,
)
from ldlm_core.errors import require_count
from ldlm_core.generation.conditions import condition_for, require_length
from ldlm_core.generation.decoding import STRATEGIES, Strategy
from ldlm_core.latents.space import LatentSpace, Normaliser, encoded_batches
from ldlm_core.runtime.batching import Rows, batches_by_length, length_mask, padded, unpad
from ldlm_core.runtime.device import derive_seed, send

MOST_SENTENCES = 10**6  # in one call
REDRAWS = 3  # of an empty output, before it is left empty

# (a batch's rows, their noise, their mask) → their normalised latents
LatentSource = Callable[[Rows, SentenceNoise, Tensor], Tensor]
OnBatch = Callable[[int], None]  # told how many more sentences are written


@dataclass(frozen=True)
class Sampling:
    """The settings of these names."""

    sampling_steps: int
    decoding: str
    guidance: float = 1.0
    temperature: float = 1.0
    top_p: float = 0.0
    length_bound: bool = True

    @property
    def strategy(self) -> Strategy:
        usual = STRATEGIES[self.decoding]
        if not self.length_bound:
            usual = replace(usual, slack=None)
        if usual.top_p is None:
            return usual
        return replace(usual, temperature=self.temperature, top_p=self.top_p or usual.top_p)


@dataclass(frozen=True)
class Step:
    """One step of the sampler, for one batch. Each latent is [length, width], on the CPU."""

    rows: list[int]  # which of the n sentences these are
    t: int  # the timestep, which falls from 999
    noisy: list[Tensor]
    estimates: list[Tensor]  # of the clean latents


@dataclass(frozen=True)
class Generated:
    texts: list[str]
    empty_outputs: int  # how often the decoder wrote nothing, redrawn or not


@dataclass(frozen=True)
class TextModel:
    """Sentence i of a seed has its own length and noise, whatever else is generated with it."""

    space: LatentSpace
    normaliser: Normaliser  # on the device
    length_counts: Rows  # how many training sentences have a latent of each length
    labels: tuple[str, ...]
    diffusion: Diffusion
    sampler: Sampler

    def generate(
        self,
        n: int,
        label: str | None,
        seed: int,
        sampling: Sampling,
        on_batch: OnBatch | None = None,
        *,
        level: float | None = None,
        length: int | None = None,
        callback: Callable[[Step], object] | None = None,
        guides: Guides | None = None,
        decode: Callable[..., list[str]] | None = None,
    ) -> Generated:
        """`decode` stands in for the space's own."""
        condition = condition_for(self.labels, label, level, sampling.guidance)
        condition, decoder = replace(condition, guides=guides), decode or self.space.decode

        def write(places: Rows, seeds: Sequence[int], report: OnBatch | None) -> list[str]:
            lengths = self.draw_lengths(seeds, length)

            def source(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
                estimate_x = estimator(self.diffusion, mask, condition)
                if callback:
                    estimate_x = _watched(estimate_x, callback, places[rows], lengths[rows])
                return self.sample(estimate_x, noise, sampling_times(sampling.sampling_steps))

            return self.write(seeds, lengths, source, sampling.strategy, lambda _: decoder, report)

        return redrawing_empty(write, n, seed, on_batch)

    def trajectory(
        self, condition: Condition, seed: int, sampling: Sampling, length: int | None = None
    ) -> list[str]:
        """The text of each step's estimate, for the seed's first sentence."""
        seeds, steps = sentence_seeds(seed, 1), list[Step]()
        lengths = self.draw_lengths(seeds, length)
        noise, mask = self.start(seeds, lengths)
        watched = _watched(
            estimator(self.diffusion, mask, condition), steps.append, np.arange(1), lengths
        )
        self.sample(watched, noise, sampling_times(sampling.sampling_steps))
        estimates = [step.estimates[0] for step in steps]
        return self.decode(estimates, seeds * len(steps), sampling.strategy)

    def encode(self, texts: Sequence[str]) -> list[Tensor]:
        """Each text's normalised latent, [length, width], on the CPU."""
        latents: dict[int, Tensor] = {}
        for rows, states, mask in encoded_batches(self.space, texts):
            own = unpad(self.normaliser.normalise(states), mask.sum(1).cpu().numpy())
            latents.update(zip(rows.tolist(), own, strict=True))
        return [latents[row] for row in range(len(texts))]

    def decode(
        self, latents: Sequence[Tensor], seeds: Sequence[int], strategy: Strategy
    ) -> list[str]:
        def source(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
            return padded(latents, rows).to(mask.device)

        return self.write(seeds, np.array([len(x) for x in latents], int), source, strategy)

    def draw_lengths(self, seeds: Sequence[int], exact: int | None = None, least: int = 1) -> Rows:
        """Latent lengths: `exact`, or distributed as those in the training set from `least` up."""
        if exact is not None:
            require_length(exact, self.space, least)
            return np.full(len(seeds), exact)
        cumulative = self.length_counts.cumsum()
        if least >= len(cumulative):
            return np.full(len(seeds), least)
        shorter, total = cumulative[least - 1], cumulative[-1]
        sentences = [np.random.default_rng(seed).integers(shorter, total) for seed in seeds]
        return np.searchsorted(cumulative, sentences, side="right")

    def start(self, seeds: Sequence[int], lengths: Rows) -> tuple[SentenceNoise, Tensor]:
        """A batch's noise, and its mask."""
        device = self.space.compute.device
        noise = SentenceNoise(seeds, lengths.tolist(), self.space.width, device)
        return noise, send(length_mask(lengths), device)

    def sample(
        self, estimate_x: Estimator, noise: Noise, times: Sequence[int], start: Tensor | None = None
    ) -> Tensor:
        return sample(self.sampler, estimate_x, noise, self.diffusion.alpha, times, start)

    def write(
        self,
        seeds: Sequence[int],
        lengths: Rows,
        source: LatentSource,
        strategy: Strategy,
        decoder_for: Callable[[Rows], Callable[..., list[str]]] | None = None,
        on_batch: OnBatch | None = None,
    ) -> list[str]:
        """Each batch is decoded before the next is sampled, so memory doesn't grow with n.

        `decoder_for(rows)` stands in for the space's plain `decode`.
        """
        texts: dict[int, str] = {}
        for rows in batches_by_length(lengths, self.space.compute.batch_tokens):
            own_seeds = [seeds[row] for row in rows]
            decode = decoder_for(rows) if decoder_for else self.space.decode
            with self.space.compute.explaining_memory():
                noise, mask = self.start(own_seeds, lengths[rows])
                latents = self.normaliser.restore(source(rows, noise, mask))
                draws = [derive_seed(seed) for seed in own_seeds]
                written = decode(latents, mask, strategy, draws)
            texts.update(zip(rows.tolist(), written, strict=True))
            if on_batch:
                on_batch(len(rows))
        return [texts[row] for row in range(len(seeds))]

    def noise_floor(self) -> "TextModel":
        """Its decoder, given the noise that its denoiser would have started from."""
        return replace(self, sampler=lambda estimate_x, z, *_: z)


def sentence_seeds(seed: int, n: int, attempt: int = 0) -> list[int]:
    require_count("n", n, most=MOST_SENTENCES)
    require_count("seed", seed)
    return [derive_seed(seed, index, attempt) for index in range(n)]


def redrawing_empty(
    write: Callable[[Rows, Sequence[int], OnBatch | None], list[str]],
    n: int,
    seed: int,
    on_batch: OnBatch | None,
) -> Generated:
    """n texts from `write(their places among the n, their seeds, on_batch)`."""
    seeds = sentence_seeds(seed, n)
    texts = write(np.arange(n), seeds, on_batch)
    empty_outputs = texts.count("")
    for attempt in range(1, 1 + REDRAWS):
        if pending := [index for index, text in enumerate(texts) if not text]:
            seeds = sentence_seeds(seed, n, attempt)
            redrawn = write(np.array(pending), [seeds[index] for index in pending], None)
            for index, text in zip(pending, redrawn, strict=True):
                texts[index] = text
            empty_outputs += redrawn.count("")
    return Generated(texts, empty_outputs)


def _watched(
    estimate_x: Estimator, callback: Callable[[Step], object], rows: Rows, lengths: Rows
) -> Estimator:
    """Any sampler's steps pass through its estimator, so none needs to know of callbacks."""

    def watched(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        x = estimate_x(z, t, previous)
        callback(Step(rows.tolist(), int(t), unpad(z, lengths), unpad(x, lengths)))
        return x

    return watched
