"""Short trials that refuse a bad input before training starts."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.data.corpus import BUILT_IN, Corpus
from ldlm_core.errors import InputError, first_line
from ldlm_core.evaluation.scorer import Metric, Scorer
from ldlm_core.evaluation.subsets import THESIS_N, Subset
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.batching import length_mask
from ldlm_core.models.cache import Cache
from ldlm_core.models.checks import SPELLING_SENTENCES, require_spelling
from ldlm_core.models.device import Compute
from ldlm_core.models.diffusion import DIFFUSION_STEPS, sample
from ldlm_core.models.examples import Examples, distinct_rows
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.progress import log
from ldlm_core.models.seeds import SentenceNoise
from ldlm_core.models.training import muon_weights
from ldlm_core.study import plugins
from ldlm_core.study.config import Config, plugins_in
from ldlm_core.study.experiment.building import adaptation_of

# In steps × sentences × dim² × layers. The thesis's smallest model has five times as much.
_MOST_WORK_ON_A_CPU = 1e12
_MOST_LOST = 0.05  # of a corpus's sentences or sources, for being too long


def check_size(config: Config, compute: Compute) -> None:
    """Refuse a denoiser that this machine can't hold, or that a CPU would train for days."""
    if config.denoiser in ("thesis", "compact") and not plugins.is_path(config.model):
        # A block has 12·dim² weights or more. Each has an average, a gradient and a moment.
        needed, device = 16 * 12 * config.dim**2 * config.layers, compute.device
        on_gpu = device.type == "cuda"
        most = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
        if needed > most:
            raise InputError(
                f"Training a denoiser of dim={config.dim} and layers={config.layers} takes over "
                f"{needed / 1e9:,.0f} GB, and {device} has {most / 1e9:,.0f} GB. Lower either."
            )
    work = config.steps * config.batch_size * config.dim**2 * config.layers
    is_long = config.latent != "sentence" and work > _MOST_WORK_ON_A_CPU
    if is_long and config.device == "auto" and compute.device.type == "cpu":
        raise InputError(
            f"PyTorch sees no GPU, and {config.steps:,} steps of a {config.dim}×{config.layers} "
            "denoiser take many hours or days on a CPU. Use a GPU, or preset='laptop', or set "
            "device='cpu' to train here anyway."
        )


def check_training(config: Config, corpus: Corpus, model: DiffusionLM) -> None:
    """Check that the model can read the corpus, and take a sentence to its latent and back."""
    if config.tensorboard and not find_spec("tensorboard"):
        raise InputError("tensorboard=true needs its package: run `pip install tensorboard`.")
    texts = corpus.train["text"].tolist()
    require_spelling(model, Examples(texts).subset(SPELLING_SENTENCES).texts)
    if isinstance(model, LatentDiffusionLM):
        _check_autoencoder(config, model, min(texts, key=len))
    if corpus.name not in BUILT_IN:
        lengths = model.token_counts(texts)
        if cut := int((lengths > config.max_length).sum()):
            problem = (
                f"{cut:,} of {len(lengths):,} training sentences are cut at max_length="
                f"{config.max_length} tokens. Raise it to {int(np.quantile(lengths, 0.99))} to "
                f"keep 99% whole; the longest has {lengths.max():,}."
            )
            if cut > _MOST_LOST * len(lengths) and config.preset != "smoke":
                raise InputError(f"{problem} Or divide the text into sentences.")
            log.warning(problem)


def with_readable_sources(corpus: Corpus, model: Any) -> Corpus:
    """Drop the few pairs whose source is longer than `max_length`. The rest keep their numbers."""
    most, kept = model.settings.max_length, {}
    for name, split in corpus.splits.items():
        sources, rows = distinct_rows(model.short_sources(split["source"]))
        lengths = model.token_counts(sources)[rows]
        kept[name] = split[lengths <= most]
        if dropped := len(split) - len(kept[name]):
            problem = (
                f"{dropped:,} of {len(split):,} {name} pairs have a source of over {most} tokens"
            )
            if dropped > _MOST_LOST * len(split):
                raise InputError(f"{problem}. Raise max_length; the longest has {lengths.max():,}.")
            log.warning(f"{problem}, and are dropped. Raise max_length to keep them.")
    return replace(corpus, **kept)


def check_plugins(config: Config, model: DiffusionLM, examples: Examples, scorer: Scorer) -> None:
    """Try each of the user's plugins on a small batch. This changes the model, so give a spare."""
    # The sizes differ, so that one axis can't pass for another.
    lengths = np.array([7, 5, 4]).clip(model.min_length, model.max_length)
    noise = SentenceNoise(range(len(lengths)), lengths.tolist(), model.width, model.device)
    for name, setting in reversed(
        plugins_in(config).items()
    ):  # the model last, as it calls the rest
        with plugins.blaming(setting, name):
            match setting:
                case "model":
                    _check_model(config, model, examples)
                case "schedule":
                    _check_schedule(model.settings.alphas())
                case "denoiser":
                    _check_denoiser(config, model, noise(), length_mask(lengths).to(model.device))
                case "sampler":
                    sampler, alpha = model.settings.sampler, model.settings.alphas().tolist()
                    x = sample(sampler, lambda z, *_: z.tanh(), noise, alpha, config.sampling_steps)
                    _require_shape(x, noise().shape, "z's shape: batch, length, width")
                case "extra_metrics":
                    _check_metric(config, plugins.find_part(setting, name), scorer)


def _check_autoencoder(config: Config, model: LatentDiffusionLM, text: str) -> None:
    autoencoder = model.autoencoder
    if adaptation := adaptation_of(config):
        adaptation.trained_part(autoencoder)  # which refuses an encoder that can't adapt
    if not model.uses_decoder:
        return
    try:
        autoencoder.round_trips([text])
    except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"With encoder={autoencoder.pretrained.name!r}, a sentence can't be taken to its "
            f"latent and back ({first_line(error)}). Check that the tokenizer is the model's own, "
            "and that its config has a decoder_start_token_id."
        ) from error


def _check_model(config: Config, model: DiffusionLM, examples: Examples) -> None:
    few = examples.subset(8)
    if isinstance(model, LatentDiffusionLM):  # the others take minutes to prepare
        model.prepare(few)
    model.parts = replace(model.parts, cache=Cache())  # so that a trial leaves nothing on disk
    batch = model.dataset(few).batch(np.arange(len(few.texts)), model.device)
    for self_condition in (False, True):
        with model.compute.autocast():
            loss = model.loss(batch._replace(self_condition=self_condition))
        _require_shape(loss, (), "one number: the batch's loss")
        loss.backward()
    model.lengths.fit(model.latent_lengths(few.texts))
    source = few.sources[0] if few.sources else None
    texts = model.generate(2, sampling_steps=min(2, config.sampling_steps), source=source)
    if len(texts) != 2 or not all(isinstance(text, str) for text in texts):
        raise InputError("Its decode must return a string for each latent.")


def _check_denoiser(config: Config, model: DiffusionLM, z: Tensor, mask: Tensor) -> None:
    if config.optimiser == "muon" and not muon_weights(model):
        raise InputError(
            "Muon trains the matrices under the attribute `blocks`, and it has none. Put its "
            "layers there, or set optimiser='adamw'."
        )
    t = torch.tensor([0, 500, 999]).to(z.device)
    labels = torch.arange(len(z)).to(z.device).clamp(max=model.null_class)
    blends = [F.one_hot(labels, model.null_class + 1).float()] if config.level_samples else []
    for given, previous in product([labels, *blends], [None, z]):
        with model.compute.autocast():
            x = model.denoiser(z, t, mask, given, previous)
        _require_shape(x, z.shape, "z's shape: batch, length, width")
        x.float().sum().backward()


def _check_metric(config: Config, metric: Metric, scorer: Scorer) -> None:
    corpus = scorer.corpus
    n = min(config.samples, THESIS_N, len(corpus.validation), len(corpus.train))
    texts, real = (Subset((0,), n).real(corpus, split) for split in ("train", "validation"))
    value = metric(texts, real, scorer)
    if not isinstance(value, Real) and getattr(value, "shape", None) != ():
        raise InputError(f"It returns a {type(value).__name__}. Return one number.")


def _check_schedule(alpha: Tensor) -> None:
    _require_shape(alpha, (DIFFUSION_STEPS,), "one α for each time")
    if not ((alpha > 0) & (alpha < 1)).all() or (alpha.diff() > 0).any() or alpha[0] == alpha[-1]:
        raise InputError(
            f"Its α runs from {alpha[0]:.3g} to {alpha[-1]:.3g}. It must fall as time goes on, and "
            "stay strictly between 0 and 1."
        )


def _require_shape(value: object, shape: Sequence[int], meaning: str) -> None:
    if not isinstance(value, Tensor):
        raise InputError(f"It returns a {type(value).__name__}. Return a tensor with {meaning}.")
    if list(value.shape) != list(shape):
        raise InputError(
            f"It returns the shape {list(value.shape)}, and must return {list(shape)} ({meaning})."
        )
    if not value.isfinite().all():
        raise InputError("It returns values that are not finite. Look for a division by zero.")
