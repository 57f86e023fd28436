"""Keep a pretrained model's features of real text on disk, for runs to share."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ldlm_core import storage
from ldlm_core.models.files import key_of
from ldlm_core.models.tensor_files import read_tensors, write_tensors


def cached_features(model: Any, method: str, texts: list[str]) -> NDArray[np.float32]:
    """Return `model.<method>(texts)` for a frozen pretrained model, through a cache on disk."""
    # The key covers the whole list, since batching changes the last digits, and a score must not
    # depend on what happened to be cached.
    key = key_of([model.revision, getattr(model, "conventions_key", None), method, texts])
    path = storage.cache_dir() / "features" / key / "features.safetensors"

    def compute() -> None:
        write_tensors(path, {"features": torch.from_numpy(getattr(model, method)(texts))})

    tensors, _ = storage.from_cache(path, compute, lambda: read_tensors(path, "Delete it"))
    return tensors["features"].numpy()
