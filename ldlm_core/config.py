"""What all sets of settings share: they are read as people type them, and refused by name."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields
from importlib import resources
from typing import Any, Literal, Self, TypeVar, get_args

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.runtime import plugins

Values = TypeVar("Values")


def setting(default: Any, meaning: str, **bounds: Any) -> Any:
    return Field(default, description=meaning, **bounds)


def listed(names: object) -> list[str]:
    """Names from a list, or from text with commas or spaces between them."""
    if isinstance(names, list | tuple):
        return list(map(str, names))
    return re.findall(r"[^\s,]+", "" if names is None else str(names))


class Settings(BaseModel):
    """Checked as they are made. One that is left out, or None, takes its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **settings: Any) -> None:
        self._refuse_unknown_names(settings)
        given = {name: value for name, value in settings.items() if value is not None}
        try:
            super().__init__(**{**self._defaults_for(given), **given})
        except ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some settings changed."""
        return type(self)(**{**self.model_dump(), **changes})

    def pick(self, kind: type[Values]) -> Values:
        """A dataclass of the few values that one part uses, each under its setting's name."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})  # type: ignore[arg-type]

    @classmethod
    def _defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    @classmethod
    def _refuse_unknown_names(cls, settings: Mapping[str, Any]) -> None:
        known = cls.model_fields
        complaints = [
            f"There is no parameter {name!r}."
            + (did_you_mean(name, known) or f" The parameters are: {', '.join(known)}.")
            for name in settings
            if name not in known
        ]
        if complaints:
            raise InputError("\n".join(complaints))

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, field: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[field.field_name].annotation is not bool:
            raise ValueError("It is not a switch, so true and false don't apply")
        if isinstance(value, str) and not value.strip():
            raise ValueError("It is empty; leave it out to take its usual value")
        return os.fspath(value) if isinstance(value, os.PathLike) else value


def _explain(problem: Mapping[str, Any]) -> str:
    reason = problem["msg"].removeprefix("Value error, ")
    reason += "" if reason.endswith("?") else "."
    if not problem["loc"]:
        return reason
    return f"{problem['loc'][0]}={problem['input']!r} can't be used. {reason}"


# Every setting of an experiment, once: its type, default, meaning and the stage that it keys.


_HEAD_WIDTH = 64
_SEED = 2**64 - 1  # the largest that torch takes
_MOST_SAMPLES = 10**7  # in one variant of a scoring, all of which are held in memory
# Each of these settings names a pretrained model.
SPACE_MODELS = ("encoder", "writer")
MODELS = (*SPACE_MODELS, "labeller", "oracle", "judge", "classifier", "baseline")
# These settings also take `my_module:name`, for a part of the user's own.
BUILT_IN_PARTS = {
    "denoiser": ("thesis", "compact", "vector"),
    "schedule": ("linear", "cosine", "tan"),
    "sampler": ("ddim",),
    "extra_metrics": (
        *("mauve", "detector", "judge_mauve", "judge_detector", "length_distance"),
        *("perplexity_median", "perplexity", "perplexity_pooled", "diversity", "memorisation"),
        *("copied", "repetition", "unfinished", "english"),
    ),
}

_FOR_TOKENS = ("lora", "unfreeze_layers", "tune_decoder", "infill_samples")

# Where each group of settings begins, in the order that Config declares them.
_GROUPS = {
    "preset": "The preset",
    "dataset": "Text and encoder",
    "latent": "Sentence vectors",
    "denoiser": "The denoiser",
    "init_from": "Training",
    "lora": "Adapting the encoder and decoder",
    "sampler": "Sampling and scoring",
    "device": "This machine",
}

Preset = Literal["quick", "laptop", "tuned", "thesis", "smoke"]
Decoding = Literal["beam", "nucleus", "greedy", "sample"]
Stage = Literal["training", "scoring"]

# How a user turns on each switch that is not itself a setting.
_SWITCHES = {
    "adapts_encoder": "lora or unfreeze_layers",
    "on_tan": "schedule='tan'",
    "has_baseline": "baseline",
    "has_writer": "latent='sentence'",
    "samples_words": "decoding='sample' or 'nucleus'",
}


def _setting(
    default: Any,
    meaning: str,
    stage: Stage | None = None,
    when: str | None = None,
    added: bool = False,
    **bounds: Any,
) -> Any:
    """`stage` is the first stage whose key holds the value as it stands.

    `when` names the attribute that switches the setting on. While that is off, the setting does
    nothing and stays out of the key, so adding a feature leaves stored runs their keys. For the
    same reason, an `added` setting stays out of the key at its default.
    """
    keying: dict[str, Any] = {"stage": stage, "when": when, "added": added}
    return setting(default, meaning, json_schema_extra=keying, **bounds)


def _training(default: Any, meaning: str, **bounds: Any) -> Any:
    return _setting(default, meaning, "training", **bounds)


def _scoring(default: Any, meaning: str, **bounds: Any) -> Any:
    return _setting(default, meaning, "scoring", **bounds)


def _name(default: str, meaning: str) -> Any:
    """papermill hands over a name such as 2 as a number."""
    return _setting(default, meaning, coerce_numbers_to_str=True)


class Config(Settings):
    """An experiment's settings. One that is left out, or None, takes the preset's value.

    The defaults here are the thesis's (Table A.1); a file in presets/ holds what differs.
    """

    preset: Preset = _setting(
        "laptop", "Where unset values come from: quick, laptop, tuned, thesis or smoke"
    )

    # Data and models enter the keys by fingerprint and revision, not by name.
    dataset: str = _setting(
        "auto", "e2e, sst, demo, your file or folder, or auto (E2E if it can be had, else demo)"
    )
    text_column: str = _name("auto", "Your file's column of sentences; auto finds it")
    label_column: str = _name("auto", "Your file's column of labels; auto finds it, none has none")
    line_format: str = _name("auto", "The parts of your text file's lines, such as {text};{label}")
    split_seed: int = _setting(0, "Seed that divides your file into splits", ge=0)
    encoder: str = _setting(
        "bart_base",
        "bart_base, bart_small, t5_small, t5_base, minilm, e5_small, Hub id or folder",
    )
    train_limit: int = _setting(0, "Train on a random subset of this size; 0 takes all", ge=0)
    hold_out: bool = _setting(False, "Keep a tenth of E2E's training text unseen, to score against")
    labeller: str = _setting(
        "none", "Classifier that labels the corpus: sentiment, a Hub id or folder, or none"
    )
    max_length: int = _training(64, "Tokens in a latent; longer text is cut", ge=8, le=1024)

    latent: Literal["tokens", "sentence"] = _training(
        "tokens", "A vector for each token (tokens), or one for the sentence (sentence)", added=True
    )
    vector_size: int = _training(
        128, "Dimensions of a sentence's vector", when="has_writer", ge=2, le=16_384
    )
    writer: str = _setting("none", "Causal language model that writes a vector out, such as gpt2")
    writer_steps: int = _training(
        500, "Its steps, of 16 sentences", when="has_writer", ge=1, le=10**7
    )
    writer_learning_rate: float = _training(1e-3, "Its peak rate", when="has_writer", gt=0)
    writer_noise: float = _scoring(
        0.05, "Share of noise in the vector that it writes from", when="has_writer", ge=0, le=1
    )
    plain_writer: bool = _scoring(
        False, "Also train and score that writer with no vector", when="has_writer"
    )

    denoiser: str = _training(
        "thesis", "The denoiser's design: thesis, compact, vector, or your module:name", added=True
    )
    dim: int = _training(512, "Width of the denoiser, a multiple of 64", ge=_HEAD_WIDTH, le=16_384)
    layers: int = _training(10, "Blocks in the denoiser", ge=1, le=1000)
    dropout: float = _training(0.1, "On attention weights and in the feed-forward", ge=0, lt=1)
    self_conditioning: bool = _training(True, "Show the denoiser its previous estimate")
    class_conditioning: bool = _training(True, "Show the denoiser the label, if there is one")
    label_dropout: float = _training(0.1, "Share of labels hidden in training", gt=0, lt=1)
    loss: Literal["l1", "l2"] = _training(
        "l1", "Distance from the estimate to the latent: l1 or l2"
    )
    schedule: str = _training(
        "linear", "Noise schedule: linear, cosine, tan, or your module:name", added=True
    )
    tan_d: float = _training(
        9.0, "The tan schedule's d; more is noisier", when="on_tan", ge=1, le=99
    )

    init_from: str = _setting("none", "A run folder whose weights to start from, or none")
    steps: int = _training(50_000, "Optimiser steps", ge=1, le=10**8)
    batch_size: int = _training(64, "Sentences in an optimiser step", ge=1, le=10**6)
    optimiser: Literal["adamw", "muon"] = _training(
        "adamw", "adamw, or muon for the blocks' matrices", added=True
    )
    learning_rate: float = _training(1e-4, "The optimiser's peak rate", gt=0)
    warmup_steps: int = _training(
        1000, "Steps of linear warm-up before the cosine decay", ge=0, le=10**8
    )
    weight_decay: float = _training(0.01, "Weight decay; not on biases and norms", ge=0)
    gradient_clip: float = _training(1.0, "Largest gradient norm", gt=0)
    ema_decay: float = _training(0.9999, "Cap on the decay of the weights' average", ge=0, lt=1)
    seed: int = _training(
        0, "Seed of the initial weights, batches and training noise", ge=0, le=_SEED
    )

    lora: bool = _training(False, "Train LoRA adapters on the encoder too", when="lora")
    lora_rank: int = _training(8, "Rank of those adapters", when="lora", ge=1, le=4096)
    unfreeze_layers: int = _training(
        0, "Train the encoder's last layers instead of adapters", when="unfreeze_layers", ge=0
    )
    encoder_objective: Literal["stable", "naive"] = _training(
        "stable", "stable, or naive, which collapses the latents", when="adapts_encoder"
    )
    encoder_learning_rate: float = _training(
        0.0, "The encoder's peak rate; 0 shares the denoiser's", when="adapts_encoder", ge=0
    )
    adapt_share: float = _training(
        1.0, "Share of the steps in which the encoder trains", when="adapts_encoder", gt=0, le=1
    )

    tune_decoder: bool = _scoring(
        False, "Teach the decoder to read damaged latents", when="tune_decoder"
    )
    decoder_steps: int = _scoring(
        2000, "Steps of decoder tuning", when="tune_decoder", ge=1, le=10**7
    )
    decoder_corruption: Literal["noise", "denoiser"] = _scoring(
        "noise", "What damages those latents: noise or denoiser", when="tune_decoder"
    )

    sampler: str = _scoring("ddim", "From noise to latent: ddim, or your module:name", added=True)
    sampling_steps: int = _scoring(250, "The sampler's steps, 1 to 1000", ge=1, le=1000)
    decoding: Decoding = _scoring("beam", "From latent to text: beam, nucleus, greedy or sample")
    temperature: float = _scoring(
        1.0, "Of sampled words; lower is safer", when="samples_words", added=True, ge=0.01, le=10
    )
    top_p: float = _scoring(
        0.0,
        "Probability that words are sampled from; 0 takes the decoding's",
        when="samples_words",
        added=True,
        ge=0,
        le=1,
    )
    length_bound: bool = _scoring(
        True, "End a greedy or sampled sentence 20 tokens past its latent", added=True
    )
    guidance: float = _scoring(
        1.0, "Weight of classifier-free guidance; 1 is none", added=True, ge=0, le=100
    )
    samples: int = _scoring(1000, "Sentences for each sampling seed and label", ge=10, le=10**6)
    sampling_seed: int = _scoring(0, "The first sampling seed", ge=0, le=2**62)
    sampling_repeats: int = _scoring(5, "Number of sampling seeds", ge=1, le=1000)
    pool_samples: bool = _scoring(False, "Take the full n from all seeds together")
    class_samples: int = _scoring(
        0, "Sentences for each label; 0 takes samples", added=True, ge=0, le=10**6
    )
    class_repeats: int = _scoring(
        0, "Seeds for each label; 0 takes sampling_repeats", added=True, ge=0, le=1000
    )
    level_samples: int = _scoring(
        0,
        "Sentences at each of 11 levels between two labels; 0 skips it",
        added=True,
        ge=0,
        le=10**6,
    )
    infill_samples: int = _scoring(0, "Templates to score infilling on", added=True, ge=0, le=10**6)
    mauve_repeats: int = _scoring(
        5, "Clustering seeds that each MAUVE is averaged over", ge=1, le=1000
    )
    extra_metrics: tuple[str, ...] = _scoring(
        (), "Your own metrics, each as module:name, between commas", added=True
    )
    oracle: str = _setting("gpt2-large", "Causal language model behind MAUVE and perplexity")
    judge: str = _setting(
        "none", "Masked language model behind judge_mauve and judge_detector, or none"
    )
    gaussian_floor: bool = _scoring(
        False, "Also score a Gaussian fitted to the latents, and pure noise", added=True
    )
    classifier: str = _setting(
        "none",
        "Judge of labels: sentiment, auto (that, if it fits), a Hub id, or none",
    )
    baseline: str = _setting(
        "none", "Language model to fine-tune as a rival, such as gpt2, or none"
    )
    baseline_steps: int = _scoring(
        0,
        "Its steps; 0 trains it by the clock, for as long as the model",
        when="has_baseline",
        added=True,
        ge=0,
        le=10**7,
    )
    baseline_learning_rate: float = _scoring(2e-4, "Its peak rate", when="has_baseline", gt=0)

    device: str = _setting("auto", "auto (CUDA if present, else CPU), cpu, cuda, cuda:N or mps")
    precision: Literal["auto", "fp32", "bf16"] = _training(
        "auto", "fp32, bf16, or auto (bf16 where the hardware computes in it)"
    )
    batch_tokens: int = _setting(
        0, "Tokens on the device at once; lower it to save memory; 0 suits the device", ge=0
    )
    checkpoint_seconds: float = _setting(120.0, "Time between checkpoints", ge=0)
    tensorboard: bool = _setting(False, "Write TensorBoard events into the run folder")

    @property
    def adapts_encoder(self) -> bool:
        return self.lora or self.unfreeze_layers > 0

    @property
    def on_tan(self) -> bool:
        return self.schedule == "tan"

    @property
    def has_baseline(self) -> bool:
        return self.baseline != "none"

    @property
    def has_writer(self) -> bool:
        return self.latent == "sentence"

    @property
    def samples_words(self) -> bool:
        return self.decoding in ("nucleus", "sample")

    def as_preset(self) -> "Config":
        """What these settings are changes from."""
        return Config(preset=self.preset, latent=self.latent if self.has_writer else None)

    @classmethod
    def _defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        preset, presets = given.get("preset", "laptop"), get_args(Preset)
        if preset not in presets:
            raise InputError(
                f"preset={preset!r} is not one of {', '.join(presets)}."
                + did_you_mean(str(preset), presets)
            )
        own = _preset_file(preset)
        if given.get("latent", own.get("latent")) != "sentence":
            return own
        # The other presets' recipes are for token latents, so they give only their scoring.
        recipe = _preset_file("sentence")
        return recipe | own if preset in ("quick", "smoke") else own | recipe

    @field_validator("extra_metrics", mode="before")
    @classmethod
    def _reads_a_list_from_text(cls, names: Any) -> Any:
        if isinstance(names, str):
            return [name for name in listed(names) if name != "none"]
        return names

    @field_serializer("extra_metrics")
    def _dumps_a_list(self, names: tuple[str, ...]) -> list[str]:
        return list(names)  # YAML has no tuples

    @field_validator(*BUILT_IN_PARTS)
    @classmethod
    def _names_parts(cls, given: Any, field: Any) -> Any:
        """By their form alone. Nothing is imported here: settings may come from a stranger."""
        known, is_one = BUILT_IN_PARTS[field.field_name], isinstance(given, str)
        for name in [given] if is_one else given:
            if name not in known and not plugins.is_path(name):
                raise ValueError(
                    f"Use {', '.join(known)}, or name your own as my_module:name."
                    f"{did_you_mean(name, known)}".rstrip(".")
                )
        return given if is_one else tuple(sorted(set(given)))

    @field_validator("dim")
    @classmethod
    def _fits_the_heads(cls, dim: int) -> int:
        if dim % _HEAD_WIDTH:
            below = dim - dim % _HEAD_WIDTH
            raise ValueError(
                f"Attention heads are {_HEAD_WIDTH} wide, so it must be a multiple of "
                f"{_HEAD_WIDTH}: use {below} or {below + _HEAD_WIDTH}"
            )
        return dim

    @field_validator("device")
    @classmethod
    def _names_a_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise ValueError("Use auto, cpu, cuda, cuda:N or mps")
        return device

    @model_validator(mode="after")
    def _samples_fit(self) -> Self:
        most = max(self.samples, self.class_samples) * max(
            self.sampling_repeats, self.class_repeats
        )
        if most > _MOST_SAMPLES:
            raise ValueError(
                f"samples × sampling_repeats is {most:,}, past the limit of {_MOST_SAMPLES:,}: "
                "lower either"
            )
        return self

    @model_validator(mode="after")
    def _holds_a_sentence(self) -> Self:
        if 0 < self.batch_tokens < self.max_length:
            raise ValueError(
                f"batch_tokens={self.batch_tokens} can't hold one sentence of "
                f"max_length={self.max_length}: raise it to at least that"
            )
        return self

    @model_validator(mode="after")
    def _has_a_judge_for_its_metrics(self) -> Self:
        if self.judge == "none" and {"judge_mauve", "judge_detector"} & set(self.extra_metrics):
            raise ValueError("judge_mauve and judge_detector need a judge: set judge='bert'")
        return self

    @model_validator(mode="after")
    def _suits_its_latent(self) -> Self:
        if not self.has_writer:
            if self.writer != "none" or self.denoiser == "vector":
                raise ValueError("writer and denoiser='vector' need latent='sentence': set it")
        elif self.writer == "none":
            raise ValueError("latent='sentence' needs a writer: set writer='distilgpt2'")
        elif misfits := [name for name in _FOR_TOKENS if getattr(self, name)]:
            raise ValueError(
                f"{misfits[0]} needs a vector for each token: leave it out, or set latent='tokens'"
            )
        return self

    @model_validator(mode="after")
    def _adapts_in_one_way(self) -> Self:
        if self.lora and self.unfreeze_layers:
            raise ValueError("lora and unfreeze_layers are alternatives: set only one of them")
        return self


def stored_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a record's settings with the value that each later one had before it existed."""
    return {name: field.default for name, field in Config.model_fields.items()} | dict(stored)


def _preset_file(name: str) -> dict[str, Any]:
    file = resources.files("ldlm_core") / "presets" / f"{name}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8")) or {}


def keyed_settings(config: Config, stage: Stage) -> dict[str, Any]:
    """The settings that a stage's key hashes."""
    return {
        name: getattr(config, name)
        for name, field in Config.model_fields.items()
        if _keying(name)["stage"] == stage
        and is_active(config, name)
        and not (_keying(name)["added"] and getattr(config, name) == field.default)
    }


def idle_settings(config: Config) -> dict[str, str]:
    """Settings that differ from the preset's but do nothing, each with the switch that it needs."""
    preset = config.as_preset()
    return {
        name: _SWITCHES.get(_keying(name)["when"], _keying(name)["when"])
        for name in Config.model_fields
        if not is_active(config, name)
        and name != _keying(name)["when"]
        and getattr(config, name) != getattr(preset, name)
    }


def _keying(name: str) -> Any:
    return Config.model_fields[name].json_schema_extra


def grouped_settings() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in Config.model_fields:
        if name in _GROUPS:
            group = groups[_GROUPS[name]] = []
        group.append(name)
    return groups


def stage_of(name: str) -> Stage | None:
    return _keying(name)["stage"]


def is_active(config: Config, name: str) -> bool:
    switch = _keying(name)["when"]
    return switch is None or bool(getattr(config, switch))


def own_parts(config: Config, stage: Stage | None = None) -> dict[str, str]:
    """Each `my_module:name` that a stage uses, or any stage, with the setting that names it."""
    return {
        name: part
        for part in BUILT_IN_PARTS
        if stage in (None, _keying(part)["stage"])
        for name in (config.extra_metrics if part == "extra_metrics" else [getattr(config, part)])
        if plugins.is_path(name)
    }
