"""The published procedure (Lovelace et al., 2022), on our denoiser: what we are measured against.

It computes in fp32, pads every sentence to `max_length`, runs the encoder at each training
step, conditions each sentence on its own copy of the time, and samples in batches of 32 with
4 beams. It keeps our fused attention, so the comparison errs in its favour.
"""

import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ldlm_core.denoisers import FeedForward
from ldlm_core.diffusion import DIFFUSION_STEPS, Diffusion, add_noise, sentence_distance
from ldlm_core.runtime.batching import Rows

if TYPE_CHECKING:  # the GPU check runs on machines that lack pydantic
    from ldlm_core.config import Config

SAMPLING_BATCH = 32
SAMPLING_STEPS = 250


class PublishedProcedure:
    def __init__(self, diffusion: Diffusion, config: "Config", device: torch.device) -> None:
        self.diffusion, self._config, self.device = diffusion, config, device
        self.average = copy.deepcopy(diffusion.denoiser).to(device).eval().requires_grad_(False)
        self.denoiser = copy.deepcopy(self.average).train().requires_grad_(True)
        for module in self.denoiser.modules():
            if isinstance(module, FeedForward):
                module.add_module("dropout", nn.Dropout(module.dropout.p))
        self.optimiser = torch.optim.AdamW(self.denoiser.parameters(), config.learning_rate)
        self._alpha = diffusion.alpha.float().to(device)

    def train_step(self, x: Tensor, mask: Tensor, labels: Rows, self_condition: bool) -> float:
        t = torch.randint(DIFFUSION_STEPS, (len(x),), device=self.device)
        z = add_noise(x, torch.randn_like(x), self._alpha[t])
        classes = torch.as_tensor(labels, device=self.device)
        with torch.no_grad():
            estimate = self.denoiser(z, t, mask, classes) if self_condition else None
        estimate = self.denoiser(z, t, mask, classes, estimate)
        loss = sentence_distance(estimate, x, mask, self._config.loss).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(self.denoiser.parameters(), self._config.gradient_clip)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()

    @torch.no_grad()
    def estimate_x(self, z: Tensor, t: int, mask: Tensor, previous: Tensor | None) -> Tensor:
        """z and previous are [batch, max_length, width]."""
        times = torch.full((len(z),), t, device=self.device)
        null_class = torch.full_like(times, self.diffusion.null_class)
        return self.average(z, times, mask, null_class, previous)
