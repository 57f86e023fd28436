"""The ways of asking a sentence model for an attribute, and what they are up against."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from ldlm_core.evaluation.scores import MODEL, PLAIN_WRITER
from ldlm_core.experiment.parts import new_diffusion
from ldlm_core.experiment.pipeline import Experiment
from ldlm_core.generation.guides import Guide, Probe, checked_guides, fit_guide, sentence_space
from ldlm_core.generation.model import Sampling, TextModel
from notebooks.helpers.benchmark.timing import Work, alternate

DRAFTS = (1, 2, 4)  # of which the plain writer keeps the best


class Rivals:
    """All write through the same code, vocabulary and decoding. n is the sentences for a task."""

    def __init__(self, experiment: Experiment, n: int) -> None:
        experiment.train()
        self.experiment, self.n, self.model = experiment, n, experiment.text_model(MODEL)
        self.space = sentence_space(self.model.space, "steer_sentences.ipynb")
        self.sampling = experiment.config.pick(Sampling)

    def probe(self, labels: Sequence[str]) -> Probe:
        """From a label for each training sentence."""
        return fit_guide(self.space, self.experiment.corpus.train["text"].tolist(), labels)

    def write(
        self,
        n: int,
        seed: int,
        guides: Sequence[Guide] = (),
        label: str | None = None,
        model: TextModel | None = None,
    ) -> list[str]:
        steering = checked_guides(self.space, guides)
        return (model or self.model).generate(n, label, seed, self.sampling, guides=steering).texts

    @cached_property
    def gaussian(self) -> TextModel:
        """The untrained denoiser, which is the fitted Gaussian and can be guided as it is."""
        diffusion = new_diffusion(self.experiment.config, self.space, len(self.model.labels))
        self.space.compute.place(diffusion.denoiser).eval()
        return replace(self.model, diffusion=diffusion)

    def best_of(self, drafts: int, places: range, guides: Sequence[Guide]) -> list[str]:
        """For each place among the n, the one of its own plain drafts that the guides like best."""
        texts, vectors = self._drafts
        rows = np.array(places)[:, None] * max(DRAFTS) + np.arange(drafts)
        scores = sum(guide(vectors[rows.ravel()]).numpy() for guide in guides)
        best = np.reshape(scores, rows.shape).argmax(1)
        return [texts[row] for row in rows[np.arange(len(rows)), best]]

    def seconds(self, guides: Sequence[Guide], n: int, rounds: int) -> dict[str, Any]:
        """For n sentences, the sides taking turns."""
        sides = {
            PLAIN_WRITER: partial(self.write, model=self._plain),
            "unguided": self.write,
            "guided": partial(self.write, guides=guides),
        }
        for write in sides.values():
            write(8, 0)
        work = {side: Work(partial(write, n, 0), 1) for side, write in sides.items()}
        return {"n": n, "rounds": rounds, **alternate("Timing", work, rounds, self.space.compute)}

    @cached_property
    def _plain(self) -> TextModel:
        return self.experiment.text_model(PLAIN_WRITER)

    @cached_property
    def _drafts(self) -> tuple[list[str], Tensor]:
        texts = self.write(self.n * max(DRAFTS), 0, model=self._plain)
        return texts, self.space.vectors(texts)
