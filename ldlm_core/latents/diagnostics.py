"""How well an encoder-decoder's latents carry a sentence. None of it needs a denoiser."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ldlm_core.batching import Rows, batches_by_length
from ldlm_core.data.language import english_share
from ldlm_core.diffusion.noise import SentenceNoise
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.decoding import UNCONSTRAINED
from ldlm_core.progress import Progress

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
    autoencoder: Autoencoder, texts: Sequence[str], damage: Damage | None = None
) -> RoundTrips:
    """Encode, damage, and decode greedily."""
    decoded = [""] * len(texts)
    for rows, latents, mask in _encoded(autoencoder, texts):
        latents = damage(latents, mask, rows) if damage else latents
        for row, text in zip(rows, autoencoder.decode(latents, mask, UNCONSTRAINED), strict=True):
            decoded[row] = text
    return RoundTrips(autoencoder.detokenize(autoencoder.tokenize(texts)), decoded)


def token_states(autoencoder: Autoencoder, texts: Sequence[str]) -> Tensor:
    """Every real token's latent, [tokens, width]."""
    return torch.cat([latents[mask] for _, latents, mask in _encoded(autoencoder, texts)])


def spread(states: Tensor) -> float:
    """The root-mean-square distance of token states from their mean, for each dimension."""
    return states.var(dim=0, correction=0).mean().sqrt().item()


def with_noise(sd: float) -> Damage:
    def damage(latents: Tensor, mask: Tensor, rows: Rows) -> Tensor:
        lengths, width = mask.sum(1).tolist(), latents.shape[-1]
        return latents + sd * SentenceNoise(rows.tolist(), lengths, width, latents.device)()

    return damage


def with_components(states: Tensor, count: int) -> Damage:
    """Keeps only the first principal components of `states`."""
    mean = states.mean(0)
    axes = torch.linalg.eigh(torch.cov(states.T.double())).eigenvectors[:, -count:].float()
    return lambda latents, *_: (latents - mean) @ axes @ axes.T + mean


def diagnose(
    autoencoder: Autoencoder,
    texts: Sequence[str],
    training_texts: Sequence[str],
    noise_levels: Sequence[float],
    component_counts: Sequence[int],
) -> list[dict[str, Any]]:
    """Round trips of `texts`: clean, noised, and cut to principal components.

    Noise is in units of the latents' spread, which like the components comes from training text.
    """
    states = token_states(autoencoder, training_texts)
    conditions: list[tuple[str, float | None, Damage | None]] = [("clean", None, None)]
    conditions += [("noise", level, with_noise(level * spread(states))) for level in noise_levels]
    conditions += [("components", k, with_components(states, k)) for k in component_counts]
    progress, rows = Progress("Round trips", len(conditions)), []
    for condition, level, damage in conditions:
        trips = round_trips(autoencoder, texts, damage)
        scores = {"exact_match": trips.exact_match, "bleu": trips.bleu}
        scores["not_english"] = 1 - english_share(trips.decoded)
        rows.append({"condition": condition, "level": level, **scores})
        progress.advance()
    return rows


@torch.no_grad()
def _encoded(
    autoencoder: Autoencoder, texts: Sequence[str]
) -> Iterator[tuple[Rows, Tensor, Tensor]]:
    sentences = autoencoder.tokenize(texts)
    lengths = [len(ids) for ids in sentences]
    for rows in batches_by_length(lengths, autoencoder.compute.batch_tokens):
        yield rows, *autoencoder.encode([sentences[row] for row in rows])
