"""A short trial of each of a user's own parts, so that a wrong one is refused before training."""

from collections.abc import Callable, Sequence
from itertools import product
from numbers import Real

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.config import Config, own_parts
from ldlm_core.diffusion import (
    DIFFUSION_STEPS,
    Diffusion,
    Noise,
    Sampler,
    SentenceNoise,
    sample,
    sampling_times,
)
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scorer import Metric, Scorer, find_own_metrics
from ldlm_core.evaluation.subsets import THESIS_N, Subset
from ldlm_core.experiment.parts import find_sampler, new_diffusion
from ldlm_core.latents.space import LatentSpace
from ldlm_core.runtime import plugins
from ldlm_core.runtime.batching import length_mask
from ldlm_core.runtime.device import Compute
from ldlm_core.training.denoiser import muon_weights

_BATCH = 3


def check_own_parts(
    config: Config, space: LatentSpace, classes: int, scorer: Callable[[], Scorer]
) -> None:
    if not (named := own_parts(config)):
        return
    diffusion = new_diffusion(config, space, classes)
    # The sizes differ, so that one axis can't pass for another.
    lengths = np.array([7, 5, 4]).clip(space.min_length, space.max_length)
    noise = SentenceNoise(range(_BATCH), lengths.tolist(), space.width, space.compute.device)
    mask = length_mask(lengths).to(space.compute.device)
    for name, setting in named.items():
        with plugins.blaming(setting, name):
            if setting == "schedule":
                _check_schedule(diffusion.alpha)
            elif setting == "denoiser":
                _check_denoiser(diffusion, noise(), mask, config, space.compute)
            elif setting == "sampler":
                _check_sampler(find_sampler(config), noise, diffusion.alpha, config.sampling_steps)
            else:
                _check_metric(find_own_metrics([name])[name], scorer(), config.samples)


def _check_schedule(alpha: Tensor) -> None:
    _require_shape(alpha, (DIFFUSION_STEPS,), "one α for each time")
    if not ((alpha > 0) & (alpha < 1)).all() or (alpha.diff() > 0).any() or alpha[0] == alpha[-1]:
        raise InputError(
            f"Its α runs from {alpha[0]:.3g} to {alpha[-1]:.3g}. It must fall as time goes on, and "
            "stay strictly between 0 and 1."
        )


def _check_denoiser(
    diffusion: Diffusion, z: Tensor, mask: Tensor, config: Config, compute: Compute
) -> None:
    denoiser = diffusion.denoiser
    if config.optimiser == "muon" and not muon_weights(denoiser):
        raise InputError(
            "Muon trains the matrices under the attribute `blocks`, and it has none. Put its "
            "layers there, or set optimiser='adamw'."
        )
    compute.place(denoiser)
    t, labels = torch.tensor([0, 500, 999]).to(z.device), torch.arange(_BATCH).to(z.device)
    labels = labels.clamp(max=diffusion.null_class)
    blends = [F.one_hot(labels, diffusion.null_class + 1).float()] if config.level_samples else []
    for given, previous in product([labels, *blends], [None, z]):
        with compute.autocast():
            x = denoiser(z, t, mask, given, previous)
        _require_shape(x, z.shape, "z's shape: batch, length, width")
        x.float().sum().backward()


def _check_sampler(sampler: Sampler, noise: Noise, alpha: Tensor, steps: int) -> None:
    x = sample(sampler, lambda z, t, previous: z.tanh(), noise, alpha, sampling_times(steps))
    _require_shape(x, noise().shape, "z's shape: batch, length, width")


def _check_metric(metric: Metric, scorer: Scorer, samples: int) -> None:
    corpus = scorer.corpus
    draw = Subset((0,), min(samples, THESIS_N, len(corpus.validation), len(corpus.train)))
    value = metric(draw.real(corpus, "train"), draw.real(corpus, "validation"), scorer)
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
