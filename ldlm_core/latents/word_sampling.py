"""Generate, infill and edit in the latent space of words.

Every control comes down to a *layout*: a sentence whose words are given, or None where they are
to be sampled. Given words are copied, never decoded, so they come back letter for letter. Several
drafts are sampled for each sentence, and the one kept is the most fluent that obeys the guides.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import Tensor

from ldlm_core.data.vocabulary import RARE_ID, find_phrase, join_words, split_words
from ldlm_core.diffusion import sampling_times
from ldlm_core.errors import InputError
from ldlm_core.generation import guides
from ldlm_core.generation.constraints import around_gaps
from ldlm_core.generation.decoding import draw_from_nucleus, strategy_for
from ldlm_core.generation.sampling import Generated, OnBatch, Step, TextModel, sentence_seeds
from ldlm_core.latents import word_guides
from ldlm_core.latents.space import require_fit
from ldlm_core.latents.word_guides import ClassGuide, NgramProbe, NgramWeights, Tagger, WordGuide
from ldlm_core.runtime.batching import Rows, batches_by_length, pad_tokens, unpad
from ldlm_core.runtime.device import derive_seed, send
from ldlm_core.training.finetune import under
from ldlm_core.word_diffusion import (
    FREE,
    Sentences,
    pseudo_likelihood,
    sample_words,
    signal_to_noise,
)

if TYPE_CHECKING:
    from ldlm_core.latents.words import WordSpace

Layout = list[str | None]
Words = list[str]

# For `candidates=0`: the drafts of a sentence with no control, under any, and in a rewrite.
FREE_DRAFTS, DRAFTS, EDIT_DRAFTS = 4, 8, 32
# A draft's score is its pseudo-log-likelihood, plus and minus these for the guides and its changes.
GUIDE_REWARD, CHANGE_COST = 1.5, 4.0
_OBJECTION = 3.0  # the log-odds at which a word is erased from half of the drafts
_INSISTENCE = 3.0  # multiplies the guides' weights, for an edit whose first drafts all failed
_REJECTION = 1000.0  # what a draft loses if a guide with a weight above 1 rejects it
_WIDEN = 0.25  # the chance that an erased word takes a neighbour with it
_GROWTH = {-1: 0.15, 0: 0.5, 1: 0.25, 2: 0.1}  # the chance that a gap gains this many words


@dataclass(frozen=True)
class WordModel(TextModel):
    """This model samples the words that a layout leaves free."""

    space: "WordSpace"

    def generate(
        self,
        n: int,
        seed: int = 0,
        *,
        length: int | None = None,
        callback: Callable[[Step], object] | None = None,
        on_batch: OnBatch | None = None,
        **constraints: Any,
    ) -> Generated:
        """Generate n sentences, after any `prompt` and with any `keywords` where they fit."""
        opening = split_words(constraints.get("prompt", ""))
        keywords = [split_words(word) for word in constraints.get("keywords", ())]
        given = len(opening) + sum(map(len, keywords))
        count = self._drafts(DRAFTS if given or self.guides else FREE_DRAFTS)
        seeds = _draft_seeds(sentence_seeds(seed, n), count)
        # Keywords may not fit every length, so their drafts differ in it. Others share theirs, or
        # the choice would favour one length.
        by = seeds if keywords else [own for own in seeds[::count] for _ in range(count)]
        lengths = self._lengths("prompt and keywords", by, length, given, spare=1 + len(keywords))
        layouts: list[Layout] = [[*opening, *[None] * (own - len(opening))] for own in lengths]
        for index, keyword in enumerate(keywords):
            layouts = self._with_keyword(layouts, seeds, keyword, keywords[index + 1 :])
        texts = self._best(drafts := self._fill(layouts, seeds), count)
        if callback:  # which sees the chosen drafts, sampled once more from their seeds
            written = list(map(join_words, drafts))
            chosen = [written.index(text, count * row) for row, text in enumerate(texts)]
            self._fill([layouts[i] for i in chosen], [seeds[i] for i in chosen], callback)
        if on_batch:
            on_batch(n)
        return Generated(texts, 0)

    def infill(self, template: str, n: int, seed: int, length: int | None = None) -> list[str]:
        texts = around_gaps(template)
        # A piece that follows a gap keeps its own spacing: "___." has none before the full stop.
        pieces = [split_words(text.strip()) for text in texts]
        for piece, text in zip(pieces[1:], texts[1:], strict=True):
            piece[:1] = [word[not text.startswith(" ") :] for word in piece[:1]]
        gaps, count = len(texts) - 1, self._drafts(DRAFTS)
        seeds, least = _draft_seeds(sentence_seeds(seed, n), count), sum(map(len, pieces)) + gaps
        layouts = []
        for own, total in zip(seeds, self._lengths("template", seeds, length, least), strict=True):
            extra = default_rng([own, 1]).multinomial(total - least, [1 / gaps] * gaps)
            parts = zip(pieces, [*(1 + extra), 0], strict=True)
            layouts.append([word for piece, gap in parts for word in [*piece, *[None] * gap]])
        return self._best(self._fill(layouts, seeds), count)

    def rewrite(
        self, texts: Sequence[str], seeds: Sequence[int], strength: float, keep: Sequence[str] = ()
    ) -> list[str]:
        """Erase the words that the label or the guides object to, and sample others in their place.

        With neither, random words are erased. `strength` is the largest fraction that may be.
        """
        edits = self._edit(texts, seeds, strength, keep)
        # The context may insist on the old words, as a restaurant's name does on its neighbour.
        if failed := [row for row, text in enumerate(edits) if self._is_rejected(text)]:
            bolder = (replace(own, weight=_INSISTENCE * own.weight) for own in self.guides)
            again = replace(self, guides=tuple(bolder))._edit(
                [texts[row] for row in failed], [seeds[row] + 1 for row in failed], strength, keep
            )
            for row, text in zip(failed, again, strict=True):
                edits[row] = edits[row] if self._is_rejected(text) else text
        return edits

    def _edit(
        self, texts: Sequence[str], seeds: Sequence[int], strength: float, keep: Sequence[str]
    ) -> list[str]:
        model = replace(self, guides=(*self.guides, *self._label_guide()))
        sources, count = list(map(split_words, texts)), self._drafts(EDIT_DRAFTS)
        layouts, seeds = list[Layout](), _draft_seeds(seeds, count)
        for index, words in enumerate(sources):
            kept = {at for phrase in keep for at in find_phrase(words, phrase)}
            own = seeds[index * count : (index + 1) * count]
            layouts += model._erasures(words, kept, math.ceil(strength * len(words)), own)
        return model._best(model._fill(layouts, seeds), count, sources)

    def _is_rejected(self, text: str) -> bool:
        ids = self.space.vocabulary.ids(split_words(text))
        return any(guide.rejects(ids) for guide in self.guides)

    def blend(self, ends: Sequence[str], weight: float, seed: int, strength: float) -> str:
        """Join the start of the first sentence to the end of the second, by a gap to fill in."""
        first, last = map(split_words, ends)
        total = self._fixed_length() or round((1 - weight) * len(first) + weight * len(last))
        kept = total - math.ceil(strength * total / 2)
        opening = first[: round((1 - weight) * kept)]
        closing = last[max(0, len(last) - kept + len(opening)) :]
        layout = [*opening, *[None] * (total - len(opening) - len(closing)), *closing]
        count = self._drafts(DRAFTS)
        return self._best(self._fill([layout] * count, _draft_seeds([seed], count)), count)[0]

    def trajectory(self, seed: int, length: int | None = None) -> list[str]:
        steps = list[Step]()
        self.generate(1, seed, length=length, callback=steps.append)
        return self.decode([step.estimates[0] for step in steps], [seed] * len(steps))

    # Guides

    def fit_guide(self, texts: Sequence[str], labels: Iterable[Any]) -> guides.Probe:
        space, size = self.space, len(self.space.vocabulary)
        features, keys = word_guides.ngram_features(space.word_ids(texts), size)
        probe = guides.fit_probe(texts, labels, features, space.digest, word_guides.L2_PENALTY)
        return NgramProbe(**vars(probe), keys=keys, words=size)

    def fit_tag_guide(self, words: Iterable[Any], tags: Iterable[Any]) -> Tagger:
        return word_guides.fit_tagger(words, tags, self.space.vocabulary, self.space.digest)

    def guide_like(self, text: str, weight: float) -> WordGuide:
        (ids,) = self.space.word_ids([self.space.checked_text("text", text)])
        return word_guides.guide_to_words(ids, self.space.log_prior, weight, self.space.digest)

    def checked_guide(self, name: str, guide: Any) -> WordGuide:
        if isinstance(guide, guides.Probe | Tagger):
            raise InputError(f"{name} names nothing to steer toward. Give its .toward(...).")
        if not isinstance(guide, WordGuide) or guide.made_for != self.space.digest:
            raise InputError(
                f"{name} was not made for this run's words. Make it with this run's fit_guide, "
                "fit_tag_guide or guide_like."
            )
        return guide

    def _label_guide(self) -> list[ClassGuide]:
        """Make a guide toward the label, or toward the nearer end of a level."""
        if self.label is None:
            return []
        space = self.space
        wanted = self.label if isinstance(self.label, int) else int(np.argmax(self.label))
        classifier = NgramWeights(**under("classifier.", space.updates))
        return [ClassGuide(1.0, space.digest, classifier, [wanted], len(space.vocabulary))]

    # Laying drafts out

    def _drafts(self, usual: int) -> int:
        return self.config.candidates or usual

    def _fixed_length(self, length: int | None = None) -> int | None:
        lengths = {length, *(guide.length for guide in self.guides)} - {None}
        if len(lengths) > 1:
            raise InputError(
                f"The tags and the length ask for {' and '.join(map(str, lengths))} words. Give "
                "one tag for each word or punctuation mark."
            )
        return next(iter(lengths), None)

    def _lengths(
        self, name: str, seeds: Sequence[int], length: int | None, given: int, spare: int = 0
    ) -> list[int]:
        """Draw lengths that leave `spare` words beside the `given` ones, unless one is fixed."""
        longest, exact = self.space.max_length, self._fixed_length(length)
        require_fit(name, given, longest)
        least = given if exact is not None or not given else min(given + spare, longest)
        return self.draw_lengths(seeds, exact, max(1, least)).tolist()

    def _with_keyword(
        self,
        layouts: Sequence[Layout],
        seeds: Sequence[int],
        keyword: Words,
        later: Sequence[Words],
    ) -> list[Layout]:
        """Put a keyword in each layout, at a place drawn from the denoiser's own probabilities."""
        ids, placed = self.space.vocabulary.ids(keyword), list(layouts)
        for rows, sentences in self._batches(layouts):
            evidence = self._evidence(sentences)
            logits = (self._predict(sentences, evidence) + evidence).log_softmax(1)[:, ids]
            table = self._by_position(sentences, logits).cpu().numpy()  # [batch, n, keyword]
            for row, own in zip(rows, table, strict=True):
                layout, options = layouts[row], {}
                for start in range(len(layout) - len(ids) + 1):
                    after = [*layout[:start], *keyword, *layout[start + len(ids) :]]
                    if not any(layout[start : start + len(ids)]) and _has_room(after, later):
                        options[float(np.trace(own[start:])) / len(ids), start] = after
                noise = default_rng([seeds[row], 2, len(later)]).gumbel(size=len(layout))
                placed[row] = options[max(options, key=lambda key: key[0] + noise[key[1]])]
        return placed

    def _erasures(
        self, words: Words, kept: set[int], most: int, seeds: Sequence[int]
    ) -> Iterator[Layout]:
        """Lay out a draft of an edit for each seed, with at most `most` of the words erased."""
        ids, is_fixed = self.space.vocabulary.ids(words), self._fixed_length() is not None
        self._fixed_length(len(words))
        objections = np.zeros(len(words))
        if self.guides:
            objections = (
                torch.stack([guide.objections(ids) for guide in self.guides]).amax(0).numpy()
            )
            most *= any(guide.score(ids) < 0 for guide in self.guides)
        for random in map(default_rng, seeds):
            urges = 2 * (objections - _OBJECTION) + random.logistic(size=len(words))
            order = [index for index in np.argsort(-urges) if index not in kept]
            erased = [i for i in order if urges[i] > 0 or i == order[0] or not self.guides]
            sides = (i + side for i in erased for side in (-1, 1) if random.random() < _WIDEN)
            erased = list(dict.fromkeys([*erased, *(i for i in sides if i in order)]))[:most]
            layout = [None if index in erased else word for index, word in enumerate(words)]
            yield layout if is_fixed else _resized(layout, random, self.space.max_length)

    # Sampling drafts, and choosing among them

    def _fill(
        self,
        layouts: Sequence[Layout],
        seeds: Sequence[int],
        callback: Callable[[Step], object] | None = None,
    ) -> list[Words]:
        """Sample each layout's free words, from its own seed."""
        space, config, drafts = self.space, self.config, [[w or "" for w in own] for own in layouts]
        vectors, times = self.diffusion.denoiser.get_buffer("vectors"), self._times(layouts)
        for steps in set(times) - {0}:
            timesteps = [*sampling_times(steps)[1:], 0]
            snr = signal_to_noise(self.diffusion.alpha[timesteps]).tolist()
            for rows, sentences in self._batches(layouts, np.flatnonzero(times == steps)):
                control = self._evidence(sentences).index_fill(1, self._rare, -torch.inf)
                noise = _Noise(
                    [seeds[row] for row in rows], [layouts[row] for row in rows], vectors
                )
                arguments = vectors, control, snr, noise, config.forgetting, self._draw
                with space.compute.explaining_memory():
                    sampled = sample_words(self._predict, sentences, *arguments)
                    for t, s, (y, words) in zip(timesteps, snr, sampled, strict=True):
                        if callback:
                            parts = y / (s * (1 + s)) ** 0.5, vectors[words]
                            callback(
                                Step(
                                    rows.tolist(), t, *(self._latents(sentences, x) for x in parts)
                                )
                            )
                written = (space.vocabulary.words[index] for index in words.tolist())
                for row in rows:
                    drafts[row] = [word or next(written) for word in layouts[row]]
        return drafts

    def _times(self, layouts: Sequence[Layout]) -> Rows:
        """Count each layout's sampling steps. A few free words need only a few."""
        free = np.array([own.count(None) for own in layouts], np.int64)
        most = self.config.sampling_steps
        few = np.select([free == 0, free == 1, free <= 4, free <= 8], [0, 2, 4, 8], most)
        return few.clip(max=most)

    def _best(
        self, drafts: Sequence[Words], count: int, sources: Sequence[Words] = ()
    ) -> list[str]:
        """Keep the best of each `count` drafts. An edit's source is one more, if it has guides."""
        groups = [list(drafts[start : start + count]) for start in range(0, len(drafts), count)]
        if count == 1:
            return [join_words(group[0]) for group in groups]
        distinct = [list(own) for own in dict.fromkeys(map(tuple, [*drafts, *sources]))]
        fluency = dict(zip(map(tuple, distinct), self._fluency(distinct), strict=True))

        def score(words: Words, source: Words | None) -> float:
            ids = self.space.vocabulary.ids(words)
            total = GUIDE_REWARD * sum(guide.score(ids) for guide in self.guides)
            total -= _REJECTION * sum(own.weight > 1 and own.rejects(ids) for own in self.guides)
            if source is None:
                return total + fluency[tuple(words)] * self._mean_length
            changes = _changes(source, words)
            cost = CHANGE_COST * changes if self.guides else math.inf if not changes else 0
            return total + fluency[tuple(words)] * len(source) - cost

        best = []
        for index, group in enumerate(groups):
            source = sources[index] if sources else None
            options = dict.fromkeys(map(tuple, [*group, source] if source else group))
            best.append(max(options, key=lambda words: score(list(words), source)))
        return list(map(join_words, best))

    def _fluency(self, drafts: Sequence[Words]) -> list[float]:
        """Measure each draft's mean pseudo-log-likelihood."""
        ids, means = [self.space.vocabulary.ids(words) for words in drafts], np.zeros(len(drafts))
        for rows in batches_by_length(list(map(len, ids)), self.space.compute.batch_tokens):
            batch, mask = pad_tokens([ids[row] for row in rows])
            scores = pseudo_likelihood(
                self.diffusion.denoiser, batch, mask, self._labels(len(rows))
            )
            means[rows] = (scores.sum(1) / mask.sum(1)).numpy()
        return means.tolist()

    def _batches(
        self, layouts: Sequence[Layout], rows: Rows | None = None
    ) -> Iterator[tuple[Rows, Sentences]]:
        rows = np.arange(len(layouts)) if rows is None else rows
        compute, known = self.space.compute, self.space.vocabulary
        for batch in batches_by_length([len(layouts[row]) for row in rows], compute.batch_tokens):
            ids = [[known.ids([w])[0] if w else FREE for w in layouts[row]] for row in rows[batch]]
            yield (
                rows[batch],
                Sentences.on(compute.device, *pad_tokens(ids), self._labels(len(ids))),
            )

    def _labels(self, count: int) -> Tensor:
        return torch.tensor(
            [self.diffusion.null_class if self.label is None else self.label] * count
        )

    def _predict(self, sentences: Sentences, evidence: Tensor) -> Tensor:
        """Apply classifier-free guidance, and the temperature, to what the context says."""
        denoiser, config = self.diffusion.denoiser, self.config
        logits = denoiser(sentences, evidence)
        if self.label is not None and config.guidance != 1:
            null = torch.full_like(sentences.ids[:, 0], self.diffusion.null_class)
            logits = denoiser(replace(sentences, labels=null), evidence).lerp(
                logits, config.guidance
            )
        # Sharpening the prior too would leave only the commonest words.
        sharpness = 1 / config.temperature if config.samples_words else 1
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
        sums = [torch.zeros(1, len(self.space.vocabulary))] * 2
        for guide in self.guides:
            sums[bool(guide.length)] = sums[bool(guide.length)] + guide.evidence()
        return [send(own, self.space.compute.device) for own in sums]

    @cached_property
    def _rare(self) -> Tensor:
        return send(torch.tensor([RARE_ID]), self.space.compute.device)

    @cached_property
    def _mean_length(self) -> float:
        return float(np.average(np.arange(len(self.length_counts)), weights=self.length_counts))

    def _draw(self, logits: Tensor, uniform: Tensor) -> Tensor:
        if (top_p := strategy_for(self.config).top_p) is None:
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
        given = self.diffusion.denoiser.get_buffer("vectors")[sentences.ids]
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


def _draft_seeds(seeds: Sequence[int], count: int) -> list[int]:
    return [derive_seed(seed, draft) for seed in seeds for draft in range(count)]


def _has_room(layout: Layout, keywords: Sequence[Words]) -> bool:
    """Say whether the keywords fit, if each takes the first gap that is wide enough."""
    gaps = [len(list(run)) for is_given, run in groupby(layout, bool) if not is_given]
    for size in map(len, keywords):
        if (gap := next((i for i, room in enumerate(gaps) if room >= size), None)) is None:
            return False
        gaps[gap] -= size
    return True


def _resized(layout: Layout, random: Generator, longest: int) -> Layout:
    """Let each gap grow or shrink at random, as long as the sentence stays of a possible length."""
    resized: Layout = []
    for is_given, run in groupby(layout, bool):
        part = list(run)
        growth = 0 if is_given else random.choice(list(_GROWTH), p=list(_GROWTH.values()))
        resized += part if is_given else [None] * (len(part) + growth)
    return resized if 1 <= len(resized) <= longest else layout


def _changes(source: Words, words: Words) -> int:
    """Count the words that an edit replaced, removed or added."""
    steps = SequenceMatcher(None, source, words, autojunk=False).get_opcodes()
    return sum(max(b - a, d - c) for kind, a, b, c, d in steps if kind != "equal")
