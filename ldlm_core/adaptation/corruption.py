"""Ways to damage a normalised latent, so that a decoder learns to read damaged ones."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ldlm_core.diffusion.denoiser import Denoiser
from ldlm_core.diffusion.sampling import Condition, estimator, renoise_and_refine
from ldlm_core.diffusion.schedule import linear_schedule

# (x [batch, longest, width], its mask) → damaged x. It draws from torch's global generator.
Corruption = Callable[[Tensor, Tensor], Tensor]

LARGEST_NOISE = 1.5
SWAPPED_SHARE = 0.1
# On the linear schedule. Below, nothing is lost; above, the sentence is another one.
DENOISER_TIMES = (200, 700)
DENOISER_STEPS = 4


def noise_and_swaps(x: Tensor, mask: Tensor) -> Tensor:
    """Some tokens become the next sentence's; then noise is added, and the variance restored."""
    swapped = (torch.rand(mask.shape, device=x.device) < SWAPPED_SHARE) & mask.roll(1, 0)
    x = torch.where(swapped[..., None], x.roll(1, 0), x)
    sd = LARGEST_NOISE * torch.rand(len(x), 1, 1, device=x.device)
    return (x + sd * torch.randn_like(x)) / (1 + sd**2).sqrt()


def by_denoiser(denoiser: Denoiser) -> Corruption:
    """Noise the latent, then sample back down: what is left wrong is the denoiser's own error."""
    alpha = denoiser.alpha
    first, last = (int((alpha > linear_schedule()[t]).sum()) for t in DENOISER_TIMES)

    def corrupt(x: Tensor, mask: Tensor) -> Tensor:
        t = int(torch.randint(first, last, ()))
        times = np.linspace(t, 0, DENOISER_STEPS, endpoint=False).astype(int).tolist()
        unconditional = estimator(denoiser, mask, Condition(denoiser.classes))
        return renoise_and_refine(unconditional, x, lambda: torch.randn_like(x), alpha, times)

    return corrupt
