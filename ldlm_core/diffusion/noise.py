"""Random numbers that belong to a sentence, whatever batch it is in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*parts: int) -> int:
    """One well-mixed seed from several numbers, such as a run's seed, a step and a row."""
    # SeedSequence ignores trailing zeros, so the count keeps (1,) apart from (1, 0).
    state = np.random.SeedSequence([len(parts), *parts]).generate_state(1, np.uint64)
    return int(state[0] >> np.uint64(1))


class SentenceNoise:
    """Each call draws standard normal noise [batch, longest, width], zero where padded."""

    def __init__(
        self, seeds: Sequence[int], lengths: Sequence[int], width: int, device: torch.device
    ) -> None:
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._lengths, self._device = lengths, device
        self._shape = (len(lengths), max(lengths), width)

    def __call__(self) -> torch.Tensor:
        noise = torch.zeros(self._shape, device=self._device)
        for row, length, generator in zip(noise, self._lengths, self._generators, strict=True):
            row[:length].normal_(generator=generator)
        return noise


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed what only the global generator feeds (initial weights, dropout), then put it back."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield
