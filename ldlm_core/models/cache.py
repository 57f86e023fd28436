"""Keep the slow results that a model needs more than once, such as a corpus's latents."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import Ragged, starts_by_length
from ldlm_core.models.loop import Checkpoint
from ldlm_core.models.progress import Progress
from ldlm_core.models.tensor_files import Stored


class Cache:
    """This cache keeps results in memory. An experiment's subclass shares them on disk."""

    def __init__(self) -> None:
        self._features: dict[tuple[str, ...], Tensor] = {}

    def latents(self, autoencoder: Autoencoder, texts: Sequence[str]) -> Ragged:
        """Encode many texts as token latents, in fp16."""
        lengths = autoencoder.latent_lengths(texts)
        values = torch.empty(int(lengths.sum()), autoencoder.width, dtype=torch.float16)
        progress = Progress("Encoding", len(values), unit="tokens")
        for vectors in autoencoder.half_vectors(texts):
            values[progress.done : progress.done + len(vectors)] = vectors
            progress.advance(len(vectors))
        return Ragged(values, lengths, starts_by_length(lengths))

    def features(self, encoder: Any, texts: Sequence[str]) -> Tensor:
        """Embed many texts with the model's sentence encoder, [texts, width]."""
        if (key := tuple(texts)) not in self._features:
            self._features[key] = torch.from_numpy(encoder.features(texts))
        return self._features[key]

    def trained(
        self, kind: str, inputs: Any, train: Callable[[Checkpoint | None], Stored]
    ) -> Stored:
        """Return what `train(checkpoint)` does. `inputs` holds all that its result depends on."""
        return train(None)
