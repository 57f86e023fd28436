"""The forward process: how much of a latent is left at each timestep."""

import torch

from ldlm_core.config import DIFFUSION_STEPS, Config


def schedule(config: Config) -> torch.Tensor:
    """α[t], the share of a noisy latent's variance that is signal."""
    if config.schedule == "linear":
        return linear_schedule()
    return tan_schedule(config.tan_d if config.on_tan else 1.0)


def tan_schedule(d: float) -> torch.Tensor:
    """α = 1 / (1 + d²·tan²(πt/2)) (Shabalin et al., 2025). At d = 1 it is the cosine schedule."""
    t = (torch.arange(DIFFUSION_STEPS, dtype=torch.float64) + 0.5) / DIFFUSION_STEPS
    return 1 / (1 + (d * torch.tan(torch.pi * t / 2)) ** 2)


def linear_schedule() -> torch.Tensor:
    """α[t] for t = 0 … 999: the running product of 1 − β, with β linear (Ho et al., 2020)."""
    beta = torch.linspace(1e-4, 0.02, DIFFUSION_STEPS, dtype=torch.float64)
    return torch.cumprod(1 - beta, dim=0)


def add_noise(x: torch.Tensor, noise: torch.Tensor, alpha: torch.Tensor) -> torch.Tensor:
    """z = √α·x + √(1 − α)·ε (thesis, section 3.1), with one α for each sentence."""
    alpha = alpha[:, None, None]
    return alpha.sqrt() * x + (1 - alpha).sqrt() * noise


def sampling_times(steps: int) -> list[int]:
    """Evenly spaced timesteps down from the last: 999, 995, …, 3 for 250 steps."""
    return [round(DIFFUSION_STEPS * left / steps) - 1 for left in range(steps, 0, -1)]
