"""Generate and edit by sampling latents, which the token and the sentence model do alike.

This is the bookkeeping: seeds, lengths, batches, sources and drafts. For every batch, it calls
`sample` with the model's own `estimator`, and then the model's `decode`.
"""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError, require_count
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.batching import padded, unpad
from ldlm_core.models.best_of import best_of, draft_seeds
from ldlm_core.models.checks import checked_texts, one_sentence, readable_texts
from ldlm_core.models.decoding import UNCONSTRAINED, Strategy
from ldlm_core.models.denoisers import Shape, count_parameters
from ldlm_core.models.diffusion import (
    DIFFUSION_STEPS,
    Batch,
    Estimator,
    Noise,
    sample,
    training_estimate,
)
from ldlm_core.models.examples import distinct_rows
from ldlm_core.models.graphs import replaying
from ldlm_core.models.guides import listed_guides
from ldlm_core.models.pairs import agreement, shortened
from ldlm_core.models.parts import Parts
from ldlm_core.models.request import Generated, Request, Step, redrawing_empty
from ldlm_core.models.seeds import MOST_SENTENCES, SentenceNoise, sentence_seeds
from ldlm_core.models.settings import find_part
from ldlm_core.models.text import collapse_spaces

_WORTH_A_GRAPH = 100  # sampling steps: each batch first pays for its rehearsals and its capture


class Choice(NamedTuple):
    """A choice says how `best_of` picks each sentence from its drafts."""

    drafts: int  # at most
    score: Callable[[Mapping[int, Sequence[str]]], Iterable[Sequence[float]]]
    enough: float = math.inf


class ContinuousLM(DiffusionLM):
    """This model's denoiser estimates latents, which a decoder then writes out as text."""

    alpha: Tensor  # [1000]: the noise schedule, as the fraction of the variance that is signal

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        alpha = self.settings.alphas()
        self.exact_alpha: list[float] = alpha.tolist()  # in fp64, for the sampler's coefficients
        self.register_buffer("alpha", alpha.float(), persistent=False)

    def new_denoiser(self, built_in: Mapping[str, Any], reads_sources: bool) -> nn.Module:
        """Build the denoiser that the settings name."""
        own = self.settings
        sizes = own.dim, own.layers, own.dropout, own.self_conditioning
        shape = Shape(self.width, self.max_length, self.null_class, *sizes, reads_sources)
        denoiser = find_part("denoiser", own.denoiser, built_in)(shape)
        if not isinstance(denoiser, nn.Module) or not count_parameters(denoiser):
            raise InputError("Called with a shape, it must give a torch.nn.Module with weights.")
        return denoiser

    def denoise(self, z: Tensor, t: Tensor, batch: Batch) -> Tensor:
        """Estimate x from z in training: with some labels hidden, and with self-conditioning."""
        options = self.null_class, self.settings.label_dropout, self.settings.self_conditioning
        return training_estimate(self.denoiser, z, t, batch, *options)

    @abstractmethod
    def estimator(self, mask: Tensor, request: Request) -> Estimator:
        """Make the function that the sampler calls: the denoiser, with the request's guidance."""

    def sample(
        self,
        estimate_x: Estimator,
        noise: Noise,
        request: Request,
        start: Tensor | None = None,
        strength: float = 1.0,
    ) -> Tensor:
        """Sample latents [batch, length, width]: from pure noise, or from `start` for an edit.

        `estimate_x(z, t, previous)` calls the denoiser. Take all randomness from `noise()`.
        """
        sampler, steps = request.settings.find_sampler(), request.settings.sampling_steps
        return sample(sampler, estimate_x, noise, self.exact_alpha, steps, start, strength)

    def request(
        self, *, source: str | Iterable[str] | None = None, guides: Any = None, **options: Any
    ) -> Request:
        """Check a call's options. A paired model also takes a `source`, or a list of them."""
        request = replace(super().request(**options), guides=self.checked_guides(guides))
        if options.get("candidates") is not None and not (self.parts.paired or request.guides):
            raise InputError(
                "candidates can't be used: it needs guides, or a model of pairs. Leave it out."
            )
        if source is None:
            return request
        if not self.parts.paired:
            raise InputError(
                "source can't be used: this model was trained without sources. Train on a paired "
                "corpus, or use rewrite to edit a sentence."
            )
        is_one = isinstance(source, str) or not isinstance(source, Iterable)
        given = [one_sentence("source", source)] if is_one else checked_texts(source, name="source")
        short = self.short_sources(map(collapse_spaces, given))
        return replace(
            request, sources=readable_texts(self, "source", short[0] if is_one else short)
        )

    def checked_guides(self, guides: Any) -> list[Any]:
        """Check a caller's guides, which only some models take."""
        if listed_guides(guides):
            raise InputError("guides can't be used: they need a model of sentences or of words.")
        return []

    def require_source(self, request: Request) -> None:
        """Refuse to write without a source, if the model was trained on pairs."""
        if self.parts.paired and not request.sources:
            raise InputError("This model writes a target for a source text. Give source=….")

    def short_sources(self, sources: Iterable[str]) -> list[str]:
        """Return sources in the form that the model reads."""
        return [shortened(source, self.parts.source_phrases) for source in sources]

    def draw(self, n: int, seed: int, request: Request) -> Generated:
        """Write n sentences, or n for each source. Each of those is the best of its drafts."""
        require_count("n", n, most=MOST_SENTENCES)
        self.require_source(request)
        total = n * max(1, len(request.sources))
        drafts = total * max(1, request.settings.candidates)
        require_count("n × candidates × sources", drafts, most=MOST_SENTENCES)
        each = replace(request, sources=[own for own in request.sources for _ in range(n)])
        return redrawing_empty(partial(self._best, self._write_new), total, seed, each)

    def choice(self, request: Request) -> Choice:
        """Say how a request's drafts are chosen: by default, for their agreement with the rest."""
        count = max(1, request.settings.candidates) if request.sources else 1
        return Choice(count, lambda groups: map(agreement, groups.values()))

    def watch(self, seed: int, request: Request) -> None:
        self.require_source(request)
        self._write_new(request.for_seeds(sentence_seeds(seed, 1)))  # one draft, and no redraw

    def lay_out(self, request: Request) -> Request:
        """Give each of a request's sentences the length of its latent."""
        return replace(request, lengths=self.draw_lengths(request))

    def draw_lengths(self, request: Request, least: int = 1) -> list[int]:
        """Give each seed the request's exact length, or draw one of at least `least`."""
        return self.lengths.draw(request.seeds, request.length, least)

    def latents(
        self, request: Request, mask: Tensor, start: Tensor | None = None, strength: float = 1.0
    ) -> Tensor:
        """Sample the latents of one batch, [batch, length, width]."""
        noise = SentenceNoise(request.seeds, request.lengths, self.width, self.device)
        if request.stand_in:
            return request.stand_in(noise(), mask)
        estimate_x = _watched(self.estimator(mask, request), request)
        if not self.compute.replays or strength * request.settings.sampling_steps < _WORTH_A_GRAPH:
            return self.sample(estimate_x, noise, request, start, strength)
        with replaying(self.denoiser, self.device, "Sampling") as replay:
            x = self.sample(estimate_x, noise, request, start, strength)
        self.replayed_calls += replay.replays
        return x

    def vary(self, texts: Sequence[str], request: Request, strength: float) -> list[str]:
        distinct, rows = distinct_rows(texts)
        latents = self.encode_each(distinct)
        return self._edit([latents[row] for row in rows], distinct, request, strength)

    def blend(self, ends: Sequence[str], weight: float, request: Request, strength: float) -> str:
        first, last = self.encode_each(ends)
        length = round((1 - weight) * len(first) + weight * len(last))
        latent = _stretched(first, length).lerp(_stretched(last, length), weight)
        return self._edit([latent], ends, request, strength)[0]

    def _best(self, write: Callable[[Request], list[str]], request: Request) -> list[str]:
        """Have `write` draft each of a request's sentences, and keep the best drafts."""
        count, score, enough = self.choice(request)
        seeds = draft_seeds(request.seeds, count)

        def drafted(numbers: list[int]) -> list[str]:
            own = request.only([number // count for number in numbers])
            return write(replace(own, seeds=[seeds[number] for number in numbers]))

        return best_of(count, len(request.seeds), drafted, score, enough)

    def _write_new(self, request: Request) -> list[str]:
        return self.write(self.lay_out(request), self.latents)

    def _edit(
        self, latents: Sequence[Tensor], given: Sequence[str], request: Request, strength: float
    ) -> list[str]:
        """Noise, denoise and decode latents [length, width] of the `given` sentences."""
        self.require_source(request)
        lengths = list(map(len, latents))

        def edited(own: Request, mask: Tensor) -> Tensor:
            start = padded(latents, own.rows).to(self.device)
            return self.latents(own, mask, start, strength) if adds_noise(strength) else start

        shortest = min(lengths, default=self.max_length)
        strategy = (
            _allowing(given, shortest, request.strategy) if adds_noise(strength) else UNCONSTRAINED
        )
        request = replace(request, lengths=lengths, strategy=strategy)
        write = partial(self.write, latents=edited)
        texts = self._best(write, request) if adds_noise(strength) else write(request)
        own_spacing = {"".join(text.split()): text for text in given}
        return [own_spacing.get("".join(text.split()), text) for text in texts]


def adds_noise(strength: float) -> bool:
    """Say whether an edit is strong enough to reach the first timestep."""
    return round(strength * DIFFUSION_STEPS) > 0


def word_pieces(text: str) -> list[str]:
    """Split a text into its words and marks."""
    return re.findall(r"\w+|\S", text)


def _watched(estimate_x: Estimator, request: Request) -> Estimator:
    """Report each call of an estimator, so that no sampler needs to know about callbacks."""
    if not (callback := request.callback):
        return estimate_x

    def watched(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        x = estimate_x(z, t, previous)
        callback(Step(list(request.rows), t, unpad(z, request.lengths), unpad(x, request.lengths)))
        return x

    return watched


def _allowing(given: Sequence[str], length: int, strategy: Strategy) -> Strategy:
    """Lift the decoding rules that the user's own sentences break."""
    triples = (list(zip(own, own[1:], own[2:], strict=False)) for own in map(word_pieces, given))
    if any(len(set(own)) < len(own) for own in triples):
        strategy = replace(strategy, no_repeated_ngram=0, repetition_penalty=1.0)
    return replace(strategy, min_length=0) if length < strategy.min_length else strategy


def _stretched(x: Tensor, length: int) -> Tensor:
    """Resize a latent to [length, width], by repeating or skipping vectors. Both ends stay."""
    return x[torch.linspace(0, len(x) - 1, length).round().long()]
