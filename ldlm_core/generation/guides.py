"""Guides: what steers a sentence vector as it is denoised, with no retraining."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ldlm_core.data.text import label_name
from ldlm_core.diffusion import Guides, Score
from ldlm_core.errors import InputError, did_you_mean, first_line
from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.latents.space import LatentSpace
from ldlm_core.runtime.linear import logistic_regression
from ldlm_core.runtime.tensor_files import tensors_digest

CLASS_WEIGHT, EXAMPLE_WEIGHT = 24.0, 1.0
FEWEST_EXAMPLES = 5  # of each class: one to hold out, and some to learn from
_HELD_OUT_SHARE, _INVERSE_PENALTY = 0.2, 0.1


@dataclass(frozen=True)
class Guide:
    """Called on vectors [batch, width], it gives each one's score: the higher, the better."""

    score: Score
    made_for: str  # the digest of the projection whose vectors it reads

    def __call__(self, x: Tensor) -> Tensor:
        return self.score(x, torch.zeros_like(x[0]))


AnyGuide = Guide | Callable[[Tensor], Tensor]


@dataclass(frozen=True, repr=False, eq=False)
class Probe:
    """A linear classifier of sentence vectors. `accuracy` is on examples that were held out."""

    labels: tuple[str, ...]
    accuracy: float
    weights: Tensor  # [labels, width]
    biases: Tensor  # [labels]
    made_for: str

    def __repr__(self) -> str:
        return f"Probe({', '.join(self.labels)}; held-out accuracy {self.accuracy:.0%})"

    def toward(self, label: str, weight: float = CLASS_WEIGHT) -> Guide:
        return self._guide([self._index(label)], weight)

    def away_from(self, label: str, weight: float = CLASS_WEIGHT) -> Guide:
        return self._guide(sorted({*range(len(self.labels))} - {self._index(label)}), weight)

    def _index(self, label: str) -> int:
        if label_name(label) not in self.labels:
            raise InputError(
                f"label={label!r} is not one of this guide's: {', '.join(self.labels)}."
                + did_you_mean(str(label), self.labels)
            )
        return self.labels.index(label_name(label))

    def _guide(self, wanted: list[int], weight: float) -> Guide:
        return Guide(partial(self._score, wanted, _checked_weight(weight)), self.made_for)

    def _score(self, wanted: list[int], weight: float, x: Tensor, unsure: Tensor) -> Tensor:
        """An unsure vector gets a softer verdict (MacKay's approximation, 1992)."""
        weights, biases = self.weights.to(x.device), self.biases.to(x.device)
        softening = (1 + math.pi / 4 * (weights.square() @ unsure).mean()).sqrt()
        return weight * ((x @ weights.T + biases) / softening).log_softmax(1)[:, wanted].logsumexp(
            1
        )


def fit_guide(space: LatentSpace, texts: Sequence[str], labels: Iterable[Any]) -> Probe:
    """It is scored on a fifth of each class, and then fitted again to all."""
    space = sentence_space(space, "fit_guide")
    examples = _examples(texts, labels)
    x, y = space.corpus_vectors(texts).numpy()[examples.index], examples["label"]
    is_held = y.index.isin(y.groupby(y).sample(frac=_HELD_OUT_SHARE, random_state=0).index)
    model = logistic_regression(1 / _INVERSE_PENALTY, max_iter=1000)
    accuracy = model.fit(x[~is_held], y[~is_held]).score(x[is_held], y[is_held])
    weights, biases = model.fit(x, y).coef_, model.intercept_
    if len(model.classes_) == 2:  # scikit-learn then keeps only the difference
        weights, biases = (np.concatenate([-part, part]) / 2 for part in (weights, biases))
    parts = (torch.tensor(part, dtype=torch.float32) for part in (weights, biases))
    return Probe(tuple(model.classes_), float(accuracy), next(parts), next(parts), _digest(space))


def like(space: SentenceSpace, text: str, weight: float) -> Guide:
    """As though the text's vector were a noisy reading of ours, the less noisy the more weight."""
    weight, target = _checked_weight(weight), space.vectors([text])

    def score(x: Tensor, unsure: Tensor) -> Tensor:
        precisions = weight / (weight * unsure + space.projection.variances.to(x.device))
        return -((x - target.to(x.device)).square() * precisions).sum(1) / 2

    return Guide(score, _digest(space))


def checked_guides(space: LatentSpace, guides: Iterable[AnyGuide] | None) -> Guides | None:
    given: list[Any] = list(guides) if isinstance(guides, Iterable) else [guides]
    if guides is None or not given:
        return None
    space = sentence_space(space, "guides")
    variances = space.projection.variances.to(space.compute.device)
    scores = (_score_of(f"guides[{i}]", guide, space, variances) for i, guide in enumerate(given))
    return Guides(tuple(scores), variances)


def sentence_space(space: LatentSpace, needed_by: str) -> SentenceSpace:
    if not isinstance(space, SentenceSpace):
        raise InputError(
            f"{needed_by} can't be used: this model has a vector for each token, and a guide reads "
            "one for the sentence. Use label, or train with preset='quick' or latent='sentence'."
        )
    return space


def _score_of(name: str, guide: Any, space: SentenceSpace, variances: Tensor) -> Score:
    if isinstance(guide, Probe):
        raise InputError(f"{name} names no class. Give its .toward({guide.labels[0]!r}).")
    if isinstance(guide, Guide):
        if guide.made_for != _digest(space):
            raise InputError(f"{name} was made for another run's vectors. Make it with this run.")
        return guide.score
    trial = variances.expand(3, -1).clone().requires_grad_()
    try:
        with torch.enable_grad():
            scores = guide(trial)
            torch.autograd.grad(scores.sum(), trial)
        if scores.shape != (len(trial),):
            raise ValueError(f"it gives the shape {list(scores.shape)} for {len(trial)} vectors")
    except Exception as error:  # a user's own function can fail in any way
        raise InputError(
            f"{name} can't be used ({first_line(error)}). Give a differentiable function from "
            f"vectors [batch, {space.width}] to scores [batch], or a probe's toward(label)."
        ) from error
    return lambda x, unsure: guide(x)


def _examples(texts: Sequence[str], labels: Iterable[Any]) -> pd.DataFrame:
    """A repeated sentence counts once, or it could be both learnt from and held out."""
    is_list = isinstance(labels, Iterable) and not isinstance(labels, str)
    names = [label_name(label) for label in labels] if is_list else []
    if len(names) != len(texts):
        raise InputError(
            f"labels can't be used: there are {len(texts)} texts and {len(names)} labels. Give a "
            "list with one label for each text."
        )
    if "" in names:
        raise InputError(f"labels[{names.index('')}] is empty. Fill it in, or remove its text.")
    examples = pd.DataFrame({"text": texts, "label": names}).drop_duplicates()
    counts = examples["label"].value_counts()
    if len(counts) < 2:
        raise InputError(f"Every label is {names[0]!r}. A guide needs two or more classes.")
    if counts.min() < FEWEST_EXAMPLES:
        raise InputError(
            f"The label {counts.idxmin()!r} has {counts.min()} distinct sentences, and a guide "
            f"needs {FEWEST_EXAMPLES} of each. Add more, or leave that class out."
        )
    return examples


def _checked_weight(weight: Any) -> float:
    if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 <= float(weight) <= 1000:
        raise InputError(f"weight={weight!r} can't be used. Give a number from 0 to 1,000.")
    return float(weight)


def _digest(space: SentenceSpace) -> str:
    return tensors_digest(vars(space.projection))
