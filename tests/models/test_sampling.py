from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

from ldlm_core import InputError, load_run
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import length_mask
from ldlm_core.models.settings import LatentSettings
from ldlm_core.study.experiment.pipeline import Experiment


@pytest.fixture
def model(finished_run):
    return load_run(finished_run.path, device="cpu").model


@pytest.mark.parametrize("gpu", ["visible"])  # in place of the fixture that hides it
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_padding_and_batch_size_dont_change_a_latent(finished_run, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    model, lengths = load_run(finished_run.path, device=device).model, np.array([4, 13, 9])

    def latents(seeds, lengths):
        request = replace(model.request(sampling_steps=20).for_seeds(seeds), lengths=list(lengths))
        with model.inference():
            return model.latents(request, length_mask(lengths).to(device))

    together = latents([5, 6, 7], lengths)
    for row, seed in enumerate([5, 6, 7]):
        alone = latents([seed], lengths[row : row + 1])
        torch.testing.assert_close(alone[0], together[row, : lengths[row]], atol=1e-4, rtol=0)


@pytest.mark.parametrize("decoding", ["beam", "nucleus", "greedy"])
def test_batch_size_and_n_dont_change_a_sentence(config, decoding):
    config = config.replace(decoding=decoding)
    Experiment(config).train()

    def write(n, seed=3, batch_tokens=0):
        model = Experiment(config.replace(batch_tokens=batch_tokens)).variants.model
        return model.generate(n, seed=seed, label="positive")

    assert write(12)[:5] == write(5, batch_tokens=20) != write(5, seed=4)


def test_lengths_follow_the_training_set(model, config):
    experiment = Experiment(config)
    real = [
        len(ids) for ids in model.autoencoder.tokenize(experiment.corpus.train["text"].tolist())
    ]
    drawn = model.draw_lengths(model.request().for_seeds(range(4000)))
    assert set(drawn) == set(real)
    np.testing.assert_allclose(np.bincount(drawn) / 4000, np.bincount(real) / len(real), atol=0.03)


def test_empty_outputs_are_counted_and_redrawn(model, monkeypatch):
    written = count()
    monkeypatch.setattr(
        Autoencoder, "decode", lambda _, x, *rest: ["" if next(written) < 3 else "Text" for _ in x]
    )
    generated = model.draw(5, 0, model.request())
    assert (generated.texts, generated.empty_outputs) == (["Text"] * 5, 3)


def test_a_decoder_that_stays_silent_doesnt_hang(model, monkeypatch):
    monkeypatch.setattr(Autoencoder, "decode", lambda _, x, *rest: [""] * len(x))
    assert model.generate(2) == ["", ""]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": "postive"}, "Did you mean 'positive'"),
        ({"n": -1}, "n=-1"),
        ({"seed": 1.5}, "seed=1.5"),
        ({"sampling_steps": 0}, "sampling_steps=0"),
        ({"decoding": "best"}, "'beam'"),
    ],
)
def test_bad_requests_are_refused(finished_run, arguments, message):
    with pytest.raises(InputError, match=message):
        finished_run.generate(**arguments)


def test_the_length_bound_can_be_lifted():
    bounded, free = (
        LatentSettings(decoding="greedy", length_bound=own).strategy for own in (True, False)
    )
    assert (bounded.slack, free.slack) == (20, None)
