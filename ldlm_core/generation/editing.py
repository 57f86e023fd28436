"""Editing given text: rewriting a sentence (SDEdit), and interpolating between two."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ldlm_core.data.corpus import ordered_labels
from ldlm_core.data.text import normalise
from ldlm_core.data.vocabulary import find_phrase, split_words
from ldlm_core.diffusion import DIFFUSION_STEPS, SentenceNoise, times_below
from ldlm_core.errors import InputError, first_line, require_count, require_fraction
from ldlm_core.generation.decoding import UNCONSTRAINED, Strategy, strategy_for
from ldlm_core.generation.sampling import MOST_SENTENCES, TextModel, phrases, sentence_seeds
from ldlm_core.runtime.batching import Rows, padded

STRENGTH = 0.5


class LatentEditor(TextModel):
    """This model edits a sentence by noising its latent part of the way, and denoising it again.

    That is SDEdit (Meng et al., 2022).
    """

    holds_exact_words: ClassVar[bool] = True  # whether a latent has more than a sentence's gist

    def rewrite(
        self, texts: Sequence[str], seeds: Sequence[int], strength: float, keep: Sequence[str] = ()
    ) -> list[str]:
        if self.holds_exact_words:
            if not _timesteps(strength):
                return list(texts)
            self._require_round_trips(texts)
        distinct = list(dict.fromkeys(texts))
        latents = dict(zip(distinct, self.encode(distinct), strict=True))
        return self._vary([latents[text] for text in texts], distinct, seeds, strength)

    def blend(self, ends: Sequence[str], weight: float, seed: int, strength: float) -> str:
        if self.holds_exact_words:
            self._require_round_trips(ends)
        first, last = self.encode(ends)
        length = round((1 - weight) * len(first) + weight * len(last))
        latent = _stretched(first, length).lerp(_stretched(last, length), weight)
        return self._vary([latent], ends, [seed], strength)[0]

    def _vary(
        self, latents: Sequence[Tensor], given: Sequence[str], seeds: Sequence[int], strength: float
    ) -> list[str]:
        """Noise, denoise and decode latents [length, width] of the `given` sentences."""
        top, steps = _timesteps(strength), math.ceil(strength * self.config.sampling_steps)

        def latents_for(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
            copies = padded(latents, rows).to(mask.device)
            if not top:
                return copies
            return self.sample(self.estimator(mask), noise, times_below(top - 1, steps), copies)

        lengths = np.array([len(x) for x in latents], int)
        shortest = int(lengths.min(initial=self.space.max_length))
        strategy = _allowing(given, shortest, strategy_for(self.config)) if top else UNCONSTRAINED
        own_spacing = {normalise(text): text for text in given}
        texts = self.write(seeds, lengths, latents_for, strategy)
        return [own_spacing.get(normalise(text), text) for text in texts]

    def _require_round_trips(self, texts: Sequence[str]) -> None:
        """Refuse a text that the decoder loses even without noise, as BART loses "no"."""
        distinct = list(dict.fromkeys(texts))
        for text, decoded in zip(distinct, self.space.round_trips(distinct).decoded, strict=True):
            if not set(_pieces(text.casefold())) & set(_pieces(decoded.casefold())):
                raise InputError(
                    f"{text!r} can't be edited: even without noise, this model decodes its latent "
                    f"as {decoded!r}. Give a whole sentence, or train with tune_decoder=true."
                )


def rewrite(
    model: TextModel,
    text: str | Iterable[str],
    n: int,
    strength: float,
    seed: int,
    keep: Iterable[str] | None = None,
    **options: Any,
) -> list[str]:
    """Return the first sentence's n rewrites, then the second's, and so on.

    The option `label` may be a list, with a label for each sentence.
    """
    require_fraction("strength", strength)
    require_count("n", n, most=MOST_SENTENCES)
    if isinstance(text, str | bytes) or not isinstance(text, Iterable):
        given = [model.space.checked_text("text", text)]
    else:
        given = model.space.checked_texts(text)
    if kept := phrases("keep", keep):
        model.require("keep")
        require_phrases(given, kept)
    labels = options.pop("label", None)
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels] * len(given)
    labels = ordered_labels("label", labels, len(given))
    models = {label: model.with_options(label=label, **options) for label in labels}
    seeds, written = sentence_seeds(seed, n * len(given)), dict[int, str]()
    for label, own in models.items():
        rows = [row for row in range(len(seeds)) if labels[row // n] == label]
        inputs = [given[row // n] for row in rows], [seeds[row] for row in rows]
        written.update(zip(rows, own.rewrite(*inputs, strength, kept), strict=True))
    return [written[row] for row in range(len(seeds))]


def require_phrases(texts: Sequence[str], keep: Sequence[str]) -> None:
    """Refuse a phrase to keep that none of the texts has, since it is probably misspelt."""
    for phrase in keep:
        if not any(find_phrase(split_words(text), phrase) for text in texts):
            raise InputError(f"keep has {phrase!r}, which is in none of the texts. Copy it whole.")


def interpolate(
    model: TextModel, start: str, end: str, n: int, strength: float, seed: int
) -> list[str]:
    """Write n sentences at even steps from `start` to `end`, both included.

    A blend is no real sentence, so it is rewritten: at `strength` half way, and less near the ends.
    """
    require_fraction("strength", strength)
    require_count("n", n, least=2, most=MOST_SENTENCES)
    ends = [model.space.checked_text("start", start), model.space.checked_text("end", end)]
    (own_seed,) = sentence_seeds(seed, 1)
    between = [
        model.blend(ends, weight, own_seed, strength * math.sqrt(4 * weight * (1 - weight)))
        for weight in np.linspace(0, 1, n)[1:-1].tolist()
    ]
    first, last = model.rewrite(ends, [own_seed] * 2, 0)
    return [first, *between, last]


def checked_latents(model: TextModel, latents: Iterable[Any]) -> list[Tensor]:
    """Check latents that a user has edited or made, before they are decoded."""
    longest, width = model.space.max_length, model.space.width
    wanted = f"Give a list of latents, each [1 to {longest}, {width}], as encode does."
    try:
        tensors = [torch.as_tensor(latent, dtype=torch.float32).detach() for latent in latents]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"latents can't be read as numbers ({first_line(error)}). {wanted}"
        ) from None
    for number, x in enumerate(tensors):
        if x.shape[1:] != (width,) or not 1 <= len(x) <= longest:
            raise InputError(f"latents[{number}] has the shape {list(x.shape)}. {wanted}")
        if not x.isfinite().all():
            raise InputError(f"latents[{number}] has values that are not finite. {wanted}")
    return tensors


def _timesteps(strength: float) -> int:
    return round(strength * DIFFUSION_STEPS)


def _allowing(given: Sequence[str], length: int, strategy: Strategy) -> Strategy:
    """Lift the decoding rules that the user's own sentences break."""
    triples = (list(zip(own, own[1:], own[2:], strict=False)) for own in map(_pieces, given))
    if any(len(set(own)) < len(own) for own in triples):
        strategy = replace(strategy, no_repeated_ngram=0, repetition_penalty=1.0)
    return replace(strategy, min_length=0) if length < strategy.min_length else strategy


def _pieces(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text)


def _stretched(x: Tensor, length: int) -> Tensor:
    """Resize a latent to [length, width], by repeating or skipping vectors. Both ends stay."""
    return x[torch.linspace(0, len(x) - 1, length).round().long()]
