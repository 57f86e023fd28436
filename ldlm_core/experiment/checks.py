"""Short trials that refuse a bad input before training starts, and the estimate of a run's time."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.config import plugins_in
from ldlm_core.data.corpus import BUILT_IN, random_subset
from ldlm_core.data.facts import compact_source
from ldlm_core.data.text import quoted
from ldlm_core.denoisers import count_parameters
from ldlm_core.diffusion import (
    DIFFUSION_STEPS,
    Diffusion,
    SentenceNoise,
    sample,
    sampling_times,
)
from ldlm_core.errors import InputError, first_line
from ldlm_core.evaluation.scorer import find_own_metrics
from ldlm_core.evaluation.scores import BASELINE, FITTED_GAUSSIAN, PURE_NOISE
from ldlm_core.evaluation.subsets import THESIS_N, Subset
from ldlm_core.experiment.samples import sample_requests
from ldlm_core.generation.decoding import STRATEGIES
from ldlm_core.generation.sampling import find_sampler
from ldlm_core.latents.space import require_fit
from ldlm_core.runtime import plugins, storage
from ldlm_core.runtime.batching import length_mask
from ldlm_core.runtime.device import has_fast_bf16
from ldlm_core.runtime.progress import duration, log
from ldlm_core.training.denoiser import muon_weights

if TYPE_CHECKING:
    from ldlm_core.experiment.inputs import Inputs

LONG_RUN_SECONDS = 300  # an estimate above this is a warning, which Python shows by default
_TRIAL_SENTENCES = 1000
_MOST_LOST = 0.01  # of a corpus's letters, to its tokenizers
# Each kind of work reaches roughly this fraction of a CPU's rate for large matrix products.
_FRACTION_OF_PEAK = {"encoding": 0.8, "training": 0.55, "sampling": 0.65, "decoding": 0.35}


def check_training(inputs: "Inputs") -> None:
    """Refuse what would make training fail or mislead, and say how long a CPU would take."""
    config = inputs.config
    if config.tensorboard and not find_spec("tensorboard"):
        raise InputError("tensorboard=true needs its package: run `pip install tensorboard`.")
    _check_memory(inputs)
    _check_latent_space(inputs)
    if inputs.compute.device.type == "cpu":
        seconds = estimate_seconds(inputs)
        stages = ", ".join(f"{stage} {duration(part)}" for stage, part in seconds.items() if part)
        say = log.warning if sum(seconds.values()) > LONG_RUN_SECONDS else log.info
        say(
            f"On this CPU, in {inputs.compute.precision}, the whole run takes roughly "
            f"{duration(sum(seconds.values()))} ({stages}), and then scoring."
            + " Use a GPU, or preset='laptop'."
            * (config.preset == "thesis")
        )


def check_scoring(inputs: "Inputs") -> None:
    """Refuse what would make sampling or scoring fail, so that no training is wasted on it."""
    storage.ensure_writable(storage.runs_dir(), "LDLM_RUNS_DIR")
    storage.ensure_writable(storage.cache_dir(), "LDLM_CACHE_DIR")
    if inputs.path.exists():
        storage.ensure_writable(inputs.path, "LDLM_RUNS_DIR")
    _ = inputs.space, inputs.oracle, inputs.judge  # only loading checks a model in full
    if inputs.config.has_baseline:
        inputs.baseline()
    if plugins_in(inputs.config):
        _check_plugins(inputs)


def estimate_seconds(inputs: "Inputs") -> dict[str, float]:
    """Estimate each stage's seconds but scoring's, from its FLOPs and this CPU's measured speed."""
    config, space, compute = inputs.config, inputs.space, inputs.compute
    requests = sample_requests(config, inputs.labels, inputs.source)
    denoised = (r for r in requests if r.variant not in (PURE_NOISE, FITTED_GAUSSIAN, BASELINE))
    flops = space.flops(
        inputs.source,
        len(inputs.labels),
        denoised=sum(request.n * (1 + (request.guidance != 1)) for request in denoised),
        decoded=sum(request.n for request in requests) * STRATEGIES[config.decoding].beams,
    )
    length = space.token_counts(_trial_texts(inputs)).clip(max=config.max_length).mean()
    # Without bf16 in hardware, the larger product would itself take up to minutes.
    is_emulated = compute.precision == "bf16" and not has_fast_bf16(compute.device)
    rate = compute.matmul_rate(size=128 if is_emulated else 1024)
    return {stage: own * length / (rate * _FRACTION_OF_PEAK[stage]) for stage, own in flops.items()}


def _trial_texts(inputs: "Inputs") -> list[str]:
    return random_subset(inputs.source.train, _TRIAL_SENTENCES)["text"].tolist()


def _check_memory(inputs: "Inputs") -> None:
    config, space, device = inputs.config, inputs.space, inputs.compute.device
    if plugins_in(config, "training"):  # which can't be sized without being built
        return
    with torch.device("meta"):
        # In fp32: the weights, their average, their gradients and at least one moment.
        needed = 16 * count_parameters(space.new_diffusion(len(inputs.labels)).denoiser)
    on_gpu = device.type == "cuda"
    most = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if needed > most:
        raise InputError(
            f"Training a denoiser of dim={config.dim} and layers={config.layers} takes over "
            f"{needed / 1e9:,.0f} GB, and {device} has {most / 1e9:,.0f} GB. Lower either."
        )


def _check_latent_space(inputs: "Inputs") -> None:
    """Check that the space can spell the corpus, and take a sentence to its latent and back."""
    config, space, texts = inputs.config, inputs.space, _trial_texts(inputs)
    if (lost := space.fraction_lost(texts)) > _MOST_LOST:
        worst = max(texts, key=lambda text: space.fraction_lost([text]))
        raise InputError(
            f"Tokenising loses {lost:.0%} of the corpus's letters: it turns {quoted([worst])} into "
            f"{quoted(space.as_tokenized([worst]))}. Use an encoder made for this language, or "
            "bart_base, which can spell any text; or remove those sentences."
        )
    try:
        with torch.no_grad():
            strategy = replace(STRATEGIES[config.decoding], slack=0)
            space.decode(*space.encode([min(texts, key=len)]), strategy, seeds=[0])
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
        names = " and ".join(f"{k}={own.name!r}" for k, own in space.models.items())
        raise InputError(
            f"With {names}, a sentence can't be taken to its latent and back "
            f"({first_line(error)}). Check that each tokenizer is the model's own, and that an "
            "encoder-decoder's config has a decoder_start_token_id."
        ) from error
    if config.is_paired:
        for name, split in inputs.source.splits.items():
            sources = list(map(compact_source, split["source"].unique()))
            counts = space.token_counts(sources)
            require_fit(
                f"The {name} source {quoted([sources[counts.argmax()]])}",
                counts.max(),
                config.max_length,
            )
    if inputs.source.name not in BUILT_IN:
        lengths = space.token_counts(inputs.source.train["text"].tolist())
        if cut := int((lengths > config.max_length).sum()):
            log.warning(
                f"{cut:,} of {len(lengths):,} training sentences are cut at max_length="
                f"{config.max_length} tokens. The longest has {lengths.max():,}; raise max_length "
                "to keep more."
            )


def _check_plugins(inputs: "Inputs") -> None:
    """Try each of the user's plugins on a small batch."""
    config, space, device = inputs.config, inputs.space, inputs.compute.device
    diffusion = space.new_diffusion(len(inputs.labels))
    # The sizes differ, so that one axis can't pass for another.
    lengths = np.array([7, 5, 4]).clip(space.min_length, space.max_length)
    noise = SentenceNoise(range(len(lengths)), lengths.tolist(), space.width, device)
    for name, setting in plugins_in(config).items():
        with plugins.blaming(setting, name):
            if setting == "schedule":
                _check_schedule(diffusion.alpha)
            elif setting == "denoiser":
                _check_denoiser(inputs, diffusion, noise(), length_mask(lengths).to(device))
            elif setting == "sampler":
                sampler = find_sampler(config)
                times = sampling_times(config.sampling_steps)
                x = sample(sampler, lambda z, *_: z.tanh(), noise, diffusion.alpha, times)
                _require_shape(x, noise().shape, "z's shape: batch, length, width")
            else:
                _check_metric(inputs, name)


def _check_schedule(alpha: Tensor) -> None:
    _require_shape(alpha, (DIFFUSION_STEPS,), "one α for each time")
    if not ((alpha > 0) & (alpha < 1)).all() or (alpha.diff() > 0).any() or alpha[0] == alpha[-1]:
        raise InputError(
            f"Its α runs from {alpha[0]:.3g} to {alpha[-1]:.3g}. It must fall as time goes on, and "
            "stay strictly between 0 and 1."
        )


def _check_denoiser(inputs: "Inputs", diffusion: Diffusion, z: Tensor, mask: Tensor) -> None:
    config, denoiser = inputs.config, inputs.compute.place(diffusion.denoiser)
    if config.optimiser == "muon" and not muon_weights(denoiser):
        raise InputError(
            "Muon trains the matrices under the attribute `blocks`, and it has none. Put its "
            "layers there, or set optimiser='adamw'."
        )
    t = torch.tensor([0, 500, 999]).to(z.device)
    labels = torch.arange(len(z)).to(z.device).clamp(max=diffusion.null_class)
    blends = [F.one_hot(labels, diffusion.null_class + 1).float()] if config.level_samples else []
    for given, previous in product([labels, *blends], [None, z]):
        with inputs.compute.autocast():
            x = denoiser(z, t, mask, given, previous)
        _require_shape(x, z.shape, "z's shape: batch, length, width")
        x.float().sum().backward()


def _check_metric(inputs: "Inputs", name: str) -> None:
    corpus, metric = inputs.corpus, find_own_metrics([name])[name]
    n = min(inputs.config.samples, THESIS_N, len(corpus.validation), len(corpus.train))
    texts, real = (Subset((0,), n).real(corpus, split) for split in ("train", "validation"))
    value = metric(texts, real, inputs.scorer)
    if not isinstance(value, Real) and getattr(value, "shape", None) != ():
        raise InputError(f"It returns a {type(value).__name__}. Return one number.")


def _require_shape(value: object, shape: Sequence[int], meaning: str) -> None:
    if not isinstance(value, Tensor):
        raise InputError(f"It returns a {type(value).__name__}. Return a tensor with {meaning}.")
    if list(value.shape) != list(shape):
        raise InputError(
            f"It returns the shape {list(value.shape)}, and must return {list(shape)} ({meaning})."
        )
    if not value.isfinite().all():
        raise InputError("It returns values that are not finite. Look for a division by zero.")
