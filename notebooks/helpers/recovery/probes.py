"""This module probes recovered vectors with interpolation, a sentiment direction and noise."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveFloat, model_validator
from sklearn.metrics import roc_auc_score
from torch import Tensor

from ldlm_core.data import load_corpus
from ldlm_core.errors import InputError
from ldlm_core.evaluation import diversity
from ldlm_core.evaluation.metrics import perplexities
from ldlm_core.evaluation.models import SENTIMENT_LABELS, Classifier, Oracle
from ldlm_core.models.autoencoder import Autoencoder, spread
from ldlm_core.models.checks import checked_texts
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model
from ldlm_core.study.config import setting
from ldlm_core.study.provenance import provenance
from ldlm_core.study.recovery.codec import SentenceCodec, bleu
from ldlm_core.study.recovery.decoders import TransformerDecoder
from notebooks.helpers.diagnostics import with_noise
from notebooks.helpers.recovery.sweep import Trial, held_out, sample_rows, shuffle_words

NEGATIVE, POSITIVE = SENTIMENT_LABELS
MIXES = (0.0, 0.25, 0.5, 0.75, 1.0)
EXAMPLE_MIXES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0)
_SPARE_TOKENS = 8  # room for the encoder's special tokens, and for a finer tokenizer

Levels = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


class Probing(Trial):
    """These are the settings of the three probes."""

    encoder: str = setting("bart_base", "The encoder-decoder whose latents are compared")
    classifier: str = setting("sentiment", "The classifier that labels sentiment")
    pairs: tuple[tuple[str, str], ...] = setting((), "Your own sentences, to interpolate between")
    direction_sentences: int = setting(192, "Sentences that estimate the direction", ge=2)
    strengths: Levels = setting((0.25, 0.5, 1.0, 2.0), "Steps along it, in standard deviations")
    noise_levels: Levels = setting((0.25, 0.5, 0.75, 1.0, 1.5), "In standard deviations")
    wide_margin: float = setting(3.0, "A second margin, for the comparison under noise", gt=0)

    @model_validator(mode="after")
    def _has_a_pair(self) -> Self:
        if self.sentences < 2:
            raise ValueError("sentences must be 2 or more, to interpolate between them")
        return self


class Probes:
    """This runs the probes. Each returns its record, whose only text comes from `pairs`."""

    def __init__(self, settings: Probing, compute: Compute) -> None:
        self._settings, self._compute = settings, compute
        self._pair_texts = [text for pair in settings.pairs for text in checked_texts(pair)]
        self._corpus = load_corpus(settings.dataset)
        self._model = find_model("model", settings.model)
        self._encoder = find_model("encoder", settings.encoder)
        self._classifier = Classifier(find_model("classifier", settings.classifier), compute)
        if not self._corpus.labels == self._classifier.labels == SENTIMENT_LABELS:
            raise InputError(
                f"dataset={self._corpus.name!r} and classifier={self._classifier.name!r} must both "
                f"have the labels {NEGATIVE} and {POSITIVE}. Use a pair such as sst and sentiment."
            )
        self._autoencoder = Autoencoder(self._encoder, compute, settings.max_tokens + _SPARE_TOKENS)
        self._decoder = TransformerDecoder(self._model, settings.layer, compute)
        self._codec = SentenceCodec(self._decoder, settings)
        self._sentences = held_out(self._corpus, settings, self._decoder)
        self._texts = self._texts_of(self._sentences)

    def interpolation(self) -> dict[str, Any]:
        """Decode along the line between two sentences' vectors, and score the text."""
        oracle, half = Oracle(self._model, self._compute), len(self._texts) // 2
        ends = list(zip(self._texts[:half], self._texts[half:], strict=False))
        points = []
        for mix in MIXES:
            vectors = self._vectors[:half].lerp(self._vectors[half : 2 * half], mix)
            decoded = self._codec.decode(vectors)
            texts = self._decoder.detokenize(decoded)
            written = list(zip(texts, ends, strict=True))
            scores = {
                "ended": sum(tokens[-1] == self._decoder.end for tokens in decoded),
                "copies": sum(text in pair for text, pair in written),
                "bleu": np.mean([max(bleu(end, text) for end in pair) for text, pair in written]),
                "perplexity_median": perplexities(oracle.surprise(texts))["perplexity_median"],
                "diversity": diversity(texts),
            }
            points.append({"mix": mix, **{name: _or_none(v) for name, v in scores.items()}})
        return self._record(n=half, points=points, examples=self._examples())

    def sentiment(self) -> dict[str, Any]:
        """Push each sentence towards the other label, along the difference of the classes' means.

        The control is a direction made in the same way from shuffled labels.
        """
        count, train = self._settings.direction_sentences // 2, self._corpus.train
        classes = (train[train["label"] == label] for label in SENTIMENT_LABELS)
        labelled = pd.concat(
            sample_rows(own, self._settings, count, self._decoder) for own in classes
        )
        vectors = self._codec.encode(self._texts_of(labelled)).vectors
        positive = (labelled["label"] == POSITIVE).to_numpy()
        shuffled = np.random.default_rng(self._settings.seed).permutation(positive)
        directions = {
            "sentiment": class_direction(vectors, positive),
            "shuffled labels": class_direction(vectors, shuffled),
        }
        points = [{"direction": "none", **self._pushed(directions["sentiment"], 0.0)}]
        points += [
            {"direction": name, **self._pushed(direction, strength)}
            for name, direction in directions.items()
            for strength in self._settings.strengths
        ]
        return self._record(
            n=len(self._texts),
            direction_rows=labelled.index.tolist(),
            auc={name: self._auc(direction) for name, direction in directions.items()},
            points=points,
            classifier_revision=self._classifier.revision,
        )

    def noise(self) -> dict[str, Any]:
        """Add Gaussian noise to the vectors and to an encoder's latents, in standard deviations.

        A search that stops at its first success leaves no room for noise, hence a second margin.
        """
        wide = self._settings.model_copy(update={"margin": self._settings.wide_margin})
        codes = {
            self._settings.margin: self._vectors,
            wide.margin: SentenceCodec(self._decoder, wide).encode(self._texts).vectors,
        }
        levels, points = (0.0, *self._settings.noise_levels), []
        for margin, vectors in codes.items():
            random = torch.Generator().manual_seed(self._settings.seed)
            noise = spread(vectors) * torch.randn(vectors.shape, generator=random).to(vectors)
            for level in levels:
                scores = _agreement(self._texts, self._decoded_texts(vectors + level * noise))
                code = f"{self._model.name}, margin {margin:g}"
                points.append({"code": code, "level": level, **scores})
        unit = float(spread(self._autoencoder.vectors(self._texts)))
        for level in levels:
            trips = self._autoencoder.round_trips(self._texts, with_noise(level * unit))
            scores = _agreement(*trips)
            points.append({"code": self._encoder.name, "level": level, **scores})
        revision = self._encoder.revision
        return self._record(n=len(self._texts), points=points, encoder_revision=revision)

    @cached_property
    def _vectors(self) -> Tensor:
        return self._codec.encode(self._texts).vectors

    def _texts_of(self, rows: pd.DataFrame) -> list[str]:
        texts = rows["text"].tolist()
        return list(map(shuffle_words, texts, rows.index)) if self._settings.shuffled else texts

    def _decoded_texts(self, vectors: Tensor) -> list[str]:
        return self._decoder.detokenize(self._codec.decode(vectors))

    def _examples(self) -> list[dict[str, Any]]:
        if not self._pair_texts:
            return []
        ends = self._codec.encode(self._pair_texts).vectors.unflatten(0, (-1, 2))
        places = [(pair, mix) for pair in range(len(ends)) for mix in EXAMPLE_MIXES]
        vectors = torch.stack([ends[pair, 0].lerp(ends[pair, 1], mix) for pair, mix in places])
        texts = zip(places, self._decoded_texts(vectors), strict=True)
        return [{"pair": pair, "mix": mix, "text": text} for (pair, mix), text in texts]

    def _pushed(self, direction: Tensor, strength: float) -> dict[str, Any]:
        to_positive = (self._sentences["label"] == NEGATIVE).to_numpy()
        signs = torch.tensor(np.where(to_positive, 1, -1)).to(direction)
        texts = self._decoded_texts(self._vectors + strength * signs[:, None] * direction)
        judged_positive = self._classifier.probabilities(texts).argmax(1) == 1
        flipped = int((judged_positive == to_positive).sum())
        return {"strength": strength, "flipped": flipped, **_agreement(self._texts, texts)}

    def _auc(self, direction: Tensor) -> float | None:
        """Measure how well the direction ranks held-out sentences by label. Chance is 0.5."""
        positive = self._sentences["label"] == POSITIVE
        if positive.nunique() < 2:
            return None
        return float(roc_auc_score(positive, (self._vectors @ direction).cpu().numpy()))

    def _record(self, **measured: Any) -> dict[str, Any]:
        settings = self._settings.model_dump(mode="json") | {
            "model": self._model.name,
            "revision": self._model.revision,
            "layer": self._decoder.layer,
            "dimension": self._codec.space.dimension,
            "dataset": self._corpus.name,
            "fingerprints": [self._corpus.fingerprint],
            "encoder": self._encoder.name,
            "classifier": self._classifier.name,
        }
        made_by, rows = provenance(self._compute), self._sentences.index.tolist()
        return {"settings": settings, **measured, "rows": rows, "provenance": made_by}


def class_direction(vectors: Tensor, chosen: np.ndarray) -> Tensor:
    """Return the difference of the class means, scaled to the vectors' standard deviation."""
    mask = torch.tensor(chosen, device=vectors.device)
    difference = vectors[mask].mean(0) - vectors[~mask].mean(0)
    return difference * spread(vectors) / difference.square().mean().sqrt()


def _agreement(originals: Sequence[str], texts: Sequence[str]) -> dict[str, Any]:
    return {
        "whole": sum(a == b for a, b in zip(originals, texts, strict=True)),
        "bleu": float(np.mean(list(map(bleu, originals, texts)))),
    }


def _or_none(value: Any) -> Any:
    return None if np.isnan(value) else value
