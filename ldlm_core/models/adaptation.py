"""Train the encoder together with the denoiser (thesis, sections 3.3 and 5.1)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError, require_choice, require_fraction
from ldlm_core.models import finetune
from ldlm_core.models.autoencoder import SCALE, SHIFT, Autoencoder, spread
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.diffusion import Batch
from ldlm_core.models.examples import Dataset, Examples
from ldlm_core.models.failures import has_collapsed
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.loop import LogEntry
from ldlm_core.models.progress import log
from ldlm_core.models.seeds import seeded

_WARM_UP = 0.25  # of the adapting steps
_PROBES, _PROBE_GAP, _PROBE_SENTENCES = 10, (10, 500), 32  # the gap is in steps, fewest and most
_RESCALING_SENTENCES = 128  # on which the adapted and the frozen encoder's statistics are compared


@dataclass(frozen=True)
class Adaptation:
    """An adaptation says how `fit` trains the encoder: by LoRA, or else in its last layers.

    Under the `naive` objective the diffusion loss reaches the encoder through the denoiser's input
    and its target, and is least when every sentence has the same latent. `stable` stops the
    gradient at the target, warms up the one through the input, and adds the model's
    `decoding_loss`. It also holds the latents at the frozen encoder's mean and spread: the noise
    has a fixed size, so an encoder would otherwise gain merely by growing its latents.
    """

    lora_rank: int = 8
    unfreeze_layers: int = 0  # how many final layers to train, in place of LoRA
    objective: str = "stable"  # or naive
    learning_rate: float = 0.0  # 0 takes the denoiser's
    share: float = 1.0  # the fraction of the steps in which the encoder trains

    def __post_init__(self) -> None:
        require_choice("objective", self.objective, ("stable", "naive"))
        require_fraction("share", self.share)

    def steps(self, total: int) -> range:
        """Choose the middle steps, when the denoiser has something to teach and time to follow."""
        count = max(1, round(total * self.share))
        first = (total - count) // 2
        return range(first, first + count)

    def trained_part(self, autoencoder: Autoencoder) -> dict[str, Any]:
        """Find the encoder's layers that get adapters, or else its weights that are unfrozen."""
        if self.unfreeze_layers:
            return finetune.last_layer_weights(autoencoder.model, self.unfreeze_layers)
        return dict.fromkeys(finetune.query_and_value_layers(autoencoder.model))


class LiveBatch(NamedTuple):
    """The latents of this batch are still to be made, by the encoder as it trains."""

    batch: Batch
    warmth: Tensor  # []: the fraction of the gradient that passes from the input to the encoder


class AdaptingEncoder:
    """This encoder trains during the middle steps of a denoiser's training.

    Before those steps the denoiser reads the frozen encoder's latents, and after them the adapted
    encoder's. The frozen encoder's normaliser serves throughout, so its coordinates never jump.
    Under the stable objective, `updates` rescales the adapted encoder's states to suit it.
    """

    def __init__(
        self,
        settings: Adaptation,
        model: DiffusionLM,
        steps: int,
        seed: int,
        train: Examples,
        validation: Examples | None,
    ) -> None:
        if not isinstance(model, LatentDiffusionLM) or model.parts.paired or model.parts.updates:
            raise InputError(
                "An adaptation needs a LatentDiffusionLM without sources, whose encoder and "
                "decoder are still as pretrained. Leave it out."
            )
        self.settings, self._model, self._steps = settings, model, settings.steps(steps)
        self.live = model.autoencoder.reloaded(precision="fp32")
        self.weights = settings.trained_part(self.live)
        if not settings.unfreeze_layers:
            with seeded(seed, model.device):
                layers = list(self.weights)
                self.weights = finetune.attach_lora(self.live.model, layers, settings.lora_rank)
        nn.ParameterList(self.weights.values()).requires_grad_()

        gap = int(np.clip(math.ceil(len(self._steps) / _PROBES), *_PROBE_GAP))
        self.probe_steps = [
            *range(self._steps.start + gap, self._steps.stop, gap),
            self._steps.stop,
        ]
        self._probe_texts = (validation or train).subset(_PROBE_SENTENCES).texts
        self._rescaling_texts = train.subset(_RESCALING_SENTENCES).texts
        self._frozen_vectors = model.autoencoder.vectors(self._rescaling_texts)
        self._adapted: dict[int, Dataset] = {}  # by the id of the frozen encoder's

    def updates(self) -> dict[str, Tensor]:
        """Return what the encoder has learnt so far, for `model.update`."""
        if self.settings.objective == "naive":
            return dict(self.weights)
        frozen, live = self._frozen_vectors, self.live.vectors(self._rescaling_texts)
        normalise = self._model.normaliser.normalise
        scale = spread(normalise(frozen)) / spread(normalise(live))
        return {**self.weights, SCALE: scale, SHIFT: frozen.mean(0) - scale * live.mean(0)}

    def dataset_at(self, step: int, frozen: Dataset) -> Dataset:
        """Return a data set as it is until the encoder has trained, and then encoded again."""
        if step < self._steps.stop:
            return frozen
        if id(frozen) not in self._adapted:
            autoencoder = self._model.autoencoder.reloaded(self.updates())
            latents = self._model.parts.cache.latents(autoencoder, frozen.texts)
            self._adapted[id(frozen)] = replace(frozen, latents=latents.on(self._model.compute))
        return self._adapted[id(frozen)]

    def batch_at(self, step: int, batch: Batch) -> Batch | LiveBatch:
        """Mark a batch as one to encode afresh, if the encoder trains at this step."""
        if step not in self._steps:
            return batch
        warmth = min(1.0, (step - self._steps.start) / (_WARM_UP * len(self._steps)))
        return LiveBatch(batch, torch.full((), warmth, device=self._model.device))

    def extend(self, loss: Callable[[Batch], Tensor]) -> Callable[[Any], Tensor]:
        """Extend a loss function to batches that this encoder must first encode."""

        def extended(given: Batch | LiveBatch) -> Tensor:
            if isinstance(given, Batch):
                return loss(given)
            batch, model = given.batch, self._model
            x = model.normaliser.normalise(self.live.encode(batch.ids, batch.mask))
            if self.settings.objective == "stable":
                x = standardised(x, like=batch.x, mask=batch.mask)
            if self.settings.objective == "naive" or not torch.is_grad_enabled():
                return loss(batch._replace(x=x, target=x))
            target, change = x.detach(), x - x.detach()  # which is zero, and has x's gradient
            # The decoding loss moves the encoder alone, and leaves the logged loss as it is.
            read = x.detach().requires_grad_()
            (pull,) = torch.autograd.grad(model.decoding_loss(batch._replace(x=read)), read)
            throttled = target + given.warmth * change
            return loss(batch._replace(x=throttled, target=target)) + (pull * change).sum()

        return extended

    def probe(self, step: int, history: Sequence[LogEntry]) -> LogEntry:
        """Watch the latents for collapse, which the diffusion loss would reward."""
        if step not in self.probe_steps:
            return {}
        frozen, adapted = self._model.autoencoder, self._model.autoencoder.reloaded(self.updates())
        before, after = (
            self._model.normaliser.normalise(own.vectors(self._probe_texts))
            for own in (frozen, adapted)
        )
        entry = {
            "latent_spread": (spread(after) / spread(before)).item(),
            "latent_shift": ((after - before).square().mean().sqrt() / spread(before)).item(),
            "round_trip": self._exact_round_trips(adapted),
            "frozen_round_trip": self._exact_round_trips(frozen),
        }
        earlier = (own for own in history if "latent_spread" in own)
        if has_collapsed(entry) and not any(map(has_collapsed, earlier)):
            log.warning(
                f"The latent space has COLLAPSED: its spread is {entry['latent_spread']:.2f} of "
                "the frozen encoder's, and exact round trips went from "
                f"{entry['frozen_round_trip']:.0%} to {entry['round_trip']:.0%}. Use "
                "encoder_objective='stable', or lower encoder_learning_rate."
            )
        return entry

    def _exact_round_trips(self, autoencoder: Autoencoder) -> float:
        pairs = zip(*self._model.round_trips(self._probe_texts, autoencoder), strict=True)
        return float(np.mean([given == decoded for given, decoded in pairs]))


def standardised(x: Tensor, like: Tensor, mask: Tensor) -> Tensor:
    """Give latents [batch, length, width] the mean and the spread of others, padding aside.

    The gradient passes through both statistics, so none of it favours a shift or a growth.
    """
    weights = (mask / mask.sum())[..., None]  # indexing by the mask would wait for a GPU

    def moments(latents: Tensor) -> tuple[Tensor, Tensor]:
        mean = (latents * weights).sum((0, 1))
        return mean, ((latents - mean).square() * weights).sum().sqrt()

    (mean, size), (wanted_mean, wanted_size) = moments(x), moments(like)
    return (x - mean) * (wanted_size / size) + wanted_mean
