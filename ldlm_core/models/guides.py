"""Probes: linear classifiers from which guides are made, to steer a model without retraining."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.errors import InputError, did_you_mean, require_number
from ldlm_core.models.batching import Rows
from ldlm_core.models.checks import checked_labels
from ldlm_core.models.text import label_name

EXAMPLE_WEIGHT = 1.0  # of a guide toward one sentence
FEWEST_EXAMPLES = 5  # of each class: one for each fold of the cross-validation
_STANDARD_ERRORS = 2.5  # by which a classifier must beat chance


@dataclass(frozen=True, repr=False, eq=False)
class Probe:
    """A probe is a linear classifier, from which guides are made.

    `accuracy` is the balanced accuracy, cross-validated, so that guessing gets `chance` however
    unequal the classes are.
    """

    default_weight: ClassVar[float]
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
        """Make a guide toward any of the `wanted` classes. Each kind of model has its own."""
        raise NotImplementedError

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


def fit_probe(
    texts: Sequence[str], labels: Iterable[Any], features: Tensor, l2_penalty: float
) -> dict[str, Any]:
    """Fit a classifier to the texts' `features` [texts, width], and cross-validate it.

    Returns the fields of a `Probe`, apart from `made_for`.
    """
    rows, given = _examples(texts, labels)
    names, y, counts = np.unique(given, return_inverse=True, return_counts=True)
    # Dealing out the examples class by class gives each fold its share of every class.
    shuffled = np.random.default_rng(0).permutation(len(y))
    folds = np.argsort(shuffled[np.argsort(y[shuffled], kind="stable")]) % FEWEST_EXAMPLES
    guesses = np.zeros_like(y)
    for fold in range(FEWEST_EXAMPLES):
        seen, unseen = (
            features.index_select(0, rows[own]) for own in (folds != fold, folds == fold)
        )
        weights, biases = fit_classifier(seen, y[folds != fold], l2_penalty)
        # Dividing by the class sizes takes out the prior, which does no steering.
        guesses[folds == fold] = ((unseen @ weights.T + biases).numpy() - np.log(counts)).argmax(1)
    accuracy = float(np.mean(np.bincount(y, guesses == y) / counts))
    rates = np.bincount(guesses, minlength=len(names)) / len(y)
    error = math.sqrt((rates * (1 - rates) / counts).sum()) / len(names)  # were the guesses blind
    weights, biases = fit_classifier(features.index_select(0, rows), y, l2_penalty)
    return {
        "labels": tuple(names.tolist()),
        "accuracy": accuracy,
        "beats_chance": accuracy - 1 / len(names) > _STANDARD_ERRORS * error + 1e-9,
        "weights": weights,
        "biases": biases,
    }


def fit_classifier(features: Tensor, classes: Rows, l2_penalty: float) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression, and return its weights [classes, width] and biases [classes].

    `features` [examples, width] may be sparse. The objective is scikit-learn's, at C = 1/penalty.
    """
    wanted, x, transposed = F.one_hot(torch.as_tensor(classes)), features, features.t()
    if features.is_sparse:  # whose products are many times faster in compressed rows
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls that layout a beta
            x, transposed = x.to_sparse_csr(), transposed.to_sparse_csr()
    weights, biases = torch.zeros(x.shape[1], wanted.shape[1]), torch.zeros(wanted.shape[1])
    # Two classes split one vector of weights between them, which halves its squared norm.
    penalty = l2_penalty * (2 if wanted.shape[1] == 2 else 1)

    def mean_loss() -> Tensor:
        log_p = (x @ weights + biases).log_softmax(1)
        errors = log_p.exp() - wanted
        weights.grad = (transposed @ errors + penalty * weights) / len(wanted)
        biases.grad = errors.mean(0)
        total = penalty / 2 * weights.square().sum() - (log_p * wanted).sum(dtype=torch.float64)
        return total / len(wanted)

    options: dict[str, Any] = {"max_iter": 1000, "tolerance_grad": 5e-5, "history_size": 10}
    torch.optim.LBFGS([weights, biases], line_search_fn="strong_wolfe", **options).step(mean_loss)
    return weights.detach().T.contiguous(), biases.detach()


def checked_weight(weight: Any) -> float:
    """Refuse a guide's weight that is not a number from 0 to 1,000."""
    require_number("weight", weight, 0, 1000)
    return float(weight)


def listed_guides(guides: Any) -> dict[str, Any]:
    """Name each of a caller's guides for error messages. A single guide needs no list."""
    if not isinstance(guides, Iterable):
        guides = [] if guides is None else [guides]
    return {f"guides[{number}]": guide for number, guide in enumerate(guides)}


def _examples(texts: Sequence[str], labels: Iterable[Any]) -> tuple[Tensor, list[str]]:
    """Choose rows and their labels. A repeated sentence counts once, or it would leak."""
    names = checked_labels(labels, len(texts))
    rows = {example: row for row, example in enumerate(zip(texts, names, strict=True))}
    counts = Counter(name for _, name in rows)
    if len(counts) < 2:
        raise InputError(f"Every label is {names[0]!r}. A guide needs two or more classes.")
    rarest, fewest = counts.most_common()[-1]
    if fewest < FEWEST_EXAMPLES:
        raise InputError(
            f"The label {rarest!r} has {fewest} distinct sentences, and a guide needs "
            f"{FEWEST_EXAMPLES} of each. Add more, or leave that class out."
        )
    return torch.tensor(list(rows.values())), [name for _, name in rows]
