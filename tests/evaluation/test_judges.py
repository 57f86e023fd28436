"""The detector, the classifier and the scores of control."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, spearmanr
from transformers import pipeline

from ldlm_core import InputError, run_experiment
from ldlm_core.evaluation.control import cut_gaps, keeps_words
from ldlm_core.evaluation.detector import detector_accuracy
from ldlm_core.experiment.pipeline import Experiment


@pytest.mark.parametrize("distance", [0, 1, 3])
def test_the_detector_reaches_the_bayes_accuracy_of_two_gaussians(distance):
    fake, real = np.random.default_rng(0).normal(size=(2, 5000, 8))
    fake[:, 0] += distance
    assert detector_accuracy(fake, real) == pytest.approx(norm.cdf(distance / 2), abs=0.025)


def test_the_detector_cant_memorise_its_way_past_chance():
    assert detector_accuracy(*np.random.default_rng(0).normal(size=(2, 150, 768))) < 0.58


def test_the_classifier_agrees_with_transformers_pipeline(classifier, tiny, demo):
    texts = demo.test["text"][:12].tolist()
    answers = pipeline("text-classification", tiny["classifier"], top_k=None, device="cpu")(texts)
    theirs = [[one["score"] for one in sorted(a, key=lambda one: one["label"])] for a in answers]
    assert classifier.labels == ("negative", "positive")
    np.testing.assert_allclose(classifier.probabilities(texts), theirs, atol=1e-5)


def test_a_labeller_replaces_the_labels_and_is_recorded(config, tiny, demo, monkeypatch):
    unlabelled = replace(demo, **{k: v.assign(label=None) for k, v in demo.splits.items()})
    monkeypatch.setattr("ldlm_core.experiment.pipeline.load_training_corpus", lambda _: unlabelled)
    plain, labelled = Experiment(config), Experiment(config.replace(labeller=tiny["classifier"]))
    assert (plain.labels, labelled.labels) == ((), demo.labels)
    assert plain.path != labelled.path
    assert (labelled.corpus.train["label"] == demo.train["label"]).mean() > 0.95
    run = run_experiment(labelled.config)
    assert (run.result["model_labelled"], run.result["config"]["labeller"]) == (True, "classifier")
    assert len(run.generate(2, label="positive")) == 2


def test_a_classifier_that_doesnt_fit_is_refused(config, tiny):
    with pytest.raises(InputError, match="not a text classifier"):
        Experiment(config.replace(labeller=tiny["gpt2"]))
    with pytest.raises(InputError, match="this model has none"):
        Experiment(config.replace(classifier=tiny["classifier"], class_conditioning=False))
    assert (
        Experiment(config.replace(classifier="auto", class_conditioning=False)).classifier is None
    )


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("The film is long but good.", True),
        ("The films is long but good.", False),
        ("But the film is long, The end.", False),
        ("The film is long but good", False),
    ],
)
def test_kept_words_must_be_whole_and_in_order(text, kept):
    assert keeps_words("The film is ___ but ___.", text) is kept


@given(st.integers(4, 20), st.integers(0, 999))
def test_a_template_has_two_gaps_and_fits_its_sentence(count, seed):
    text = " ".join(f"w{number}" for number in range(count))
    template = cut_gaps(text, np.random.default_rng(seed))
    assert template.count("___") == 2
    assert re.fullmatch(template.replace("___", ".+"), text)


def test_a_tuned_run_scores_every_variant_at_its_own_size(tuned_run):
    samples, scores = tuned_run.samples, tuned_run.scores
    sizes = samples.groupby(["variant", samples["label"].notna(), "guidance"]).size().to_dict()
    assert sizes == {
        **{
            (variant, False, 1): 20
            for variant in ("model", "frozen_decoder", "pure_noise", "fitted_gaussian", "baseline")
        },
        ("model", True, 3): 24,
        ("unguided", True, 1): 24,
        ("baseline", True, 1): 24,
        ("level", False, 3): 110,
    }
    variants = {metric: set(rows["variant"]) for metric, rows in scores.groupby("metric")}
    assert variants["detector"] == variants["mauve"] > {"model", "baseline", "reference"}
    assert variants["judge_mauve"] == variants["judge_detector"] == variants["mauve"]
    labelled = {"model", "unguided", "baseline", "reference"}
    assert variants["label_agreement"] == variants["labelled_mauve"] == labelled
    value = scores.groupby(["metric", "variant"])["value"].mean()
    assert value["label_agreement", "reference"] > 0.9
    assert value["infill_kept", "model"] == value["infill_kept", "reference"] == 1
    levels = scores[scores["metric"] == "level_score"]
    expected = spearmanr(levels["label"].astype(float), levels["value"]).statistic
    assert value["level_spearman", "level"] == pytest.approx(expected)
    assert (scores["metric"] == "level_alignment").sum() == len(levels) == 11


def test_extra_class_seeds_go_to_the_model_and_not_to_its_controls(config):
    sizes = {"sampling_repeats": 1, "class_repeats": 2, "class_samples": 10, "pool_samples": False}
    scores = run_experiment(config.replace(guidance=2, **sizes)).scores
    alignments = scores[scores["metric"] == "class_alignment"]
    seeds = alignments.groupby("variant")["seed"].apply(sorted).to_dict()
    assert seeds == {"model": [0, 1], "reference": [0, 1], "unguided": [0]}
    assert alignments["value"].notna().all()
