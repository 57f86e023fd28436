"""A flow model that writes its own text, after ELF (Hu et al., 2026).

It replaces the thesis's loss, sampler and decoder, and is an example of a method of your own.

Flow matching mixes a latent x with noise as z = τ·x + (1 − τ)·2ε, where τ = 1 is clean. Scaled to
unit variance, that is the usual z = √α·x + √(1 − α)·ε with √(α / (1 − α)) = τ / (2·(1 − τ)). So the
flow is a noise schedule and a weight on the loss, and it inherits every control.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor

from ldlm_core.errors import require_fraction, require_number
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.diffusion import Batch, Estimator, Noise, add_noise, sentence_distance
from ldlm_core.models.examples import Examples
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.parts import Parts
from ldlm_core.models.request import Request
from ldlm_core.models.settings import TokenSettings
from ldlm_core.models.token_head import TokenHead

_NOISE_SCALE, _LARGEST_SPEED = 2.0, 20.0  # ELF's; the second bounds 1 / (1 − τ)
_READING_NOISE, _READING_LOGIT = 5.0, 0.8  # ELF's too; the second is a mean and a deviation
_READ_EVERY = 8  # one sentence in so many also trains the head
# The head's gradient is far larger than the flow's, and at full weight would take over the
# denoiser. AdamW ignores a loss's scale, so the head's own weights learn no more slowly.
_HEAD_WEIGHT = 0.02


def logit_normal(t: Tensor, level: float, spread: float) -> Tensor:
    """Return the α at which the log of noise over signal has the quantile t of a normal."""
    return torch.sigmoid(-2 * (level + spread * torch.special.ndtri(t)))


def euler(
    estimate_x: Estimator,
    z: Tensor,
    noise: Noise,
    alpha: Sequence[float],
    times: Sequence[int],
    renoising: float = 0.0,
) -> Tensor:
    """Follow the flow by Euler steps, each of which draws the fraction `renoising` of ε anew.

    Fresh noise lets a later step undo an early mistake.
    """
    x = estimate_x(z, times[0], None)
    for now, then in pairwise(times):
        implied = (z - math.sqrt(alpha[now]) * x) / math.sqrt(1 - alpha[now])
        mixed = math.sqrt(1 - renoising) * implied + math.sqrt(renoising) * noise()
        z = math.sqrt(alpha[then]) * x + math.sqrt(1 - alpha[then]) * mixed
        x = estimate_x(z, then, x)
    return x


@dataclass(frozen=True)
class FlowSettings(TokenSettings):
    """These are the flow model's settings. The defaults are those of the preset `flow`."""

    denoiser: Any = "compact"
    dim: int = 192
    layers: int = 4
    dropout: float = 0.0
    losses: ClassVar = ("velocity", *TokenSettings.losses)
    loss: str = "velocity"
    schedule: Any = "logit_normal"
    noise_level: float = 2.3  # the mean of log(noise / signal) in training,
    noise_spread: float = 1.0  # and its standard deviation

    for_sampling: ClassVar = TokenSettings.for_sampling | {"renoising", "self_guidance"}
    sampler: Any = "euler"
    sampling_steps: int = 64
    renoising: float = 0.2
    self_guidance: float = 1.0  # the weight of guidance toward self-conditioning; 1 is none
    guidance: float = 2.0
    decoding: str = "greedy"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("noise_level", self.noise_level, -5, 5)
        require_number("noise_spread", self.noise_spread, 0.1, 3)
        require_fraction("renoising", self.renoising)
        require_number("self_guidance", self.self_guidance, 0, 10)

    def schedules(self) -> dict[str, Any]:
        own = partial(logit_normal, level=self.noise_level, spread=self.noise_spread)
        return super().schedules() | {"logit_normal": own}

    def samplers(self) -> dict[str, Any]:
        return super().samplers() | {"euler": partial(euler, renoising=self.renoising)}


class FlowLM(LatentDiffusionLM):
    """This model learns a flow over any encoder's states, and a head that reads their tokens."""

    settings_class, uses_decoder = FlowSettings, False

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.head = TokenHead(self.width)

    def prepare(self, examples: Examples, validation: Examples | None = None) -> dict[str, Any]:
        self.head.fit(self.autoencoder, examples.texts)
        return super().prepare(examples, validation)

    def loss(self, batch: Batch) -> Tensor:
        """Add the head's loss to the flow's. An adapting encoder gets only the flow's gradient."""
        x, mask, ids = (own[::_READ_EVERY] for own in (batch.x.detach(), batch.mask, batch.ids))
        reading = self.decoding_loss(batch._replace(x=x, mask=mask, ids=ids))
        return super().loss(batch) + _HEAD_WEIGHT * reading

    def sentence_losses(self, batch: Batch, t: Tensor) -> Tensor:
        """Return the squared error of the velocity (x − z) / (1 − τ) that the estimate implies."""
        if self.settings.loss != "velocity":
            return super().sentence_losses(batch, t)
        alpha = self.alpha[t]
        estimate = self.denoise(add_noise(batch.x, torch.randn_like(batch.x), alpha), t, batch)
        speed = (1 + _NOISE_SCALE * (alpha / (1 - alpha)).sqrt()).clamp(max=_LARGEST_SPEED)
        return speed**2 * sentence_distance(estimate, batch.target, batch.mask, "l2")

    def decoding_loss(self, batch: Batch) -> Tensor:
        """Noise each token by its own amount, to teach the model to mend one from the rest."""
        logit = _READING_LOGIT * (1 + torch.randn_like(batch.x[..., :1]))
        signal, noise = logit.sigmoid(), _READING_NOISE * (-logit).sigmoid()
        z = (signal * batch.x + noise * torch.randn_like(batch.x)) / signal.hypot(noise)
        return self.head.loss(self._read(z, batch.mask), batch.ids, batch.mask)

    def estimator(self, mask: Tensor, request: Request) -> Estimator:
        """Extrapolate from the estimate without self-conditioning to the one with it."""
        estimate_x, weight = super().estimator(mask, request), request.settings.self_guidance

        def guided(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
            x = estimate_x(z, t, previous)
            return x if previous is None or weight == 1 else estimate_x(z, t, None).lerp(x, weight)

        return guided

    def sample(
        self,
        estimate_x: Estimator,
        noise: Noise,
        request: Request,
        start: Tensor | None = None,
        strength: float = 1.0,
    ) -> Tensor:
        """Square an edit's strength, since most of the flow's timesteps erase the sentence."""
        return super().sample(estimate_x, noise, request, start, max(strength**2, 1e-3))

    @torch.no_grad()
    def decode(self, x: Tensor, mask: Tensor, request: Request | None = None) -> list[str]:
        """Write the token that the head reads at each position."""
        request = request or self.plain_request(len(x))
        return self.head.write(self._read(x, mask), mask, request, self.autoencoder)

    def round_trips(self, texts: Sequence[str], by: Autoencoder) -> tuple[list[str], list[str]]:
        """Space the originals as the head does, so that only a wrong token counts as a change."""
        originals, decoded = super().round_trips(texts, by)
        return list(map(self.head.tightened, originals)), decoded

    def _read(self, z: Tensor, mask: Tensor) -> Tensor:
        """Add to latents what the denoiser makes of them. The timestep 0 tells it to read.

        The denoiser is narrower than the latents, so its output alone would lose rare tokens.
        """
        zeros = torch.zeros(len(z), dtype=torch.long, device=z.device)
        return z + self.denoiser(z, zeros, mask, zeros + self.null_class, None).float()
