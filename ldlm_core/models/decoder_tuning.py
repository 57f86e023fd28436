"""Fine-tune the decoder to write a sentence from a corrupted latent (Shabalin et al., 2025)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ldlm_core.models import finetune
from ldlm_core.models.batching import TrainingOrder
from ldlm_core.models.diffusion import DIFFUSION_STEPS, Batch, alphas, linear
from ldlm_core.models.examples import Examples
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.loop import Checkpoint, TrainingLoop, micro_batches, warm_cosine
from ldlm_core.models.request import Request
from ldlm_core.models.seeds import seeded
from ldlm_core.models.tensor_files import Stored

_BATCH_SIZE, _RANK, _LEARNING_RATE, _WARM_UP = 16, 16, 1e-3, 0.05
_LARGEST_NOISE, _SWAPPED_FRACTION = 1.5, 0.1
# These are timesteps of the linear schedule. Below, nothing is lost; above, the sentence is.
_CORRUPTION_TIMES, _CORRUPTION_STEPS = (200, 700), 4


def tune_decoder(
    model: LatentDiffusionLM,
    texts: Sequence[str],
    steps: int,
    corruption: str = "noise",
    checkpoint: Checkpoint | None = None,
) -> Stored:
    """Train adapters for the decoder, and return them, for `model.update`, with notes.

    The `corruption` is "noise", or the errors of the model's own "denoiser". No seed enters this
    training, so that runs can share its result.
    """
    corrupt = partial(denoiser_errors, model) if corruption == "denoiser" else noise_and_swaps
    live, dataset = model.autoencoder.reloaded(precision="fp32"), model.dataset(Examples(texts))
    with seeded(0, model.device):
        weights = finetune.attach_lora(live.model, finetune.decoder_layers(live.model), _RANK)
    order = TrainingOrder(dataset.lengths, _BATCH_SIZE, seed=0)

    def batches(step: int) -> Iterator[tuple[Batch, float]]:
        for rows, share in micro_batches(order.rows(step), dataset.lengths, model.compute):
            batch = dataset.batch(rows, model.device)
            with torch.no_grad():
                latents = model.normaliser.restore(corrupt(batch.x, batch.mask))
            yield batch._replace(x=latents), share

    loop = TrainingLoop(
        lambda batch: live.decoder_loss(batch.x, batch.mask, batch.ids).mean(),
        batches,
        finetune.numbered(weights),
        {"optimiser": torch.optim.AdamW(weights.values(), _LEARNING_RATE, fused=True)},
        model.compute,
        steps,
        rate=partial(warm_cosine, warmup_steps=int(_WARM_UP * steps), steps=steps),
        stage="Fine-tuning the decoder",
        remedy="Set precision='fp32'",
    )
    with model.inference(), torch.enable_grad():
        loop.finish(checkpoint)
    losses = [entry["loss"] for entry in loop.history]
    return dict(weights), {"seconds": round(loop.seconds, 2), "losses": losses}


def noise_and_swaps(x: Tensor, mask: Tensor) -> Tensor:
    """Swap some vectors for the next sentence's, add noise, and restore the variance."""
    swapped = (torch.rand(mask.shape, device=x.device) < _SWAPPED_FRACTION) & mask.roll(1, 0)
    x = torch.where(swapped[..., None], x.roll(1, 0), x)
    sd = _LARGEST_NOISE * torch.rand(len(x), 1, 1, device=x.device)
    return (x + sd * torch.randn_like(x)) / (1 + sd**2).sqrt()


def denoiser_errors(model: LatentDiffusionLM, x: Tensor, mask: Tensor) -> Tensor:
    """Noise latents and denoise them in a few steps, which leaves the denoiser's own errors."""
    alpha = torch.tensor(model.exact_alpha, dtype=torch.float64)
    first, last = (int((alpha > alphas(linear)[t]).sum()) for t in _CORRUPTION_TIMES)
    first = min(first, len(alpha) - 1)  # a schedule of the user's may never be that noisy
    strength = (1 + int(torch.randint(first, max(last, first + 1), ()))) / DIFFUSION_STEPS
    steps = min(DIFFUSION_STEPS, int(_CORRUPTION_STEPS / strength))  # an edit takes its share
    # The sampling settings are fixed, since the decoder serves every way of sampling.
    settings = replace(model.settings, sampler="ddim", eta=1.0, sampling_steps=steps)
    request = Request(settings, settings.strategy)
    return model.sample(
        model.estimator(mask, request), lambda: torch.randn_like(x), request, x, strength
    )
