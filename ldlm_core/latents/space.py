"""What diffusion needs of any way to turn text into vectors and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ldlm_core.generation.decoding import Strategy
from ldlm_core.runtime.batching import Rows, batches_by_length
from ldlm_core.runtime.device import Compute


class LatentSpace(Protocol):
    """A text's latent is [length, width]. Its length need not be the text's, and may be 1."""

    min_length: int
    max_length: int

    @property
    def compute(self) -> Compute: ...

    @property
    def width(self) -> int: ...

    @property
    def revision(self) -> str:
        """Stands for the encoder's weights in a cache's key."""

    def whole_lengths(self, texts: Sequence[str]) -> Rows:
        """Each text's latent length, were none cut to `max_length`."""

    def as_held(self, texts: Sequence[str]) -> list[str]:
        """Each text as far as the encoder can read it, however long it is."""

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Latents [batch, longest, width] in fp32, and their mask [batch, longest]."""

    def decode(
        self, latents: Tensor, mask: Tensor, strategy: Strategy, seeds: Sequence[int] = ()
    ) -> list[str]:
        """Text from latents as `encode` gives them. To sample, it takes a seed for each."""


def latent_lengths(space: LatentSpace, texts: Sequence[str]) -> Rows:
    return space.whole_lengths(texts).clip(max=space.max_length)


@torch.no_grad()
def encoded_batches(
    space: LatentSpace, texts: Sequence[str]
) -> Iterator[tuple[Rows, Tensor, Tensor]]:
    """The rows, latents and mask of each batch that fits the device."""
    for rows in batches_by_length(latent_lengths(space, texts), space.compute.batch_tokens):
        yield rows, *space.encode([texts[row] for row in rows])


@dataclass(frozen=True)
class Normaliser:
    """Centres each dimension and divides by one scalar, so that latents have unit variance."""

    mean: Tensor  # [width]
    std: Tensor  # []

    def normalise(self, latents: Tensor) -> Tensor:
        return (latents.float() - self.mean) / self.std

    def restore(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean

    def to(self, device: torch.device) -> "Normaliser":
        return Normaliser(self.mean.to(device), self.std.to(device))
