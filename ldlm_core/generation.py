"""A trained model as users hold it: from a seed and a label to sentences."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from ldlm_core.batching import Rows, batches_by_length, length_mask
from ldlm_core.config import Config
from ldlm_core.diffusion.denoiser import Denoiser
from ldlm_core.diffusion.noise import SentenceNoise, derive_seed
from ldlm_core.diffusion.sampling import ddim, estimator
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.hardware import send
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.cache import Normaliser
from ldlm_core.latents.decoding import STRATEGIES
from ldlm_core.latents.updates import Updates

REDRAWS = 3  # of an empty output, before it is left empty
_ENCODER = "encoder_update."


@dataclass(frozen=True)
class Generated:
    texts: list[str]
    empty_outputs: int  # how often the decoder wrote nothing, redrawn or not


def model_tensors(
    denoiser: Denoiser, normaliser: Normaliser, lengths: Rows, encoder: Updates | None = None
) -> dict[str, Tensor]:
    """All that generation needs beside the pretrained model: no corpus, and no latent cache."""
    return {
        **{f"denoiser.{name}": weight for name, weight in denoiser.state_dict().items()},
        **{_ENCODER + name: weight for name, weight in (encoder or {}).items()},
        "latent_mean": normaliser.mean,
        "latent_std": normaliser.std,
        "length_counts": torch.from_numpy(np.bincount(lengths)),
    }


def encoder_updates(tensors: Mapping[str, Tensor]) -> Updates:
    """What adaptation changed, out of `model_tensors`."""
    return {k.removeprefix(_ENCODER): v for k, v in tensors.items() if k.startswith(_ENCODER)}


class TextModel:
    """Sentence i of a seed has its own length and noise, whatever else is generated with it."""

    def __init__(
        self,
        config: Config,
        labels: Sequence[str],
        tensors: Mapping[str, Tensor],
        autoencoder: Autoencoder,
    ) -> None:
        self.labels, self.autoencoder = tuple(labels), autoencoder
        self.compute = compute = autoencoder.compute
        with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away
            denoiser = Denoiser(config, autoencoder.width, len(labels))
        denoiser.load_state_dict({key: tensors[f"denoiser.{key}"] for key in denoiser.state_dict()})
        self.denoiser = compute.place(denoiser, compute.dtype).eval().requires_grad_(False)
        normaliser = Normaliser(tensors["latent_mean"], tensors["latent_std"])
        self.normaliser = normaliser.to(compute.device)
        self._sentences_up_to_length = tensors["length_counts"].cumsum(0).numpy()

    def decoding_with(self, autoencoder: Autoencoder) -> "TextModel":
        """The same latents for the same seeds, read by another decoder."""
        other = copy.copy(self)
        other.autoencoder = autoencoder
        return other

    def generate(
        self,
        n: int,
        label: str | None,
        seed: int,
        config: Config,
        on_batch: Callable[[int], None] = lambda sentences: None,
    ) -> Generated:
        """`config` gives the sampling steps and the decoding."""
        _require_count("n", n)
        _require_count("seed", seed)
        label_id = self.label_id(label)
        texts, pending, empty_outputs = [""] * n, list(range(n)), 0
        for attempt in range(1 + REDRAWS):
            seeds = [derive_seed(seed, index, attempt) for index in pending]
            for rows, written in self._write(seeds, label_id, config):
                for row, text in zip(rows, written, strict=True):
                    texts[pending[row]] = text
                if attempt == 0:
                    on_batch(len(rows))
            pending = [index for index in pending if not texts[index]]
            empty_outputs += len(pending)
        return Generated(texts, empty_outputs)

    def label_id(self, label: str | None) -> int:
        if label is None:
            return len(self.labels)
        if not self.labels:
            raise InputError(
                f"label={label!r} can't be used: this model was trained without labels. Leave "
                "the label out, or train on a labelled corpus such as sst."
            )
        if label not in self.labels:
            raise InputError(
                f"label={label!r} is not one of this model's: {', '.join(self.labels)}."
                + did_you_mean(str(label), self.labels)
            )
        return self.labels.index(label)

    def draw_lengths(self, seeds: Sequence[int]) -> Rows:
        """Latent lengths, distributed as in the training set."""
        cumulative = self._sentences_up_to_length
        sentences = [np.random.default_rng(seed).integers(cumulative[-1]) for seed in seeds]
        return np.searchsorted(cumulative, sentences, side="right")

    def sample_latents(
        self, seeds: Sequence[int], lengths: Rows, label_id: int, steps: int
    ) -> tuple[Tensor, Tensor]:
        """Normalised latents [batch, longest, width] and their mask."""
        device = self.compute.device
        mask = send(length_mask(lengths), device)
        noise = SentenceNoise(seeds, lengths.tolist(), self.denoiser.latent_width, device)
        return self._denoise(noise, mask, label_id, steps), mask

    def _denoise(self, noise: SentenceNoise, mask: Tensor, label_id: int, steps: int) -> Tensor:
        return ddim(estimator(self.denoiser, mask, label_id), noise, steps)

    def _write(
        self, seeds: Sequence[int], label_id: int, config: Config
    ) -> Iterator[tuple[Rows, list[str]]]:
        """Each batch is decoded before the next is sampled, so memory doesn't grow with n."""
        lengths, strategy = self.draw_lengths(seeds), STRATEGIES[config.decoding]
        for rows in batches_by_length(lengths, self.compute.batch_tokens):
            own_seeds = [seeds[row] for row in rows]
            with self.compute.explaining_memory():
                x, mask = self.sample_latents(
                    own_seeds, lengths[rows], label_id, config.sampling_steps
                )
                latents = self.normaliser.restore(x)
                decoding_seeds = [derive_seed(seed) for seed in own_seeds]
                texts = self.autoencoder.decode(latents, mask, strategy, decoding_seeds)
            yield rows, texts


class NoiseFloor(TextModel):
    """A model's decoder, given the noise that its denoiser would have started from."""

    def __init__(self, model: TextModel) -> None:
        vars(self).update(vars(model), labels=())

    def _denoise(self, noise: SentenceNoise, mask: Tensor, label_id: int, steps: int) -> Tensor:
        return noise()


def _require_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"{name}={value!r} can't be used. Give a whole number, 0 or more.")
