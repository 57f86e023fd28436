"""The ways of asking a sentence model for an attribute, and what they are up against."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.evaluation.scorer import METRICS, Task
from ldlm_core.evaluation.scores import MODEL, PLAIN_WRITER
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.best_of import best_of
from ldlm_core.models.guides import Probe
from ldlm_core.models.sentence.guides import Guide
from ldlm_core.models.sentence.model import GUIDED_DRAFTS, SentenceDiffusionLM
from ldlm_core.models.weights import stored_tensors
from ldlm_core.study.experiment.controls import gaussian_denoiser, pure_noise
from ldlm_core.study.experiment.pipeline import Experiment
from notebooks.helpers.benchmark.timing import Work, alternate

Asked = Sequence[tuple[Sequence[Guide], int]]  # each request's guides, and how many sentences


class Rivals:
    """All write through the same code, vocabulary and decoding. n is the sentences for a task."""

    def __init__(self, experiment: Experiment, n: int) -> None:
        experiment.train()
        if not isinstance(model := experiment.variants.model, SentenceDiffusionLM):
            raise InputError("This notebook steers sentence vectors. Set latent='sentence'.")
        self.experiment, self.n, self.model = experiment, n, model
        self.drafts = 0  # how many the last method wrote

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
        """Name each way to answer requests. All that take drafts choose among them alike."""
        others: dict[str, Callable[[Asked], list[str]]] = {
            "guides, one draft": partial(self._guided, self.model, 1),
            "Gaussian, guided": partial(self._guided, self.gaussian, None),
            "plain writer, same choice of drafts": partial(self._plain, GUIDED_DRAFTS),
            "plain writer, one draft": partial(self._plain, 1),
        }
        return {
            "guides": partial(self._guided, self.model, None),
            **(others if with_rivals else {}),
        }

    def scores(self, texts: list[str], real: list[str], names: Sequence[str]) -> dict[str, float]:
        """Compute some of the usual metrics."""
        metrics = {name: METRICS[name] for name in names}
        task = Task(metrics, MODEL, Subset((0,), len(texts)), texts, real)
        rows = self.experiment.scorer.score("Scoring", [task])
        return {row["metric"]: row["value"] for row in rows}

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

    def _guided(self, model: SentenceDiffusionLM, drafts: int | None, asked: Asked) -> list[str]:
        texts, written = list[str](), list[int]()
        for seed, (guides, count) in enumerate(asked):
            request = model.request(guides=guides, candidates=drafts)
            texts += model.draw(count, seed, replace(request, on_batch=written.append)).texts
        self.drafts = sum(written)
        return texts

    def _plain(self, drafts: int, asked: Asked) -> list[str]:
        """The plain writer can't see a request, so one pool of its drafts serves every task."""
        texts, self.drafts = list[str](), 0

        def from_pool(numbers: list[int]) -> list[str]:
            self.drafts += len(numbers)
            return [self._pool[len(texts) * drafts + number] for number in numbers]

        for guides, count in asked:
            _, score, enough = self.model.choice(self.model.request(guides=guides))
            texts += best_of(drafts, count, from_pool, score, enough)
        return texts

    def _write_plain(self, n: int, seed: int) -> list[str]:
        model = self.experiment.variants.plain_writer[0]
        return model.draw(n, seed, replace(model.request(), stand_in=pure_noise)).texts

    @cached_property
    def _pool(self) -> list[str]:
        return self._write_plain(self.n * GUIDED_DRAFTS, 0)
