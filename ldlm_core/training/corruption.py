"""Ways to damage a normalised latent, so that a decoder learns to read damaged ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from ldlm_core.diffusion import Diffusion, alphas, ddim, estimator, linear, sample, times_below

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


def by_denoiser(diffusion: Diffusion) -> Corruption:
    """Noise the latent, then sample back down: what is left wrong is the denoiser's own error."""
    alpha = diffusion.alpha
    first, last = (int((alpha > alphas(linear)[t]).sum()) for t in DENOISER_TIMES)
    first = min(first, len(alpha) - 1)  # a user's schedule may never be that noisy

    def corrupt(x: Tensor, mask: Tensor) -> Tensor:
        times = times_below(int(torch.randint(first, max(last, first + 1), ())), DENOISER_STEPS)
        return sample(
            ddim, estimator(diffusion, mask), lambda: torch.randn_like(x), alpha, times, x
        )

    return corrupt
