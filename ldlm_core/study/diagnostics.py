"""The record of an encoder's latent diagnostics. It holds scores, and no corpus text."""

from collections.abc import Sequence
from typing import Any

from ldlm_core.config import Config
from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import random_subset
from ldlm_core.data.language import english_share
from ldlm_core.errors import InputError
from ldlm_core.hardware import Compute
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.diagnostics import diagnose
from ldlm_core.pretrained import find_model
from ldlm_core.provenance import provenance

TRAINING_SENTENCES = 1000  # behind the spread and the principal components


class Diagnostics:
    def __init__(self, config: Config) -> None:
        self.corpus, self._encoder = (
            load_corpus(config.dataset),
            find_model("encoder", config.encoder),
        )
        self.autoencoder = Autoencoder(self._encoder, config.max_length, Compute.choose(config))

    def measure(
        self, n: int, noise_levels: Sequence[float], component_counts: Sequence[int]
    ) -> dict[str, Any]:
        """On n validation sentences. Counts that the latent's width doesn't exceed are skipped."""
        _check(n, noise_levels, component_counts)
        made_by, width = provenance(self.autoencoder.compute), self.autoencoder.width
        texts = random_subset(self.corpus.validation, n)["text"].tolist()
        training = random_subset(self.corpus.train, TRAINING_SENTENCES)["text"].tolist()
        counts = [count for count in component_counts if count < width]
        return {
            "dataset": self.corpus.name,
            "encoder": self._encoder.name,
            "width": width,
            "split": "validation",
            "n": len(texts),
            "real_text_not_english": 1 - english_share(texts),
            "conditions": diagnose(self.autoencoder, texts, training, noise_levels, counts),
            "provenance": {**made_by, "encoder_revision": self._encoder.revision},
        }


def _check(n: object, noise_levels: object, component_counts: object) -> None:
    if type(n) is not int or n < 1:
        raise InputError(f"n={n!r} can't be used. Give a whole number, 1 or more.")
    lists = {
        "noise_levels": (noise_levels, int | float),
        "component_counts": (component_counts, int),
    }
    for name, (values, kind) in lists.items():
        if not isinstance(values, list) or not all(isinstance(v, kind) and v > 0 for v in values):
            raise InputError(
                f"{name}={values!r} can't be used. Give a list of positive numbers, which "
                f'papermill takes as -y "{name}: [1, 2]".'
            )
