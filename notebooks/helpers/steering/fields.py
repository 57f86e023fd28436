"""E2E: does a sentence hold the values that were asked for? After Li et al. (2022)."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core import Run
from ldlm_core.data.builtin import e2e_table
from ldlm_core.data.corpus import HELD_OUT
from ldlm_core.data.facts import contradicts_itself
from ldlm_core.evaluation.metrics import fraction, repeats_itself
from ldlm_core.models.guides import FEWEST_EXAMPLES
from ldlm_core.models.sentence.guides import Guide
from ldlm_core.study.request import toward
from notebooks.helpers.steering.rivals import Rivals

# Not familyFriendly: its values are yes and no, which no sentence spells out.
FIELDS = ("name", "eatType", "food", "priceRange", "customer rating", "area", "near")
THREE = ("name", "food", "near")
# What a user might give as `toward`, whose guides learn from the words alone.
TYPED: dict[str, list[tuple[str, ...]]] = {
    "one typed": [("Italian",), ("riverside",), ("Fast food",)],
    "three typed": [
        ("The Eagle", "Japanese", "Burger King"),
        ("Italian", "coffee shop", "riverside"),
    ],
}
_UNSAID, _EACH = "unsaid", 5  # sentences for each three-field request

Request = tuple[tuple[str, str], ...]  # fields and their values


def read_fields(split: str) -> pd.DataFrame:
    """A row for each sentence: its `text`, and a column for each field of its meaning."""
    table = e2e_table(split)
    fields = {name: table["mr"].str.extract(rf"\b{name}\[(.*?)\]")[0] for name in FIELDS}
    return pd.DataFrame({"text": table["text"], **fields})


def holds(text: str, request: Request) -> bool:
    return all(value.lower() in text.lower() for _, value in request)


def stutters(text: str) -> bool:
    """Say whether two neighbouring words have the same first five letters."""
    return any(a[:5] == b[:5] for a, b in pairwise(re.findall(r"\w+", text.lower())))


def says_twice(text: str, request: Request) -> bool:
    """Say whether a requested value appears more than once, as whole words."""
    found = (re.findall(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.I) for _, value in request)
    return any(len(own) > 1 for own in found)


class Fields:
    """A guide learns a value from the training sentences that spell it out."""

    def __init__(self, rivals: Rivals, split: str, weight: float) -> None:
        self._rivals, self._weight, experiment = rivals, weight, rivals.experiment
        known, corpus = read_fields("train").drop_duplicates("text"), experiment.corpus
        if split == HELD_OUT:
            self._real = known[known["text"].isin(getattr(corpus, HELD_OUT)["text"])]
        else:
            self._real = read_fields(split)
        own = known.set_index("text").loc[corpus.train["text"]]
        self.probes = {name: rivals.probe(_said(own[name])) for name in FIELDS}
        run = Run(experiment.path, experiment.scoring_path, experiment.config)
        self._typed = cache(partial(toward, run, weight=weight))

    def guides(self, request: Request) -> list[Guide]:
        return [
            self.probes[name].toward(value, self._weight) if name else self._typed(value)
            for name, value in request
        ]

    def trials(self, with_rivals: bool) -> Iterator[dict[str, Any]]:
        """Only requests for one field follow real text's mix, so only they face the detector."""
        rivals, single = self._rivals, self._single()
        unused = self._real["text"][~self._real["text"].isin([text for _, text in single])]
        quality = partial(
            rivals.scores,
            real=unused.sample(rivals.n, random_state=0).tolist(),
            names=["perplexity_median", *["judge_detector"] * bool(rivals.experiment.scorer.judge)],
        )
        free = [((), text) for text in rivals.write(rivals.n, 0)]
        yield {"task": "none", "method": "unguided", **_outcome(free, quality)}
        for task, asked in (("one field", single), ("three fields", self._triples())):
            measure = quality if asked is single else None
            yield {"task": task, "method": "real text", **_outcome(asked, measure), "samples": None}
            requests, texts = zip(*asked, strict=True)
            yield from self._answers(task, requests, with_rivals, measure)
            # What the writer loses of a perfect vector. It may copy, so no text is kept.
            rewritten = rivals.written(rivals.model.encode_each(texts))
            outcome = _outcome(list(zip(requests, rewritten, strict=True)))
            yield {"task": task, "method": "real vectors", **outcome, "samples": None}
        for task, typed in TYPED.items():
            each = [tuple(("", value) for value in own) for own in typed]
            yield from self._answers(task, each * (rivals.n // len(each)), with_rivals=False)

    def _answers(
        self,
        task: str,
        requests: Sequence[Request],
        with_rivals: bool,
        quality: Callable[[list[str]], dict[str, float]] | None = None,
    ) -> Iterator[dict[str, Any]]:
        counts = Counter(requests)
        guided = [(self.guides(request), count) for request, count in counts.items()]
        for method, write in self._rivals.methods(with_rivals).items():
            pairs = list(zip(counts.elements(), write(guided), strict=True))
            drafts = self._rivals.drafts / len(pairs)
            yield {"task": task, "method": method, "drafts": drafts, **_outcome(pairs, quality)}

    def _single(self) -> list[tuple[Request, str]]:
        """Requests as often as the split has them, each with the real sentence that it is from."""
        pairs = self._real.melt("text").dropna().sample(self._rivals.n, random_state=0)
        return [(((name, value),), text) for text, name, value in pairs.to_numpy()]

    def _triples(self) -> list[tuple[Request, str]]:
        rows = self._real.dropna(subset=THREE).sample(self._rivals.n // _EACH, random_state=0)
        asked = [(tuple(row[list(THREE)].items()), row["text"]) for _, row in rows.iterrows()]
        return [pair for pair in asked for _ in range(_EACH)]  # type: ignore[misc]


def _said(values: "pd.Series[str]") -> list[str]:
    values = values.str.lower()
    said = [pd.notna(value) and value in str(text).lower() for text, value in values.items()]
    if said.count(False) < FEWEST_EXAMPLES:  # a name is nearly always spelt out
        return values.tolist()
    return values.where(np.array(said), _UNSAID).tolist()


def _outcome(
    pairs: Sequence[tuple[Request, str]],
    quality: Callable[[list[str]], dict[str, float]] | None = None,
) -> dict[str, Any]:
    texts, shown = [text for _, text in pairs], np.random.default_rng(0).permutation(len(pairs))[:8]
    return {
        "n": len(pairs),
        "obeyed": float(np.mean([holds(text, request) for request, text in pairs])),
        "twice": float(np.mean([says_twice(text, request) for request, text in pairs])),
        "stutter": fraction(stutters, texts),
        "repetition": fraction(repeats_itself, texts),
        "contradictions": fraction(contradicts_itself, texts),
        **(quality(texts) if quality else {}),
        "samples": [[", ".join(value for _, value in pairs[i][0]), pairs[i][1]] for i in shown],
    }
