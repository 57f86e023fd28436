"""The factorial model on results whose effects are planted."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_results import write_grid, write_run
from scipy import stats

from book.helpers import browser, flow_study, page
from book.helpers.factorial import Interval, effects, with_factors
from book.helpers.replication import FULL_SIZE, SMALL, Replication, choose_runs
from book.helpers.study import NoRecordError, Study
from ldlm_core import InputError
from ldlm_core.models.files import write_record
from ldlm_core.study.collect import collect


def test_planted_effects_come_back(tmp_path):
    write_grid(tmp_path, encoder_gain=0.1, lora_gain=-0.1, noise=0.002)
    planted = {"larger encoder": 0.2, "doubled denoiser": 0, "LoRA": -0.1}
    planted["T5 for BART"] = 0.1 * np.log2(240 / 140)
    found = effects(Study(tmp_path).cells, "mauve")
    assert len(found) == 4 * 2 * 2  # effects, tasks and decoders
    assert found["estimate"].tolist() == pytest.approx(found["effect"].map(planted), abs=0.006)


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_with_one_factor_it_is_students_test(seed):
    values = np.random.default_rng(seed).normal(size=(2, 4))
    cells = pd.DataFrame({"mauve": values.ravel(), "lora": [0] * 4 + [1] * 4})
    fixed = {"grid": "a", "task": "b", "decoder": "c", "encoder": "d", "dim": 64, "layers": 1}
    (found,) = effects(with_factors(cells.assign(**fixed)), "mauve").to_dict("records")
    expected = stats.ttest_ind(values[1], values[0]).confidence_interval()
    assert (found["effect"], found["low"], found["high"]) == ("LoRA", *map(pytest.approx, expected))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_answers_grid_pairs_its_lora_cells_and_fits_the_rest_without_them(seed):
    values = np.random.default_rng(seed).normal(size=(2, 2, 3))  # LoRA, encoder, training seed
    levels = {"lora": [0, 1], "encoder": ["t5_small", "t5_base"], "training_seed": range(3)}
    cells = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    fixed = {"grid": "answers", "task": "b", "decoder": "c", "dim": 64, "layers": 1}
    unfinished = with_factors(cells.assign(mauve=values.ravel(), **fixed))[:-1]
    found = effects(unfinished, "mauve").set_index("effect")
    expected = {
        "larger encoder": stats.ttest_ind(values[0, 1], values[0, 0]),
        "LoRA": stats.ttest_rel(values[1].ravel()[:-1], values[0].ravel()[:-1]),
    }
    assert found["models"].to_dict() == {"larger encoder": 6, "LoRA": 10}
    for effect, test in expected.items():
        assert list(found.loc[effect, ["low", "high"]]) == pytest.approx(test.confidence_interval())


def test_confounded_factors_get_no_effect(tmp_path):
    for seed in range(3):
        write_run(tmp_path, f"small{seed}", 0.4 + seed / 100, encoder="t5_small", seed=seed)
        write_run(tmp_path, f"large{seed}", 0.6, encoder="t5_base", lora=True, seed=seed)
    assert effects(Study(tmp_path).cells, "mauve").empty


def test_grids_are_kept_apart_and_controls_left_out(tmp_path):
    for run, n in {"a": 300, "b": 500, "control-b": 500, "stray": 200}.items():
        write_run(tmp_path, run, n=n)
    with pytest.raises(NoRecordError, match="differ in their oracle or sample size"):
        _ = Study(tmp_path).cells
    for grid, cells in {"grid-one": ["a"], "two": ["b", "control-b", "due"]}.items():
        write_record(tmp_path / f"grids/{grid}.json", {"cells": dict.fromkeys(cells)})
    cells = Study(tmp_path).cells
    assert dict(zip(cells["run"], cells["grid"], strict=True)) == {"a": "one", "b": "two"}


def test_a_real_run_keeps_its_scores_and_its_command(finished_run, tmp_path):
    collect([finished_run.path], tmp_path, "real")
    study = Study(tmp_path)
    (cell,) = study.cells.to_dict("records")
    assert cell["decoder"] == "frozen"
    for metric in ("perplexity", "diversity", "memorisation"):
        assert cell[metric] == pytest.approx(finished_run.metrics[metric])
    command = browser.command(study, "real")
    assert f"ldlm train --preset {finished_run.config.preset} --dataset demo" in command
    assert "--lora" not in command


def test_a_misspelt_folder_is_no_empty_one(tmp_path):
    with pytest.raises(InputError, match="doesn't exist"):
        Study(tmp_path / "reslts")


def test_an_interval_around_zero_doesnt_show_that_nothing_happens():
    assert not Interval(0, -0.2, 0.2).is_within(0.05)
    assert repr(Interval(0.09, 0.004, 0.17)) == "+0.090 (+0.004 to +0.170)"
    assert repr(Interval(0.083, -0.00049, 0.167)) == "+0.0830 (−0.0005 to +0.1670)"
    assert page.as_number(-0.003) == "−0.003"


@pytest.mark.parametrize(
    ("record", "difference"),
    [
        ({"scoring_version": 1}, "scoring version"),
        ({"provenance": {"oracle_revision": "another"}}, "oracle"),
        ({"provenance": {"encoder_revision": "another"}}, "encoder's revision"),
        ({"provenance": {"data_fingerprint": "edited"}}, "corpus's text"),
    ],
)
def test_a_grid_never_mixes_things_of_one_name(tmp_path, record, difference):
    write_run(tmp_path, "a")
    write_run(tmp_path, "b", seed=1, record=record)
    with pytest.raises(NoRecordError, match=f"differ in their {difference}"):
        _ = Study(tmp_path).cells


def test_a_collapsed_model_enters_no_effect(tmp_path):
    write_run(tmp_path, "a")
    write_run(tmp_path, "b", lora=True, record={"failure": "collapsed"})
    assert set(Study(tmp_path).cells["run"]) == {"a"}


def test_the_replication_takes_full_size_runs_and_then_the_largest_grid_of_the_design(tmp_path):
    grids = {"short": {"steps": 1000}, "long": {"steps": 4000}}
    grids["other"] = {"steps": 9000, "denoiser": "compact"}
    for grid, own in grids.items():
        write_run(tmp_path, grid, **own)
        write_record(tmp_path / f"grids/{grid}.json", {"cells": {grid: {}}})
    assert choose_runs(Study(tmp_path))["by"].to_dict() == {"long": SMALL}
    write_run(tmp_path, "remote", 0.6, preset="thesis", tune_decoder=False)
    both = Replication(Study(tmp_path))
    assert list(both.runs["by"].items()) == [("remote", FULL_SIZE), ("long", SMALL)]
    # The made-up sampling seeds add 0.01 and 0.03, and the frozen decoder's score is the one shown.
    shown = both.table(both.baselines().query("task == 'sst'"), ["mauve"])["mauve"]
    assert shown.tolist() == ["0.691 ± 0.090", "0.620 ± 0.014", "0.520 ± 0.014"]


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_flow_studys_effects_are_students_difference_and_a_regressions_slope(seed):
    cells = ["T5-small", "T5-small, stable LoRA", "T5-small, width 128", "T5-small, width 256"]
    values = np.random.default_rng(seed).normal(size=(4, 3))
    trained = pd.DataFrame({"cell": np.repeat(cells, 3), "mauve": values.ravel()})
    found = flow_study.effects(trained.assign(judge_mauve=trained["mauve"]))["mauve"]
    assert len(found) == 2
    difference = stats.ttest_ind(values[1], values[0]).confidence_interval()
    assert found["LoRA, stable objective"][1:] == pytest.approx(difference)
    line = stats.linregress(np.log2(np.repeat([192, 128, 256], 3) ** 2), values[[0, 2, 3]].ravel())
    assert found["A doubled denoiser, at equal steps"].estimate == pytest.approx(line.slope)


def test_an_answer_needs_both_mauves():
    gain, loss, tiny = (
        Interval(0.1, 0.02, 0.2),
        Interval(-0.1, -0.3, -0.01),
        Interval(0, -0.01, 0.04),
    )
    assert flow_study.answer(gain, gain) == "It helps" and flow_study.answer(loss) == "It harms"
    assert flow_study.answer(tiny, tiny) == "No effect"
    assert flow_study.answer(gain, loss) == "It loses at most 0.30, and gains at most 0.20"
    assert flow_study.answer(Interval(0, -0.071, 0.003)).endswith("0.08, and gains at most 0.01")


def test_the_floor_is_never_the_worst_encoder():
    cells = [flow_study.FLOOR, "BERT", "T5-base", "RoBERTa"]
    scores = {"mauve": [0.1, 0.9, 0.5, 0.7], "judge_mauve": [0.1, 0.2, 0.4, 0.6]}
    assert flow_study.best_and_worst(pd.DataFrame({"cell": cells, **scores})) == (
        "RoBERTa",
        "T5-base",
    )
