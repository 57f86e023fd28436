"""Fine-tuning the token space's pretrained model: its encoder, and its decoder.

The encoder trains together with the denoiser (thesis, sections 3.3 and 5.1). The decoder trains
afterwards, to write a sentence from a corrupted copy of its latent (Shabalin et al., 2025).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.config import Config, plugins_in
from ldlm_core.data.corpus import Corpus
from ldlm_core.diffusion import (
    Batch,
    Diffusion,
    alphas,
    ddim,
    estimator,
    linear,
    sample,
    times_below,
)
from ldlm_core.evaluation.scores import FROZEN_ENCODER, MODEL, Row, has_collapsed, score_row
from ldlm_core.evaluation.subsets import largest_subset
from ldlm_core.latents.cache import cache_folder, cached_latents
from ldlm_core.latents.space import validation_subset
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows, TrainingOrder
from ldlm_core.runtime.device import seeded
from ldlm_core.runtime.progress import Progress, log
from ldlm_core.runtime.tensor_files import Stored, tensors_digest
from ldlm_core.training import finetune
from ldlm_core.training.denoiser import DataLoader, DenoiserTrainer
from ldlm_core.training.loop import LogEntry, Trainer, trained_once, warm_cosine

if TYPE_CHECKING:
    from ldlm_core.latents.tokens import TokenModel, TokenSpace

# The decoder's loss is taken on a slightly noised latent. On a clean one BART's loss is already
# near zero, and would hold nothing in place until round trips had begun to fail.
_RECONSTRUCTION_NOISE = 0.5
_ENCODER_WARM_UP = 0.25  # of the adapting steps
_PROBES, _PROBE_GAP, _PROBE_SENTENCES = 10, (10, 500), 32  # the gap is in steps, fewest and most

DECODER_BATCH = 16
_DECODER_RANK, _DECODER_LEARNING_RATE, _DECODER_WARM_UP = 16, 1e-3, 0.05
_DECODER_RECIPE = 2  # enters the cache's key: raise it with any change to what is learnt
_LARGEST_NOISE, _SWAPPED_FRACTION = 1.5, 0.1
# These are timesteps of the linear schedule. Below, nothing is lost; above, the sentence is.
_CORRUPTION_TIMES, _CORRUPTION_STEPS = (200, 700), 4

# A corruption maps (x [batch, longest, width], its mask) to a corrupted x.
Corrupt = Callable[[Tensor, Tensor], Tensor]


class AdaptingTrainer(DenoiserTrainer):
    """This trainer adapts the encoder during the middle steps of the denoiser's training.

    Before those steps it reads the frozen encoder's cache, and after them the adapted encoder's.
    The frozen encoder's normaliser serves throughout, so the denoiser's coordinates never jump.

    Under the `naive` objective the diffusion loss reaches the encoder through the denoiser's input
    and its target, and is least when every sentence has the same latent. `stable` stops the
    gradient at the target, warms up the one through the input, and adds the decoder's loss.
    """

    def __init__(
        self,
        config: Config,
        diffusion: Diffusion,
        frozen: "TokenSpace",
        corpus: Corpus,
        labels: Sequence[str],
    ) -> None:
        self._frozen, self.live = frozen, frozen.trainable_copy()
        self._texts = corpus.train["text"].tolist(), validation_subset(corpus)["text"].tolist()
        self._adapting = steps = adapting_steps(config)
        gap = int(np.clip(math.ceil(len(steps) / _PROBES), *_PROBE_GAP))
        self._probe_steps = [*range(steps.start + gap, steps.stop, gap), steps.stop]
        # Neighbouring sentences may be alike, so the probe takes every few.
        self._probe_texts = self._texts[1][:: math.ceil(len(self._texts[1]) / _PROBE_SENTENCES)]
        self._frozen_probe = self._probe(frozen)
        weights = trained_part(self.live.model, config)
        if config.lora:
            with seeded(config.seed, frozen.compute.device):
                weights = finetune.attach_lora(self.live.model, list(weights), config.lora_rank)
        nn.ParameterList(weights.values()).requires_grad_()
        super().__init__(config, diffusion, *frozen.data_loaders(corpus, labels), weights)

    def training_batches(self, rows: Rows) -> Iterator[Batch]:
        if self.steps_done not in self._adapting:
            is_before = self.steps_done < self._adapting.start
            return (self.train if is_before else self._adapted[0]).micro_batches(rows)
        encoded = self._encode(self.train, self._texts[0], rows)
        if self.config.encoder_objective == "naive":
            return (batch for batch, _ in encoded)
        return (self._stabilise(batch, sentences) for batch, sentences in encoded)

    def validation_batches(self) -> Iterator[Batch]:
        rows = np.arange(len(self.validation.labels))
        if self.steps_done <= self._adapting.start:
            return self.validation.micro_batches(rows)
        if self.steps_done > self._adapting.stop:
            return self._adapted[1].micro_batches(rows)
        return (batch for batch, _ in self._encode(self.validation, self._texts[1], rows))

    def is_log_due(self) -> bool:
        return super().is_log_due() or self.steps_done in self._probe_steps

    def evaluate(self) -> LogEntry:
        """Also watch the latents for collapse, which the diffusion loss would reward."""
        entry = super().evaluate()
        if self.steps_done in self._probe_steps:
            (spread, exact), (first_spread, first_exact) = (
                self._probe(self.live),
                self._frozen_probe,
            )
            entry |= {"latent_spread": spread / first_spread, "round_trip": exact}
            entry |= {"frozen_round_trip": first_exact}
            if has_collapsed(entry) and not any(map(has_collapsed, self._probes)):
                log.warning(
                    f"The latent space has COLLAPSED: its spread is {spread / first_spread:.2f} of "
                    f"the frozen encoder's, and exact round trips went from {first_exact:.0%} to "
                    f"{exact:.0%}. Use encoder_objective='stable', or lower encoder_learning_rate."
                )
        return entry

    def failure(self) -> str | None:
        return "collapsed" if has_collapsed(self._probes[-1]) else super().failure()

    @property
    def _probes(self) -> list[LogEntry]:
        return [entry for entry in self.history if "latent_spread" in entry]

    def _probe(self, space: "TokenSpace") -> tuple[float, float]:
        texts = self._probe_texts
        return spread(token_states(space, texts)), space.round_trips(texts).exact_match

    @cached_property
    def _adapted(self) -> list[DataLoader]:
        space = self._frozen.with_updates(self.encoder_weights)
        return [
            replace(loader, latents=space.encode_split(texts, "Encoding with the adapted encoder"))
            for loader, texts in zip((self.train, self.validation), self._texts, strict=True)
        ]

    def _encode(
        self, loader: DataLoader, texts: Sequence[str], rows: Rows
    ) -> Iterator[tuple[Batch, list[list[int]]]]:
        for own in loader.divide(rows):
            sentences = self.live.tokenize([texts[row] for row in own])
            with self.compute.autocast():
                latents, mask = self.live.encode_ids(sentences)
            yield loader.batch(own, latents, mask), sentences

    def _stabilise(self, batch: Batch, sentences: list[list[int]]) -> Batch:
        x, target, steps = batch.x, batch.x.detach(), self._adapting
        noised = self.train.normaliser.restore(x + _RECONSTRUCTION_NOISE * torch.randn_like(x))
        with self.compute.autocast():
            reconstruction = self.live.decoder_loss(noised, batch.mask, sentences)
        warmth = min(1.0, (self.steps_done - steps.start) / (_ENCODER_WARM_UP * len(steps)))
        throttled = target + warmth * (x - target)  # equals x, with that fraction of its gradient
        return replace(batch, x=throttled, target=target, penalty=reconstruction)


def adapting_steps(config: Config) -> range:
    """Choose the middle steps, when the denoiser has something to teach and time to follow."""
    count = max(1, round(config.steps * config.adapt_share))
    first = (config.steps - count) // 2
    return range(first, first + count)


def trained_part(model: Any, config: Config) -> dict[str, Any]:
    """Find the encoder's layers that get adapters, or else its weights that are unfrozen."""
    if config.lora:
        return dict.fromkeys(finetune.query_and_value_layers(model))
    count = config.unfreeze_layers
    return finetune.last_layer_weights(model, count) if count else {}


def token_states(space: "TokenSpace", texts: Sequence[str]) -> Tensor:
    """Gather every vector of the texts' latents, [vectors, width]."""
    return torch.cat([latents[mask] for _, latents, mask in space.encoded_batches(texts)])


def spread(states: Tensor) -> float:
    """Return the standard deviation of vectors about their mean, pooled over dimensions."""
    return states.var(dim=0, correction=0).mean().sqrt().item()


def adaptation_scores(space: "TokenSpace", corpus: Corpus) -> Iterator[Row]:
    """Score the frozen decoder's round trips, with and without the encoder's updates."""
    subset = largest_subset(space.config, corpus)
    texts, progress = subset.real(corpus, "test"), Progress("Scoring round trips", 2 * subset.n)
    for variant, part in ((MODEL, space.model.get_decoder()), (FROZEN_ENCODER, space.model)):
        trips = (own := space.with_frozen(part)).round_trips(texts)
        yield score_row("round_trip_exact", trips.exact_match, variant, subset)
        yield score_row("round_trip_bleu", trips.bleu, variant, subset)
        yield score_row("latent_spread", spread(token_states(own, texts)), variant, subset)
        progress.advance(subset.n)


def tuned_decoder(model: "TokenModel", texts: Sequence[str], run_name: str) -> Stored:
    """Fine-tune the decoder's adapters, or read them from the cache that runs share."""
    config = model.config
    inputs: list[Any] = [_DECODER_RECIPE, cache_folder(model.space, texts).name]
    inputs += [tensors_digest(vars(model.normaliser)), config.decoder_steps]
    corrupt: Corrupt = noise_and_swaps
    if config.decoder_corruption == "denoiser":
        corrupt = denoiser_errors(model.diffusion)
        inputs += [
            tensors_digest({"": model.diffusion.alpha, **model.diffusion.denoiser.state_dict()})
        ]
        inputs += [run_name] if plugins_in(config, "training") else []  # it hashes their code
    path = storage.cache_dir() / "decoders" / storage.key_of(inputs) / "decoder.safetensors"
    return trained_once(path, lambda: _DecoderTrainer(model, texts, corrupt))


def noise_and_swaps(x: Tensor, mask: Tensor) -> Tensor:
    """Swap some vectors for the next sentence's, add noise, and restore the variance."""
    swapped = (torch.rand(mask.shape, device=x.device) < _SWAPPED_FRACTION) & mask.roll(1, 0)
    x = torch.where(swapped[..., None], x.roll(1, 0), x)
    sd = _LARGEST_NOISE * torch.rand(len(x), 1, 1, device=x.device)
    return (x + sd * torch.randn_like(x)) / (1 + sd**2).sqrt()


def denoiser_errors(diffusion: Diffusion) -> Corrupt:
    """Make a corruption that noises and denoises a latent, leaving the denoiser's own errors."""
    alpha = diffusion.alpha
    first, last = (int((alpha > alphas(linear)[t]).sum()) for t in _CORRUPTION_TIMES)
    first = min(first, len(alpha) - 1)  # a plugin's schedule may never be that noisy

    def corrupt(x: Tensor, mask: Tensor) -> Tensor:
        times = times_below(int(torch.randint(first, max(last, first + 1), ())), _CORRUPTION_STEPS)
        return sample(
            ddim, estimator(diffusion, mask), lambda: torch.randn_like(x), alpha, times, x
        )

    return corrupt


class _DecoderTrainer(Trainer):
    """No run's seed enters this training, so that runs can share its result."""

    stage, remedy = "Fine-tuning the decoder", "Set precision='fp32'"

    def __init__(self, model: "TokenModel", texts: Sequence[str], corrupt: Corrupt) -> None:
        space, config = model.space, model.config
        self._texts, self._corrupt, self._live = texts, corrupt, space.trainable_copy()
        cache = cached_latents(space, texts, "Encoding training text")
        self._loader = DataLoader(cache, 0 * cache.lengths, model.normaliser, space.compute)
        layers = finetune.decoder_layers(self._live.model)
        with seeded(0, space.compute.device):
            self._weights = finetune.attach_lora(self._live.model, layers, _DECODER_RANK)
        weights = nn.ParameterList(self._weights.values())
        optimisers = {"optimiser": torch.optim.AdamW(weights, _DECODER_LEARNING_RATE, fused=True)}
        order, steps = TrainingOrder(cache.lengths, DECODER_BATCH, seed=0), config.decoder_steps
        super().__init__(
            weights, optimisers, order, steps, space.compute, config.checkpoint_seconds
        )

    def backward(self, rows: Rows) -> Tensor:
        total, loader = torch.zeros((), device=self.compute.device), self._loader
        for own, batch in zip(loader.divide(rows), loader.micro_batches(rows), strict=True):
            latents = loader.normaliser.restore(self._corrupt(batch.x, batch.mask))
            sentences = self._live.tokenize([self._texts[row] for row in own])
            with self.compute.autocast():
                loss = self._live.decoder_loss(latents, batch.mask, sentences).sum() / len(rows)
            loss.backward()
            total += loss.detach()
        return total

    def learning_rate_factor(self) -> float:
        return warm_cosine(self.steps_done, int(_DECODER_WARM_UP * self.steps), self.steps)

    def outcome(self) -> tuple[finetune.Updates, Any]:
        losses = [entry["loss"] for entry in self.history]
        return self._weights, {"seconds": round(self.seconds, 2), "losses": losses}
