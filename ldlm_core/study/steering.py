"""Guides that need no labelled file: the notebook and the explorer take them from the corpus."""

import re
from collections.abc import Sequence

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.text import label_name
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.experiment.run import Run
from ldlm_core.generation.guides import CLASS_WEIGHT, FEWEST_EXAMPLES, Guide

_E2E_EXAMPLES = ("Italian", "riverside", "The Eagle, Japanese, Burger King")


def toward(run: Run, topic: str, weight: float = CLASS_WEIGHT) -> Guide:
    """Toward a label of the training text, or else toward its sentences that have these words."""
    if (corpus := run.corpus()) is None:
        raise InputError(
            "toward can't be used: the training text is not on this machine, or has changed. Make "
            "a guide from your own sentences, with run.fit_guide."
        )
    labels, wanted = topic_labels(corpus, topic)
    return run.fit_guide(corpus.train["text"], labels).toward(wanted, weight)


def topic_labels(corpus: Corpus, topic: str) -> tuple[list[str], str]:
    """A label for each training sentence, and the one that stands for the topic."""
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
    return has_it.map({True: "with", False: "without"}).tolist(), "with"


def topics_in(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def example_topics(corpus: Corpus) -> Sequence[str]:
    """What to steer toward where nothing was asked."""
    usable = []
    for example in corpus.labels[:4] or _E2E_EXAMPLES * (corpus.name == "e2e"):
        try:
            for topic in topics_in(example):
                topic_labels(corpus, topic)
        except InputError:  # too little training text
            continue
        usable.append(example)
    return usable
