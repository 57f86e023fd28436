"""How long a run will take on a CPU, from its arithmetic and the CPU's measured speed."""

from typing import Any

import psutil
import torch

from ldlm_core.config import Config, own_parts
from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.denoisers import count_parameters, token_flops
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import BASELINE, FITTED_GAUSSIAN, PURE_NOISE
from ldlm_core.experiment.parts import Space, new_diffusion
from ldlm_core.experiment.sample_sets import plan_orders
from ldlm_core.generation.decoding import STRATEGIES
from ldlm_core.latents.cache import cache_folder, is_cached
from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime.device import has_fast_bf16
from ldlm_core.training.decoder import BATCH_SIZE as DECODER_BATCH_SIZE
from ldlm_core.training.finetune import BATCH_SIZE as WRITER_BATCH_SIZE

# Rough shares of the matrix-product rate that each kind of work reaches on a CPU.
_SHARE_OF_PEAK = {"encoding": 0.8, "training": 0.55, "sampling": 0.65, "decoding": 0.35}


def estimate_seconds(
    config: Config, space: Space, corpus: Corpus, classes: int
) -> dict[str, float]:
    """Seconds for each stage but scoring."""
    texts = corpus.train["text"].tolist()
    some = random_subset(corpus.train, 1000)["text"].tolist()
    length = space.token_counts(some).clip(max=config.max_length).mean()
    if isinstance(space, TokenSpace):
        encodings = int(not is_cached(cache_folder(space, texts)))
        encodings += config.adapts_encoder and (config.adapt_share < 1 or config.tune_decoder)
        flops = _flops_per_token_of_length(config, space, classes, encodings * len(texts))
    else:
        flops = _writer_flops_per_token_of_length(config, space, classes, len(texts))
    # Without bf16 in hardware, the larger product would itself take up to minutes.
    is_emulated = space.compute.precision == "bf16" and not has_fast_bf16(space.compute.device)
    rate = space.compute.matmul_rate(size=128 if is_emulated else 1024)
    return {
        stage: flops[stage] * length / (rate * share) for stage, share in _SHARE_OF_PEAK.items()
    }


def require_memory(config: Config, space: Space, classes: int) -> None:
    """Before any weight is made. A user's own denoiser can't be sized without making it."""
    if own_parts(config, "training"):
        return
    with torch.device("meta"):
        # In fp32: the weights, their average, their gradients and at least one moment.
        needed = 16 * count_parameters(new_diffusion(config, space, classes).denoiser)
    device = space.compute.device
    most = (
        torch.cuda.mem_get_info(device)[1]
        if device.type == "cuda"
        else psutil.virtual_memory().total
    )
    if needed > most:
        raise InputError(
            f"Training a denoiser of dim={config.dim} and layers={config.layers} takes over "
            f"{needed / 1e9:,.0f} GB, and {device} has {most / 1e9:,.0f} GB. Lower either."
        )


def _flops_per_token_of_length(
    config: Config, space: TokenSpace, classes: int, to_encode: int
) -> dict[str, float]:
    # Shapes without weights, which only our own denoisers are sure to allow.
    with torch.device("cpu" if own_parts(config, "training") else "meta"):
        denoiser = token_flops(new_diffusion(config, space, classes).denoiser)
    encoder = _body_flops(space.model.get_encoder())
    decoder = 2 * count_parameters(space.model.get_decoder())  # embeddings are its output layer
    orders = plan_orders(config, [str(number) for number in range(classes)])
    decoded = sum(order.n for order in orders)  # the baseline's sentences cost about as much
    denoised = (
        order for order in orders if order.variant not in (PURE_NOISE, FITTED_GAUSSIAN, BASELINE)
    )
    sampled = sum(order.n * (1 + (order.guidance != 1)) for order in denoised)
    # A backward pass costs two forward ones, or one where the weights are frozen, and
    # self-conditioning adds one on half the steps.
    step = (3 + 0.5 * config.self_conditioning) * denoiser
    step += config.adapts_encoder * config.adapt_share * 2 * (encoder + decoder)
    tuning = config.tune_decoder * config.decoder_steps * DECODER_BATCH_SIZE * 2 * decoder
    return {
        "encoding": to_encode * encoder,
        "training": (config.steps * config.batch_size * step + tuning) * (1 + config.has_baseline),
        "sampling": sampled * config.sampling_steps * denoiser,
        "decoding": decoded * STRATEGIES[config.decoding].beams * decoder,
    }


def _writer_flops_per_token_of_length(
    config: Config, space: SentenceSpace, classes: int, to_encode: int
) -> dict[str, float]:
    """The denoiser sees one vector for a sentence, and so costs little beside the writer."""
    encoder, writer = map(_body_flops, space.pretrained_models)
    trainings = 1 + config.plain_writer + config.has_baseline
    orders = plan_orders(config, [str(number) for number in range(classes)])
    return {
        "encoding": to_encode * encoder,
        "training": trainings * config.writer_steps * WRITER_BATCH_SIZE * 2 * writer,
        "sampling": 0,
        "decoding": sum(order.n for order in orders) * STRATEGIES[config.decoding].beams * writer,
    }


def _body_flops(model: Any) -> int:
    return 2 * (count_parameters(model) - count_parameters(model.get_input_embeddings()))
