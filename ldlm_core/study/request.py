"""What a notebook's user asks a trained model to write. None of it changes the run."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import pandas as pd
from pydantic import ConfigDict

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.rows import RowFile
from ldlm_core.errors import InputError, did_you_mean, require_fraction
from ldlm_core.models.base import STRENGTH
from ldlm_core.models.checks import phrases, readable_text, require_phrases
from ldlm_core.models.guides import FEWEST_EXAMPLES
from ldlm_core.models.text import clean_text, label_name
from ldlm_core.study.config import Settings, setting
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.experiment.run import Run, require_control

_MOST_EXAMPLES = 10_000  # of each class, to fit a guide to
# Whether a sentence has some words is easy to learn, and each vector takes time to encode.
_MOST_VECTORS_FOR_WORDS = 300
_E2E_EXAMPLES = ("Italian", "riverside", "The Eagle, Japanese, Burger King")


class Request(Settings):
    """A request holds the notebook's parameters that ask for text."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    sentences: int = setting(5, "Number of sentences to show for each request", ge=2, le=10_000)
    label: str | None = setting(None, "Label to generate, infill or rewrite with")
    level: float | None = setting(None, "Blend of two labels, from 0 (the first) to 1 (the second)")
    length: int | None = setting(None, "Exact length of the latent, in tokens or words")
    source: str | None = setting(None, "Text to write targets for, in a model of a paired corpus")
    prompt: str | None = setting(None, "Text that the sentences continue")
    keywords: str | None = setting(None, "Words that the sentences must contain, between commas")
    toward: str | None = setting(None, "Labels or corpus words to guide toward, between commas")
    like: str | None = setting(None, "Sentence whose meaning to guide toward")
    template: str | None = setting(None, "Sentence to fill in, with ___ for each gap")
    rewrite: str | None = setting(None, "Sentence to rewrite")
    keep: str | None = setting(None, "Phrases that a rewrite must keep, between commas")
    interpolate_from: str | None = setting(None, "Sentence to interpolate from")
    interpolate_to: str | None = setting(None, "Sentence to interpolate to")
    strength: float = setting(STRENGTH, "How much rewriting and interpolation change, from 0 to 1")

    @classmethod
    def checked(cls, parameters: Mapping[str, Any], experiment: Experiment) -> Self:
        """Read the request from a notebook's parameters, and refuse a bad one before training."""
        request = cls(**{name: parameters.get(name) for name in cls.model_fields})
        if request != cls():
            request._check(experiment)
        return request

    def answers(self, run: Run) -> pd.DataFrame:
        """Write what was asked. If nothing was, show examples of guides, if the model takes any."""
        n, seed, written = self.sentences, run.config.sampling_seed, {}
        guides = [toward(run, topic) for topic in topics_in(self.toward)]
        guides += [run.guide_like(self.like)] if self.like else []
        options: Any = self.model_dump(include={"label", "level", "source"}) | {
            "guides": guides,
            "seed": seed,
        }
        if self.template:
            written["Filled in"] = run.infill(self.template, n, length=self.length, **options)
        if self.rewrite:
            written["Rewritten"] = run.rewrite(
                self.rewrite, n, strength=self.strength, keep=self.keep, **options
            )
        if self.interpolate_from and self.interpolate_to:
            ends = self.interpolate_from, self.interpolate_to
            written["Interpolated"] = run.interpolate(*ends, n, strength=self.strength, **options)
        is_steered = (
            guides or self.source or (self.label, self.level, self.length) != (None, None, None)
        )
        if self.prompt or self.keywords or (is_steered and not written):
            asked = self.model_dump(include={"prompt", "keywords", "length"})
            written["Written"] = run.generate(n, **asked, **options)
        if not written and "guides" in run.controls and not run.config.is_paired:
            written = _guided_examples(run, min(n, 3), seed)
        rows = [(kind, text) for kind, texts in written.items() for text in texts]
        return pd.DataFrame(rows, columns=["Request", "Text"])

    def _check(self, experiment: Experiment) -> None:
        """Ask the untrained model for no sentences, which runs each of its checks."""
        config = experiment.config
        model: Any = experiment.untrained
        options = self.model_dump(include={"label", "level", "source", "length"})
        model.generate(0, prompt=self.prompt, keywords=self.keywords, **options)
        if keep := phrases("keep", self.keep):
            require_control(config, "keep")
            require_phrases([self.rewrite or ""], keep)
        require_fraction("strength", self.strength)
        if (self.interpolate_from is None) != (self.interpolate_to is None):
            raise InputError("Give both interpolate_from and interpolate_to, or neither.")
        if self.toward or self.like:
            require_control(config, "guides")
        for topic in topics_in(self.toward):
            _topic_labels(experiment.corpus, topic)
        for name in ("rewrite", "interpolate_from", "interpolate_to", "like"):
            if text := getattr(self, name):
                readable_text(model, name, text)
        if self.template:
            require_control(config, "infill")
            model.infill(self.template, 0, **options)


def topics_in(text: str | None) -> list[str]:
    """Split the parameter `toward` at its commas."""
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def toward(run: Run, topic: str, weight: float | None = None) -> Any:
    """Make a guide from the training text: toward a label, or the sentences with these words."""
    if (corpus := run.corpus()) is None:
        raise InputError(
            "toward can't be used: the training text is not on this machine, or has changed. Make "
            "a guide from your own sentences, with run.fit_guide."
        )
    labels, wanted = _topic_labels(corpus, topic)
    table = corpus.train.assign(label=labels).sample(frac=1, random_state=0)
    needs_few = run.config.latent == "sentence" and label_name(topic) not in corpus.labels
    most = _MOST_VECTORS_FOR_WORDS if needs_few else _MOST_EXAMPLES
    table = table.groupby("label").head(most).sort_index()
    return run.fit_guide(table["text"], table["label"]).toward(wanted, weight)


def guide_from_file(run: Run, path: str, encoding: str = "utf-8") -> Any:
    """Fit a classifier to a file's columns `text` and `label`, or a tagger to `text` and `tags`."""
    file = RowFile(path, "text", encoding)
    if not (name := file.find("tags", "label")):
        raise InputError(f"{path} has no column called label or tags. Add one for the guide.")
    texts, marks = (own[file.inputs != ""] for own in (file.inputs, file.cells(name, name)))
    if name == "tags":
        return run.fit_tag_guide(texts, marks.str.split())
    return run.fit_guide(texts.map(clean_text), marks)


def _topic_labels(corpus: Corpus, topic: str) -> tuple[list[str], str]:
    """Label each training sentence for a topic's guide, and name the label to steer toward."""
    if label_name(topic) in corpus.labels:
        return corpus.train["label"].tolist(), topic
    texts = corpus.train["text"]
    has_it = texts.str.contains(re.compile(rf"(?<!\w){re.escape(topic)}(?!\w)", re.IGNORECASE))
    if min(found := texts[has_it].nunique(), texts[~has_it].nunique()) < FEWEST_EXAMPLES:
        raise InputError(
            f"toward={topic!r} is no label, and is in {found:,} of the training sentences. Give "
            f"words that at least {FEWEST_EXAMPLES} have and {FEWEST_EXAMPLES} lack."
            + did_you_mean(topic, corpus.labels)
        )
    wanted = f"with {topic}"
    return has_it.map({True: wanted, False: "without"}).tolist(), wanted


def _guided_examples(run: Run, n: int, seed: int) -> dict[str, list[str]]:
    corpus, asked = run.corpus(), {}
    examples: Sequence[str] = ()
    if corpus:
        examples = corpus.labels[:4] or (_E2E_EXAMPLES if corpus.name == "e2e" else ())
    for topics in examples:
        with suppress(InputError):  # there may be too little text to learn this guide from
            asked[f"Toward {topics}"] = [toward(run, topic) for topic in topics_in(topics)]
    if not asked and (first := run.generate(seed=seed)[0]):
        with suppress(InputError):  # that sentence may fill max_length
            asked[f"Like “{first}”"] = [run.guide_like(first)]
    return {name: run.generate(n, seed=seed + 1, guides=own) for name, own in asked.items()}
