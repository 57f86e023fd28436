"""A new latent space needs one file: here is one, in which each of two sentences is a vector."""

import sys
from types import SimpleNamespace

import numpy as np
import torch

from ldlm_core import Experiment, load_run
from ldlm_core.data.corpus import Corpus, as_split
from ldlm_core.latents.sentence import Vectors
from ldlm_core.latents.space import LatentSpace

SENTENCES = ["The film.", "We loved this witty film."]


class TwoSentences(LatentSpace):
    width, min_length, max_length = 2, 1, 1

    @classmethod
    def resolve(cls, config, models):
        return config

    def encode(self, texts):
        latents = torch.eye(2)[[SENTENCES.index(text) for text in texts], None]
        return latents, torch.ones(len(texts), 1, dtype=torch.bool)

    def decode(self, latents, mask, strategy, seeds=()):
        return [SENTENCES[row] for row in latents[:, 0].argmax(1)]

    def encode_split(self, texts, stage):
        return Vectors(self.encode(texts)[0][:, 0])

    def token_counts(self, texts):
        return np.ones(len(texts), int)

    def as_tokenized(self, texts):
        return list(texts)

    def parameter_counts(self):
        return {}

    def flops(self, corpus, classes, denoised, decoded):
        return {}


def test_a_space_in_one_module_trains_scores_and_generates(config, monkeypatch):
    split = as_split(SENTENCES * 20, ["short", "long"] * 20)
    corpus = Corpus("demo", split, split, split)
    monkeypatch.setattr("ldlm_core.experiment.records.load_training_corpus", lambda _: corpus)
    monkeypatch.setitem(
        sys.modules, "ldlm_core.latents.tokens", SimpleNamespace(SPACE=TwoSentences)
    )
    run = load_run(
        Experiment(config.replace(steps=60, denoiser="compact", guidance=3)).score().path
    )
    for label, sentence in zip(("short", "long"), SENTENCES, strict=True):
        assert run.generate(5, label=label) == [sentence] * 5
