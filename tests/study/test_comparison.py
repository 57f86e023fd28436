"""`compare`, on simulated studies whose effect is known, and against scipy's t-tests."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from made_up_results import write_run
from scipy import stats

from ldlm_core import Config, InputError, compare, load_results
from ldlm_core.study.comparison import varied
from ldlm_core.study.experiment.results import SETTING_COLUMNS

USUAL = {SETTING_COLUMNS[name]: value for name, value in Config().model_dump().items()}
SCORE = {"metric": "mauve", "variant": "model", "reference": "test", "n": 100, "oracle": "gpt2"}
SCORE |= {"label": None, "scoring_version": 2, "data_fingerprint": "a", "oracle_revision": "b"}
SCORE |= {"failure": None, "trained_in": "fp32", "computed_in": "fp32"}
USUAL["extra_metrics"] = ""


def study(value, **lists):
    """Each combination is a run, with three sampling seeds that scatter about its value."""
    runs = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    return pd.DataFrame(
        USUAL
        | SCORE
        | run
        | dict.fromkeys(["run_id", "trained_model"], str(run))
        | {"seed": seed, "value": own + (seed - 1) / 1000}
        for run, own in zip(runs, map(value, runs), strict=True)
        for seed in range(3)
    )


def random_study(seed=0, **lists):
    noise = np.random.default_rng(seed)
    return study(lambda _: noise.normal(), **lists)


def interval(results, factor="schedule"):
    return compare(results, factor, "mauve").iloc[1][["low", "high"]].tolist()


def by_level(results, factor="schedule"):
    means = results.groupby([factor, "training_seed"])["value"].mean()
    return [own.to_numpy() for _, own in means.groupby(factor)][::-1]


def test_shared_seeds_give_the_paired_t_interval():
    results = random_study(schedule=["cosine", "linear"], training_seed=range(4))
    expected = stats.ttest_rel(*by_level(results)).confidence_interval()
    assert interval(results) == pytest.approx(list(expected))


def test_other_seeds_give_the_pooled_t_interval():
    results = pd.concat(
        [
            random_study(1, schedule=["cosine"], training_seed=[0, 1, 2]),
            random_study(2, schedule=["linear"], training_seed=[2, 3, 4, 5]),
        ]
    )
    expected = stats.ttest_ind(*by_level(results)).confidence_interval()
    assert interval(results) == pytest.approx(list(expected))


def test_a_model_counts_once_however_often_it_was_scored():
    lists = {"schedule": ["cosine", "linear"], "training_seed": range(3)}
    results = random_study(**lists, decoding=["beam", "greedy"], sampling_seed=[0, 9])
    expected = stats.ttest_rel(*by_level(results)).confidence_interval()
    assert interval(results) == pytest.approx(list(expected))
    assert compare(results, "schedule", "mauve")["models"].tolist() == [3, 3]


def test_the_interval_covers_a_known_effect_95_times_in_100():
    lists = {"schedule": ["cosine", "linear"], "dim": [64, 128], "training_seed": [0, 1]}
    results, noise, covered = study(lambda _: 0, **lists), np.random.default_rng(0), 0
    truth = 0.1 * (results["schedule"] == "linear") + results["dim"] / 100
    for _ in range(50):
        of_models = (
            noise.normal(0, 0.05, 8).repeat(3) + noise.normal(size=2)[results["training_seed"]]
        )
        low, high = interval(results.assign(value=truth + of_models + noise.normal(0, 0.01, 24)))
        covered += low < 0.1 < high
    assert stats.binomtest(covered, 50, 0.95).pvalue > 0.02


def test_a_run_that_differs_in_more_is_left_out():
    fair = study(lambda run: run["lora"] * 0.2, lora=[False, True], training_seed=[0, 1])
    fair.loc[fair["lora"], "lora_rank"] = 4  # which does nothing in the others
    stray = study(lambda _: 9, lora=[True], dim=[64], lora_rank=[4])
    assert compare(pd.concat([fair, stray]), "lora", "mauve")["effect"].tolist() == pytest.approx(
        [0, 0.2]
    )


def test_settings_that_change_together_are_one_factor():
    results = study(lambda run: run["dim"] / 64, dim=[64, 128], training_seed=[0, 1])
    results["layers"] = results["dim"] // 32
    assert varied(results) == [["dim", "layers"]]
    with pytest.raises(InputError, match="also differ in: layers"):
        compare(results, "dim", "mauve")
    effects = compare(results, ["dim", "layers"], "mauve")["effect"]
    assert effects.to_dict() == pytest.approx({"64, 2": 0, "128, 4": 1})


def test_without_replicates_it_says_so_and_gives_no_interval(caplog):
    assert np.isnan(interval(random_study(schedule=["cosine", "linear"]))).all()
    assert "no replicates" in caplog.text


@pytest.mark.parametrize(
    ("column", "other", "message"),
    [
        ("oracle_revision", "c", "different oracles"),
        ("n", 500, "different sample sizes"),
        ("scoring_version", 1, "different scoring versions"),
    ],
)
def test_oracles_sample_sizes_and_scoring_versions_are_never_mixed(column, other, message):
    results = random_study(schedule=["cosine", "linear"], training_seed=[0, 1])
    results.loc[results["schedule"] == "linear", column] = other
    with pytest.raises(InputError, match=message):
        compare(results, "schedule", "mauve")


@pytest.mark.parametrize(
    ("factor", "metric", "message"),
    [("shedule", "mauve", "'schedule'"), ("seed", "mauve", "no factor"), ("dim", "x", "mauve")],
)
def test_a_wrong_name_is_refused(factor, metric, message):
    with pytest.raises(InputError, match=message):
        compare(random_study(dim=[64, 128]), factor, metric)


def write_runs(folder, name, mauve=0.5, provenance=(), record=(), **settings):
    """Write two training seeds of a model with a frozen decoder."""
    record = {**dict(record), "provenance": dict(provenance)}
    for seed in range(2):
        own = {"record": record, "seed": seed, "tune_decoder": False, **settings}
        write_run(folder, f"{name}{seed}", mauve + seed / 100, **own)


def effects_in(folder, factor="schedule"):
    return compare(load_results(folder), factor, "mauve")["effect"].to_dict()


@pytest.mark.parametrize(
    ("provenance", "message"),
    [
        ({"oracle_revision": "another"}, r"different oracles \(final@.*, final@another"),
        ({"encoder_revision": "another"}, "also differ in: encoder"),
        ({"data_fingerprint": "edited"}, "also differ in: dataset"),
        ({"precision": "bf16"}, "also differ in: precision"),
        ({"training": {"precision": "bf16"}}, "also differ in: precision"),
        (
            {"training": {"precision": "fp32", "resumed_from": [{"precision": "bf16"}]}},
            "also differ in: precision",
        ),
    ],
)
def test_a_difference_behind_equal_settings_is_not_credited_to_the_factor(
    tmp_path, provenance, message
):
    names = {"oracle": "final", "encoder": "final"}
    write_runs(tmp_path, "a", 0.5, schedule="cosine", **names)
    write_runs(tmp_path, "b", 0.9, provenance, schedule="linear", **names)
    with pytest.raises(InputError, match=message):
        effects_in(tmp_path)


@pytest.mark.parametrize(
    ("factor", "provenance", "levels"),
    [
        ("encoder", {"encoder_revision": "z"}, ["bart_base@bart_ba", "bart_base@z"]),
        ("dataset", {"data_fingerprint": "z"}, ["sst@sst-tex", "sst@z"]),
        ("precision", {"precision": "tf32"}, ["fp32", "tf32"]),
    ],
)
def test_things_of_one_name_are_separate_levels(tmp_path, factor, provenance, levels):
    write_runs(tmp_path, "a", 0.5)
    write_runs(tmp_path, "b", 0.7, provenance)
    assert effects_in(tmp_path, factor) == pytest.approx({levels[0]: 0, levels[1]: 0.2})


def test_two_versions_of_a_plugin_are_separate_levels(tmp_path):
    for name, mauve in {"a": 0.5, "b": 0.7}.items():
        write_runs(tmp_path, name, mauve, record={"own_code": {"my:f": name}}, schedule="my:f")
    assert sorted(map(abs, effects_in(tmp_path).values())) == pytest.approx([0, 0.2])


def test_an_edited_corpus_is_not_pooled_under_a_corpus_factor(tmp_path):
    write_runs(tmp_path, "all", 0.5)
    write_runs(tmp_path, "few", 0.4, {"data_fingerprint": "few"}, train_limit=100)
    assert effects_in(tmp_path, "train_limit") == pytest.approx({"0": 0, "100": -0.1})
    write_runs(tmp_path, "edited", 0.9, {"data_fingerprint": "edited"}, train_limit=100)
    with pytest.raises(InputError, match="also differ in: dataset"):
        effects_in(tmp_path, "train_limit")


def test_settings_that_changed_nothing_are_no_difference(tmp_path):
    write_runs(tmp_path, "a", 0.5, schedule="cosine", hold_out=False, judge="none")
    same = {"encoder_revision": "bart_base-revision", "data_fingerprint": "sst-text"}
    names = {"encoder": "a-copy", "dataset": "renamed", "precision": "fp32", "judge": "bert"}
    write_runs(tmp_path, "b", 0.7, same, schedule="linear", hold_out=True, **names)
    assert varied(load_results(tmp_path)) == [["schedule"]]
    assert effects_in(tmp_path) == pytest.approx({"cosine": 0, "linear": 0.2})


def test_runs_of_one_name_from_two_grids_stay_apart_and_a_copy_counts_once(tmp_path):
    write_runs(tmp_path / "one", "cell", 0.5, schedule="cosine")
    write_runs(tmp_path / "two", "cell", 0.7, schedule="linear")
    results = pd.concat(load_results(tmp_path / grid) for grid in ("one", "two", "two"))
    table = compare(results, "schedule", "mauve")
    assert table["effect"].tolist() == pytest.approx([0, 0.2])
    assert table["models"].tolist() == [2, 2]


def test_outdated_scores_give_way_to_a_newer_scoring_of_the_same_models():
    new = study(lambda run: len(run["schedule"]), schedule=["tan", "linear"], training_seed=[0, 1])
    old = new[:3].assign(run_id="old", scoring_version=1, value=99.0)
    table = compare(pd.concat([old, new]), "schedule", "mauve")
    assert table["mean"].tolist() == pytest.approx([6, 3])
    assert set(table["scoring_version"]) == {2}


def test_failed_models_are_left_out_and_counted():
    rates = [1e-4, 3e-4, 1.0]
    results = study(
        lambda run: 1e3 * run["learning_rate"], learning_rate=rates, training_seed=range(3)
    )
    failed = results.eval("learning_rate == 1 or (learning_rate == 3e-4 and training_seed == 0)")
    results.loc[failed, ["failure", "value"]] = "diverged", 50.0
    table = compare(results, "learning_rate", "mauve")
    assert table["effect"].tolist() == pytest.approx([0, 0.2, np.nan], nan_ok=True)
    assert table[["models", "failed"]].to_numpy().tolist() == [[3, 0], [2, 1], [0, 3]]

    table = compare(results.query("learning_rate > 1e-4"), "learning_rate", "mauve")
    assert table["effect"].isna().all()
    assert table[["models", "failed"]].to_numpy().tolist() == [[2, 1], [0, 3]]


def test_a_metric_that_is_missing_gives_no_effect(caplog):
    results = study(lambda _: np.nan, schedule=["cosine", "linear"], training_seed=[0, 1])
    assert compare(results, "schedule", "mauve")[["mean", "effect"]].isna().all(axis=None)
    assert "mauve is missing" in caplog.text


def test_held_out_text_cant_judge_a_model_that_trained_on_it():
    results = random_study(schedule=["cosine", "linear"], hold_out=[False], reference=["held_out"])
    with pytest.raises(InputError, match="trained on the held-out text"):
        compare(results, "schedule", "mauve", split="held_out")
    assert len(compare(results.assign(hold_out=True), "schedule", "mauve", split="held_out")) == 2
