"""Test the sentence space's projection and denoiser against independent answers."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from ldlm_core.models.denoisers import Shape
from ldlm_core.models.diffusion import alphas, ddim, estimator, sample, tan
from ldlm_core.models.seeds import SentenceNoise
from ldlm_core.models.sentence.denoiser import VectorDenoiser
from ldlm_core.models.sentence.guides import with_classifier_guidance
from ldlm_core.models.sentence.projection import Projection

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
    denoiser, alpha = VectorDenoiser(Shape(4, 1, 0, 64, 1)).requires_grad_(False), alphas(tan)
    denoiser.start_from(VARIANCES, alpha)
    estimate_x = estimator(denoiser, torch.ones(1500, 1, dtype=torch.bool), null_class=0)
    if scores:
        estimate_x = with_classifier_guidance(estimate_x, scores, VARIANCES, alpha.tolist())
    noise = SentenceNoise(range(1500), [1] * 1500, 4, torch.device("cpu"))
    return sample(ddim, estimate_x, noise, alpha.tolist(), 100)[:, 0]


def test_untrained_it_draws_its_gaussian_and_a_guide_tilts_that_as_bayes_says():
    plain, slope = drawn(), torch.tensor([0.4, 0, -1, 0])
    torch.testing.assert_close(plain.var(0), VARIANCES, rtol=0.15, atol=0)
    # N(0, v)·exp(w·x) is N(v·w, v).
    tilted = drawn(lambda x, _: x @ slope / 2, lambda x, _: x @ slope / 2)
    torch.testing.assert_close(
        tilted - plain, (VARIANCES * slope).expand(1500, -1), atol=0.02, rtol=0
    )


def test_the_denoisers_correction_doesnt_run_away_with_a_stray_vector():
    torch.manual_seed(0)
    denoiser = VectorDenoiser(Shape(4, 1, 0, 64, 3))
    torch.nn.init.normal_(denoiser.output.weight, std=0.1)
    z, t, labels = torch.randn(50, 1, 4), torch.full((50,), 500), torch.zeros(50, dtype=int)
    near, far = (denoiser(k * z, t, None, labels) - k * z * 0.5**0.5 for k in (1, 100))
    torch.testing.assert_close(far, near, atol=1e-3, rtol=0)
