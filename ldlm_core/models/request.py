"""A request holds all that one call asks of a model, so that a model keeps no such state."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.constraints import Template
from ldlm_core.models.decoding import Strategy
from ldlm_core.models.seeds import derive_seed, sentence_seeds

REDRAWS = 3  # of an empty output, before it is left empty

OnBatch = Callable[[int], None]  # is told how many more sentences have been written


@dataclass(frozen=True)
class Step:
    """A step of the sampler shows one batch's latents, each [length, width] and on the CPU."""

    rows: list[int]  # which of the n sentences these are
    t: int  # the timestep, which falls from 999
    noisy: list[Tensor]
    estimates: list[Tensor]  # of the clean latents


@dataclass(frozen=True)
class Generated:
    """Generated sentences come with the number of empty outputs, whether redrawn or not."""

    texts: list[str]
    empty_outputs: int


@dataclass(frozen=True)
class Request:
    """A request is for some sentences. A model's `request` makes one from a call's options."""

    settings: Any  # the model's, with the call's changes, such as to `sampling_steps`
    strategy: Strategy  # how the decoder chooses its tokens
    label: int | tuple[float, ...] | None = None  # the class to write, or a blend's weights
    guides: Sequence[Any] = ()
    prompt: str = ""
    keywords: Sequence[str] = ()
    keep: Sequence[str] = ()  # phrases that a rewrite leaves as they are
    length: int | None = None
    callback: Callable[[Step], object] | None = None  # sees each step of the sampler
    on_batch: OnBatch | None = None
    # For a control experiment: this maps (noise, mask) to latents, in the sampler's place.
    stand_in: Callable[[Tensor, Tensor], Tensor] | None = None
    forces_templates: bool = True  # whether the decoder must write a template's given tokens

    # Each of these is empty, or has an entry for each sentence, or one for all.
    rows: Sequence[int] = ()  # the sentence's place among the call's
    seeds: Sequence[int] = ()
    lengths: Sequence[int] = ()  # of its latent
    sources: Sequence[str] = ()
    templates: Sequence[str] = ()  # with gaps to fill,
    layouts: Sequence[Template] = ()  # and the same as tokens

    def for_seeds(self, seeds: Sequence[int]) -> "Request":
        """Return the request for one sentence from each seed."""
        if len(self.sources) > 1 and len(self.sources) != len(seeds):
            raise InputError("source is a list, and this call takes one text. Give a string.")
        return replace(self, rows=range(len(seeds)), seeds=seeds).only(range(len(seeds)))

    def only(self, rows: Iterable[int]) -> "Request":
        """Return the request for some of its sentences."""
        changes: dict[str, Any] = {}
        for name in ("rows", "seeds", "lengths", "sources", "templates", "layouts"):
            if own := getattr(self, name):
                changes[name] = [own[row % len(own)] for row in rows]
        return replace(self, **changes)

    @property
    def decoding_seeds(self) -> list[int]:
        """Return a seed for each sentence's words, which is independent of its latent's."""
        return [derive_seed(seed) for seed in self.seeds]


def redrawing_empty(
    write: Callable[[Request], list[str]], n: int, seed: int, request: Request
) -> Generated:
    """Get n texts from `write`, and draw the empty ones again from other seeds."""
    request = request.for_seeds(sentence_seeds(seed, n))
    texts = write(request)
    empty_outputs = texts.count("")
    for attempt in range(1, 1 + REDRAWS):
        if pending := [row for row, text in enumerate(texts) if not text]:
            again = replace(request, seeds=sentence_seeds(seed, n, attempt), on_batch=None)
            redrawn = write(again.only(pending))
            for row, text in zip(pending, redrawn, strict=True):
                texts[row] = text
            empty_outputs += redrawn.count("")
    return Generated(texts, empty_outputs)
