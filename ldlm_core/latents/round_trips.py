"""How well an encoder-decoder's latents carry a sentence. None of it needs a denoiser."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ldlm_core.diffusion import SentenceNoise
from ldlm_core.generation.decoding import UNCONSTRAINED
from ldlm_core.latents.space import LatentSpace, encoded_batches
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime.batching import Rows

# (latents [batch, longest, width], their mask, the sentences' rows) → damaged latents
Damage = Callable[[Tensor, Tensor, Rows], Tensor]


@dataclass(frozen=True)
class RoundTrips:
    originals: list[str]  # as the tokenizer keeps them: cut to length, without unknown characters
    decoded: list[str]

    @property
    def exact_match(self) -> float:
        return float(np.mean([a == b for a, b in zip(self.originals, self.decoded, strict=True)]))

    @property
    def bleu(self) -> float:
        import sacrebleu

        return sacrebleu.corpus_bleu(self.decoded, [self.originals]).score


def round_trips(
    autoencoder: LatentSpace, texts: Sequence[str], damage: Damage | None = None
) -> RoundTrips:
    """Encode, damage, and decode greedily."""
    decoded = [""] * len(texts)
    for rows, latents, mask in encoded_batches(autoencoder, texts):
        latents = damage(latents, mask, rows) if damage else latents
        for row, text in zip(rows, autoencoder.decode(latents, mask, UNCONSTRAINED), strict=True):
            decoded[row] = text
    if isinstance(autoencoder, TokenSpace):
        texts = autoencoder.detokenize(autoencoder.tokenize(texts))
    return RoundTrips(list(texts), decoded)


def share_lost(space: LatentSpace, texts: Sequence[str]) -> float:
    """Of the texts' letters and digits, those that the encoder can't read."""

    def letters(sentences: Sequence[str]) -> Counter[str]:
        return Counter(
            filter(str.isalnum, unicodedata.normalize("NFKD", "".join(sentences)).casefold())
        )

    given = letters(texts)
    return (given - letters(space.as_held(texts))).total() / max(1, given.total())


def token_states(space: LatentSpace, texts: Sequence[str]) -> Tensor:
    """Every vector of the texts' latents, [vectors, width]."""
    return torch.cat([latents[mask] for _, latents, mask in encoded_batches(space, texts)])


def spread(states: Tensor) -> float:
    """The root-mean-square distance of token states from their mean, for each dimension."""
    return states.var(dim=0, correction=0).mean().sqrt().item()


def with_noise(sd: float) -> Damage:
    def damage(latents: Tensor, mask: Tensor, rows: Rows) -> Tensor:
        lengths, width = mask.sum(1).tolist(), latents.shape[-1]
        return latents + sd * SentenceNoise(rows.tolist(), lengths, width, latents.device)()

    return damage
