"""Every setting of an experiment: its type, default and meaning, and the key that it enters."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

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

from ldlm_core import storage
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.study import plugins

if TYPE_CHECKING:
    from ldlm_core.evaluation.subsets import SampleSizes

Preset = Literal["quick", "laptop", "words", "flow", "tuned", "thesis", "smoke"]
Latent = Literal["tokens", "sentence", "words"]  # each has its own kind of model
Decoding = Literal["beam", "nucleus", "greedy", "sample"]
Stage = Literal["training", "scoring"]

# Each of these settings names a pretrained model.
SPACE_MODELS = ("encoder", "writer")
MODELS = (*SPACE_MODELS, "labeller", "oracle", "judge", "classifier", "baseline")
# Each of these settings also takes a plugin, as `my_module:name`.
BUILT_IN_PARTS = {
    "model": ("auto", "flow"),
    "denoiser": ("thesis", "compact", "vector", "pretrained"),
    "schedule": ("linear", "cosine", "tan", "logit_normal"),
    "sampler": ("ddim", "euler"),
    "extra_metrics": (
        *("mauve", "detector", "judge_mauve", "judge_detector", "length_distance"),
        *("perplexity_median", "perplexity", "perplexity_pooled", "diversity", "memorisation"),
        *("copied", "repetition", "unfinished", "english"),
    ),
}

# The value that each later setting had before it existed. A stored run that lacks the setting takes
# this value, and a key leaves the value out, so that stored runs keep their keys.
_BEFORE_IT_EXISTED = {
    "model": "auto",
    "latent": "tokens",
    "contextual": True,
    "pooling": "mean",
    "denoiser": "thesis",
    "schedule": "linear",
    "batch_order": "by_length",
    "optimiser": "adamw",
    "sampler": "ddim",
    "eta": 1.0,
    "temperature": 1.0,
    "top_p": 0.0,
    "length_bound": True,
    "guidance": 1.0,
    "class_samples": 0,
    "class_repeats": 0,
    "level_samples": 0,
    "infill_samples": 0,
    "extra_metrics": (),
    "gaussian_floor": False,
    "other_decoders": False,
    "self_guidance": 1.0,
    "baseline_steps": 0,
    "writer_penalty": 1.0,
}

# What `model="flow"` changes in any preset. Only that model and its subclasses have these.
_FLOW_METHOD = {"loss": "velocity", "schedule": "logit_normal", "sampler": "euler"}

# A setting that `needs` one of these features does nothing while it is off, and is in no key.
_SENTENCE, _TAN = "latent='sentence'", "schedule='tan'"
_ADAPTING, _SAMPLING = "lora or unfreeze_layers", "decoding='sample' or 'nucleus'"
_WORDS, _NARROW = "latent='words'", "latent='sentence' or 'words'"
_DRAFTS = "latent='words' or a source_column"
_VECTORS = "latent='tokens' or 'sentence'"  # whose denoisers estimate vectors, and not words
_TOKENS, _FLOW = "latent='tokens'", "model='flow'"
_LOGIT_NORMAL, _EULER = "schedule='logit_normal'", "sampler='euler'"
_UNPAIRED = ("auto", "none")  # as a source_column
_FEATURES: dict[str, Callable[[Mapping[str, Any]], object]] = {
    _WORDS: lambda values: values["latent"] == "words",
    _DRAFTS: lambda values: values["latent"] == "words" or values["source_column"] not in _UNPAIRED,
    _NARROW: lambda values: values["latent"] != "tokens",
    _VECTORS: lambda values: values["latent"] != "words",
    _SENTENCE: lambda values: values["latent"] == "sentence",
    _TOKENS: lambda values: values["latent"] == "tokens",
    _FLOW: lambda values: (
        values["model"] == "flow"
        or (
            plugins.is_path(values["model"])
            and any(values[k] == own for k, own in _FLOW_METHOD.items())
        )
    ),
    _LOGIT_NORMAL: lambda values: values["schedule"] == "logit_normal",
    _EULER: lambda values: values["sampler"] == "euler",
    _TAN: lambda values: values["schedule"] == "tan",
    _ADAPTING: lambda values: values["lora"] or values["unfreeze_layers"],
    _SAMPLING: lambda values: values["decoding"] in ("nucleus", "sample"),
    "lora": lambda values: values["lora"],
    "unfreeze_layers": lambda values: values["unfreeze_layers"],
    "tune_decoder": lambda values: values["tune_decoder"],
    "baseline": lambda values: values["baseline"] != "none",
}

_CONTROLS = {
    "tokens": frozenset({"infill", "length"}),
    "sentence": frozenset({"guides"}),
    "words": frozenset({"guides", "infill", "length", "keep", "tags"}),
}
# Each latent space's recipe in presets/. The presets `quick` and `smoke` shorten any recipe.
_RECIPES = {"tokens": "laptop", "sentence": "sentence", "words": "words"}
_CHOOSE_DEFAULTS = (
    "preset",
    "latent",
    "model",
    "denoiser",
    "source_column",
    "dataset",
)  # of the others
# The rates at which the `tuned` preset's baseline has the lowest validation loss, by corpus.
_BASELINE_RATES = {"auto": 6e-4, "e2e": 6e-4, "sst": 5e-5}
# Where each group of settings begins, in the order that Config declares them.
_GROUPS = {
    "preset": "The preset",
    "dataset": "Text and encoder",
    "latent": "The latent space",
    "denoiser": "The denoiser",
    "init_from": "Training",
    "lora": "Adapting the encoder and decoder",
    "sampler": "Sampling and scoring",
    "device": "This machine",
}
_HEAD_WIDTH = 64  # as in the denoisers, which can't be imported without torch
_MOST_SAMPLES = 10**7  # in one variant of a scoring, all of which are held in memory


def setting(
    default: Any, meaning: str, stage: Stage | None = None, needs: str | None = None, **bounds: Any
) -> Any:
    """Declare a setting. `stage` names the key that holds it, and `needs` its feature."""
    return Field(
        default, description=meaning, json_schema_extra={"stage": stage, "needs": needs}, **bounds
    )


def _training(default: Any, meaning: str, **options: Any) -> Any:
    return setting(default, meaning, "training", **options)


def _scoring(default: Any, meaning: str, **options: Any) -> Any:
    return setting(default, meaning, "scoring", **options)


def _name(default: str, meaning: str) -> Any:
    return setting(default, meaning, coerce_numbers_to_str=True)  # papermill reads "2" as a number


def listed(names: object) -> list[str]:
    """Read names from a list, or from text with commas or spaces between them."""
    if isinstance(names, list | tuple):
        return list(map(str, names))
    return re.findall(r"[^\s,]+", "" if names is None else str(names))


class Settings(BaseModel):
    """Settings are immutable, and checked as they are made. One that is None takes its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **settings: Any) -> None:
        known = type(self).model_fields
        if complaints := [
            f"There is no parameter {name!r}."
            + (did_you_mean(name, known) or f" The parameters are: {', '.join(known)}.")
            for name in settings
            if name not in known
        ]:
            raise InputError("\n".join(complaints))
        given = {name: value for name, value in settings.items() if value is not None}
        try:
            super().__init__(**self._defaults_for(given) | given)
        except ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None
        self.model_fields_set.intersection_update(given)  # a preset's values were not given

    def replace(self, **changes: Any) -> Self:
        """Return the settings that the values first given would make, with these changes."""
        return type(self)(**self.model_dump(exclude_unset=True) | changes)

    @classmethod
    def _defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {}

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


class Config(Settings):
    """A Config holds an experiment's settings. One that is left out takes the preset's value.

    The defaults below are the thesis's (Table A.1), and a file in presets/ holds what differs.
    """

    preset: Preset = setting(
        "laptop", "Unset values come from: quick, words, flow, laptop, tuned, thesis or smoke"
    )

    # Data and models enter the keys by their fingerprints and revisions, not by their names.
    dataset: str = setting(
        "auto", "Corpus: e2e, sst, yelp, demo, your file or folder, or auto (e2e, else demo)"
    )
    text_column: str = _name("auto", "Column of your file that holds the sentences")
    label_column: str = _name("auto", "Column of your file that holds the labels, or none")
    source_column: str = _name(
        "auto", "Column of sources, which pairs the corpus (E2E's is mr), or none"
    )
    split_column: str = _name("auto", "Column of your file that gives each row's split, or none")
    encoding: str = setting("utf-8", "Encoding of your text files, such as cp1252 or utf-16")
    line_format: str = _name("auto", "Layout of each line of a text file, such as {text};{label}")
    split_seed: int = setting(0, "Seed that divides your file into splits", ge=0)
    encoder: str = setting(
        "bart_base",
        "Pretrained encoder: bart_base, bart_small, t5_small, t5_base, minilm, e5_small, "
        "distilroberta, a Hub id or a folder",
    )
    train_limit: int = setting(0, "Size of a random training subset; 0 trains on all", ge=0)
    hold_out: bool = setting(False, "Keep a tenth of E2E's training text unseen, to score against")
    labeller: str = setting(
        "none", "Classifier that labels the corpus: sentiment, a Hub id, a folder or none"
    )
    max_length: int = _training(
        64, "Most tokens in a sentence; longer training text is truncated", ge=8, le=1024
    )

    latent: Latent = _training(
        "tokens", "Latent space: encoder states (tokens), one vector (sentence), or words"
    )
    model: str = _training(
        "auto", "Model class: auto (the latent space's own), flow, or your subclass as module:name"
    )
    contextual: bool = _training(
        True, "Diffuse the encoder's last states; false takes its input embeddings", needs=_TOKENS
    )
    vector_size: int = _training(
        128,
        "Number of dimensions in a sentence's or a word's vector",
        needs=_NARROW,
        ge=2,
        le=16_384,
    )
    vocabulary_size: int = _training(
        3000, "Most words that can be generated; any word can be kept", needs=_WORDS, ge=2, le=10**5
    )
    pooling: Literal["auto", "mean"] = _training(
        "auto",
        "Sentence embedding: the encoder's own prefix and pooling (auto), or its mean state (mean)",
        needs=_SENTENCE,
    )
    writer: str = setting(
        "none", "Causal language model that decodes a sentence vector into text, such as gpt2"
    )
    writer_steps: int = _training(
        500,
        "Steps of fine-tuning the writer, of 16 sentences each",
        needs=_SENTENCE,
        ge=1,
        le=10**7,
    )
    writer_learning_rate: float = _training(
        1e-3, "Peak learning rate for fine-tuning the writer", needs=_SENTENCE, gt=0
    )
    writer_noise: float = _scoring(
        0.05, "Fraction of noise in the vector that the writer decodes", needs=_SENTENCE, ge=0, le=1
    )
    writer_penalty: float = _scoring(
        1.0,
        "Repetition penalty, as a multiple of the vector's gain in a logit",
        needs=_SENTENCE,
        ge=0,
    )
    plain_writer: bool = _scoring(
        False, "As a control, also fine-tune and score the writer with no vector", needs=_SENTENCE
    )

    denoiser: str = _training(
        "thesis",
        "Denoiser architecture: thesis, compact, vector, pretrained or your module:name",
    )
    dim: int = _training(512, "Width of the denoiser, a multiple of 64", ge=_HEAD_WIDTH, le=16_384)
    layers: int = _training(10, "Number of blocks in the denoiser", ge=1, le=1000)
    dropout: float = _training(0.1, "Dropout in the denoiser's attention and MLPs", ge=0, lt=1)
    self_conditioning: bool = _training(
        True, "Condition the denoiser on its previous estimate", needs=_VECTORS
    )
    class_conditioning: bool = _training(True, "Condition the denoiser on the corpus's labels")
    label_dropout: float = _training(
        0.1, "Fraction of labels hidden in training, for classifier-free guidance", gt=0, lt=1
    )
    loss: Literal["l1", "l2", "velocity"] = _training(
        "l1", "Loss between estimate and latent: l1, l2, or the flow's velocity", needs=_VECTORS
    )
    schedule: str = _training(
        "linear",
        "Noise schedule: linear, cosine, tan, logit_normal, or your module:name",
        needs=_VECTORS,
    )
    tan_d: float = _training(
        9.0, "Parameter d of the tan schedule; higher is noisier", needs=_TAN, ge=1, le=99
    )
    noise_level: float = _training(
        2.3, "Mean of the log of noise over signal in training", needs=_LOGIT_NORMAL, ge=-5, le=5
    )
    noise_spread: float = _training(
        1.0, "Standard deviation of that log", needs=_LOGIT_NORMAL, ge=0.1, le=3
    )

    init_from: str = setting("none", "Run folder whose weights the denoiser starts from, or none")
    steps: int = _training(50_000, "Number of training steps for the denoiser", ge=1, le=10**8)
    batch_size: int = _training(64, "Number of sentences in a training step", ge=1, le=10**6)
    batch_order: Literal["by_length", "random"] = _training(
        "by_length", "Batches: by_length, which needs little padding, or random, as in the thesis"
    )
    optimiser: Literal["adamw", "muon"] = _training(
        "adamw", "Optimiser: adamw, or muon for the blocks' matrices and AdamW for the rest"
    )
    learning_rate: float = _training(1e-4, "Peak learning rate for the denoiser", gt=0)
    warmup_steps: int = _training(
        1000, "Steps of linear learning-rate warm-up, before the cosine decay", ge=0, le=10**8
    )
    weight_decay: float = _training(0.01, "Weight decay, which spares biases and norms", ge=0)
    gradient_clip: float = _training(1.0, "Norm at which gradients are clipped", gt=0)
    ema_decay: float = _training(
        0.9999, "Largest decay of the weights' exponential moving average", ge=0, lt=1
    )
    seed: int = _training(
        0, "Seed of the initial weights, the batches and the training noise", ge=0, lt=2**64
    )

    lora: bool = _training(False, "Also train LoRA adapters on the encoder", needs="lora")
    lora_rank: int = _training(8, "Rank of the encoder's adapters", needs="lora", ge=1, le=4096)
    unfreeze_layers: int = _training(
        0,
        "Number of final encoder layers to train, in place of LoRA",
        needs="unfreeze_layers",
        ge=0,
    )
    encoder_objective: Literal["stable", "naive"] = _training(
        "stable", "Encoder's objective: stable, or naive, which collapses latents", needs=_ADAPTING
    )
    encoder_learning_rate: float = _training(
        0.0, "Peak learning rate for the encoder; 0 takes the denoiser's", needs=_ADAPTING, ge=0
    )
    adapt_share: float = _training(
        1.0, "Fraction of the steps in which the encoder trains", needs=_ADAPTING, gt=0, le=1
    )
    tune_decoder: bool = _scoring(
        False, "Fine-tune the decoder on corrupted latents", needs="tune_decoder"
    )
    decoder_steps: int = _scoring(
        2000, "Steps of fine-tuning the decoder", needs="tune_decoder", ge=1, le=10**7
    )
    decoder_corruption: Literal["noise", "denoiser"] = _scoring(
        "noise", "Corruption for fine-tuning the decoder: noise or denoiser", needs="tune_decoder"
    )

    sampler: str = _scoring(
        "ddim", "Diffusion sampler: ddim, euler, or your module:name", needs=_VECTORS
    )
    eta: float = _scoring(
        1.0,
        "Noise that ddim adds at each step, from 0 (deterministic) to 1",
        needs=_VECTORS,
        ge=0,
        le=1,
    )
    renoising: float = _scoring(
        0.2, "Fraction of the noise that each euler step draws anew", needs=_EULER, ge=0, le=1
    )
    self_guidance: float = _scoring(
        1.0, "Weight of guidance toward self-conditioning; 1 is none", needs=_FLOW, ge=0, le=10
    )
    sampling_steps: int = _scoring(250, "Number of sampling steps, 1 to 1000", ge=1, le=1000)
    decoding: Decoding = _scoring("beam", "Decoding method: beam, nucleus, greedy or sample")
    temperature: float = _scoring(
        1.0, "Softmax temperature for sampling words", needs=_SAMPLING, ge=0.01, le=10
    )
    top_p: float = _scoring(
        0.0,
        "Nucleus size for sampling words; 0 takes the method's own",
        needs=_SAMPLING,
        ge=0,
        le=1,
    )
    length_bound: bool = _scoring(
        True, "End a greedy or sampled sentence 20 tokens past its latent's length", needs=_VECTORS
    )
    forgetting: float = _scoring(
        0.35,
        "Fraction of the evidence that each sampling step forgets",
        needs=_WORDS,
        ge=0,
        le=0.95,
    )
    candidates: int = _scoring(
        0,
        "Number of drafts of which the best is kept; 0 suits the task",
        needs=_DRAFTS,
        ge=0,
        le=1000,
    )
    guidance: float = _scoring(1.0, "Weight of classifier-free guidance; 1 is none", ge=0, le=100)
    samples: int = _scoring(1000, "Number of samples for each seed and label", ge=10, le=10**6)
    sampling_seed: int = _scoring(0, "First sampling seed", ge=0, le=2**62)
    sampling_repeats: int = _scoring(5, "Number of sampling seeds", ge=1, le=1000)
    pool_samples: bool = _scoring(False, "Score all sampling seeds' sentences as one larger set")
    class_samples: int = _scoring(
        0, "Number of samples for each label; 0 takes samples", ge=0, le=10**6
    )
    class_repeats: int = _scoring(
        0, "Number of sampling seeds for each label; 0 takes sampling_repeats", ge=0, le=1000
    )
    level_samples: int = _scoring(
        0, "Number of samples at each of 11 blends of two labels; 0 skips them", ge=0, le=10**6
    )
    infill_samples: int = _scoring(
        0, "Number of templates on which infilling is scored", ge=0, le=10**6
    )
    mauve_repeats: int = _scoring(
        5, "Number of clustering seeds that each MAUVE is averaged over", ge=1, le=1000
    )
    extra_metrics: tuple[str, ...] = _scoring(
        (), "Your own metrics, each as module:name, between commas"
    )
    oracle: str = setting("gpt2-large", "Causal language model for MAUVE and perplexity")
    judge: str = setting(
        "none", "Masked language model for judge_mauve and judge_detector, or none"
    )
    gaussian_floor: bool = _scoring(
        False, "As controls, also score a Gaussian fitted to the latents, and pure noise"
    )
    other_decoders: bool = _scoring(
        False,
        "As controls, also decode by nearest tokens and the frozen decoder",
        needs=_TOKENS,
    )
    classifier: str = setting(
        "none", "Classifier that checks samples' labels: sentiment, auto, a Hub id or none"
    )
    baseline: str = setting(
        "none", "Causal language model to fine-tune as a baseline, such as gpt2, or none"
    )
    baseline_steps: int = _scoring(
        0,
        "Steps of fine-tuning the baseline; 0 gives it the model's own training time",
        needs="baseline",
        ge=0,
        le=10**7,
    )
    baseline_learning_rate: float = _scoring(
        2e-4, "Peak learning rate for fine-tuning the baseline", needs="baseline", gt=0
    )

    device: str = setting("auto", "Device: auto (CUDA if present), cpu, cuda, cuda:N or mps")
    precision: Literal["auto", "fp32", "bf16"] = _training(
        "auto", "Precision: fp32, bf16, or auto (bf16 where the hardware supports it)"
    )
    batch_tokens: int = setting(
        0, "Most tokens in a micro-batch; lower it to save memory; 0 suits the device", ge=0
    )
    cuda_graphs: bool = setting(False, "Replay steps as CUDA graphs; not yet confirmed on a GPU")
    checkpoint_seconds: float = setting(120.0, "Seconds of training between checkpoints", ge=0)
    tensorboard: bool = setting(False, "Write TensorBoard events into the run folder")

    @property
    def adapts_encoder(self) -> bool:
        """Say whether the encoder trains together with the denoiser."""
        return self.lora or self.unfreeze_layers > 0

    @property
    def is_flow(self) -> bool:
        """Say whether the model is the flow model, or a user's subclass of it."""
        return bool(_FEATURES[_FLOW](vars(self)))

    @property
    def is_paired(self) -> bool:
        """Say whether each text has a source. An experiment settles `auto` by its corpus."""
        return self.source_column not in _UNPAIRED

    @property
    def has_baseline(self) -> bool:
        """Say whether a language model is fine-tuned for comparison."""
        return self.baseline != "none"

    @property
    def controls(self) -> frozenset[str]:
        """Return which of "guides", "infill", "length", "keep" and "tags" its model supports."""
        return _CONTROLS[self.latent]

    def sample_sizes(self) -> "SampleSizes":
        """Return the settings that say how many sentences are scored together."""
        from ldlm_core.evaluation.subsets import SampleSizes  # pandas is slow to import

        return SampleSizes(**{own.name: getattr(self, own.name) for own in fields(SampleSizes)})

    def as_preset(self) -> "Config":
        """Return the preset's own settings for this latent space."""
        return Config(preset=self.preset, latent=self.latent)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Config":
        """Rebuild a stored run's settings. Those that differ from its preset's count as given."""
        settings = stored_settings(stored)
        basis = {name: settings[name] for name in _CHOOSE_DEFAULTS}
        usual = cls(**basis).model_dump()
        return cls(**{k: v for k, v in settings.items() if v != usual.get(k)} | basis)

    @classmethod
    def _defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        preset, presets = given.get("preset", "laptop"), get_args(Preset)
        if preset not in presets:
            raise InputError(
                f"preset={preset!r} is not one of {', '.join(presets)}."
                + did_you_mean(str(preset), presets)
            )
        own = _preset_file(preset)
        own_latent = own.get("latent", "tokens")
        latent = str(given.get("latent", own_latent))
        recipe = _preset_file(_RECIPES[latent]) if latent in _RECIPES else {}
        values = own if latent == own_latent else own | recipe
        if preset in ("quick", "smoke"):
            values = recipe | own
        if given.get("model") == "flow":
            values = values | _FLOW_METHOD
        if preset == "tuned" and (rate := _BASELINE_RATES.get(str(given.get("dataset", "auto")))):
            values = values | {"baseline_learning_rate": rate}
        if latent == "sentence" and given.get("source_column", "auto") not in _UNPAIRED:
            values = values | _preset_file("pairs")
        return (
            values | _preset_file("pretrained") if given.get("denoiser") == "pretrained" else values
        )

    @field_validator("dataset", mode="before")
    @classmethod
    def _store_rows(cls, dataset: Any) -> Any:
        """Save a DataFrame or a list of sentences as a file, which a resumed run can read again."""
        if isinstance(dataset, str | bytes) or not isinstance(dataset, Iterable):
            return dataset
        from ldlm_core.data.in_memory import stored_table  # pandas is slow to import

        return str(stored_table(dataset, storage.runs_dir() / ".corpora"))

    @field_validator("extra_metrics", mode="before")
    @classmethod
    def _read_a_list_from_text(cls, names: Any) -> Any:
        if isinstance(names, str):
            return [name for name in listed(names) if name != "none"]
        return names

    @field_serializer("extra_metrics")
    def _dump_a_list(self, names: tuple[str, ...]) -> list[str]:
        return list(names)  # YAML has no tuples

    @field_validator(*BUILT_IN_PARTS)
    @classmethod
    def _check_plugin_names(cls, given: Any, field: Any) -> Any:
        # Only a name's form is checked. Nothing is imported, as settings may come from a stranger.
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
    def _check_head_width(cls, dim: int) -> int:
        if dim % _HEAD_WIDTH:
            below = dim - dim % _HEAD_WIDTH
            raise ValueError(
                f"Attention heads are {_HEAD_WIDTH} wide, so it must be a multiple of "
                f"{_HEAD_WIDTH}: use {below} or {below + _HEAD_WIDTH}"
            )
        return dim

    @field_validator("device")
    @classmethod
    def _check_device_name(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise ValueError("Use auto, cpu, cuda, cuda:N or mps")
        return device

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        seeds = max(self.sampling_repeats, self.class_repeats)
        if (most := max(self.samples, self.class_samples) * seeds) > _MOST_SAMPLES:
            raise ValueError(
                f"samples × sampling_repeats is {most:,}, past the limit of {_MOST_SAMPLES:,}: "
                "lower either"
            )
        if 0 < self.batch_tokens < self.max_length:
            raise ValueError(
                f"batch_tokens={self.batch_tokens} can't hold one sentence of "
                f"max_length={self.max_length}: raise it to at least that"
            )
        if self.judge == "none" and {"judge_mauve", "judge_detector"} & set(self.extra_metrics):
            raise ValueError("judge_mauve and judge_detector need a judge: set judge='bert'")
        if self.lora and self.unfreeze_layers:
            raise ValueError("lora and unfreeze_layers are alternatives: set only one of them")
        return self

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        misfits = {
            "latent='words'": self.latent == "words",
            "lora or unfreeze_layers": self.adapts_encoder,
            "a baseline": self.has_baseline,
            "init_from": self.init_from != "none",
            "a denoiser of your own": self.latent == "tokens" and plugins.is_path(self.denoiser),
        }
        if self.is_paired and (misfit := next(filter(misfits.get, misfits), None)):
            raise ValueError(
                f"A paired corpus can't be trained on with {misfit}. Use preset='quick' or "
                "'laptop' without it, or set source_column='none' to model the targets alone"
            )
        return self

    @model_validator(mode="after")
    def _check_flow(self) -> Self:
        if self.is_flow and self.latent != "tokens":
            raise ValueError("The flow model needs latent='tokens': set it, or use another preset")
        if self.is_flow and self.tune_decoder:
            raise ValueError("The flow model has no pretrained decoder: leave tune_decoder out")
        for name, own in _FLOW_METHOD.items():
            if not self.is_flow and getattr(self, name) == own:
                raise ValueError(f"{name}={own!r} needs the flow model: set model='flow'")
        return self

    @model_validator(mode="after")
    def _check_latent(self) -> Self:
        if self.latent != "sentence" and (self.writer != "none" or self.denoiser == "vector"):
            raise ValueError("writer and denoiser='vector' need latent='sentence': set it")
        if self.latent == "sentence" and self.writer == "none":
            raise ValueError("latent='sentence' needs a writer: set writer='distilgpt2'")
        if self.latent != "words" and self.denoiser == "pretrained":
            raise ValueError("denoiser='pretrained' needs latent='words': set it")
        if self.latent == "words":
            if self.denoiser not in ("compact", "pretrained"):
                raise ValueError("latent='words' needs denoiser='compact' or 'pretrained': set one")
            if plugins.is_path(self.schedule) or plugins.is_path(self.sampler):
                raise ValueError("latent='words' has its own schedule and sampler: leave both out")
            if self.decoding == "beam":
                raise ValueError("latent='words' has no beam search: raise candidates instead")
            if self.gaussian_floor:
                raise ValueError("latent='words' has no fitted Gaussian: leave gaussian_floor out")
        for name in ("lora", "unfreeze_layers", "tune_decoder", "infill_samples"):
            if self.latent != "tokens" and getattr(self, name):
                raise ValueError(
                    f"{name} needs an encoder-decoder: leave it out, or set latent='tokens'"
                )
        return self


@cache
def _preset_file(name: str) -> dict[str, Any]:
    file = resources.files("ldlm_core.study") / "presets" / f"{name}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8")) or {}


def stored_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a record's settings with the value that each later one had before it existed."""
    defaults = {name: field.default for name, field in Config.model_fields.items()}
    return defaults | _BEFORE_IT_EXISTED | dict(stored)


def keyed_settings(config: Config, stage: Stage) -> dict[str, Any]:
    """Return the settings that the training key or the scoring key hashes."""
    return {
        name: value
        for name, value in config
        if stage_of(name) == stage and is_active(config, name)
        if value != _BEFORE_IT_EXISTED.get(name)
    }


def idle_settings(config: Config) -> dict[str, str]:
    """Find the settings that were changed but do nothing, each with the feature that it needs."""
    preset = Config(**{name: getattr(config, name) for name in _CHOOSE_DEFAULTS})
    earlier = stored_settings({})  # which a stored run has, though its user never gave them
    return {
        name: str(feature_of(name))
        for name, value in config
        if not is_active(config, name) and name != feature_of(name)
        if value not in (getattr(preset, name), earlier[name], Config.model_fields[name].default)
    }


def require_effect(idle: Mapping[str, str]) -> None:
    """Refuse settings that do nothing, since their user believes that they do."""
    if idle:
        causes = (f"{name} has no effect without {feature}." for name, feature in idle.items())
        raise InputError(f"{' '.join(causes)} Set both, or neither.")


def stage_of(name: str) -> Stage | None:
    """Return the stage whose key holds a setting's value, if there is one."""
    return _declared(name)["stage"]


def feature_of(name: str) -> str | None:
    """Return the feature without which a setting has no effect, if there is one."""
    return _declared(name)["needs"]


def is_active(settings: Config | Mapping[str, Any], name: str) -> bool:
    """Say whether a setting has an effect, which it hasn't while its feature is off."""
    feature = feature_of(name)
    values = vars(settings) if isinstance(settings, Config) else settings
    return feature is None or bool(_FEATURES[feature](values))


def _declared(name: str) -> Any:
    return Config.model_fields[name].json_schema_extra


def grouped_settings() -> dict[str, list[str]]:
    """Return the settings' names under the headings that the notebook shows."""
    groups: dict[str, list[str]] = {}
    for name in Config.model_fields:
        if name in _GROUPS:
            group = groups[_GROUPS[name]] = []
        group.append(name)
    return groups


def plugins_in(config: Config, stage: Stage | None = None) -> dict[str, str]:
    """Map each `my_module:name` that a stage uses, or that any stage uses, to its setting."""
    return {
        name: part
        for part in BUILT_IN_PARTS
        if stage in (None, stage_of(part))
        for name in (config.extra_metrics if part == "extra_metrics" else [getattr(config, part)])
        if plugins.is_path(name)
    }


def plugin_digests(config: Config, stage: Stage | None = None) -> dict[str, str]:
    """Hash the source code of each plugin that a stage uses, or that any stage uses."""
    named = plugins_in(config, stage).items()
    return {name: plugins.source_digest(setting, name) for name, setting in named}
