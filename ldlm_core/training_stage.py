"""The training stage: from a corpus to the weights in a run folder."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from ldlm_core import runs, storage
from ldlm_core.adaptation.encoder import AdaptingFeed
from ldlm_core.config import Config
from ldlm_core.data.corpus import BUILT_IN, Corpus, random_subset
from ldlm_core.diffusion.training import Trainer
from ldlm_core.examples import Examples, Feed, label_ids
from ldlm_core.fitting import CHECKPOINT, fit
from ldlm_core.generation import model_tensors
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.cache import cached_latents
from ldlm_core.progress import log
from ldlm_core.provenance import peak_memory, provenance

VALIDATION_SENTENCES = 256  # behind the validation loss; fewer beside a tiny training set


def train(
    config: Config, corpus: Corpus, labels: Sequence[str], autoencoder: Autoencoder, folder: Path
) -> None:
    compute = autoencoder.compute
    made_by, start = provenance(compute), time.monotonic()
    if corpus.name not in BUILT_IN:
        _report_cut_sentences(corpus, autoencoder)
    feed = _feed(config, corpus, labels, autoencoder)
    encoding = time.monotonic() - start
    trainer = Trainer(config, autoencoder.width, len(labels), compute, feed.weights)
    training = fit(trainer, feed, folder)
    notes = {
        "timings": {"encoding": encoding, "training": training},
        "peak_memory": peak_memory(compute),
        "provenance": made_by,
    }
    normaliser, lengths = feed.train.normaliser, feed.train.cache.lengths
    tensors = model_tensors(trainer.average, normaliser, lengths, feed.weights)
    storage.write_tensors(folder / runs.WEIGHTS, tensors, notes)
    (folder / CHECKPOINT).unlink(missing_ok=True)


def _report_cut_sentences(corpus: Corpus, autoencoder: Autoencoder) -> None:
    limit, lengths = (
        autoencoder.max_length,
        autoencoder.whole_lengths(corpus.train["text"].tolist()),
    )
    if cut := int((lengths > limit).sum()):
        log.warning(
            f"{cut:,} of {len(lengths):,} training sentences are cut at max_length={limit} "
            f"tokens. The longest has {lengths.max():,}; raise max_length to keep more."
        )


def _feed(config: Config, corpus: Corpus, labels: Sequence[str], autoencoder: Autoencoder) -> Feed:
    compute, size = autoencoder.compute, min(VALIDATION_SENTENCES, math.ceil(len(corpus.train) / 4))
    held_out = random_subset(corpus.validation, size)
    texts = corpus.train["text"].tolist(), held_out["text"].tolist()
    cache = cached_latents(autoencoder, texts[0], "Encoding")
    held_cache = cached_latents(autoencoder, texts[1], "Encoding held-out")
    normaliser = cache.normaliser.to(compute.device)
    frozen = Feed(
        Examples(cache, label_ids(corpus.train, labels), normaliser, compute),
        Examples(held_cache, label_ids(held_out, labels), normaliser, compute),
    )
    return AdaptingFeed(frozen, texts, autoencoder, config) if config.adapts_encoder else frozen
