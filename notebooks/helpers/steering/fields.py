"""E2E: does a sentence hold the values that were asked for? After Li et al. (2022)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.data.builtin import e2e_table
from ldlm_core.evaluation.metrics import fraction, repeats_itself
from ldlm_core.models.guides import FEWEST_EXAMPLES
from ldlm_core.models.sentence.guides import Guide
from notebooks.helpers.steering.rivals import Rivals

# Not familyFriendly: its values are yes and no, which no sentence spells out.
FIELDS = ("name", "eatType", "food", "priceRange", "customer rating", "area", "near")
THREE = ("name", "food", "near")
_UNSAID, _EACH = "unsaid", 5  # sentences for each three-field request

Request = tuple[tuple[str, str], ...]  # fields and their values


def read_fields(split: str) -> pd.DataFrame:
    """A row for each sentence: its `text`, and a column for each field of its meaning."""
    table = e2e_table(split)
    fields = {name: table["mr"].str.extract(rf"\b{name}\[(.*?)\]")[0] for name in FIELDS}
    return pd.DataFrame({"text": table["text"], **fields})


def holds(text: str, request: Request) -> bool:
    return all(value.lower() in text.lower() for _, value in request)


class Fields:
    """A guide learns a value from the training sentences that spell it out."""

    def __init__(self, rivals: Rivals, split: str, weight: float) -> None:
        self._rivals, self._weight, self._real = rivals, weight, read_fields(split)
        known = read_fields("train").drop_duplicates("text").set_index("text")
        own = known.loc[rivals.experiment.corpus.train["text"]]
        self.probes = {name: rivals.probe(_said(own[name])) for name in FIELDS}

    def guides(self, request: Request) -> list[Guide]:
        return [self.probes[name].toward(value, self._weight) for name, value in request]

    def trials(self, with_rivals: bool) -> Iterator[dict[str, Any]]:
        for task, asked in (("one field", self._single()), ("three fields", self._triples())):
            yield {"task": task, "method": "real text", **_outcome(asked), "samples": None}
            counts = Counter(request for request, _ in asked)
            guided = [(self.guides(request), count) for request, count in counts.items()]
            for method, write in self._rivals.methods(with_rivals).items():
                pairs = list(zip(counts.elements(), write(guided), strict=True))
                yield {"task": task, "method": method, **_outcome(pairs)}
            # What the writer loses of a perfect vector. It may copy, so no text is kept.
            requests, texts = zip(*asked, strict=True)
            rewritten = self._rivals.written(self._rivals.model.encode_each(texts))
            outcome = _outcome(list(zip(requests, rewritten, strict=True)))
            yield {"task": task, "method": "real vectors", **outcome, "samples": None}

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


def _outcome(pairs: Sequence[tuple[Request, str]]) -> dict[str, Any]:
    found = [(part[0], holds(text, (part,))) for request, text in pairs for part in request]
    shown = np.random.default_rng(0).permutation(len(pairs))[:8]
    return {
        "n": len(pairs),
        "obeyed": float(np.mean([holds(text, request) for request, text in pairs])),
        "repetition": fraction(repeats_itself, [text for _, text in pairs]),
        "by_field": pd.DataFrame(found).groupby(0)[1].mean().to_dict(),
        "samples": [[", ".join(value for _, value in pairs[i][0]), pairs[i][1]] for i in shown],
    }
