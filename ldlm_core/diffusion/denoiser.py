"""The choice of denoiser, and what one costs."""

from torch import nn

from ldlm_core.config import Config
from ldlm_core.diffusion.compact import CompactDenoiser
from ldlm_core.diffusion.thesis import ThesisDenoiser

Denoiser = ThesisDenoiser | CompactDenoiser


def new_denoiser(config: Config, latent_width: int, classes: int) -> Denoiser:
    design = CompactDenoiser if config.denoiser == "compact" else ThesisDenoiser
    return design(config, latent_width, classes)


def token_flops(denoiser: Denoiser, with_estimate: bool = True) -> int:
    """FLOPs of the matrix products that a forward pass spends on each token."""
    per_sentence = ["time", "modulation"]
    if not with_estimate or denoiser.estimate_input is None:
        per_sentence += ["estimate_input", "cross_attention.key", "cross_attention.value"]
    return sum(
        2 * layer.weight.numel()
        for name, layer in denoiser.named_modules()
        if isinstance(layer, nn.Linear) and not any(part in name for part in per_sentence)
    )


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
