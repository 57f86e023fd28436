"""Which sentences are scored, at which sizes, and against which real text."""

from dataclasses import replace

import pandas as pd
import pytest
from scipy.stats import spearmanr

from ldlm_core import Config, run_experiment
from ldlm_core.evaluation import diversity
from ldlm_core.evaluation.models import Oracle
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scorer import COUNTING, Scorer, Task
from ldlm_core.evaluation.scores import MIN_MAUVE_N, headline, score_summary, score_table
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models import progress
from ldlm_core.models.pretrained import find_model
from ldlm_core.study.experiment.building import choose_compute


def sizes(preset, available=5000):
    return [(s.n, len(s.seeds)) for s in Config(preset=preset).sample_sizes().subsets(available)]


def test_presets_report_at_100_and_at_the_full_n():
    assert sizes("thesis") == [(100, 1)] * 5 + [(1000, 1)] * 5
    assert sizes("laptop") == [(100, 1)] * 5 + [(500, 5)]
    assert sizes("laptop", available=300)[-1] == (300, 5)


@pytest.mark.parametrize("preset", ["quick", "laptop", "tuned", "thesis"])
def test_every_real_preset_computes_the_primary_metric_on_unseen_text(preset):
    config = Config(preset=preset)
    assert (config.judge, config.hold_out) == ("bert", True)
    for labelled in (False, True):
        assert config.sample_sizes().subsets(5000, labelled)[-1].n >= MIN_MAUVE_N


def test_a_run_too_small_for_mauve_says_so_instead_of_giving_a_number(tuned_run):
    run, reason = tuned_run, f"fewer than {MIN_MAUVE_N} samples"
    is_mauve = run.scores["metric"].str.contains("mauve|alignment")
    assert run.scores["value"][is_mauve].isna().all()
    assert run.metrics["judge_mauve"] is run.metrics["mauve"] is None
    assert run.result["missing_scores"].keys() == set(run.scores["metric"][is_mauve])
    assert reason in run.result["missing_scores"]["mauve"]
    assert reason in score_summary(run.scores)[0]


@pytest.mark.parametrize("hold_out", [False, True])
def test_held_out_text_is_a_reference_only_for_a_run_that_never_saw_it(config, demo, hold_out):
    corpus = replace(demo, held_out=demo.train[:100])
    corpus = corpus.without_held_out() if hold_out else corpus
    samples = demo.validation[:20].assign(label=None, seed=[0, 1] * 10, variant="model")
    rows = evaluate(samples, Scorer(corpus, None), config.sample_sizes(), hold_out=hold_out)
    assert ("held_out" in set(score_table(rows)["reference"].dropna())) == hold_out


def test_references_are_random_and_redrawn_for_each_seed(demo):
    first, again, second = (Subset((seed,), 50).real(demo, "test") for seed in (0, 0, 1))
    assert first == again != second
    assert len(set(first)) == 50
    assert first != demo.test["text"][:50].tolist()


def test_known_samples_get_their_known_scores(config, demo):
    """A model that recites its training text, and gives the opposite of the label asked for."""
    config, train = config.replace(samples=50), demo.train
    sources = {
        None: train["text"],
        "negative": train["text"][train["label"] == "positive"],
        "positive": train["text"][train["label"] == "negative"],
    }
    rows = [
        {"text": text, "label": label, "seed": i // 50, "variant": "model"}
        for label, texts in sources.items()
        for i, text in enumerate(texts[:100])
    ]
    oracle = Oracle(find_model("oracle", config.oracle), choose_compute(config))
    scores = score_table(
        evaluate(pd.DataFrame(rows), Scorer(demo, oracle, mauve_repeats=1), config.sample_sizes())
    )
    full = scores[scores["n"] == 100].groupby(["metric", "variant"])["value"].mean()
    assert full["memorisation", "model"] == full["in_grammar", "model"] == 1
    assert full["in_grammar_with_label", "model"] == 0
    assert full["class_alignment", "model"] < 1 < full["class_alignment", "reference"]
    assert headline(scores)["diversity"] == diversity(train["text"][:100])
    assert scores.query("metric == 'class_mauve'")["value"].notna().all()  # none at n = 50
    on_test = scores.query("metric == 'mauve' and variant == 'model' and reference == 'test'")
    assert on_test["n"].tolist() == [50, 50, 100]
    assert headline(scores)["mauve"] == on_test["value"].iloc[-1]


def test_the_first_task_which_reads_every_sentence_sets_no_time_left(demo, caplog, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_REPORTS", 0)
    task = Task({"copied": COUNTING["copied"]}, "model", Subset((0,), 1), ["A cat."])
    with caplog.at_level("INFO", "ldlm_core"):
        Scorer(demo, None).score("Scoring", [task] * 2)
    assert caplog.messages[1].startswith("Scoring: 1/2 sentences, after ")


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


def test_extra_class_seeds_go_to_the_model_and_not_to_its_controls(config, monkeypatch):
    monkeypatch.setattr("ldlm_core.evaluation.scorer.MIN_MAUVE_N", 10)
    sizes = {"sampling_repeats": 1, "class_repeats": 2, "class_samples": 10, "pool_samples": False}
    scores = run_experiment(config.replace(guidance=2, **sizes)).scores
    alignments = scores[scores["metric"] == "class_alignment"]
    seeds = alignments.groupby("variant")["seed"].apply(sorted).to_dict()
    assert seeds == {"model": [0, 1], "reference": [0, 1], "unguided": [0]}
    assert alignments["value"].notna().all()
