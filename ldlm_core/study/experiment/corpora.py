"""Load the corpus that a run trains on, from its settings."""

from typing import Any

from ldlm_core.data import load_corpus
from ldlm_core.data.builtin import is_on_disk
from ldlm_core.data.corpus import Corpus, limit_training
from ldlm_core.errors import InputError
from ldlm_core.study.config import stored_settings

_LOADING_SETTINGS = ("text_column", "label_column", "source_column", "line_format", "split_seed")
CORPUS_SETTINGS = ("dataset", *_LOADING_SETTINGS, "train_limit", "hold_out")


def load_training_corpus(config: Any) -> Corpus:
    """Load the corpus that a Config, or a record's `config`, trains on.

    `hold_out` and `train_limit` are applied. The first does nothing to a corpus that has no
    held-out text.
    """
    settings = stored_settings(dict(config))
    corpus = load_corpus(settings["dataset"], **{k: settings[k] for k in _LOADING_SETTINGS})
    if settings["hold_out"]:
        corpus = corpus.without_held_out()
    return limit_training(corpus, settings["train_limit"])


def find_training_corpus(config: Any, fingerprint: str) -> Corpus | None:
    """Load a run's corpus without downloading it. Return None if it is missing or has changed."""
    if not is_on_disk(dict(config)["dataset"]):
        return None
    try:
        corpus = load_training_corpus(config)
    except InputError:
        return None
    return corpus if corpus.fingerprint == fingerprint else None
