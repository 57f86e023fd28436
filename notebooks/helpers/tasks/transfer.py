"""Sentiment transfer on Yelp: rewrite each sentence with the opposite sentiment."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ldlm_core import Experiment, Run, storage
from ldlm_core.data import yelp_references
from ldlm_core.data.corpus import random_subset
from ldlm_core.data.text import normalise
from ldlm_core.evaluation.metrics import fraction, perplexities, repeats_itself
from ldlm_core.evaluation.models import Classifier, Oracle
from ldlm_core.evaluation.references import edit_scores
from ldlm_core.evaluation.scores import MODEL
from ldlm_core.models.pretrained import find_model

_OPPOSITE = {"negative": "positive", "positive": "negative"}


def as_typed(text: str) -> str:
    """Give Yelp's lower-case, tokenised text ordinary spacing, and the capitals that rules can."""
    return re.sub(r"^\w|(?<=[.!?] )\w|\bi\b", lambda found: found[0].upper(), normalise(text))


class Transfer:
    """The task on n sentences of a split. Only the whole test split has references."""

    def __init__(self, experiment: Experiment, split: str, n: int) -> None:
        table, compute = getattr(experiment.corpus, split), experiment.compute
        is_whole_test = split == "test" and n >= len(table)
        table = table if is_whole_test else random_subset(table, n)
        self.sources, self.labels = table["text"].tolist(), table["label"].map(_OPPOSITE).tolist()
        self.references = yelp_references() if is_whole_test else None
        self._classifier = Classifier(find_model("classifier", "sentiment"), compute)
        self._oracle = Oracle(find_model("oracle", "gpt2"), compute)

    def rewritten(self, run: Run, **options: Any) -> list[str]:
        """Rewrite every sentence, with the call that the manual shows."""
        return run.rewrite(self.sources, label=self.labels, **options)

    def retyped(self) -> "Transfer":
        """Return the same task, with its sources and references as people would type them."""
        task = copy.copy(self)
        task.sources = list(map(as_typed, self.sources))
        task.references = self.references and list(map(as_typed, self.references))
        return task

    def others(self) -> dict[str, list[str]]:
        """Return what the model is compared with: the input, people's rewrites and LatentOps's."""
        found = {"copy": self.sources}
        if self.references:
            found["people"] = self.references
            if (file := storage.data_dir() / "yelp/latentops/latentops.txt").exists():
                found["latentops"] = file.read_text(encoding="utf-8").splitlines()
        return found

    def scores(self, texts: Sequence[str]) -> dict[str, float]:
        """Score outputs. GPT-2 reads them as it would expect: joined up, with a capital letter."""
        rows = edit_scores(
            texts, self.sources, self.references, self.labels, self._classifier, "yelp"
        )
        cased = [text[:1].upper() + text[1:] for text in map(normalise, texts)]
        return {
            "n": len(texts),
            **{row["metric"]: row["value"] for row in rows if row["variant"] == MODEL},
            "perplexity_median": perplexities(self._oracle.surprise(cased))["perplexity_median"],
            "repetition": fraction(repeats_itself, texts),
            "unchanged": float(np.mean(np.equal(texts, self.sources))),
        }
