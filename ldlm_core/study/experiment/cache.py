"""The cache that runs share on disk: token latents, sentence embeddings and fine-tuned weights.

In a folder of latents, `latents.bin` holds every vector as fp16 [vectors, width], with sentences
in order of length. `index.safetensors` is written last, and marks the folder as whole.
"""

import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ldlm_core import storage
from ldlm_core.evaluation.feature_cache import cached_features
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import Ragged, starts_by_length
from ldlm_core.models.cache import Cache
from ldlm_core.models.files import key_of, reading, writing
from ldlm_core.models.loop import Checkpoint
from ldlm_core.models.progress import Progress
from ldlm_core.models.tensor_files import Stored, read_tensors, tensors_digest, write_tensors
from ldlm_core.study.experiment import records

_INDEX = "index.safetensors"
_LAYOUT_VERSION = 2
_BYTES_PER_VALUE = 2
_CHUNK = 8192  # tokens checked at once, and sentences embedded under one key so that it can resume


class DiskCache(Cache):
    """This cache keeps a model's slow results in the folder that runs share."""

    def __init__(self, checkpoint_seconds: float = 120.0) -> None:
        self._checkpoint_seconds = checkpoint_seconds
        self.encoding_seconds = 0.0  # so far

    def latents(self, autoencoder: Autoencoder, texts: Sequence[str]) -> "StoredLatents":
        folder, started = cache_folder(autoencoder, texts), time.monotonic()
        build = partial(_build, folder, autoencoder, texts)
        latents = storage.from_cache(
            folder / _INDEX, build, lambda: StoredLatents(folder, autoencoder.width)
        )
        self.encoding_seconds += time.monotonic() - started
        return latents

    def features(self, encoder: Any, texts: Sequence[str]) -> Tensor:
        chunks = [list(texts[start : start + _CHUNK]) for start in range(0, len(texts), _CHUNK)]
        started = time.monotonic()
        parts = [cached_features(encoder, "features", chunk) for chunk in chunks]
        self.encoding_seconds += time.monotonic() - started
        return torch.from_numpy(np.concatenate(parts))

    def trained(
        self, kind: str, inputs: Any, train: Callable[[Checkpoint | None], Stored]
    ) -> Stored:
        path = storage.cache_dir() / kind / key_of(inputs) / "weights.safetensors"

        def make() -> None:
            checkpoint = Checkpoint(path.with_name(records.CHECKPOINT), self._checkpoint_seconds)
            write_tensors(path, *train(checkpoint))
            checkpoint.path.unlink(missing_ok=True)

        return storage.from_cache(path, make, lambda: read_tensors(path, "Delete it"))


class StoredLatents(Ragged):
    """These latents are read from their folder as they are needed, after a check of the file."""

    def __init__(self, folder: Path, width: int) -> None:
        remedy = f"Delete {folder}, and it will be encoded again"
        index, notes = read_tensors(folder / _INDEX, remedy)
        self.lengths = index["lengths"].numpy()
        self.starts, self.path = starts_by_length(self.lengths), folder / "latents.bin"
        self._shape = int(self.lengths.sum()), width
        size = self._shape[0] * width * _BYTES_PER_VALUE
        with reading(self.path, remedy):
            if self.path.stat().st_size != size or _checksum(self.path, width) != notes["checksum"]:
                raise ValueError("it is not what was encoded")

    @property
    def values(self) -> Tensor:
        # A map that was kept would count every page it ever touched as our memory.
        return torch.from_numpy(np.memmap(self.path, np.float16, "c", shape=self._shape))


def cache_folder(autoencoder: Autoencoder, texts: Sequence[str]) -> Path:
    """Name the folder of some texts' latents by a hash of everything that changes them."""
    changes = f"+{tensors_digest(autoencoder.updates)}" if autoencoder.updates else ""
    changes += "" if autoencoder.contextual else "+static"
    inputs = {
        "layout": _LAYOUT_VERSION,
        "texts": list(texts),
        "encoder": autoencoder.pretrained.revision + changes,
        "max_length": autoencoder.max_length,
        "precision": autoencoder.compute.precision,
    }
    return storage.cache_dir() / "latents" / key_of(inputs)


def _build(folder: Path, autoencoder: Autoencoder, texts: Sequence[str]) -> None:
    """Encode whatever the folder still lacks."""
    lengths, width = autoencoder.latent_lengths(texts), autoencoder.width
    path, token_bytes = folder / "latents.bin", width * _BYTES_PER_VALUE
    with writing(path), path.open("ab") as file:
        done = (starts_by_length(lengths) + lengths) <= _sound_vectors(path, width)
        file.truncate(int(lengths[done].sum()) * token_bytes)
        missing = np.flatnonzero(~done)
        storage.require_free_space(
            folder, int(lengths[missing].sum()) * token_bytes, "LDLM_CACHE_DIR"
        )
        progress = Progress("Encoding", int(lengths.sum()), int(lengths[done].sum()), "tokens")
        for vectors in autoencoder.half_vectors([texts[row] for row in missing.tolist()]):
            file.write(vectors.numpy().tobytes())
            progress.advance(len(vectors))
        file.flush()
        os.fsync(file.fileno())
    index = {"lengths": torch.from_numpy(lengths)}
    write_tensors(folder / _INDEX, index, {"checksum": _checksum(path, width)})


def _chunks(path: Path, width: int) -> Iterator[NDArray[np.float16]]:
    """Read the file's whole vectors, [some, width] at a time."""
    with path.open("rb") as file:
        while count := len(values := np.fromfile(file, np.float16, _CHUNK * width)) // width:
            yield values[: count * width].reshape(count, width)


def _sound_vectors(path: Path, width: int) -> int:
    """Count an unfinished file's good vectors. A power cut can leave zeros at its end."""
    written = [chunk.any(1) for chunk in _chunks(path, width)]
    return int(np.concatenate([*written, [False]]).argmin())


def _checksum(path: Path, width: int) -> int:
    return reduce(lambda crc, chunk: zlib.crc32(chunk.data, crc), _chunks(path, width), 0)
