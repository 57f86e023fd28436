"""A labelled corpus: is the label obeyed, by a classifier that didn't guide, and at what cost?"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sacrebleu

from ldlm_core.errors import InputError
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.sentence.guides import Guide
from ldlm_core.study.collect import shareable
from notebooks.helpers.steering.rivals import Asked, Rivals

_ENDS: dict[float | None, str] = {None: "copy", 1: "generate afresh"}  # by strength


class Labels:
    def __init__(self, rivals: Rivals, split: str, weight: float) -> None:
        self._rivals, self._split, self._weight = rivals, split, weight
        self._corpus, classifier = rivals.experiment.corpus, rivals.experiment.classifier
        if classifier is None or len(self._corpus.labels) != 2:
            raise InputError("This needs e2e, or a corpus of two labels and a classifier for them.")
        self._classifier, self._draw = classifier, Subset((0,), rivals.n // 2)
        self.probes = {"label": rivals.probe(self._corpus.train["label"].tolist())}

    def guides(self, label: str) -> list[Guide]:
        return [self.probes["label"].toward(label, self._weight)]

    def trials(self, with_rivals: bool) -> Iterator[dict[str, Any]]:
        """Half of the n sentences are asked for each label."""
        labels, n = self._corpus.labels, self._draw.n
        for method, write in self._methods(with_rivals).items():
            texts = write([(self.guides(label), n) for label in labels])
            written = dict(zip(labels, (texts[:n], texts[n:]), strict=True))
            row = {"task": "label", "method": method, **self._obeyed(written)}
            row |= self._against_class(
                written, ["mauve", "judge_mauve", "repetition"][not with_rivals :]
            )
            first = {label: shareable(own[:4], self._corpus) for label, own in written.items()}
            shown = [[label, text] for label, own in first.items() for text in own]
            yield row if method == "real text" else row | {"samples": shown}

    def flips(self, strengths: Sequence[float]) -> Iterator[dict[str, Any]]:
        """Real sentences rewritten toward the other label. None is kept: they are corpus text."""
        labels = self._corpus.labels
        sources = {label: self._real(labels[1 - i]) for i, label in enumerate(labels)}
        originals = [text for texts in sources.values() for text in texts]
        for strength in (None, *strengths):
            written = {k: self._rewritten(own, k, strength) for k, own in sources.items()}
            texts = [text for own in written.values() for text in own]
            method = _ENDS.get(strength, "rewrite")
            yield {
                "task": "flip",
                "method": method,
                "strength": strength,
                **self._obeyed(written),
                "bleu": sacrebleu.corpus_bleu(texts, [originals], lowercase=True).score,
                "cosine": self._cosine(texts, originals),
                **self._rivals.scores(texts, [], ["perplexity_median"]),
            }

    def _methods(self, with_rivals: bool) -> dict[str, Callable[[Asked], list[str]]]:
        rivals, labels, n = self._rivals, self._corpus.labels, self._draw.n

        def labelled(asked: Asked) -> list[str]:
            pairs = enumerate(zip(asked, labels, strict=True))
            return [text for i, ((own, _), k) in pairs for text in rivals.write(n, i, own, k)]

        def real(_: Asked) -> list[str]:
            return [text for k in labels for text in self._draw.real(self._corpus, "train", k)]

        methods = {"unguided": lambda _: rivals.write(2 * n, 0), "label and guide": labelled}
        return methods | rivals.methods(with_rivals) | ({"real text": real} if with_rivals else {})

    def _rewritten(self, texts: list[str], label: str, strength: float | None) -> list[str]:
        if strength is None:
            return texts
        return self._rivals.model.rewrite(texts, strength=strength, guides=self.guides(label))

    def _real(self, label: str) -> list[str]:
        return self._draw.real(self._corpus, self._split, label)

    def _obeyed(self, written: dict[str, list[str]]) -> dict[str, Any]:
        asked, texts = zip(*((k, t) for k, own in written.items() for t in own), strict=True)
        return {"n": len(texts), "obeyed": self._classifier.agreement(texts, asked)}

    def _against_class(self, written: dict[str, list[str]], names: list[str]) -> dict[str, float]:
        each = [
            self._rivals.scores(texts, self._real(label), names) for label, texts in written.items()
        ]
        means = {name: float(np.mean([own[name] for own in each])) for name in each[0]}
        return {name: mean for name, mean in means.items() if not np.isnan(mean)}  # n is too small

    def _cosine(self, texts: list[str], originals: list[str]) -> float:
        """Of the model's own vectors, which are centred: unrelated sentences get about 0."""
        a, b = (self._rivals.model.uncached_vectors(own) for own in (texts, originals))
        return float(((a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1))).mean())
