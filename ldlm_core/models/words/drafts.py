"""Sample the free words of layouts, and choose among the drafts that result.

Several drafts are sampled for each sentence, and the one kept is the most fluent that obeys the
guides. `layouts.py` says what a layout is.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.random import default_rng
from torch import Tensor, nn

from ldlm_core.models.batching import Rows, batches_by_length, pad_tokens, unpad
from ldlm_core.models.best_of import best_of
from ldlm_core.models.decoding import draw_from_nucleus
from ldlm_core.models.device import Compute, send
from ldlm_core.models.diffusion import sampling_times
from ldlm_core.models.request import Request, Step
from ldlm_core.models.vocabulary import Vocabulary
from ldlm_core.models.words.diffusion import (
    FREE,
    Sentences,
    pseudo_likelihood,
    sample_words,
    signal_to_noise,
)
from ldlm_core.models.words.guides import WordGuide
from ldlm_core.models.words.layouts import Layout, Words, count_changes, has_room

# A draft's score is its pseudo-log-likelihood, plus and minus these for the guides and its changes.
GUIDE_REWARD, CHANGE_COST = 1.5, 4.0
_REJECTION = 1000.0  # what a draft loses if a guide with a weight above 1 rejects it


@dataclass(frozen=True)
class Drafter:
    """A drafter samples and ranks the drafts of one request, with a word model's parts."""

    denoiser: nn.Module
    alpha: Tensor  # [1000], on the host
    vocabulary: Vocabulary
    null_class: int
    mean_length: float  # of the training sentences
    compute: Compute
    request: Request
    banned: Sequence[int]  # the ids of the words that are never sampled

    @property
    def guides(self) -> Sequence[WordGuide]:
        """Return the request's guides."""
        return self.request.guides

    def with_keyword(
        self,
        layouts: Sequence[Layout],
        seeds: Sequence[int],
        keyword: Words,
        later: Sequence[Words],
    ) -> list[Layout]:
        """Put a keyword in each layout, at a place drawn from the denoiser's own probabilities."""
        ids, placed = self.vocabulary.ids(keyword), list(layouts)
        for rows, sentences in self._batches(layouts):
            evidence = self._evidence(sentences)
            logits = (self._predict(sentences, evidence) + evidence).log_softmax(1)[:, ids]
            table = self._by_position(sentences, logits).cpu().numpy()  # [batch, n, keyword]
            for row, own in zip(rows, table, strict=True):
                layout, options = layouts[row], {}
                for start in range(len(layout) - len(ids) + 1):
                    after = [*layout[:start], *keyword, *layout[start + len(ids) :]]
                    if not any(layout[start : start + len(ids)]) and has_room(after, later):
                        options[float(np.trace(own[start:])) / len(ids), start] = after
                noise = default_rng([seeds[row], 2, len(later)]).gumbel(size=len(layout))
                placed[row] = options[max(options, key=lambda key: key[0] + noise[key[1]])]
        return placed

    def fill(
        self,
        layouts: Sequence[Layout],
        seeds: Sequence[int],
        callback: Callable[[Step], object] | None = None,
    ) -> Sequence[Words]:
        """Sample each layout's free words, from its own seed."""
        settings, drafts = self.request.settings, [[w or "" for w in own] for own in layouts]
        vectors, times = self.denoiser.get_buffer("vectors"), self._times(layouts)
        for steps in set(times) - {0}:
            timesteps = [*sampling_times(steps)[1:], 0]
            snr = signal_to_noise(self.alpha[timesteps]).tolist()
            for rows, sentences in self._batches(layouts, np.flatnonzero(times == steps)):
                control = self._evidence(sentences).index_fill(1, self._banned, -torch.inf)
                noise = _Noise(
                    [seeds[row] for row in rows], [layouts[row] for row in rows], vectors
                )
                arguments = vectors, control, snr, noise, settings.forgetting, self._draw
                sampled = sample_words(self._predict, sentences, *arguments)
                for t, s, (y, words) in zip(timesteps, snr, sampled, strict=True):
                    if callback:
                        parts = y / (s * (1 + s)) ** 0.5, vectors[words]
                        noisy, estimates = (self._latents(sentences, x) for x in parts)
                        callback(Step(rows.tolist(), t, noisy, estimates))
                written = (self.vocabulary.words[index] for index in words.tolist())
                for row in rows:
                    drafts[row] = [word or next(written) for word in layouts[row]]
        return drafts

    def _times(self, layouts: Sequence[Layout]) -> Rows:
        """Count each layout's sampling steps. A few free words need only a few."""
        free = np.array([own.count(None) for own in layouts], np.int64)
        most = self.request.settings.sampling_steps
        few = np.select([free == 0, free == 1, free <= 4, free <= 8], [0, 2, 4, 8], most)
        return few.clip(max=most)

    def best(
        self, drafts: Sequence[Words], count: int, sources: Sequence[Words] = ()
    ) -> list[Words]:
        """Keep the best of each `count` drafts. An edit's source competes with them, and wins ties.

        So a draft that equals the source gives way to it, and the user's spelling is kept.
        """
        n = len(drafts) // count
        if sources and count > 1:
            groups = ([own, *drafts[i * count : (i + 1) * count]] for i, own in enumerate(sources))
            drafts, count = [words for group in groups for words in group], count + 1

        def scores(groups: Mapping[int, Sequence[Words]]) -> Iterator[list[float]]:
            distinct = [list(own) for own in dict.fromkeys(map(tuple, drafts))]
            fluency = dict(zip(map(tuple, distinct), self._fluency(distinct), strict=True))
            for row, group in groups.items():
                source, keys = sources[row] if sources else None, list(map(tuple, group))
                found = {own: self._score(list(own), fluency[own], source) for own in set(keys)}
                yield [found[own] for own in keys]

        return best_of(count, n, lambda numbers: [drafts[own] for own in numbers], scores)

    def _score(self, words: Words, fluency: float, source: Words | None) -> float:
        ids = self.vocabulary.ids(words)
        total = GUIDE_REWARD * sum(guide.score(ids) for guide in self.guides)
        total -= _REJECTION * sum(own.weight > 1 and own.rejects(ids) for own in self.guides)
        if source is None:
            return total + fluency * self.mean_length
        changes = count_changes(source, words)
        cost = CHANGE_COST * changes if self.guides else math.inf if not changes else 0
        return total + fluency * len(source) - cost

    def _fluency(self, drafts: Sequence[Words]) -> list[float]:
        """Measure each draft's mean pseudo-log-likelihood."""
        ids, means = [self.vocabulary.ids(words) for words in drafts], np.zeros(len(drafts))
        for rows in batches_by_length(list(map(len, ids)), self.compute.batch_tokens):
            batch, mask = pad_tokens([ids[row] for row in rows])
            scores = pseudo_likelihood(self.denoiser, batch, mask, self._labels(len(rows)))
            means[rows] = (scores.sum(1) / mask.sum(1)).numpy()
        return means.tolist()

    def _batches(
        self, layouts: Sequence[Layout], rows: Rows | None = None
    ) -> Iterator[tuple[Rows, Sentences]]:
        rows = np.arange(len(layouts)) if rows is None else rows
        compute, known = self.compute, self.vocabulary
        for batch in batches_by_length([len(layouts[row]) for row in rows], compute.batch_tokens):
            ids = [[known.ids([w])[0] if w else FREE for w in layouts[row]] for row in rows[batch]]
            yield (
                rows[batch],
                Sentences.on(compute.device, *pad_tokens(ids), self._labels(len(ids))),
            )

    def _labels(self, count: int) -> Tensor:
        return torch.tensor(
            [self.null_class if self.request.label is None else self.request.label] * count
        )

    def _predict(self, sentences: Sentences, evidence: Tensor) -> Tensor:
        """Apply classifier-free guidance, and the temperature, to what the context says."""
        denoiser, settings = self.denoiser, self.request.settings
        logits = denoiser(sentences, evidence)
        if self.request.label is not None and settings.guidance != 1:
            null = torch.full_like(sentences.ids[:, 0], self.null_class)
            logits = denoiser(replace(sentences, labels=null), evidence).lerp(
                logits, settings.guidance
            )
        # Sharpening the prior too would leave only the commonest words.
        sharpness = 1 / self.request.strategy.temperature
        return logits.lerp_(denoiser.get_buffer("log_prior"), 1 - sharpness)

    def _evidence(self, sentences: Sentences) -> Tensor:
        """Add up the guides' evidence at the free positions: [f, v], or [1, v] if all share it."""
        (shared, by_position), (rows, length) = self._guide_evidence, sentences.ids.shape
        if not self.guides:
            return shared
        # A classifier counts a word once, so a sentence that has it gains nothing by repeating it.
        given = shared[0, sentences.ids].clamp(max=0)
        table = shared.expand(rows, -1).scatter(1, sentences.ids, given)[sentences.free // length]
        return table.add_(by_position[sentences.free % length % len(by_position)])

    @cached_property
    def _guide_evidence(self) -> list[Tensor]:
        """Sum the evidence [1, v] that holds at any position, and apart from it the tags'."""
        sums = [torch.zeros(1, len(self.vocabulary))] * 2
        for guide in self.guides:
            sums[bool(guide.length)] = sums[bool(guide.length)] + guide.evidence()
        return [send(own, self.compute.device) for own in sums]

    @cached_property
    def _banned(self) -> Tensor:
        return send(torch.tensor(self.banned), self.compute.device)

    def _draw(self, logits: Tensor, uniform: Tensor) -> Tensor:
        if (top_p := self.request.strategy.top_p) is None:
            return logits.argmax(1)
        if top_p < 1:
            words = draw_from_nucleus(logits, top_p, uniform.cpu().numpy())
            return send(torch.from_numpy(words), logits.device)
        cumulative = logits.softmax(1).cumsum_(1)
        wanted = uniform.clamp(1e-7, 1 - 1e-7)[:, None] * cumulative[:, -1:]
        return torch.searchsorted(cumulative, wanted)[:, 0]

    def _by_position(
        self, sentences: Sentences, values: Tensor, rest: Tensor | None = None
    ) -> Tensor:
        """Spread the free positions' values [f, width] over [b, n, width]. The `rest` are zero."""
        shape = (*sentences.ids.shape, values.shape[1])
        table = values.new_zeros(shape) if rest is None else rest
        return table.flatten(0, 1).index_copy(0, sentences.free, values).view(shape)

    def _latents(self, sentences: Sentences, values: Tensor) -> list[Tensor]:
        given = self.denoiser.get_buffer("vectors")[sentences.ids]
        return unpad(
            self._by_position(sentences, values, given), sentences.mask.sum(1).cpu().numpy()
        )


class _Noise:
    """This noise source has a generator for each draft, so the batch never changes a sample."""

    def __init__(self, seeds: Sequence[int], layouts: Sequence[Layout], vectors: Tensor) -> None:
        self._generators, self._device = list(map(default_rng, seeds)), vectors.device
        self._shapes = [(own.count(None), 2 * vectors.shape[1] + 1) for own in layouts]

    def __call__(self) -> Tensor:
        pairs = zip(self._generators, self._shapes, strict=True)
        noise = np.concatenate([own.standard_normal(shape, np.float32) for own, shape in pairs])
        return send(torch.from_numpy(noise), self._device)
