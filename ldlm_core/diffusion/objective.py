"""The training objective: noise a latent, estimate it, and measure the distance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ldlm_core.config import DIFFUSION_STEPS, Config, Loss
from ldlm_core.diffusion.denoiser import Denoiser
from ldlm_core.diffusion.noise import SentenceNoise
from ldlm_core.diffusion.schedule import add_noise
from ldlm_core.hardware import send


@dataclass(frozen=True)
class Batch:
    """Latents on the device. The rest stays on the host, where reading it costs no wait."""

    x: Tensor  # [batch, longest, width], normalised
    mask: Tensor  # [batch, longest]
    lengths: Sequence[int]
    labels: Sequence[int]
    seeds: Sequence[int]  # each sentence's timestep, noise and label dropout follow from its seed
    target: Tensor | None = None  # what to estimate, if not x itself
    penalty: Tensor | None = None  # [batch], minimised with the diffusion loss


def diffusion_loss(
    denoiser: Denoiser, batch: Batch, config: Config, self_condition: bool
) -> Tensor:
    """Each sentence's loss, [batch]."""
    device = batch.x.device
    t, labels = draw_conditions(batch, denoiser.classes, config.label_dropout)
    noise = SentenceNoise(batch.seeds, batch.lengths, denoiser.latent_width, device)()
    z = add_noise(batch.x, noise, send(denoiser.alpha[t].float(), device))
    t, labels = send(t, device), send(labels, device)
    estimate = None
    if self_condition:
        with torch.no_grad():
            estimate = denoiser(z, t, batch.mask, labels)
    estimate = denoiser(z, t, batch.mask, labels, estimate)
    target = batch.x if batch.target is None else batch.target
    return sentence_distance(estimate, target, batch.mask, config.loss)


def draw_conditions(batch: Batch, null_class: int, label_dropout: float) -> tuple[Tensor, Tensor]:
    """A uniform timestep for each sentence, and its label or the null class."""
    uniform = torch.from_numpy(np.stack([np.random.default_rng(s).random(2) for s in batch.seeds]))
    t = (uniform[:, 0] * DIFFUSION_STEPS).long()
    return t, torch.where(uniform[:, 1] < label_dropout, null_class, torch.tensor(batch.labels))


def sentence_distance(estimate: Tensor, x: Tensor, mask: Tensor, loss: Loss) -> Tensor:
    """The mean over each sentence's real tokens, so that long sentences count no more."""
    error = estimate - x
    per_token = (error.abs() if loss == "l1" else error.square()).mean(-1)
    return (per_token * mask).sum(1) / mask.sum(1)
