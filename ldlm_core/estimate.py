"""How long a run will take on a CPU, from its arithmetic and the CPU's measured speed."""

import torch

from ldlm_core.config import Config
from ldlm_core.diffusion.denoiser import Denoiser, count_parameters
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.decoding import STRATEGIES

# Rough shares of the matrix-product rate that each kind of work reaches on a CPU.
_SHARE_OF_PEAK = {"encoding": 0.8, "training": 0.55, "sampling": 0.65, "decoding": 0.35}


def estimate_seconds(
    config: Config, autoencoder: Autoencoder, classes: int, mean_length: float, to_encode: int
) -> dict[str, float]:
    """Seconds for each stage but scoring. `to_encode` is the number of uncached sentences."""
    with torch.device("meta"):
        denoiser = Denoiser(config, autoencoder.width, classes).token_flops()
    model = autoencoder.model
    embeddings = count_parameters(model.get_input_embeddings())
    encoder = 2 * (count_parameters(model.get_encoder()) - embeddings)
    decoder = 2 * count_parameters(model.get_decoder())  # its embeddings are also the output layer
    written = config.samples * config.sampling_repeats * (1 + classes)
    # A backward pass costs two forward ones, and self-conditioning adds one on half the steps.
    passes = 3 + 0.5 * config.self_conditioning
    flops_per_token_of_length = {
        "encoding": to_encode * encoder,
        "training": config.steps * config.batch_size * passes * denoiser,
        "sampling": written * config.sampling_steps * denoiser,
        "decoding": written * STRATEGIES[config.decoding].beams * decoder,
    }
    rate = autoencoder.compute.matmul_rate(size=1024)
    return {
        stage: flops * mean_length / (rate * _SHARE_OF_PEAK[stage])
        for stage, flops in flops_per_token_of_length.items()
    }
