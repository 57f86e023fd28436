"""From what a user asks of a sentence to what the denoiser is told, or to a clear refusal."""

from collections.abc import Sequence

from ldlm_core.data.cells import label_name
from ldlm_core.diffusion.sampling import Condition
from ldlm_core.errors import InputError, did_you_mean, require_count, require_share

SHORTEST = 3  # tokens in a latent: a word between the start and end marks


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


def require_length(length: int, least: int, most: int) -> None:
    require_count("length", length, least)
    if length > most:
        raise InputError(
            f"length={length} is past this model's limit of {most} tokens. Lower it, or train "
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
