"""The lengths of new latents, which are drawn as they occur in the training text."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError, require_count
from ldlm_core.models.batching import Rows


class Lengths(nn.Module):
    """This is the distribution of a model's latents' lengths, from `shortest` to `longest`."""

    counts: Tensor  # how many training sentences have a latent of each length

    def __init__(self, shortest: int, longest: int) -> None:
        super().__init__()
        self.shortest, self.longest = shortest, longest
        self.register_buffer("counts", torch.ones(1, dtype=torch.long))

    def fit(self, lengths: Rows) -> None:
        """Count the lengths of the training sentences."""
        self.counts = torch.from_numpy(np.bincount(lengths)).to(self.counts.device)

    def mean(self) -> float:
        """Return the mean length."""
        return float(np.average(np.arange(len(self.counts)), weights=self.counts.cpu().numpy()))

    def draw(self, seeds: Sequence[int], exact: int | None = None, least: int = 1) -> list[int]:
        """Give each seed the `exact` length, or draw one of at least `least`."""
        if exact is not None:
            require_count("length", exact, max(least, self.shortest))
            if exact > self.longest:
                raise InputError(
                    f"length={exact} is past this model's limit of {self.longest}. Lower it, or "
                    "train with a larger max_length."
                )
            return [exact] * len(seeds)
        cumulative = self.counts.cpu().numpy().cumsum()
        if least >= len(cumulative):
            return [least] * len(seeds)
        shorter, total = cumulative[least - 1], cumulative[-1]
        sentences = [np.random.default_rng(seed).integers(shorter, total) for seed in seeds]
        return np.searchsorted(cumulative, sentences, side="right").tolist()
