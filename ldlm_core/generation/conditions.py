"""From what a user asks of a sentence to what the denoiser is told, or to a clear refusal."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ldlm_core.data.text import collapse_spaces, label_name
from ldlm_core.diffusion import Condition
from ldlm_core.errors import InputError, did_you_mean, first_line, require_count, require_share
from ldlm_core.latents.space import LatentSpace


def condition_for(
    labels: Sequence[str], label: str | None, level: float | None, guidance: float
) -> Condition:
    """`level` runs from the first of two labels, at 0, to the second, at 1."""
    if label is None and level is None:
        return Condition(len(labels))
    if not labels:
        given = f"label={label!r}" if level is None else f"level={level!r}"
        raise InputError(
            f"{given} can't be used: this model was trained without labels. Leave it out, or "
            "train on a labelled corpus such as sst, or with a labeller."
        )
    if level is not None:
        return Condition(_blend(labels, label, level), guidance)
    if label_name(label) not in labels:
        raise InputError(
            f"label={label!r} is not one of this model's: {', '.join(labels)}."
            + did_you_mean(str(label), labels)
            + (" For a point between two labels, use level." if isinstance(label, float) else "")
        )
    return Condition(labels.index(label_name(label)), guidance)


def require_length(length: int, space: LatentSpace, least: int = 1) -> None:
    if space.max_length == 1:
        raise InputError(
            f"length={length!r} can't be used: this model's latent is one vector, and its writer "
            "chooses where to stop. Leave it out."
        )
    require_count("length", length, max(least, space.min_length))
    if length > (most := space.max_length):
        raise InputError(
            f"length={length} is past this model's limit of {most} tokens. Lower it, or train "
            "with a larger max_length."
        )


def checked_latents(latents: Iterable[Any], space: LatentSpace) -> list[Tensor]:
    wanted = (
        f"Give a list of latents, each [1 to {space.max_length}, {space.width}], as encode does."
    )
    try:
        tensors = [torch.as_tensor(latent, dtype=torch.float32).detach() for latent in latents]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"latents can't be read as numbers ({first_line(error)}). {wanted}"
        ) from None
    for number, x in enumerate(tensors):
        if x.shape[1:] != (space.width,) or not 1 <= len(x) <= space.max_length:
            raise InputError(f"latents[{number}] has the shape {list(x.shape)}. {wanted}")
        if not x.isfinite().all():
            raise InputError(f"latents[{number}] has values that are not finite. {wanted}")
    return tensors


def one_sentence(name: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{name}={text!r} can't be used. Give one sentence, as a string.")
    return collapse_spaces(text)


def require_fit(name: str, tokens: int, most: int) -> None:
    if tokens > most:
        raise InputError(
            f"{name} takes {tokens} tokens, and this model's limit is {most}. Shorten it, or train "
            "with a larger max_length."
        )


def _blend(labels: Sequence[str], label: str | None, level: float) -> tuple[float, ...]:
    if label is not None:
        raise InputError("label and level are alternatives: give only one of them.")
    if len(labels) != 2:
        raise InputError(
            f"level can't be used: it runs between two labels, and this model has {len(labels)} "
            f"({', '.join(labels)}). Give a label instead."
        )
    require_share("level", level)
    return 1 - float(level), float(level), 0.0
