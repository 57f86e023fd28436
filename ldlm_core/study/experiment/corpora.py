"""Load the corpus that a run trains on, from its settings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

from ldlm_core.data import load_corpus
from ldlm_core.data.builtin import is_on_disk
from ldlm_core.data.corpus import BUILT_IN, MIN_CLASS, Corpus, limit_training
from ldlm_core.data.readers import read_table
from ldlm_core.data.splits import Layout, load_user_corpus
from ldlm_core.errors import InputError
from ldlm_core.study.config import stored_settings

_LAYOUT = [own.name for own in fields(Layout)]
_LOADING_SETTINGS = (*_LAYOUT, "split_seed")
CORPUS_SETTINGS = ("dataset", *_LOADING_SETTINGS, "train_limit", "hold_out")


def load_training_corpus(config: Any) -> Corpus:
    """Load the corpus that a Config, or a record's `config`, trains on.

    `hold_out` and `train_limit` are applied. The first does nothing to a corpus that has no
    held-out text.
    """
    settings = stored_settings(dict(config))
    corpus = load_corpus(settings["dataset"], **{k: settings[k] for k in _LOADING_SETTINGS})
    return _as_trained_on(corpus, settings)


def find_training_corpus(config: Any, fingerprint: str) -> Corpus | None:
    """Load a run's corpus without downloading it. Return None if it is missing or has changed."""
    settings = stored_settings(dict(config))
    if not is_on_disk(settings["dataset"]):
        return None
    today: Callable[[], Corpus] = partial(load_training_corpus, settings)
    for load in chain([today], _earlier_readings(settings)):
        with suppress(InputError):
            if (corpus := load()).fingerprint == fingerprint:
                return corpus
    return None


def with_unseen_text_only(corpus: Corpus, config: Any) -> Corpus:
    """Take away a corpus's held-out split if the run trained on that text too."""
    return corpus if stored_settings(dict(config))["hold_out"] else replace(corpus, held_out=None)


def _as_trained_on(corpus: Corpus, settings: Mapping[str, Any]) -> Corpus:
    if settings["hold_out"]:
        corpus = corpus.without_held_out()
    return limit_training(corpus, settings["train_limit"])


def _earlier_readings(settings: Mapping[str, Any]) -> Iterator[Callable[[], Corpus]]:
    """Yield the ways in which earlier releases read a user's file. A fingerprint tells which."""
    if settings["dataset"] in BUILT_IN or not (path := Path(settings["dataset"])).exists():
        return
    today = Layout(**{name: settings[name] for name in _LAYOUT})

    def load(layout: Layout) -> Corpus:
        return _as_trained_on(
            load_user_corpus(path, layout, settings["split_seed"], True), settings
        )

    for encoding in dict.fromkeys([today.encoding, "utf-16", "cp1252"]):
        labels = [today.label_column]
        with suppress(InputError):  # any column that repeats could become the labels
            columns = read_table(path, today.text_column, None, encoding).columns
            labels += [column.name for column in columns if column.repeats(MIN_CLASS)]
        for label, split in product(labels, (today.split_column, "none")):
            yield partial(
                load, replace(today, encoding=encoding, label_column=label, split_column=split)
            )
