"""The parts of the sentence space, each against an answer from elsewhere."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from transformers import AutoModelForCausalLM

from ldlm_core.denoisers import Shape, VectorDenoiser
from ldlm_core.diffusion import (
    Condition,
    Diffusion,
    Guides,
    SentenceNoise,
    alphas,
    ddim,
    estimator,
    sample,
    sampling_times,
    tan,
)
from ldlm_core.experiment.pipeline import Experiment
from ldlm_core.generation.constraints import RequireWords
from ldlm_core.generation.decoding import UNCONSTRAINED, Bounds, Strategy, write_tokens
from ldlm_core.latents.projection import Projection

VARIANCES = torch.tensor([2.5, 1.0, 0.4, 0.1])


def test_the_projection_is_half_whitened_principal_components():
    features = np.random.default_rng(0).normal(1, np.arange(1, 9), (500, 8)).astype(np.float32)
    projection, pca = Projection.fit(torch.from_numpy(features), 3), PCA(3)
    expected = pca.fit_transform(normalize(features)) / pca.explained_variance_**0.25
    ours = projection(torch.from_numpy(features))
    np.testing.assert_allclose(ours.abs(), abs(expected) / expected.std(), atol=1e-3)
    torch.testing.assert_close(ours.var(0, correction=0), projection.variances, atol=1e-4, rtol=0)


def test_a_corpus_of_few_sentences_gives_finite_vectors():
    assert Projection.fit(torch.eye(8)[:2], 6)(torch.randn(3, 8)).isfinite().all()


def drawn(*scores):
    """From an untrained denoiser."""
    diffusion = Diffusion(VectorDenoiser(Shape(4, 1, 0, 64, 1)), alphas(tan), 0)
    diffusion.denoiser.start_from(VARIANCES, diffusion.alpha)
    condition = Condition(0, guides=Guides(scores, VARIANCES) if scores else None)
    estimate_x = estimator(diffusion, torch.ones(1500, 1, dtype=torch.bool), condition)
    noise = SentenceNoise(range(1500), [1] * 1500, 4, torch.device("cpu"))
    return sample(ddim, estimate_x, noise, diffusion.alpha, sampling_times(100))[:, 0]


def test_untrained_it_draws_its_gaussian_and_a_guide_tilts_that_as_bayes_says():
    plain, slope = drawn(), torch.tensor([0.4, 0, -1, 0])
    torch.testing.assert_close(plain.var(0), VARIANCES, rtol=0.15, atol=0)
    # N(0, v)·exp(w·x) is N(v·w, v).
    tilted = drawn(lambda x, _: x @ slope / 2, lambda x, _: x @ slope / 2)
    torch.testing.assert_close(
        tilted - plain, (VARIANCES * slope).expand(1500, -1), atol=0.02, rtol=0
    )


def test_an_untrained_writer_is_the_pretrained_model(sentence_run, tiny):
    writer, ids = Experiment(sentence_run.config).space.writer, torch.tensor([[0, 5, 9, 7, 2]])
    shifts = writer.steering(torch.randn(1, 16), torch.randn(1, 16), torch.tensor([0.1]))
    theirs = AutoModelForCausalLM.from_pretrained(tiny["writer"])(ids, labels=ids).loss
    assert writer.steered_losses(ids, shifts).mean().item() == pytest.approx(
        theirs.item(), rel=1e-5
    )


def test_the_writer_decodes_what_it_was_trained_to_predict(sentence_run, demo):
    """Step by step with a cache, as rows end, against whole sentences at once."""
    space = sentence_run._model.space
    latents, mask = space.encode(demo.test["text"][:12].tolist())
    writer, texts = space.writer, space.decode(latents, mask, UNCONSTRAINED)
    assert len({len(text.split()) for text in texts}) > 1
    for row, ids in enumerate(writer.token_ids(texts, 99)):
        (shifts, neutral), vocabulary = space._shifts(latents[row], ()), writer.steering.vocabulary
        with writer.steered(shifts):
            states = writer.model.base_model(torch.tensor([[writer.start, *ids]]))[0]
        logits = writer.logits(states, shifts, writer.head[vocabulary])[0]
        pulls = writer.head[vocabulary] @ (shifts - neutral)[0, -1]
        for place in range(len(logits)):
            is_written = torch.isin(vocabulary, torch.tensor([writer.start, *ids[:place]]))
            logits[place] -= is_written * (pulls - pulls.mean()).relu()
        assert vocabulary[logits.argmax(-1)].tolist() == [*ids, writer.end]


def test_the_denoisers_correction_doesnt_run_away_with_a_stray_vector():
    torch.manual_seed(0)
    denoiser = VectorDenoiser(Shape(4, 1, 0, 64, 3))
    torch.nn.init.normal_(denoiser.output.weight, std=0.1)
    z, t, labels = torch.randn(50, 1, 4), torch.full((50,), 500), torch.zeros(50, dtype=int)
    near, far = (denoiser(k * z, t, None, labels) - k * z * 0.5**0.5 for k in (1, 100))
    torch.testing.assert_close(far, near, atol=1e-3, rtol=0)


class Babbler:
    """Would end at once, and never write the tokens from 6 up."""

    def __call__(self, ids):
        return torch.tensor([9.0, 0, 0, 0, 0, 0, -30, -30, -30, -30]).repeat(len(ids), 1)

    def follow(self, parents):
        pass


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from([{}, {"beams": 3}, {"top_p": 1.0}]),
)
def test_keywords_are_written_however_unlikely(words, search):
    bounds = Bounds(0, 12, keep=RequireWords(words, 0, 12, endings=()))
    strategy = Strategy(min_length=0, **search)
    for ids in write_tokens(Babbler(), torch.zeros(2, 1).long(), strategy, bounds, [1, 2]):
        assert all("".join(map(str, word)) in "".join(map(str, ids)) for word in words)


def test_temperature_follows_the_softmax():
    strategy = Strategy(top_p=1.0, temperature=4.0, min_length=0, repetition_penalty=1.0)
    ids = write_tokens(Babbler(), torch.ones(2000, 1).long(), strategy, Bounds(0, 2), range(2000))
    expected = (Babbler()([0])[0] / 4).softmax(0)[0].item()
    assert ids.count([0]) / 2000 == pytest.approx(expected, abs=0.03)
