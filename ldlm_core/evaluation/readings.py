"""What the oracle makes of each sentence: read once, and for real text kept between runs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from ldlm_core import storage
from ldlm_core.evaluation.oracle import Floats, Oracle


class Readings:
    """Looks up one of the oracle's readings, `features` or `surprise`, by text."""

    def __init__(
        self, oracle: Oracle, reading: str, real: Iterable[str], generated: Iterable[str]
    ) -> None:
        real, generated = sorted(set(real)), sorted(set(generated))
        self._by_text = dict(zip(generated, getattr(oracle, reading)(generated), strict=True))
        self._by_text.update(zip(real, cached_readings(oracle, reading, real), strict=True))

    def of(self, texts: Sequence[str]) -> Floats:
        return np.stack([self._by_text[text] for text in texts])


def cached_readings(reader: Any, reading: str, texts: list[str]) -> Floats:
    """`reader.<reading>(texts)`, for an oracle or a classifier."""
    # Keyed on the whole set, since batching moves the last digits: a score must not depend on
    # what happened to be cached.
    key = storage.key_of([reader.revision, reading, texts])
    path = storage.cache_dir() / "oracle" / key / "readings.safetensors"
    with storage.locked(path.parent):
        if not path.exists():
            readings = torch.from_numpy(getattr(reader, reading)(texts))
            storage.write_tensors(path, {"readings": readings})
    return storage.read_tensors(path, "Delete it, and it will be made again")[0]["readings"].numpy()
