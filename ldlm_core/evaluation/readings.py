"""What the oracle makes of each sentence: read once, and for real text kept between runs."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from ldlm_core import storage
from ldlm_core.evaluation.oracle import Floats, Oracle


class Readings:
    """Looks up one of the oracle's readings, `features` or `surprise`, by text."""

    def __init__(
        self, oracle: Oracle, reading: str, real: Iterable[str], generated: Iterable[str]
    ) -> None:
        read = getattr(oracle, reading)
        real, generated = sorted(set(real)), sorted(set(generated))
        # Keyed on the whole set, since batching moves the last digits: a score must not depend
        # on what happened to be cached.
        key = storage.key_of([oracle.revision, reading, real])
        self._by_text = dict(zip(generated, read(generated), strict=True))
        self._by_text.update(zip(real, _cached(key, lambda: read(real)), strict=True))

    def of(self, texts: Sequence[str]) -> Floats:
        return np.stack([self._by_text[text] for text in texts])


def _cached(key: str, read: Callable[[], Floats]) -> Floats:
    path = storage.cache_dir() / "oracle" / key / "readings.safetensors"
    with storage.locked(path.parent):
        if not path.exists():
            storage.write_tensors(path, {"readings": torch.from_numpy(read())})
    return storage.read_tensors(path, "Delete it, and it will be made again")[0]["readings"].numpy()
