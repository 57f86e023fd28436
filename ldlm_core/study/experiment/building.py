"""Build the model that an experiment's settings describe."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.adaptation import Adaptation
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.denoisers import count_parameters
from ldlm_core.models.device import Compute
from ldlm_core.models.examples import Examples
from ldlm_core.models.flow import FlowLM
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.parts import Parts
from ldlm_core.models.pretrained import Frozen, Pretrained
from ldlm_core.models.sentence.model import SentenceDiffusionLM
from ldlm_core.models.training import Recipe
from ldlm_core.models.weights import own_weights
from ldlm_core.models.words.model import WordDiffusionLM
from ldlm_core.study import plugins
from ldlm_core.study.config import SPACE_MODELS, Config, plugins_in
from ldlm_core.study.experiment.cache import DiskCache

if TYPE_CHECKING:
    import pandas as pd


def build_model(
    config: Config,
    pretrained: Mapping[str, Pretrained],
    labels: Sequence[str] = (),
    spaced_marks: Sequence[str] = (),
    tensors: Mapping[str, Tensor] | None = None,
) -> DiffusionLM:
    """Build the model with any plugins: untrained, or else from a run's stored tensors."""
    own = {
        name: plugins.find_part(setting, name)
        for name, setting in plugins_in(model_settings(config)).items()
    }
    kind = own.get(config.model, usual := built_in_class(config))
    with plugins.blaming("model", config.model):
        if not (isinstance(kind, type) and issubclass(kind, usual)):
            raise InputError(
                f"With these settings, it must be a subclass of {usual.__name__}. Make it one, or "
                "set the preset and the latent that suit it."
            )
    given = {
        k: own[name]
        for k in ("denoiser", "schedule", "sampler")
        if (name := getattr(config, k)) in own
    }
    parts = replace(
        model_parts(config, pretrained),
        settings=kind.settings_class.among(dict(config) | given),
        labels=tuple(labels),
        spaced_marks=spaced_marks,
    )
    blamed = next(
        (k for k in ("model", "denoiser", "schedule") if getattr(config, k) in own), "model"
    )
    with plugins.blaming(blamed, getattr(config, blamed)):
        return kind.build(parts, tensors)


def built_in_class(config: Config) -> type[DiffusionLM]:
    """Return the package's own model for the latent space that the settings name."""
    match config.latent:
        case "tokens":
            return FlowLM if config.is_flow else LatentDiffusionLM
        case "sentence":
            return SentenceDiffusionLM
        case "words":
            return WordDiffusionLM


def model_parts(config: Config, pretrained: Mapping[str, Pretrained]) -> Parts:
    """Gather what the settings say of a model, without importing any plugin."""
    phrases: Mapping[str, str] = {}
    if config.is_paired:
        from ldlm_core.data.facts import SOURCE_PHRASES  # the data folder is slow to import

        phrases = SOURCE_PHRASES
    return Parts(
        built_in_class(config).settings_class.among(dict(config)),
        {role: own for role, own in pretrained.items() if role in SPACE_MODELS},
        choose_compute(config),
        paired=config.is_paired,
        source_phrases=phrases,
        cache=DiskCache(config.checkpoint_seconds),
        seed=config.seed,
    )


def model_settings(config: Config) -> Config:
    """Leave out the user's own metrics, which a model never needs."""
    return config.replace(extra_metrics=())


def choose_compute(config: Config) -> Compute:
    """Choose the device, the precision and the micro-batch size that the settings ask for."""
    return Compute.choose(config.device, config.precision, config.batch_tokens, config.cuda_graphs)


def adaptation_of(config: Config) -> Adaptation | None:
    """Return how the encoder trains together with the denoiser, if it does."""
    if not config.adapts_encoder:
        return None
    return Adaptation(
        config.lora_rank,
        config.unfreeze_layers,
        config.encoder_objective,
        config.encoder_learning_rate,
        config.adapt_share,
    )


def recipe_of(config: Config, **changes: Any) -> dict[str, Any]:
    """Return the settings that `fit` takes, with any changes."""
    return {own.name: getattr(config, own.name) for own in fields(Recipe)} | changes


def examples_of(split: "pd.DataFrame", labels: Sequence[str]) -> Examples:
    """Turn a split into examples. They have labels only if the model does."""
    sources = split["source"].tolist() if "source" in split else None
    return Examples(split["text"].tolist(), split["label"].tolist() if labels else None, sources)


def parameter_counts(model: DiffusionLM) -> dict[str, int]:
    """Count the parameters that are the model's own, that are pretrained, and that were adapted."""
    pretrained, adapted = [own for own in model.modules() if isinstance(own, Frozen)], 0
    count = sum(map(count_parameters, pretrained))
    match model:
        case LatentDiffusionLM():
            adapted = sum(map(torch.numel, model.autoencoder.encoder_updates.values()))
        case SentenceDiffusionLM():
            count = count_parameters(model.encoder.model) + count_parameters(model.writer.model)
    own = sum(map(torch.numel, own_weights(model).values()))
    return {"denoiser": own, "encoder_decoder": count, "encoder_trained": adapted}
