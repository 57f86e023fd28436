"""The published procedure (Lovelace et al., 2022), on our denoiser: what we are measured against.

It computes in fp32, pads every sentence to `max_length`, runs the encoder at each training
step, conditions each sentence on its own copy of the time, and samples in batches of 32 with
4 beams. It keeps our fused attention, so the comparison errs in its favour.
"""

import copy

import torch
from torch import Tensor, nn

from ldlm_core.models.batching import Rows
from ldlm_core.models.denoisers import FeedForward
from ldlm_core.models.diffusion import DIFFUSION_STEPS, add_noise, sentence_distance
from ldlm_core.models.latent_diffusion import DENOISERS, LatentDiffusionLM
from ldlm_core.models.training import Recipe

SAMPLING_BATCH = 32
SAMPLING_STEPS = 250


class PublishedProcedure:
    def __init__(self, model: LatentDiffusionLM, recipe: Recipe) -> None:
        """It starts from the model's weights, in a denoiser that runs on PyTorch's own kernels."""
        self._model, self._recipe, self.device = model, recipe, model.device
        self.average = model.new_denoiser(DENOISERS, reads_sources=False).to(self.device)
        self.average.eval().requires_grad_(False).load_state_dict(model.denoiser.state_dict())
        self.denoiser = copy.deepcopy(self.average).train().requires_grad_(True)
        for module in self.denoiser.modules():
            if isinstance(module, FeedForward):
                module.add_module("dropout", nn.Dropout(module.dropout.p))
        self.optimiser = torch.optim.AdamW(self.denoiser.parameters(), recipe.learning_rate)

    def train_step(self, x: Tensor, mask: Tensor, labels: Rows, self_condition: bool) -> float:
        t = torch.randint(DIFFUSION_STEPS, (len(x),), device=self.device)
        z = add_noise(x, torch.randn_like(x), self._model.alpha[t])
        classes = torch.as_tensor(labels, device=self.device)
        with torch.no_grad():
            estimate = self.denoiser(z, t, mask, classes) if self_condition else None
        estimate = self.denoiser(z, t, mask, classes, estimate)
        loss = sentence_distance(estimate, x, mask, self._model.settings.loss).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(self.denoiser.parameters(), self._recipe.gradient_clip)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()

    @torch.no_grad()
    def estimate_x(self, z: Tensor, t: int, mask: Tensor, previous: Tensor | None) -> Tensor:
        """z and previous are [batch, max_length, width]."""
        times = torch.full((len(z),), t, device=self.device)
        null_class = torch.full_like(times, self._model.null_class)
        return self.average(z, times, mask, null_class, previous)
