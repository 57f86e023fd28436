import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

from ldlm_core import InputError
from ldlm_core.evaluation.metrics import logistic_regression
from ldlm_core.models.guides import fit_classifier, fit_probe
from ldlm_core.models.sentence.guides import L2_PENALTY, VectorProbe

TEXTS = [str(number) for number in range(400)]


def probe_of(features, labels):
    fitted = fit_probe(TEXTS[: len(labels)], labels, torch.tensor(features).float(), L2_PENALTY)
    return VectorProbe(**fitted, made_for="these vectors")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo])
def test_the_classifier_is_scikit_learns(classes, layout):
    y = np.arange(300) % classes
    x = np.random.default_rng(0).normal(y[:, None] * [1, -0.5, 0], size=(300, 3)).clip(min=0)
    features = torch.tensor(x).float()
    weights, biases = fit_classifier(
        features if layout == torch.strided else features.to_sparse(), y, 4.0
    )
    theirs = logistic_regression(4.0, tol=1e-8).fit(x, y).predict_proba(x)
    np.testing.assert_allclose((features @ weights.T + biases).softmax(1), theirs, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_random_labels_split_95_to_5_get_chance_and_cant_steer(seed):
    probe = probe_of(np.random.default_rng(seed).normal(size=(400, 16)), ["a"] * 380 + ["b"] * 20)
    assert probe.accuracy == pytest.approx(0.5, abs=0.15) and probe.chance == 0.5
    assert "chance 50%" in repr(probe)
    for ask in (probe.toward, probe.away_from):
        with pytest.raises(InputError, match="no better than chance"):
            ask("b")


def test_a_rare_class_that_can_be_learnt_gets_the_accuracy_of_the_best_rule():
    is_rare = np.arange(400) < 40
    x = np.random.default_rng(0).normal(2 * is_rare)[:, None]
    probe = probe_of(x, is_rare.tolist())
    assert probe.accuracy == pytest.approx(balanced_accuracy_score(is_rare, x[:, 0] > 1), abs=0.04)
    assert probe.toward("true")


def test_the_fewest_examples_can_steer_if_they_are_clear():
    assert probe_of(np.repeat([[3.0], [-3.0]], 5, axis=0), ["a"] * 5 + ["b"] * 5).beats_chance
