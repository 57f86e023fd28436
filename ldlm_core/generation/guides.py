"""Guides, which steer a vector as it is denoised (classifier guidance), with no retraining."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ldlm_core.data.corpus import ordered_labels
from ldlm_core.data.text import label_name
from ldlm_core.diffusion import LogLikelihood
from ldlm_core.errors import InputError, did_you_mean, first_line
from ldlm_core.runtime.linear import logistic_regression

CLASS_WEIGHT, EXAMPLE_WEIGHT = 24.0, 1.0
FEWEST_EXAMPLES = 5  # of each class: one for each fold of the cross-validation
_L2_PENALTY = 10.0
_STANDARD_ERRORS = 2.5  # by which a classifier must beat chance


@dataclass(frozen=True)
class Guide:
    """A guide scores vectors [batch, width]. Sampling moves them toward higher scores."""

    log_likelihood: LogLikelihood
    made_for: str  # identifies the vectors that it reads

    def __call__(self, x: Tensor) -> Tensor:
        return self.log_likelihood(x, torch.zeros_like(x[0]))


@dataclass(frozen=True, repr=False, eq=False)
class Probe:
    """A probe is a linear classifier, from which guides are made.

    `accuracy` is the balanced accuracy, cross-validated, so that guessing gets `chance` however
    unequal the classes are.
    """

    default_weight: ClassVar[float] = CLASS_WEIGHT
    labels: tuple[str, ...]
    accuracy: float
    beats_chance: bool
    weights: Tensor  # [labels, width]
    biases: Tensor  # [labels]
    made_for: str

    @property
    def chance(self) -> float:
        """Return the balanced accuracy of guessing."""
        return 1 / len(self.labels)

    def __repr__(self) -> str:
        scores = f"balanced accuracy {self.accuracy:.0%}, chance {self.chance:.0%}"
        return f"Probe({', '.join(self.labels)}; {scores})"

    def toward(self, label: str, weight: float | None = None) -> Any:
        """Make a guide toward one class. A higher `weight` is obeyed more, and costs fluency."""
        return self._guide([self._index(label)], weight)

    def away_from(self, label: str, weight: float | None = None) -> Any:
        """Make a guide toward every class but one."""
        return self._guide(sorted({*range(len(self.labels))} - {self._index(label)}), weight)

    def make_guide(self, wanted: list[int], weight: float) -> Any:
        """Make a guide toward any of the `wanted` classes."""
        return Guide(partial(self._log_likelihood, wanted, weight), self.made_for)

    def _index(self, label: str) -> int:
        if label_name(label) not in self.labels:
            raise InputError(
                f"label={label!r} is not one of this guide's: {', '.join(self.labels)}."
                + did_you_mean(str(label), self.labels)
            )
        return self.labels.index(label_name(label))

    def _guide(self, wanted: list[int], weight: float | None) -> Any:
        if not self.beats_chance:
            raise InputError(
                f"This guide can't steer: its balanced accuracy of {self.accuracy:.0%} is no "
                f"better than chance ({self.chance:.0%}), given its number of examples. Check that "
                "each label belongs to its text, or give more examples of each class."
            )
        weight = self.default_weight if weight is None else checked_weight(weight)
        return self.make_guide(wanted, weight)

    def _log_likelihood(
        self, wanted: list[int], weight: float, x: Tensor, variance: Tensor
    ) -> Tensor:
        weights, biases = self.weights.to(x.device), self.biases.to(x.device)
        # An uncertain vector gets softer logits (the approximation of MacKay, 1992).
        softening = (1 + math.pi / 4 * (weights.square() @ variance).mean()).sqrt()
        logits = (x @ weights.T + biases) / softening
        return weight * logits.log_softmax(1)[:, wanted].logsumexp(1)


def fit_probe(
    texts: Sequence[str],
    labels: Iterable[Any],
    features: Any,
    made_for: str,
    l2_penalty: float = _L2_PENALTY,
) -> Probe:
    """Fit a logistic regression to the texts' `features` [texts, width], and cross-validate it."""
    from sklearn.model_selection import StratifiedKFold, cross_val_predict  # slow to import

    examples = _examples(texts, labels)
    x, (y, names) = features[examples.index.to_numpy()], pd.factorize(examples["label"], sort=True)
    classifier, counts = logistic_regression(l2_penalty, max_iter=1000), np.bincount(y)
    folds = StratifiedKFold(FEWEST_EXAMPLES, shuffle=True, random_state=0)
    # Dividing by the class sizes takes out the prior, which does no steering.
    guesses = (
        cross_val_predict(classifier, x, y, cv=folds, method="predict_proba") / counts
    ).argmax(1)
    accuracy = float(np.mean(np.bincount(y, guesses == y) / counts))
    rates = np.bincount(guesses, minlength=len(names)) / len(y)
    error = math.sqrt((rates * (1 - rates) / counts).sum()) / len(names)  # were the guesses blind
    beats_chance = accuracy - 1 / len(names) > _STANDARD_ERRORS * error + 1e-9
    return Probe(tuple(names), accuracy, beats_chance, *fit_classifier(x, y, l2_penalty), made_for)


def fit_classifier(features: Any, classes: Any, l2_penalty: float) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression, and return its weights [classes, width] and biases [classes]."""
    classifier = logistic_regression(l2_penalty, max_iter=1000).fit(features, classes)
    parts = [classifier.coef_, classifier.intercept_]
    if len(classifier.classes_) == 2:  # scikit-learn then keeps only the difference
        parts = [np.concatenate([-part, part]) / 2 for part in parts]
    return torch.tensor(parts[0]).float(), torch.tensor(parts[1]).float()


def guide_to_vector(target: Tensor, variances: Tensor, weight: float, made_for: str) -> Guide:
    """Make a guide that treats `target` as a noisy observation, the less noisy the more weight."""
    weight = checked_weight(weight)

    def log_likelihood(x: Tensor, variance: Tensor) -> Tensor:
        precisions = weight / (weight * variance + variances.to(x.device))
        return -((x - target.to(x.device)).square() * precisions).sum(1) / 2

    return Guide(log_likelihood, made_for)


def as_log_likelihood(name: str, guide: Any, trial: Tensor, made_for: str) -> LogLikelihood:
    """Check a guide of ours, or try a user's own function on `trial` vectors [batch, width]."""
    if isinstance(guide, Probe):
        raise InputError(f"{name} names no class. Give its .toward({guide.labels[0]!r}).")
    if isinstance(guide, Guide):
        if guide.made_for != made_for:
            raise InputError(f"{name} was made for another run's vectors. Make it with this run.")
        return guide.log_likelihood
    try:
        with torch.enable_grad():
            scores = guide(x := trial.clone().requires_grad_())
            torch.autograd.grad(scores.sum(), x)
        if scores.shape != (len(x),):
            raise ValueError(f"it gives the shape {list(scores.shape)} for {len(x)} vectors")
    except Exception as error:  # a user's own function can fail in any way
        raise InputError(
            f"{name} can't be used ({first_line(error)}). Give a differentiable function from "
            f"vectors [batch, {trial.shape[1]}] to scores [batch], or a probe's toward(label)."
        ) from error
    return lambda x, variance: guide(x)


def checked_weight(weight: Any) -> float:
    """Refuse a guide's weight that is not a number from 0 to 1,000."""
    if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 <= float(weight) <= 1000:
        raise InputError(f"weight={weight!r} can't be used. Give a number from 0 to 1,000.")
    return float(weight)


def _examples(texts: Sequence[str], labels: Iterable[Any]) -> pd.DataFrame:
    """Pair texts with labels. A repeated sentence counts once, or it would leak between folds."""
    names = list(map(label_name, ordered_labels("labels", labels, len(texts))))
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
