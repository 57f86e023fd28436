"""A latent space with one vector for the whole sentence: an encoder pools it, and a language
model writes it out. It is nearest to DGLM (Lovelace et al., 2024) and LatentOps (Liu et al., 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.generation.decoding import Strategy, detokenize
from ldlm_core.latents.projection import Projection
from ldlm_core.latents.writer import Writer
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.device import Compute, send
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.sentence_encoder import PooledEncoder
from ldlm_core.runtime.tensor_files import cached_features
from ldlm_core.training.finetune import Updates, prefixed, under

_CHUNK = 8192  # sentences under one key of the cache, so that encoding can resume


@dataclass(frozen=True, eq=False)
class SentenceSpace:
    """A sentence's latent is [1, width]. Training gives it its projection and its writer."""

    encoder: PooledEncoder
    language_model: Pretrained
    width: int
    most_tokens: int  # that the writer writes
    writer_noise: float  # the share of noise in the vector that the writer is shown
    compute: Compute
    spaced_marks: Sequence[str] = ()
    updates: Updates = field(default_factory=dict)

    min_length = max_length = 1

    @property
    def revision(self) -> str:
        return self.encoder.revision

    @property
    def pretrained_models(self) -> list[Any]:
        return [self.encoder.model, self.writer.model]

    @property
    def projection(self) -> Projection:
        if own := under("projection.", self.updates):
            return Projection(**own)
        size = self.encoder.width  # until it is fitted, the first features stand in
        return Projection(torch.zeros(size), torch.eye(size, self.width), torch.ones(self.width))

    @cached_property
    def writer(self) -> Writer:
        updates = under("writer.", self.updates)
        return Writer(self.language_model, self.width, self.compute, updates).place()

    def with_updates(self, updates: Updates) -> "SentenceSpace":
        return replace(self, updates={**self.updates, **updates})

    def fitted_to(self, texts: Sequence[str]) -> "SentenceSpace":
        projection = Projection.fit(self._cached_features(texts), self.width)
        return self.with_updates(prefixed("projection.", vars(projection)))

    def whole_lengths(self, texts: Sequence[str]) -> Rows:
        return np.ones(len(texts), int)

    def token_counts(self, texts: Sequence[str]) -> Rows:
        """The writer's tokens for each text, with its end mark."""
        return self.writer.token_counts(texts)

    def round_trips(self, texts: Sequence[str]) -> Any:
        from ldlm_core.latents.round_trips import round_trips

        return round_trips(self, texts)

    def as_held(self, texts: Sequence[str]) -> list[str]:
        tokenizer = self.encoder.tokenizer
        return detokenize(tokenizer, tokenizer(list(texts), verbose=False)["input_ids"], ())

    def corpus_vectors(self, texts: Sequence[str]) -> Tensor:
        """As `vectors`, for many texts that will be needed again."""
        return self.projection(self._cached_features(texts))

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """[texts, width], on the CPU."""
        return self.projection(torch.from_numpy(self.encoder.features(texts, quietly=True)))

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        latents = send(self.vectors(texts)[:, None], self.compute.device)
        return latents, torch.ones(len(texts), 1, dtype=torch.bool, device=latents.device)

    def decode(
        self,
        latents: Tensor,
        mask: Tensor,
        strategy: Strategy,
        seeds: Sequence[int] = (),
        prompt: str = "",
        keywords: Sequence[str] = (),
    ) -> list[str]:
        """Each text goes on from `prompt`, and has all of the `keywords`."""
        return self.writer.write(
            latents[:, 0],
            strategy,
            seeds,
            noise_fraction=self.writer_noise,
            max_length=self.most_tokens,
            spaced_marks=self.spaced_marks,
            prompt=prompt,
            keywords=keywords,
        )

    def given_tokens(self, prompt: str, keywords: Sequence[str]) -> list[list[int]]:
        """Those of the prompt, and then of each keyword."""
        return self.writer.check_constraints(prompt, keywords, self.most_tokens)

    def _cached_features(self, texts: Sequence[str]) -> Tensor:
        """[texts, the encoder's width], from a cache that runs share."""
        chunks = (list(texts[start : start + _CHUNK]) for start in range(0, len(texts), _CHUNK))
        parts = [cached_features(self.encoder, "features", chunk) for chunk in chunks]
        return torch.from_numpy(np.concatenate(parts))


def check_models(encoder: Pretrained, writer: Pretrained, width: int, most_tokens: int) -> None:
    if width > (most := getattr(encoder.architecture(), "hidden_size", 0)):
        raise InputError(
            f"vector_size={width} is more than the {most} dimensions of {encoder.name!r}. Lower "
            "it, or use an encoder such as minilm."
        )
    positions = getattr(writer.causal_architecture(), "max_position_embeddings", None)
    if positions and most_tokens > positions:
        raise InputError(
            f"max_length={most_tokens} is more than the {positions} positions of "
            f"{writer.name!r}. Lower it to {positions} or less."
        )
