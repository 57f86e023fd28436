"""The record of an encoder's latent diagnostics. It holds scores, and no corpus text."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import random_subset
from ldlm_core.data.text import english_fraction
from ldlm_core.errors import InputError
from ldlm_core.evaluation.references import round_trip_scores
from ldlm_core.models.autoencoder import Autoencoder, spread
from ldlm_core.models.batching import Rows
from ldlm_core.models.finetune import under
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.progress import Progress
from ldlm_core.models.seeds import SentenceNoise
from ldlm_core.models.weights import UPDATES
from ldlm_core.study.config import Config
from ldlm_core.study.experiment.building import model_parts
from ldlm_core.study.experiment.corpora import load_training_corpus
from ldlm_core.study.experiment.run import Run, read_weights
from ldlm_core.study.provenance import provenance

# A corruption maps (latents [batch, longest, width], their mask, their rows) to other latents.
Corruption = Callable[[Tensor, Tensor, Rows], Tensor]

TRAINING_SENTENCES = 1000  # behind the spread and the principal components


class Diagnostics:
    """Diagnoses a pretrained encoder or, given a `run`, that run's fine-tuned encoder."""

    def __init__(self, config: Config, run: Run | None = None) -> None:
        if run and not run.config.adapts_encoder:
            raise InputError(
                f"The run {run.path.name} didn't fine-tune its encoder. Name one with lora or "
                "unfreeze_layers, or leave run out and name the encoder."
            )
        self._run, config = run, run.config if run else config
        self.corpus = load_training_corpus(config) if run else load_corpus(config.dataset)
        revision = run.trained_with("encoder") if run else None
        self._encoder = find_model("encoder", config.encoder, revision)
        parts = model_parts(config, {"encoder": self._encoder})
        LatentDiffusionLM.require_suitable(parts)
        self.autoencoder = self._pretrained = Autoencoder(
            self._encoder, parts.compute, config.max_length
        )
        if run:
            self.autoencoder = self._pretrained.reloaded(under(UPDATES, read_weights(run.path)[0]))

    def reconstruct(self, texts: Sequence[str]) -> list[str]:
        """Encode the texts, and decode their latents greedily."""
        return self.autoencoder.round_trips(texts)[1]

    def measure(
        self, n: int, noise_levels: Sequence[float], component_counts: Sequence[int]
    ) -> dict[str, Any]:
        """On n validation sentences. Counts that the latent's width doesn't exceed are skipped."""
        _check(n, noise_levels, component_counts)
        made_by, width = provenance(self.autoencoder.compute), self.autoencoder.width
        texts = random_subset(self.corpus.validation, n)["text"].tolist()
        training = random_subset(self.corpus.train, TRAINING_SENTENCES)["text"].tolist()
        counts = [count for count in component_counts if count < width]
        adapted = {}
        if self._run:
            shift = latent_shift(self._pretrained, self.autoencoder, texts)
            adapted = {"run": self._run.path.name, "latent_shift": shift}
        return {
            **adapted,
            "dataset": self.corpus.name,
            "encoder": self._encoder.name,
            "width": width,
            "split": "validation",
            "n": len(texts),
            "real_text_not_english": 1 - english_fraction(texts),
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


def latent_shift(before: Autoencoder, after: Autoencoder, texts: Sequence[str]) -> float:
    """Measure how far the texts' latents moved, in units of their earlier standard deviation.

    A move that all vectors share is left out, since it tells no sentence from another.
    """
    old, new = before.vectors(texts), after.vectors(texts)
    return float(spread(new - old) / spread(old))


def with_noise(sd: float) -> Corruption:
    """Add Gaussian noise, which is the same for a sentence whatever its batch."""

    def corrupt(latents: Tensor, mask: Tensor, rows: Rows) -> Tensor:
        lengths, width = mask.sum(1).tolist(), latents.shape[-1]
        return latents + sd * SentenceNoise(rows.tolist(), lengths, width, latents.device)()

    return corrupt


def with_components(states: Tensor, count: int) -> Corruption:
    """Keeps only the first principal components of `states`."""
    mean = states.mean(0)
    axes = torch.linalg.eigh(torch.cov(states.T.double())).eigenvectors[:, -count:].float()
    return lambda latents, *_: (latents - mean) @ axes @ axes.T + mean


def diagnose(
    autoencoder: Autoencoder,
    texts: Sequence[str],
    training_texts: Sequence[str],
    noise_levels: Sequence[float],
    component_counts: Sequence[int],
) -> list[dict[str, Any]]:
    """Round trips of `texts`: clean, noised, and cut to principal components.

    Noise is in units of the latents' spread, which like the components comes from training text.
    """
    states = autoencoder.vectors(training_texts)
    conditions: list[tuple[str, float | None, Corruption | None]] = [("clean", None, None)]
    conditions += [
        ("noise", level, with_noise(level * float(spread(states)))) for level in noise_levels
    ]
    conditions += [("components", k, with_components(states, k)) for k in component_counts]
    progress, rows = Progress("Round trips", len(conditions), unit="conditions"), []
    for condition, level, damage in conditions:
        originals, decoded = autoencoder.round_trips(texts, damage)
        exact, bleu = round_trip_scores(originals, decoded)
        scores = {"exact_match": exact, "bleu": bleu, "not_english": 1 - english_fraction(decoded)}
        rows.append({"condition": condition, "level": level, **scores})
        progress.advance()
    return rows
