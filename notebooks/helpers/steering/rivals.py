"""The ways of asking a sentence model for an attribute, and what they are up against."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from ldlm_core.diffusion import Condition, estimator, sampling_times
from ldlm_core.evaluation.scores import MODEL, PLAIN_WRITER
from ldlm_core.experiment.parts import new_diffusion
from ldlm_core.experiment.pipeline import Experiment
from ldlm_core.generation.guides import Guide, Probe, checked_guides, fit_guide, sentence_space
from ldlm_core.generation.model import Sampling, TextModel, sentence_seeds
from notebooks.helpers.benchmark.timing import Work, alternate

DRAFTS = (1, 2, 4)  # of which the best is kept

Asked = Sequence[tuple[Sequence[Guide], int]]  # each request's guides, and how many sentences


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

    def methods(self, with_rivals: bool) -> dict[str, Callable[[Asked], list[str]]]:
        others = {
            f"guides, best of {max(DRAFTS)}": partial(self._guided, self.model, max(DRAFTS)),
            "Gaussian, guided": partial(self._guided, self.gaussian, 1),
            **{f"plain, best of {drafts}": partial(self._drafted, drafts) for drafts in DRAFTS},
        }
        return {"guides": partial(self._guided, self.model, 1), **(others if with_rivals else {})}

    def written(self, latents: Sequence[Tensor]) -> list[str]:
        return self.model.decode(latents, sentence_seeds(0, len(latents)), self.sampling.strategy)

    def seconds(self, guides: Sequence[Guide], n: int, rounds: int) -> dict[str, Any]:
        """For n sentences, the sides taking turns. A side that writes more words takes longer."""
        sides: dict[str, Callable[[int, int], list[str]]] = {
            PLAIN_WRITER: partial(self.write, model=self._plain),
            "unguided": self.write,
            "guided": partial(self.write, guides=guides),
        }
        words: dict[str, int] = {}

        def write_all(side: str) -> None:
            words[side] = sum(len(text.split()) for text in sides[side](n, 0))

        for write in sides.values():
            write(8, 0)
        work = {side: Work(partial(write_all, side), 1) for side in sides}
        seconds = alternate("Timing", work, rounds, self.space.compute)
        return {"n": n, "rounds": rounds, **{k: seconds[k] | {"words": words[k]} for k in sides}}

    def _guided(self, model: TextModel, drafts: int, asked: Asked) -> list[str]:
        """All requests' vectors are written together, which is far quicker."""
        latents: list[Tensor] = []
        for seed, (guides, count) in enumerate(asked):
            noise, mask = model.start(sentence_seeds(seed, count), np.ones(count, int))
            condition = Condition(len(model.labels), guides=checked_guides(self.space, guides))
            times = sampling_times(self.sampling.sampling_steps)
            latents += model.sample(estimator(model.diffusion, mask, condition), noise, times).cpu()
        texts = self.written([x for x in latents for _ in range(drafts)])
        return _best(asked, texts, self.space.vectors(texts), drafts) if drafts > 1 else texts

    def _drafted(self, drafts: int, asked: Asked) -> list[str]:
        return _best(asked, *self._drafts, drafts)

    @cached_property
    def _plain(self) -> TextModel:
        return self.experiment.text_model(PLAIN_WRITER)

    @cached_property
    def _drafts(self) -> tuple[list[str], Tensor]:
        texts = self.write(self.n * max(DRAFTS), 0, model=self._plain)
        return texts, self.space.vectors(texts)


def _best(asked: Asked, texts: list[str], vectors: Tensor, drafts: int) -> list[str]:
    """For each sentence, the one of its own drafts that its guides like best."""
    each = [guides for guides, count in asked for _ in range(count)]
    starts = range(0, len(each) * drafts, drafts)
    scores = (
        sum(guide(vectors[at : at + drafts]) for guide in own)
        for own, at in zip(each, starts, strict=True)
    )
    return [
        texts[at + int(np.asarray(own).argmax())] for own, at in zip(scores, starts, strict=True)
    ]
