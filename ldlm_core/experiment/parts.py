"""From settings to the parts that they name, built in or the user's own."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from ldlm_core.config import Config, Stage, own_parts
from ldlm_core.denoisers import DENOISERS, Shape, VectorDenoiser, count_parameters
from ldlm_core.diffusion import SAMPLERS, Diffusion, Sampler, alphas, built_in_schedules
from ldlm_core.errors import InputError
from ldlm_core.latents.sentence import SentenceSpace, check_models
from ldlm_core.latents.space import LatentSpace
from ldlm_core.latents.tokens import TokenSpace, check_architecture
from ldlm_core.runtime import plugins
from ldlm_core.runtime.device import Compute, seeded
from ldlm_core.runtime.pretrained import Pretrained, find_model
from ldlm_core.runtime.sentence_encoder import PooledEncoder
from ldlm_core.training.finetune import Updates

Space = TokenSpace | SentenceSpace


def choose_compute(config: Config) -> Compute:
    return Compute.choose(config.device, config.precision, config.batch_tokens)


def new_space(
    config: Config,
    models: Mapping[str, Pretrained],
    spaced_marks: Sequence[str],
    updates: Updates | None = None,
) -> Space:
    """`models` has the encoder, and any writer."""
    compute = choose_compute(config)
    if not config.has_writer:
        return TokenSpace(models["encoder"], config.max_length, compute, updates, spaced_marks)
    check_architectures(config, models)
    sizes = config.vector_size, config.max_length, config.writer_noise
    encoder = PooledEncoder(models["encoder"], compute)
    return SentenceSpace(encoder, models["writer"], *sizes, compute, spaced_marks, updates or {})


def check_architectures(config: Config, models: Mapping[str, Pretrained]) -> None:
    """It reads no weights."""
    if config.has_writer:
        check_models(models["encoder"], models["writer"], config.vector_size, config.max_length)
    else:
        check_architecture(models["encoder"], config.max_length)


def find_models(config: Config, *settings: str) -> dict[str, Pretrained]:
    """The model that each setting names. Those that are optional may say `none`."""
    names = {setting: getattr(config, setting) for setting in settings}
    wanted = {k: name for k, name in names.items() if name != "none" or k in ("encoder", "oracle")}
    return {setting: find_model(setting, name) for setting, name in wanted.items()}


def new_diffusion(config: Config, space: LatentSpace, classes: int) -> Diffusion:
    """Untrained, on the CPU, with the initial weights of the run's seed."""
    design = plugins.find_part("denoiser", config.denoiser, DENOISERS)
    settings = config.dim, config.layers, config.dropout, config.self_conditioning
    with plugins.blaming("denoiser", config.denoiser), seeded(config.seed, torch.device("cpu")):
        denoiser = design(Shape(space.width, space.max_length, classes, *settings))
        if not isinstance(denoiser, nn.Module) or not count_parameters(denoiser):
            raise InputError("Called with a shape, it must give a torch.nn.Module with weights.")
    schedule = plugins.find_part("schedule", config.schedule, built_in_schedules(config.tan_d))
    with plugins.blaming("schedule", config.schedule):
        alpha = torch.as_tensor(alphas(schedule), dtype=torch.float64)
    if isinstance(denoiser, VectorDenoiser) and isinstance(space, SentenceSpace):
        denoiser.start_from(space.projection.variances, alpha)
    return Diffusion(denoiser, alpha, classes)


def find_sampler(config: Config) -> Sampler:
    return plugins.find_part("sampler", config.sampler, SAMPLERS)


def source_digests(config: Config, stage: Stage | None = None) -> dict[str, str]:
    """Of each of the user's own parts, by its name."""
    named = own_parts(config, stage).items()
    return {name: plugins.source_digest(setting, name) for name, setting in named}
