"""What a model makes of each sentence: read once, and kept between runs where they share it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ldlm_core.evaluation.scores import Floats
from ldlm_core.runtime.tensor_files import cached_features


class Readings:
    """Looks up one of a model's readings, such as the oracle's `features`, by text."""

    def __init__(self, reader: Any, reading: str) -> None:
        self._reader, self._reading = reader, reading
        self._by_text: dict[str, Floats] = {}
        self.expect((), ())

    def expect(self, shared: Iterable[Iterable[str]], generated: Iterable[str]) -> None:
        """These are all read as soon as one is asked for, since large batches are quicker.

        Each of the `shared` groups is the same in other runs, so it is kept for them."""
        self._shared, self._generated = [set(group) for group in shared], set(generated)

    def __call__(self, texts: Sequence[str]) -> Floats:
        if missing := set(texts) - self._by_text.keys():
            for group in self._shared:
                if unread := sorted(group - self._by_text.keys()):
                    self._keep(unread, cached_features(self._reader, self._reading, unread))
            if generated := sorted((self._generated | missing) - self._by_text.keys()):
                self._keep(generated, getattr(self._reader, self._reading)(generated))
        return np.stack([self._by_text[text] for text in texts])

    def _keep(self, texts: Sequence[str], readings: Floats) -> None:
        self._by_text.update(zip(texts, readings, strict=True))
