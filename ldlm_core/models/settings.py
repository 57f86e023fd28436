"""The keywords of `from_encoder`, which a saved model records."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from ldlm_core.errors import (
    InputError,
    did_you_mean,
    require_choice,
    require_count,
    require_fraction,
    require_number,
)
from ldlm_core.models.decoding import STRATEGIES, Strategy, strategy_for
from ldlm_core.models.denoisers import HEAD_WIDTH
from ldlm_core.models.diffusion import (
    DIFFUSION_STEPS,
    LOSSES,
    Sampler,
    Schedule,
    alphas,
    built_in_schedules,
    ddim,
)

Part = TypeVar("Part")


@dataclass(frozen=True)
class ModelSettings:
    """Every model has these settings. The defaults are the thesis's (Table A.1)."""

    max_length: int = 64  # the most tokens in a sentence
    denoiser: str | Callable[..., nn.Module] = "thesis"  # a name, or a function of a `Shape`
    dim: int = 512
    layers: int = 10
    dropout: float = 0.1
    label_dropout: float = 0.1  # the fraction of labels hidden, for classifier-free guidance

    # A call that writes text may change the settings that `for_sampling` names.
    for_sampling: ClassVar = frozenset(
        {"sampling_steps", "guidance", "candidates", "decoding", "temperature", "top_p"}
    )
    sampling_steps: int = 250
    guidance: float = 1.0  # the weight of classifier-free guidance; 1 is none
    candidates: int = 0  # the number of drafts of which the best is kept; 0 suits the task
    decoding: str = "beam"  # or greedy, nucleus or sample
    temperature: float = 1.0
    top_p: float = 0.0  # 0 takes the decoding's own

    def __post_init__(self) -> None:
        for name in ("max_length", "dim", "layers"):
            require_count(name, getattr(self, name), least=1)
        if self.dim % HEAD_WIDTH:
            raise InputError(
                f"dim={self.dim} can't be used. Attention heads are {HEAD_WIDTH} wide, so give a "
                "multiple of that."
            )
        for name in ("dropout", "label_dropout", "top_p"):
            require_fraction(name, getattr(self, name))
        require_count("sampling_steps", self.sampling_steps, 1, DIFFUSION_STEPS)
        require_count("candidates", self.candidates, most=1000)
        require_number("guidance", self.guidance, 0, 100)
        require_number("temperature", self.temperature, 0.01, 10)
        require_choice("decoding", self.decoding, STRATEGIES)

    @classmethod
    def given(cls, keywords: Mapping[str, Any]) -> Self:
        """Make the settings from a caller's keywords, and refuse a misspelt one."""
        require_known(keywords, [own.name for own in fields(cls)])
        return cls(**keywords)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """Make the settings from those of the values that this kind of model has."""
        return cls(**{own.name: values[own.name] for own in fields(cls) if own.name in values})

    def recorded(self) -> dict[str, Any]:
        """Return the settings as plain values, with a caller's own function under its name."""
        return {k: import_name(own) if callable(own) else own for k, own in vars(self).items()}

    @property
    def strategy(self) -> Strategy:
        """Return how the decoder chooses its tokens."""
        return strategy_for(self.decoding, self.temperature, self.top_p)

    def for_call(self, changes: Mapping[str, Any]) -> Self:
        """Apply one call's options. A temperature or a top_p makes a search sample its words."""
        require_known(changes, self.for_sampling)
        changed = replace(self, **changes)
        if changes.keys() & {"temperature", "top_p"} and changed.strategy.top_p is None:
            if "decoding" in changes:
                raise InputError(
                    f"decoding={changed.decoding!r} draws no words, so temperature and top_p can't "
                    "be used. Leave them out, or set decoding='sample'."
                )
            return replace(changed, decoding="sample")
        return changed


@dataclass(frozen=True)
class LatentSettings(ModelSettings):
    """A model whose denoiser estimates vectors has these settings too."""

    self_conditioning: bool = True
    losses: ClassVar[tuple[str, ...]] = tuple(LOSSES)
    loss: str = "l1"  # or l2
    schedule: str | Schedule = "linear"  # or cosine, tan, or a function
    tan_d: float = 9.0

    for_sampling: ClassVar = ModelSettings.for_sampling | {"sampler", "eta"}
    sampler: str | Sampler = "ddim"
    eta: float = 1.0  # the noise that DDIM adds at each step; 0 is deterministic
    length_bound: bool = True  # whether a greedy or sampled sentence ends soon after its latent

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("loss", self.loss, self.losses)
        require_fraction("eta", self.eta)

    @property
    def strategy(self) -> Strategy:
        return strategy_for(self.decoding, self.temperature, self.top_p, self.length_bound)

    def schedules(self) -> dict[str, Schedule]:
        """Return the noise schedules that `schedule` can name."""
        return built_in_schedules(self.tan_d)

    def samplers(self) -> dict[str, Sampler]:
        """Return the samplers that `sampler` can name."""
        return {"ddim": partial(ddim, eta=self.eta)}

    def alphas(self) -> Tensor:
        """Tabulate the noise schedule, [1000]."""
        schedule = find_part("schedule", self.schedule, self.schedules())
        return torch.as_tensor(alphas(schedule)).double()

    def find_sampler(self) -> Sampler:
        """Return the sampler as a function."""
        return find_part("sampler", self.sampler, self.samplers())


@dataclass(frozen=True)
class TokenSettings(LatentSettings):
    """A model with a vector for each of the encoder's tokens has this setting too."""

    contextual: bool = True  # false takes the encoder's input embeddings, and not its last states


def find_part(setting: str, given: str | Part, built_in: Mapping[str, Any]) -> Part:
    """Return the built-in part of that name, or the caller's own. Nothing is imported by name."""
    if not isinstance(given, str):
        return given
    if ":" in given:  # as a saved model records a caller's own
        raise InputError(
            f"This model has a {setting} of its own, {given}. Import it, and give it as "
            f"{setting}={given.rpartition(':')[2]}."
        )
    require_choice(setting, given, built_in)
    return built_in[given]


def import_name(part: Any) -> str:
    """Name a class or function as `module:name`, which is how a setting names a user's own."""
    named = part if hasattr(part, "__name__") else type(part)
    return f"{named.__module__}:{named.__name__}"


def require_known(keywords: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is none of the known ones, as Python would."""
    for name in keywords:
        if name not in known:
            raise TypeError(
                f"There is no option {name!r}.{did_you_mean(name, known)} Beside its named "
                f"arguments, this call takes {', '.join(sorted(known))}."
            )
