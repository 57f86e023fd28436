"""What a notebook's user asks the trained model to write. None of it changes the run."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd
from pydantic import ConfigDict

from ldlm_core.config import Settings, setting
from ldlm_core.errors import InputError, require_share
from ldlm_core.experiment.pipeline import Experiment
from ldlm_core.experiment.run import Options, Run
from ldlm_core.generation import editing
from ldlm_core.generation.conditions import condition_for, require_length
from ldlm_core.generation.guides import sentence_space
from ldlm_core.generation.infilling import shortest, template_pieces, token_space
from ldlm_core.generation.wording import Wording
from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.study import steering


class Request(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    sentences: int = setting(5, "Sentences to show for each request below", ge=2, le=10_000)
    label: str | None = setting(None, "Write, fill in or rewrite with this label")
    level: float | None = setting(None, "Or between two labels: 0 the first, 1 the second")
    length: int | None = setting(None, "Exact latent length, in tokens")
    prompt: str | None = setting(None, "Text for the sentences to go on from")
    keywords: str | None = setting(None, "Words that they must have, between commas")
    toward: str | None = setting(None, "Labels, or words of the corpus, to guide toward; commas")
    like: str | None = setting(None, "A sentence whose meaning to guide toward")
    template: str | None = setting(None, "A sentence to fill in, with ___ for each gap")
    rewrite: str | None = setting(None, "A sentence to rewrite")
    interpolate_from: str | None = setting(None, "A sentence to interpolate from")
    interpolate_to: str | None = setting(None, "The sentence to interpolate to")
    strength: float = setting(editing.STRENGTH, "Of rewriting and interpolation, 0 to 1")

    @classmethod
    def checked(cls, parameters: Mapping[str, Any], experiment: Experiment) -> Self:
        """From a notebook's parameters. A bad request is refused now, not after the training."""
        request = cls(**{name: parameters.get(name) for name in cls.model_fields})
        request._check(experiment)
        return request

    def answers(self, run: Run) -> pd.DataFrame:
        """If nothing was asked, empty; or examples of guides, for a model that takes them."""
        n, seed = self.sentences, run.config.sampling_seed
        options, written = Options(label=self.label, level=self.level), {}
        guides = [steering.toward(run, own) for own in steering.topics_in(self.toward)]
        if self.like is not None:
            guides.append(run.guide_like(self.like))
        options["guides"] = guides
        if self.template is not None:
            written["Filled in"] = run.infill(
                self.template, n, length=self.length, seed=seed, **options
            )
        if self.rewrite is not None:
            written["Rewritten"] = run.rewrite(
                self.rewrite, n, strength=self.strength, seed=seed, **options
            )
        if self.interpolate_from is not None and self.interpolate_to is not None:
            ends = self.interpolate_from, self.interpolate_to
            written["Interpolated"] = run.interpolate(
                *ends, n, strength=self.strength, seed=seed, **options
            )
        asked: dict[str, Any] = {k: getattr(self, k) for k in ("prompt", "keywords", "length")}
        is_steered = guides or (self.label, self.level, self.length) != (None, None, None)
        if self.prompt or self.keywords or (is_steered and not written):
            written["Written"] = run.generate(n, seed=seed, **asked, **options)
        if not written and run.config.has_writer:
            written = _steered_examples(run, min(n, 3), seed)
        rows = [(kind, text) for kind, texts in written.items() for text in texts]
        return pd.DataFrame(rows, columns=["Request", "Text"])

    def _check(self, experiment: Experiment) -> None:
        condition_for(experiment.labels, self.label, self.level, experiment.config.guidance)
        require_share("strength", self.strength)
        if (self.interpolate_from is None) != (self.interpolate_to is None):
            raise InputError("Give both interpolate_from and interpolate_to, or neither.")
        self._check_steering(experiment)
        for name in ("rewrite", "interpolate_from", "interpolate_to", "like"):
            if (text := getattr(self, name)) is not None:
                editing.whole_sentence(experiment.space, name, text)
        least = 1
        if self.template is not None:
            least = shortest(template_pieces(token_space(experiment.space), self.template))
        if self.length is not None:
            require_length(self.length, experiment.space, least)

    def _check_steering(self, experiment: Experiment) -> None:
        space = experiment.space
        if self.toward is not None or self.like is not None:
            sentence_space(space, "like" if self.toward is None else "toward")
        for topic in steering.topics_in(self.toward):
            steering.topic_labels(experiment.corpus, topic)
        if not (wording := Wording.checked(self.prompt, self.keywords)):
            return
        if isinstance(space, SentenceSpace):
            space.given_tokens(**vars(wording))
        else:
            template_pieces(space, wording.as_template())


def _steered_examples(run: Run, n: int, seed: int) -> dict[str, list[str]]:
    corpus, asked = run.corpus(), {}
    for topics in steering.example_topics(corpus) if corpus else ():
        asked[f"Toward {topics}"] = [steering.toward(run, t) for t in steering.topics_in(topics)]
    if not asked and (first := run.generate(seed=seed)[0]):
        asked[f"Like “{first}”"] = [run.guide_like(first)]
    return {name: run.generate(n, seed=seed + 1, guides=own) for name, own in asked.items()}
