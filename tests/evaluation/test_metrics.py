"""Each metric's formula, against worked examples and the libraries that define it."""

import math
from types import SimpleNamespace

import mauve
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from ldlm_core import InputError, load_corpus
from ldlm_core.evaluation import diversity, memorisation
from ldlm_core.evaluation.metrics import (
    class_alignment,
    detector_accuracy,
    mauve_score,
    repeats_itself,
)

SENTENCES = st.lists(
    st.lists(st.sampled_from("abcd"), min_size=4, max_size=9).map(" ".join), min_size=1
)


@pytest.mark.parametrize(
    ("name", "expected"), [("sst", (0.6398, 0.0492)), ("e2e", (0.0024, 0.8866))]
)
def test_whole_split_values(real_data, name, expected):
    corpus = load_corpus(name)
    test, train = corpus.test["text"], corpus.train["text"]
    assert (round(diversity(test), 4), round(memorisation(test, train), 4)) == expected


def test_worked_examples():
    assert diversity(["a b a b a b"]) == pytest.approx(2 / 5 * 2 / 4 * 2 / 3)
    assert memorisation(["a b c d e"], ["z a b c d"]) == 0.5
    assert memorisation(["a b c d"], ["a b", "c d"]) == 0  # never across sentences
    assert memorisation(["a b c d"], ["A b c d"]) == 0


@given(SENTENCES)
def test_repeating_every_sentence_halves_each_fraction(texts):
    assert diversity(texts * 2) == pytest.approx(diversity(texts) / 8)
    assert memorisation(texts, texts) == 1


def test_no_four_gram_is_no_score():
    assert math.isnan(diversity(["Too short"]))
    assert math.isnan(memorisation([], ["a b c d"]))


def test_one_string_is_refused():
    with pytest.raises(InputError, match="list"):
        diversity("a b c d")


def test_mauve_is_the_mean_over_clustering_seeds():
    p, q = np.random.default_rng(0).normal(size=(2, 100, 8)).astype(np.float32)
    each = [mauve.compute_mauve(p, q + 0.5, seed=seed).mauve for seed in (25, 26, 27)]
    assert len(set(each)) == 3
    assert mauve_score(q + 0.5, p, repeats=3) == pytest.approx(np.mean(each))


def test_on_macos_mauve_runs_apart_from_torch_and_hides_nothing(monkeypatch, capfd):
    from joblib.externals.loky import get_reusable_executor

    p, q = np.random.default_rng(0).normal(size=(2, 100, 8)).astype(np.float32)
    expected = mauve_score(q + 0.5, p, repeats=2)
    monkeypatch.setattr("ldlm_core.evaluation.metrics.sys", SimpleNamespace(platform="darwin"))
    assert mauve_score(q + 0.5, p, repeats=2) == expected
    worker = get_reusable_executor(reuse=True)
    assert worker.submit(eval, "'torch._C' in __import__('sys').modules").result() is False
    worker.shutdown()
    assert "centroids" not in capfd.readouterr().err


def test_class_alignment_is_one_by_chance():
    assert class_alignment([[0.9, 0.5], [0.7, 0.9]]) == pytest.approx(1.5)
    assert class_alignment(np.full((3, 3), 0.4)) == pytest.approx(1)


@pytest.mark.parametrize("distance", [0, 1, 3])
def test_the_detector_reaches_the_bayes_accuracy_of_two_gaussians(distance):
    fake, real = np.random.default_rng(0).normal(size=(2, 5000, 8))
    fake[:, 0] += distance
    assert detector_accuracy(fake, real) == pytest.approx(norm.cdf(distance / 2), abs=0.025)


def test_the_detector_cant_memorise_its_way_past_chance():
    assert detector_accuracy(*np.random.default_rng(0).normal(size=(2, 150, 768))) < 0.58


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("मेरी किताब मेज़ पर रखी है", False),
        ("खाना खाना अच्छा", True),
        ("मामा आए", False),
        ("a so-so film", False),
    ],
)
def test_words_are_found_whole_in_any_script(text, repeats):
    assert repeats_itself(text) == repeats
