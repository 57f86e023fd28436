"""Data-to-text on E2E: describe a meaning representation, and ask what the sampled plan adds."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ldlm_core import Experiment, Run
from ldlm_core.data.corpus import random_subset
from ldlm_core.data.facts import requested_facts
from ldlm_core.evaluation.references import bleu, references_by_source, target_scores

PLAN_NOISES, TEMPERATURES = (0.9, 0.6, 0.3, 0.1), (0.2, 0.4, 0.6, 0.9)
_GUIDE_SENTENCES = 6000


class Describe:
    """The task on a split's distinct sources: all of them in the file's order, or n at random."""

    def __init__(self, experiment: Experiment, split: str, n: int) -> None:
        self._experiment = experiment
        asked = references_by_source(getattr(experiment.corpus, split))
        self._asked = asked if n >= len(asked) else asked.sample(n, random_state=0)

    def write(self, run: Run, **options: Any) -> list[str]:
        """Write one description for each source."""
        return run.generate(source=self._asked["source"], **options)

    def scores(self, texts: Sequence[str]) -> dict[str, float]:
        """Score descriptions against their sources' references and facts, and measure style."""
        return {
            "n": len(texts),
            **target_scores(
                texts, self._asked["references"].tolist(), self._asked["source"].tolist(), "e2e"
            ),
            "words": float(np.mean([len(text.split()) for text in texts])),
            "one_sentence": float(np.mean(list(map(is_one_sentence, texts)))),
        }

    def shuffled(self, texts: Sequence[str]) -> dict[str, float]:
        """Score each source with another's description, as if the model had ignored it."""
        return self.scores([texts[row] for row in np.random.default_rng(0).permutation(len(texts))])

    def diversity_curves(self) -> Iterator[dict[str, Any]]:
        """Vary two single drafts: by their plans with greedy decoding, or else by temperature."""
        greedy: dict[str, Any] = {"decoding": "greedy"}
        ways = [("plans", noise, greedy) for noise in PLAN_NOISES]
        ways += [("temperature", 1.0, {"temperature": own}) for own in TEMPERATURES]
        for way, noise, options in ways:
            run = self.with_plan_noise(noise)
            first, second = (self.write(run, seed=s, candidates=1, **options) for s in (0, 1))
            one, other = self.scores(first), self.scores(second)
            yield {
                "way": way,
                "setting": options.get("temperature", noise),
                "draft_bleu": bleu(first, [[text] for text in second], "e2e"),
                **{metric: (one[metric] + other[metric]) / 2 for metric in one},
            }

    def styles(self, plan_noise: float) -> Iterator[dict[str, Any]]:
        """Guide the plan toward one sentence or several, and toward few words or many."""
        run = self.with_plan_noise(plan_noise)
        train = random_subset(self._experiment.corpus.train, _GUIDE_SENTENCES)
        words = train["text"].str.split().map(len)
        usual = words.groupby(train["source"].map(requested_facts).map(len)).transform("median")
        labels = [
            train["text"]
            .map(is_one_sentence)
            .map({True: "one sentence", False: "several sentences"}),
            (words > usual).map({True: "long", False: "short"}),  # for its number of facts
        ]
        probes = [run.fit_guide(train["text"], own) for own in labels]
        guides: dict[str, list[Any]] = {"no guide": []}
        guides |= {k: [own.toward(k)] for own in probes for k in own.labels}
        for style, own in guides.items():
            texts = self.write(run, guides=own, candidates=1, decoding="greedy")
            yield {"style": style, **self.scores(texts), "outputs": texts[:5]}

    def with_plan_noise(self, noise: float) -> Run:
        """Open the trained model with another `writer_noise`. At 1, the writer sees no vector."""
        own = self._experiment
        return Run(own.path, own.scoring_path, own.config.replace(writer_noise=noise))


def is_one_sentence(text: str) -> bool:
    """Say whether no sentence ends before the text does."""
    return not re.search(r"[.!?]\s+\w", text)
