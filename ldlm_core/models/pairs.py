"""Write a target for a source text: read the source, predict the length and choose a draft."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ldlm_core.models.batching import Rows

_LENGTH_SPREAD = 0.5  # of the real one: a target of a typical length is easier to get right
_FIELD = re.compile(r"(\w[\w ]*)\[(.*?)\]")
_CHRF_ORDER, _CHRF_BETA = 6, 2


def shortened(source: str, phrases: Mapping[str, str]) -> str:
    """Shorten a record, such as "size[small], colour[red]", by a phrase for each of its fields.

    `phrases` maps a field, or a field with one value, to a phrase in which {} stands for the value.
    They are joined in its order. Other text, and a record with other fields, is unchanged.
    """
    record = dict(_FIELD.findall(source))
    if (
        ", ".join(f"{k}[{v}]" for k, v in record.items()) != source
        or record.keys() - phrases.keys()
    ):
        return source
    chosen = (
        phrases.get(f"{name}[{record[name]}]", phrase).replace("{}", record[name])
        for name, phrase in phrases.items()
        if name in record
    )
    return ", ".join(chosen)


def fit_length_predictor(sources: Sequence[Tensor], lengths: Rows) -> Tensor:
    """Regress log length on sources' latents. Returns the weights, and then the residuals' s.d."""
    x, y = _length_features(sources).double(), torch.from_numpy(lengths).double().log()
    weights = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]) * 10, x.T @ y)
    return torch.cat([weights, (y - x @ weights).std(correction=0)[None]]).float()


def predict_lengths(predictor: Tensor, sources: Sequence[Tensor], seeds: Sequence[int]) -> Rows:
    """Draw a length around the one that each source's latent predicts."""
    noise = torch.tensor([np.random.default_rng(seed).standard_normal() for seed in seeds])
    means, spread = _length_features(sources) @ predictor[:-1], predictor[-1]
    return (means + _LENGTH_SPREAD * spread * noise).exp().round().long().numpy()


def _length_features(sources: Sequence[Tensor]) -> Tensor:
    """Describe latents [length, width]. The last two numbers are out of the penalty's reach."""
    return torch.stack(
        [torch.cat([x.mean(0), 100 * torch.tensor([math.log(len(x)), 1])]) for x in sources]
    )


def agreement(drafts: Sequence[str]) -> list[float]:
    """Score each draft by its chrF against all of them, for minimum Bayes risk decoding.

    That is after Kumar and Byrne (2004). chrF weighs recall above precision, so a draft that drops
    a fact which the others state loses.
    """
    totals = {own: sum(chrf(own, other) for other in drafts) for own in set(drafts)}
    return [totals[own] for own in drafts]


def chrf(text: str, reference: str) -> float:
    """Compute the F-score of shared character n-grams (Popović, 2015), without case or spaces."""
    rates = [
        ((own & wanted).total() / own.total(), (own & wanted).total() / wanted.total())
        for own, wanted in zip(_character_ngrams(text), _character_ngrams(reference), strict=True)
        if own and wanted
    ]
    precision, recall = np.mean(rates, axis=0).tolist() if rates else (0, 0)
    weighted = _CHRF_BETA**2 * precision + recall
    return (1 + _CHRF_BETA**2) * precision * recall / weighted if weighted else 0.0


@lru_cache(maxsize=1024)
def _character_ngrams(text: str) -> list[Counter[str]]:
    letters, orders = "".join(text.lower().split()), range(1, _CHRF_ORDER + 1)
    return [Counter(letters[i : i + n] for i in range(len(letters) - n + 1)) for n in orders]
