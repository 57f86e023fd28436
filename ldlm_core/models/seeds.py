"""Derive all randomness from seeds, so that a step or a sentence depends on its own alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ldlm_core.errors import require_count

MOST_SENTENCES = 10**6  # in one call
_DRAWS_AT_ONCE = 16  # on a GPU, where each sentence's generator costs a kernel


def derive_seed(*parts: int) -> int:
    """Mix several numbers, such as a run's seed and a step, into one seed.

    All randomness derives from the run's seed this way, so checkpoints hold no generator state.
    """
    # SeedSequence ignores trailing zeros, so the count keeps (1,) apart from (1, 0).
    state = np.random.SeedSequence([len(parts), *parts]).generate_state(1, np.uint64)
    return int(state[0] >> np.uint64(1))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, for initial weights or dropout, and restore them afterwards."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type="mps" if device.type == "mps" else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        if device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


def sentence_seeds(seed: int, n: int, attempt: int = 0) -> list[int]:
    """Derive a seed for each of n sentences."""
    require_count("n", n, most=MOST_SENTENCES)
    require_count("seed", seed)
    return [derive_seed(seed, index, attempt) for index in range(n)]


class SentenceNoise:
    """This noise source has a generator for each sentence, so the batch never changes a sample."""

    def __init__(
        self, seeds: Sequence[int], lengths: Sequence[int], width: int, device: torch.device
    ) -> None:
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._lengths, self._device = lengths, device
        draws = _DRAWS_AT_ONCE if device.type == "cuda" else 1
        self._shape = (len(lengths), max(lengths), draws, width)
        self._drawn: list[Tensor] = []

    def __call__(self) -> Tensor:
        """Draw standard normal noise [batch, longest, width], which is zero on padding."""
        if not self._drawn:
            noise = torch.zeros(self._shape, device=self._device)
            for row, length, generator in zip(noise, self._lengths, self._generators, strict=True):
                row[:length].normal_(generator=generator)
            self._drawn = list(noise.unbind(2))
        return self._drawn.pop().contiguous()
