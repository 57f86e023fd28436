"""Training a run's writer, with a few sentences now and then to show how it is going."""

from collections.abc import Callable, Mapping
from typing import Any

from ldlm_core.config import Config
from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.latents.writer import train_writer
from ldlm_core.runtime.progress import log
from ldlm_core.training.finetune import Updates, prefixed

_HELD_OUT_SENTENCES = 128
_SHOWN_AT = (0.15, 0.5)  # shares of the training


def with_writer(
    config: Config,
    corpus: Corpus,
    space: SentenceSpace,
    write: Callable[[SentenceSpace], list[str]] | None = None,
    is_plain: bool = False,
) -> tuple[SentenceSpace, Mapping[str, Any]]:
    """The space with a trained writer, and notes on it. `write` gives the sentences to show."""
    due = list(_SHOWN_AT if write else ())

    def show(share_done: float, updates: Updates) -> None:
        if write and due and due[0] <= share_done < 1:
            due[:] = [share for share in due if share > share_done]
            for text in write(space.with_updates(prefixed("writer.", updates))):
                log.info("So far: %s", text)

    held_out = random_subset(corpus.validation, _HELD_OUT_SENTENCES)
    splits = corpus.train["text"].tolist(), held_out["text"].tolist()
    train, validation = ((texts, space.corpus_vectors(texts)) for texts in splits)
    updates, notes = train_writer(
        space.language_model, config, space.compute, train, validation, plain=is_plain, on_log=show
    )
    return space.with_updates(prefixed("writer.", updates)), notes
