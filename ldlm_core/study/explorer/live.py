"""Asking a trained model for sentences."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
import torch

from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import MODEL
from ldlm_core.experiment.run import Run
from ldlm_core.generation.guides import CLASS_WEIGHT, EXAMPLE_WEIGHT, Guide
from ldlm_core.generation.model import Step
from ldlm_core.study.display import python_to_open
from ldlm_core.study.explorer import marks
from ldlm_core.study.explorer.sheet import Sheet
from ldlm_core.study.explorer.vector_map import vector_map
from ldlm_core.study.steering import toward

Method = Literal["generate", "infill", "rewrite", "interpolate", "trajectory"]
GAP = "___"
# An error opens with the argument at fault, which the user knows by its control.
_CONTROLS = {"n": "Sentences", "length": "Tokens", "text": "Sentence"}
_CONTROLS |= {name: name.capitalize() for name in ("template", "start", "end", "label", "level")}
_CONTROLS |= {name: name.capitalize() for name in ("prompt", "keywords", "toward")}
_MAPPED = 200  # of a run's samples


@dataclass(frozen=True, repr=False)
class Steer:
    """A guide, as the Python that makes it. `strength` multiplies its usual weight."""

    kind: Literal["toward", "like"]
    text: str
    strength: float

    @property
    def weight(self) -> float:
        return self.strength * (EXAMPLE_WEIGHT if self.kind == "like" else CLASS_WEIGHT)

    def __repr__(self) -> str:
        maker = "run.guide_like(" if self.kind == "like" else "toward(run, "
        return f"{maker}{self.text!r}, {self.weight:g})"

    def guide(self, run: Run) -> Guide:
        if self.kind == "like":
            return run.guide_like(self.text, self.weight)
        return toward(run, self.text, self.weight)


@dataclass(frozen=True)
class Call:
    """A call of one of Run's methods. As a string, it is the Python that repeats it."""

    method: Method
    texts: tuple[str, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()  # pairs, so that a call can key a cache

    @classmethod
    def of(cls, method: Method, *texts: str, **options: Any) -> "Call":
        return cls(method, texts, tuple(pair for pair in options.items() if pair[1] is not None))

    def __str__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self.options)
        return f"run.{self.method}({', '.join([*map(repr, self.texts), *options])})"


def answer(run: Run, name: str, call: Call) -> Sheet:
    options, opening = dict(call.options), python_to_open(run)
    try:
        if steers := options.get("guides"):
            options["guides"] = [steer.guide(run) for steer in steers]
            opening += "; from ldlm_core.study.steering import toward"
        texts: list[str] = getattr(run, call.method)(*call.texts, **options)
    except InputError as error:
        raise InputError(re.sub(r"^\w+", lambda w: _CONTROLS.get(w[0], w[0]), str(error))) from None
    rows = pd.DataFrame({"text": texts, "run": name, "call": str(call)})
    if call.method == "trajectory":
        rows["step"] = range(1, len(texts) + 1)
    pairs = zip(texts, _origins(call, texts), strict=True)
    changes = [marks.changed(text, before) for text, before in pairs]
    details = ["step"] if "step" in rows else []
    picture = _map(run, options) if details and run.config.has_writer else ""
    return Sheet(name, [f"{opening}; {call}"], rows, changes, details, picture=picture)


def _map(run: Run, options: dict[str, Any]) -> str:
    steps = list[Step]()
    run.generate(callback=steps.append, **options)
    samples = run.samples
    own = [text for text in samples["text"][samples["variant"] == MODEL][:_MAPPED] if text]
    places, path = run.encode(own), [step.estimates[0] for step in steps]
    return vector_map(own, torch.cat(places)[:, :2].numpy(), torch.cat(path)[:, :2].numpy())


def _origins(call: Call, texts: Sequence[str]) -> Sequence[str]:
    """What each text's changes are marked against."""
    if call.method in ("infill", "rewrite"):
        return [call.texts[0]] * len(texts)
    if call.method in ("interpolate", "trajectory"):
        return [*texts[:1], *texts[:-1]]
    return texts


def examples(samples: pd.DataFrame) -> tuple[str, str]:
    """Two of a run's own sentences of a handy length, for the text boxes to start with."""
    own = samples[samples["variant"] == MODEL].drop_duplicates("text")
    texts = own.sort_values("words", key=lambda n: (n - 10).abs(), kind="stable")["text"]
    first, second, *_ = [*texts.head(2), "", ""]
    return first, second


def with_gap(text: str) -> str:
    """A template that keeps the sentence's first and last third."""
    words = text.split()
    kept = len(words) // 3
    return " ".join([*words[:kept], GAP, *words[len(words) - kept :]])
