import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from ldlm_core import InputError, run_experiment
from ldlm_core.evaluation.references import round_trip_scores
from ldlm_core.models.autoencoder import spread
from notebooks.helpers.diagnostics import Diagnostics, diagnose, with_components, with_noise

STATES = torch.randn(500, 6, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7) + 3


def test_worked_round_trips():
    exact, bleu = round_trip_scores(["a b c d e", "f g h i"], ["a b c d x", "f g h i"])
    assert exact == 0.5
    assert bleu == pytest.approx(100 * (8 / 9 * 6 / 7 * 4 / 5 * 2 / 3) ** 0.25)


def test_spread_ignores_the_mean():
    assert spread(torch.tensor([[9.0, 0.0], [11.0, 14.0]])) == pytest.approx(5)  # √((1 + 49) / 2)


def test_components_agree_with_scikit_learn():
    pca = PCA(2).fit(STATES.numpy())
    expected = pca.inverse_transform(pca.transform(STATES[:9].numpy()))
    np.testing.assert_allclose(with_components(STATES, 2)(STATES[:9]), expected, atol=1e-3)


def test_noise_has_the_stated_size():
    noised = with_noise(0.3)(torch.zeros(4, 50, 100), torch.ones(4, 50, dtype=bool), np.arange(4))
    assert noised.std().item() == pytest.approx(0.3, rel=0.02)


def test_round_trips_fall_with_damage(autoencoder, demo):
    texts = demo.validation["text"][:40].tolist()
    rows = diagnose(autoencoder, texts, demo.train["text"].tolist(), [0.01, 10], [47, 1])
    assert [round(row["exact_match"]) for row in rows] == [1, 1, 0, 1, 0]


def test_t5_leaves_english_without_any_diffusion(real_models, autoencoder_of, demo):
    texts = demo.validation["text"][:10].tolist()
    (clean,) = diagnose(autoencoder_of("t5_small", max_length=64), texts, texts, [], [])
    assert clean["not_english"] > 0.5


@pytest.mark.parametrize("arguments", [(0, [], []), (5, "[1]", []), (5, [], [0])])
def test_bad_arguments_are_refused(config, arguments):
    with pytest.raises(InputError, match="can't be used"):
        Diagnostics(config).measure(*arguments)


def test_a_fine_tuned_encoder_is_compared_with_the_pretrained_one(config, autoencoder, demo):
    run = run_experiment(config.replace(lora=True, adapt_share=1, encoder_learning_rate=1e-2))
    found = Diagnostics(config, run).measure(len(demo.validation), [], [])
    texts = demo.validation["text"].tolist()
    before, after = autoencoder.vectors(texts), run.model.autoencoder.vectors(texts)
    expected = np.sqrt(np.var((after - before).numpy(), 0).sum() / np.var(before.numpy(), 0).sum())
    assert found["latent_shift"] == pytest.approx(expected, rel=1e-3) and expected > 0.01


def test_a_run_with_a_frozen_encoder_has_no_shift_to_diagnose(config, finished_run):
    with pytest.raises(InputError, match="didn't fine-tune its encoder"):
        Diagnostics(config, finished_run)
