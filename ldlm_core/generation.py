"""A trained model as users hold it: from a seed and a label to sentences."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ldlm_core.batching import Rows, batches_by_length, length_mask
from ldlm_core.conditions import SHORTEST, condition_for, require_length
from ldlm_core.config import Config
from ldlm_core.diffusion.denoiser import Denoiser, new_denoiser
from ldlm_core.diffusion.noise import SentenceNoise, derive_seed
from ldlm_core.diffusion.sampling import Condition, ddim, estimator
from ldlm_core.errors import require_count
from ldlm_core.hardware import send
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.cache import Normaliser
from ldlm_core.latents.decoding import STRATEGIES
from ldlm_core.latents.template import Template
from ldlm_core.latents.updates import Updates

REDRAWS = 3  # of an empty output, before it is left empty
_ENCODER = "encoder_update."

# (a batch's rows, their noise, their mask) → their normalised latents
Sampler = Callable[[Rows, SentenceNoise, Tensor], Tensor]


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
            denoiser = new_denoiser(config, autoencoder.width, len(labels))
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
        *,
        level: float | None = None,
        length: int | None = None,
    ) -> Generated:
        """`config` gives the guidance, the sampling steps and the decoding."""
        condition = condition_for(self.labels, label, level, config.guidance)

        def sample(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
            return self._denoise(noise, mask, condition, config.sampling_steps)

        def write(seeds: Sequence[int], report: Callable[[int], None]) -> list[str]:
            return self.write(seeds, self.draw_lengths(seeds, length), sample, config, (), report)

        return redrawing_empty(write, n, seed, on_batch)

    def trajectory(
        self, condition: Condition, seed: int, config: Config, length: int | None = None
    ) -> list[str]:
        """The text of each step's estimate, for the seed's first sentence."""
        seeds, estimates = sentence_seeds(seed, 1), []
        lengths = self.draw_lengths(seeds, length)
        noise, mask = self._start(seeds, lengths)
        estimate_x = estimator(self.denoiser, mask, condition)

        def recording(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
            estimates.append(estimate_x(z, t, previous))
            return estimates[-1]

        ddim(recording, noise, self.denoiser.alpha, config.sampling_steps)
        x = torch.cat(estimates)  # [steps, length, width]
        return self.write(seeds * len(x), lengths.repeat(len(x)), lambda rows, *_: x[rows], config)

    def draw_lengths(self, seeds: Sequence[int], exact: int | None = None, least: int = 1) -> Rows:
        """Latent lengths: `exact`, or distributed as those in the training set from `least` up."""
        if exact is not None:
            require_length(exact, max(least, SHORTEST), self.autoencoder.max_length)
            return np.full(len(seeds), exact)
        cumulative = self._sentences_up_to_length
        if least >= len(cumulative):
            return np.full(len(seeds), least)
        shorter, total = cumulative[least - 1], cumulative[-1]
        sentences = [np.random.default_rng(seed).integers(shorter, total) for seed in seeds]
        return np.searchsorted(cumulative, sentences, side="right")

    def encode(self, sentences: Sequence[Sequence[int]]) -> Tensor:
        """Normalised latents [batch, longest, width]."""
        return self.normaliser.normalise(self.autoencoder.encode(sentences)[0])

    def sample_latents(
        self, seeds: Sequence[int], lengths: Rows, condition: Condition, steps: int
    ) -> tuple[Tensor, Tensor]:
        """Normalised latents [batch, longest, width] and their mask."""
        noise, mask = self._start(seeds, lengths)
        return self._denoise(noise, mask, condition, steps), mask

    def write(
        self,
        seeds: Sequence[int],
        lengths: Rows,
        sample: Sampler,
        config: Config,
        templates: Sequence[Template] = (),
        on_batch: Callable[[int], None] = lambda sentences: None,
    ) -> list[str]:
        """Each batch is decoded before the next is sampled, so memory doesn't grow with n."""
        texts: dict[int, str] = {}
        strategy = STRATEGIES[config.decoding]
        for rows in batches_by_length(lengths, self.compute.batch_tokens):
            own_seeds = [seeds[row] for row in rows]
            own_templates = [templates[row] for row in rows] if templates else ()
            with self.compute.explaining_memory():
                noise, mask = self._start(own_seeds, lengths[rows])
                latents = self.normaliser.restore(sample(rows, noise, mask))
                draws = [derive_seed(seed) for seed in own_seeds]
                written = self.autoencoder.decode(latents, mask, strategy, draws, own_templates)
            texts.update(zip(rows.tolist(), written, strict=True))
            on_batch(len(rows))
        return [texts[row] for row in range(len(seeds))]

    def _start(self, seeds: Sequence[int], lengths: Rows) -> tuple[SentenceNoise, Tensor]:
        device = self.compute.device
        noise = SentenceNoise(seeds, lengths.tolist(), self.denoiser.latent_width, device)
        return noise, send(length_mask(lengths), device)

    def _denoise(
        self, noise: SentenceNoise, mask: Tensor, condition: Condition, steps: int
    ) -> Tensor:
        return ddim(estimator(self.denoiser, mask, condition), noise, self.denoiser.alpha, steps)


class NoiseFloor(TextModel):
    """A model's decoder, given the noise that its denoiser would have started from."""

    def __init__(self, model: TextModel) -> None:
        vars(self).update(vars(model), labels=())

    def _denoise(
        self, noise: SentenceNoise, mask: Tensor, condition: Condition, steps: int
    ) -> Tensor:
        return noise()


def sentence_seeds(seed: int, n: int, attempt: int = 0) -> list[int]:
    require_count("n", n)
    require_count("seed", seed)
    return [derive_seed(seed, index, attempt) for index in range(n)]


def redrawing_empty(
    write: Callable[[Sequence[int], Callable[[int], None]], list[str]],
    n: int,
    seed: int,
    on_batch: Callable[[int], None],
) -> Generated:
    """n texts from `write(seeds, on_batch)`."""
    texts = write(sentence_seeds(seed, n), on_batch)
    empty_outputs = texts.count("")
    for attempt in range(1, 1 + REDRAWS):
        if pending := [index for index, text in enumerate(texts) if not text]:
            seeds = sentence_seeds(seed, n, attempt)
            redrawn = write([seeds[index] for index in pending], lambda sentences: None)
            for index, text in zip(pending, redrawn, strict=True):
                texts[index] = text
            empty_outputs += redrawn.count("")
    return Generated(texts, empty_outputs)
