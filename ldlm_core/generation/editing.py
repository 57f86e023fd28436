"""Generation that starts from given text: rewriting and interpolation."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ldlm_core.data.corpus import checked_texts
from ldlm_core.data.text import normalise
from ldlm_core.diffusion import DIFFUSION_STEPS, Condition, SentenceNoise, estimator, times_below
from ldlm_core.errors import require_count, require_share
from ldlm_core.generation.conditions import one_sentence, require_fit
from ldlm_core.generation.decoding import UNCONSTRAINED, Strategy
from ldlm_core.generation.model import MOST_SENTENCES, Sampling, TextModel, sentence_seeds
from ldlm_core.latents.round_trips import share_lost
from ldlm_core.latents.space import LatentSpace
from ldlm_core.runtime.batching import Rows, padded
from ldlm_core.runtime.progress import log

STRENGTH = 0.5


def rewrite(
    model: TextModel,
    text: str | Iterable[str],
    n: int,
    strength: float,
    condition: Condition,
    seed: int,
    sampling: Sampling,
) -> list[str]:
    """Noise the sentence's latent part of the way, and denoise it (Meng et al., 2022).

    Of several sentences, it gives the first one's n rewritings, then the second's, and so on.
    """
    require_share("strength", strength)
    require_count("n", n, most=MOST_SENTENCES)
    if isinstance(text, str | bytes) or not isinstance(text, Iterable):
        given = [whole_sentence(model.space, "text", text)]
    else:
        given = whole_sentences(model.space, text)
    latents = [x for x in model.encode(given) for _ in range(n)]
    seeds = sentence_seeds(seed, len(latents))
    return _vary(model, latents, given, seeds, strength, condition, sampling)


def interpolate(
    model: TextModel,
    ends: tuple[str, str],
    n: int,
    strength: float,
    condition: Condition,
    seed: int,
    sampling: Sampling,
) -> list[str]:
    """n sentences from the first end to the second. A blend of two latents is no sentence's, so
    it is rewritten: at `strength` half way, and not at all at the ends."""
    require_share("strength", strength)
    require_count("n", n, least=2, most=MOST_SENTENCES)
    named = zip(("start", "end"), ends, strict=True)
    given = [whole_sentence(model.space, name, text) for name, text in named]
    start, end = (model.encode([text])[0] for text in given)
    texts = []
    for share in np.linspace(0, 1, n).tolist():
        length = round((1 - share) * len(start) + share * len(end))
        blend = _stretched(start, length).lerp(_stretched(end, length), share)
        own_strength = strength * math.sqrt(4 * share * (1 - share))
        texts += _vary(
            model, [blend], given, sentence_seeds(seed, 1), own_strength, condition, sampling
        )
    return texts


def whole_sentence(space: LatentSpace, name: str, text: object) -> str:
    """A user's sentence: it is refused rather than cut."""
    sentence = one_sentence(name, text)
    require_fit(name, int(space.whole_lengths([sentence])[0]), space.max_length)
    if share_lost(space, [sentence]):
        log.warning("This model reads %r as %r.", sentence, *space.as_held([sentence]))
    return sentence


def whole_sentences(space: LatentSpace, texts: Iterable[str]) -> list[str]:
    return [whole_sentence(space, f"texts[{i}]", t) for i, t in enumerate(checked_texts(texts))]


def _vary(
    model: TextModel,
    latents: Sequence[Tensor],
    given: Sequence[str],
    seeds: Sequence[int],
    strength: float,
    condition: Condition,
    sampling: Sampling,
) -> list[str]:
    """A rewriting of each latent [length, width]. They come from the `given` sentences."""
    top, steps = round(strength * DIFFUSION_STEPS), math.ceil(strength * sampling.sampling_steps)

    def source(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
        copies = padded(latents, rows).to(mask.device)
        if not top:
            return copies
        estimate_x = estimator(model.diffusion, mask, condition)
        return model.sample(estimate_x, noise, times_below(top - 1, steps), copies)

    lengths = np.array([len(x) for x in latents], int)
    shortest = int(lengths.min(initial=model.space.max_length))
    strategy = _allowing(given, shortest, sampling.strategy) if top else UNCONSTRAINED
    texts = model.write(seeds, lengths, source, strategy)
    own_spacing = {normalise(text): text for text in given}
    return [own_spacing.get(normalise(text), text) for text in texts]


def _allowing(given: Sequence[str], length: int, strategy: Strategy) -> Strategy:
    """Without the rules of decoding that the user's own sentences break."""
    pieces = (re.findall(r"\w+|\S", text) for text in given)
    triples = (list(zip(own, own[1:], own[2:], strict=False)) for own in pieces)
    if any(len(set(own)) < len(own) for own in triples):
        strategy = replace(strategy, no_repeated_ngram=0, repetition_penalty=1.0)
    return replace(strategy, min_length=0) if length < strategy.min_length else strategy


def _stretched(x: Tensor, length: int) -> Tensor:
    """[length, width]: vectors are repeated or skipped evenly, and the two ends stay."""
    return x[torch.linspace(0, len(x) - 1, length).round().long()]
