"""The ways of asking a sentence model for an attribute, and what they are up against."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import PLAIN_WRITER
from ldlm_core.models.batching import length_mask
from ldlm_core.models.guides import Probe
from ldlm_core.models.seeds import sentence_seeds
from ldlm_core.models.sentence.guides import Guide
from ldlm_core.models.sentence.model import SentenceDiffusionLM
from ldlm_core.models.weights import stored_tensors
from ldlm_core.study.experiment.controls import gaussian_denoiser, pure_noise
from ldlm_core.study.experiment.pipeline import Experiment
from notebooks.helpers.benchmark.timing import Work, alternate

DRAFTS = (1, 2, 4)  # of which the best is kept

Asked = Sequence[tuple[Sequence[Guide], int]]  # each request's guides, and how many sentences


class Rivals:
    """All write through the same code, vocabulary and decoding. n is the sentences for a task."""

    def __init__(self, experiment: Experiment, n: int) -> None:
        experiment.train()
        if not isinstance(model := experiment.variants.model, SentenceDiffusionLM):
            raise InputError("This notebook steers sentence vectors. Set latent='sentence'.")
        self.experiment, self.n, self.model = experiment, n, model

    def probe(self, labels: Sequence[str]) -> Probe:
        """From a label for each training sentence."""
        return self.model.fit_guide(self.experiment.corpus.train["text"].tolist(), labels)

    def write(
        self, n: int, seed: int, guides: Sequence[Guide] = (), label: str | None = None
    ) -> list[str]:
        return self.model.generate(n, seed=seed, label=label, guides=guides)

    @cached_property
    def gaussian(self) -> SentenceDiffusionLM:
        """The untrained denoiser, which is the fitted Gaussian and can be guided as it is."""
        model = SentenceDiffusionLM.build(self.model.parts, stored_tensors(self.model))
        model.denoiser = gaussian_denoiser(model)
        return model

    def methods(self, with_rivals: bool) -> dict[str, Callable[[Asked], list[str]]]:
        others = {
            f"guides, best of {max(DRAFTS)}": partial(self._guided, self.model, max(DRAFTS)),
            "Gaussian, guided": partial(self._guided, self.gaussian, 1),
            **{f"plain, best of {drafts}": partial(self._drafted, drafts) for drafts in DRAFTS},
        }
        return {"guides": partial(self._guided, self.model, 1), **(others if with_rivals else {})}

    def written(self, latents: Sequence[Tensor]) -> list[str]:
        return self.model.decode_each(latents, self.model.plain_request(len(latents)))

    def seconds(self, guides: Sequence[Guide], n: int, rounds: int) -> dict[str, Any]:
        """For n sentences, the sides taking turns. A side that writes more words takes longer."""
        sides: dict[str, Callable[[int, int], list[str]]] = {
            PLAIN_WRITER: self._write_plain,
            "unguided": self.write,
            "guided": partial(self.write, guides=guides),
        }
        words: dict[str, int] = {}

        def write_all(side: str) -> None:
            words[side] = sum(len(text.split()) for text in sides[side](n, 0))

        for write in sides.values():
            write(8, 0)
        work = {side: Work(partial(write_all, side), 1) for side in sides}
        seconds = alternate("Timing", work, rounds, self.model.compute)
        return {"n": n, "rounds": rounds, **{k: seconds[k] | {"words": words[k]} for k in sides}}

    def _guided(self, model: SentenceDiffusionLM, drafts: int, asked: Asked) -> list[str]:
        """All requests' vectors are written together, which is far quicker."""
        latents: list[Tensor] = []
        for seed, (guides, count) in enumerate(asked):
            request = model.lay_out(
                model.request(guides=guides).for_seeds(sentence_seeds(seed, count))
            )
            with model.inference():
                latents += model.latents(
                    request, length_mask(request.lengths).to(model.device)
                ).cpu()
        texts = self.written([x for x in latents for _ in range(drafts)])
        return (
            _best(asked, texts, self.model.uncached_vectors(texts), drafts) if drafts > 1 else texts
        )

    def _drafted(self, drafts: int, asked: Asked) -> list[str]:
        return _best(asked, *self._drafts, drafts)

    def _write_plain(self, n: int, seed: int) -> list[str]:
        model = self.experiment.variants.plain_writer[0]
        return model.draw(n, seed, replace(model.request(), stand_in=pure_noise)).texts

    @cached_property
    def _drafts(self) -> tuple[list[str], Tensor]:
        texts = self._write_plain(self.n * max(DRAFTS), 0)
        return texts, self.model.uncached_vectors(texts)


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
