"""The cache of a frozen encoder's token latents: a memory-mapped file that runs share.

`latents.bin` holds every vector as fp16 [vectors, width], sentences in order of length.
`index.safetensors` is written last, and marks the cache as whole.
"""

import os
import zlib
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from ldlm_core.errors import RunError
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows, length_mask
from ldlm_core.runtime.progress import Progress
from ldlm_core.runtime.tensor_files import read_tensors, write_tensors
from ldlm_core.training.denoiser import Normaliser

if TYPE_CHECKING:
    from ldlm_core.latents.tokens import TokenSpace

_INDEX = "index.safetensors"
_LAYOUT_VERSION = 2
_BYTES_PER_VALUE = 2
_CHUNK = 8192  # tokens summed at once


class LatentCache:
    """A latent cache reads one split's latents from its folder, after checking them."""

    def __init__(self, folder: Path) -> None:
        remedy = f"Delete {folder}, and it will be encoded again"
        index, notes = read_tensors(folder / _INDEX, remedy)
        self.lengths: Rows = index["lengths"].numpy()
        self.normaliser = Normaliser(index["mean"], index["std"])
        self.path = folder / "latents.bin"
        self._starts = _starts(self.lengths)
        tokens, width = self._shape = (int(self.lengths.sum()), len(index["mean"]))
        size = tokens * width * _BYTES_PER_VALUE
        with storage.reading(self.path, remedy):
            if self.path.stat().st_size != size or _checksum(self.path, width) != notes["checksum"]:
                raise ValueError("it is not what was encoded")

    def read(self, rows: Rows) -> tuple[torch.Tensor, torch.Tensor]:
        """Return latents [batch, longest, width] in fp16, zero on padding, and their mask."""
        # A map that outlived the call would count every page it ever touched as our memory.
        tokens = np.memmap(self.path, np.float16, "r", shape=self._shape)
        lengths = self.lengths[rows]
        latents = np.zeros((len(rows), lengths.max(), self._shape[1]), np.float16)
        for latent, start, length in zip(latents, self._starts[rows], lengths, strict=True):
            latent[:length] = tokens[start : start + length]
        return torch.from_numpy(latents), length_mask(lengths)


def cached_latents(space: "TokenSpace", texts: Sequence[str], stage: str) -> LatentCache:
    """Open the cache of these texts' latents, and first encode whatever it still lacks."""
    folder = cache_folder(space, texts)
    build = partial(_build, folder, space, texts, stage)
    return storage.from_cache(folder / _INDEX, build, lambda: LatentCache(folder))


def cache_folder(space: "TokenSpace", texts: Sequence[str]) -> Path:
    """Name the cache's folder by a hash of everything that changes the latents."""
    key = storage.key_of(
        {
            "layout": _LAYOUT_VERSION,
            "texts": list(texts),
            "encoder": space.revision,
            "max_length": space.max_length,
            "precision": space.compute.precision,
        }
    )
    return storage.cache_dir() / "latents" / key


def is_cached(folder: Path) -> bool:
    """Say whether a cache's folder is complete."""
    return (folder / _INDEX).exists()


def _starts(lengths: Rows) -> Rows:
    """Find the token at which each sentence begins in the file."""
    order = np.argsort(lengths, kind="stable")
    starts = np.empty_like(lengths)
    starts[order] = np.cumsum(lengths[order]) - lengths[order]
    return starts


def _build(folder: Path, space: "TokenSpace", texts: Sequence[str], stage: str) -> None:
    lengths = space.latent_lengths(texts)
    token_bytes = space.width * _BYTES_PER_VALUE
    path = folder / "latents.bin"
    with storage.writing(path), path.open("ab") as file:
        done = (_starts(lengths) + lengths) <= _sound_vectors(path, space.width)
        file.truncate(int(lengths[done].sum()) * token_bytes)
        missing = np.flatnonzero(~done)
        needed = int(lengths[missing].sum()) * token_bytes
        storage.require_free_space(folder, needed, "LDLM_CACHE_DIR")
        progress = Progress(stage, int(lengths.sum()), int(lengths[done].sum()), "tokens")
        for _, latents, mask in space.encoded_batches([texts[row] for row in missing.tolist()]):
            tokens = latents[mask].half().cpu()
            if not tokens.isfinite().all():
                raise RunError("This encoder's states don't fit in 16 bits. Use another encoder.")
            file.write(tokens.numpy().tobytes())
            progress.advance(len(tokens))
        file.flush()
        os.fsync(file.fileno())
    normaliser = _fit_normaliser(path, space.width)
    index = {"lengths": torch.from_numpy(lengths), "mean": normaliser.mean, "std": normaliser.std}
    write_tensors(folder / _INDEX, index, {"checksum": _checksum(path, space.width)})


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


def _fit_normaliser(path: Path, width: int) -> Normaliser:
    count, total, squares = 0, torch.zeros(width).double(), torch.zeros(width).double()
    for chunk in _chunks(path, width):
        tokens = torch.from_numpy(chunk).double()
        count += len(tokens)
        total += tokens.sum(0)
        squares += tokens.square().sum(0)
    mean = total / count
    return Normaliser(mean.float(), (squares / count - mean**2).mean().sqrt().float())
