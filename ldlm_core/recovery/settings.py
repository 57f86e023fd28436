"""The settings of recovery, once: how a vector is sought, and how an LSTM is trained."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ldlm_core.errors import InputError, did_you_mean


def setting(default: Any, meaning: str, **bounds: Any) -> Any:
    return Field(default, description=meaning, **bounds)


class Settings(BaseModel):
    """Checked as they are made. One that is left out, or None, takes its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **settings: Any) -> None:
        known = type(self).model_fields
        for name in settings:
            if name not in known:
                hint = did_you_mean(name, known) or f" The settings are: {', '.join(known)}."
                raise InputError(f"There is no setting {name!r}.{hint}")
        try:
            super().__init__(**{name: v for name, v in settings.items() if v is not None})
        except ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None

    @field_validator("*", mode="before")
    @classmethod
    def _no_switch_for_a_number(cls, value: Any, field: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[field.field_name].annotation is not bool:
            raise ValueError("It is not a switch, so true and false don't apply")
        return value


class Search(Settings):
    """From a sentence to its vector z, and back."""

    layer: int | None = setting(
        None, "The transformer's block that z is added before; unset is two thirds up", ge=0
    )
    dimension: int | None = setting(None, "Size of z; unset takes the model's own, d*", ge=1)
    optimiser: Literal["adam", "cg"] = setting("adam", "adam, or cg for conjugate gradient")
    steps: int = setting(200, "Most iterations for one sentence", ge=1)
    learning_rate: float = setting(0.3, "Adam's first rate, which falls linearly", gt=0, le=1000)
    margin: float = setting(0.05, "A sentence is solved once it wins by this many nats", gt=0)
    beams: int = setting(1, "Width of the beam search; 1 is greedy", ge=1, le=100)
    max_tokens: int = setting(100, "Longest sentence taken, and longest written", ge=1)
    seed: int = setting(0, "Seed of z's start", ge=0)
    projection_seed: int = setting(0, "Seed of the random projection", ge=0)


class Training(Settings):
    """A 2-layer LSTM language model."""

    width: int = setting(256, "The LSTM's width d; its d* is 4d", ge=1)
    corpora: tuple[str, ...] = setting(
        ("sst", "e2e"), "Corpora that the vocabulary is made from", min_length=1
    )
    train_on: tuple[str, ...] = setting((), "Corpora that the LSTM learns; unset takes corpora")
    vocabulary: int = setting(2048, "Tokens of the byte-level BPE, with the end mark", ge=257)
    train_sentences: int = setting(8000, "Training sentences from each corpus, at most", ge=1)
    train_steps: int = setting(1000, "Most steps of training", ge=1)
    train_batch: int = setting(32, "Sentences in a training step", ge=1)
    train_rate: float = setting(0.005, "The peak rate of training", gt=0)
    train_seed: int = setting(0, "Seed of the initial weights and the batches", ge=0)


def _explain(problem: Mapping[str, Any]) -> str:
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"{reason}."
    return f"{problem['loc'][0]}={problem['input']!r} can't be used. {reason}."
