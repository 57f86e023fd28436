"""Nothing from the cache to generation assumes that a latent is as long as its text."""

import numpy as np
import pytest
import torch

from ldlm_core.data.corpus import as_split
from ldlm_core.diffusion import Condition
from ldlm_core.errors import InputError
from ldlm_core.experiment.parts import new_diffusion
from ldlm_core.experiment.weights import model_tensors, text_model
from ldlm_core.generation import editing
from ldlm_core.generation.infilling import infill
from ldlm_core.generation.model import Sampling
from ldlm_core.runtime.device import Compute
from ldlm_core.training.denoiser import DenoiserTrainer, Recipe
from ldlm_core.training.feed import cached_feed
from ldlm_core.training.loop import fit

SENTENCES = ["A short one.", "Here is a sentence that has a good many more words than the other."]


class OneVector:
    """Each of the two sentences is a single vector."""

    compute, revision, width, min_length, max_length = Compute.choose("cpu"), "one", 2, 1, 1

    def whole_lengths(self, texts):
        return np.ones(len(texts), int)

    def as_held(self, texts):
        return list(texts)

    def encode(self, texts):
        latents = torch.eye(2)[[SENTENCES.index(text) for text in texts], None]
        return latents, torch.ones(len(texts), 1, dtype=torch.bool)

    def decode(self, latents, mask, strategy, seeds=()):
        return [SENTENCES[row] for row in latents[:, 0].argmax(1)]


def test_a_space_of_single_vectors_trains_generates_and_edits(config):
    config, space = config.replace(steps=60, denoiser="compact", guidance=3), OneVector()
    split = as_split(SENTENCES * 20, ["short", "long"] * 20)
    feed = cached_feed(space, split, split, labels := ("long", "short"))
    trainer = DenoiserTrainer(
        new_diffusion(config, space, 2), feed, config.pick(Recipe), space.compute
    )
    fit(trainer)
    tensors = model_tensors(trainer.outcome()[0], feed.train.normaliser, feed.lengths)
    model, sampling = text_model(config, labels, tensors, space), config.pick(Sampling)
    for label, sentence in zip(("short", "long"), SENTENCES, strict=True):
        assert model.generate(5, label, 0, sampling).texts == [sentence] * 5
    anything = Condition(2)
    assert editing.rewrite(model, SENTENCES[1], 1, 0, anything, 0, sampling) == SENTENCES[1:]
    assert editing.interpolate(model, SENTENCES, 2, 0.5, anything, 0, sampling) == SENTENCES
    with pytest.raises(InputError, match="a vector for each token"):
        infill(model, ["A ___ one."], anything, 0, sampling)
