"""The table of scores, its summaries, and the sample size below which MAUVE is missing."""

from pathlib import Path

import pandas as pd
import pytest

from ldlm_core.evaluation.scores import (
    MIN_MAUVE_N,
    blank_small_mauves,
    headline,
    missing_scores,
    read_scores,
    score_row,
    score_summary,
    score_table,
    summarise,
)
from ldlm_core.evaluation.subsets import Subset
from notebooks.helpers import calibration

RESULTS = Path(__file__).parents[2] / "book/results"


def test_sizes_and_oracles_are_never_averaged_together():
    cases = [(0.2, 0, 100, "a"), (0.4, 1, 100, "a"), (0.9, 0, 500, "a"), (0.7, 0, 100, "b")]
    rows = [score_row("mauve", v, "model", Subset((s,), n), oracle) for v, s, n, oracle in cases]
    summary = summarise(score_table(rows))
    assert summary["mean"].tolist() == pytest.approx([0.3, 0.9, 0.7])
    assert summary["sd"][0] == pytest.approx(0.1 * 2**0.5)


def test_a_label_called_na_stays_text(tmp_path):
    table = score_table([score_row("mauve", 0.5, "model", Subset((0, 1), 10), label="NA")])
    table.to_csv(tmp_path / "scores.csv", index=False)
    pd.testing.assert_frame_equal(read_scores(tmp_path / "scores.csv"), table)


def test_the_smallest_n_for_mauve_is_the_measured_one():
    measured = pd.read_csv(RESULTS / "calibration/sst-sizes.csv")
    assert set(measured["metric"]) == {"mauve", "judge_mauve"}
    assert calibration.smallest_reliable_n(measured) == MIN_MAUVE_N


def test_a_stored_mauve_is_blanked_below_that_n_and_no_other_score():
    small, enough = Subset((0,), MIN_MAUVE_N - 1), Subset((0,), MIN_MAUVE_N)
    cases = [("mauve", small), ("class_alignment", small), ("detector", small), ("mauve", enough)]
    stored = score_table(score_row(metric, 0.9, "model", subset) for metric, subset in cases)
    assert blank_small_mauves(stored)["value"].isna().tolist() == [True, True, False, False]
    assert list(missing_scores(stored)) == ["mauve", "class_alignment"]
    assert headline(stored[:3]) == {"mauve": None, "n": small.n}


def test_the_judge_leads_against_held_out_text_and_mauve_stays_against_test_text():
    scores = read_scores(RESULTS / "runs/sentence-e2e/scores.csv")
    value = scores.query("n == 1000").groupby(["metric", "variant", "reference"])["value"].mean()
    own, real = (value["judge_mauve", variant, "held_out"] for variant in ("model", "reference"))
    found = headline(scores)
    assert list(found.items())[:2] == [("judge_mauve", own), ("real_judge_mauve", real)]
    assert (found["mauve"], found["n"]) == (value["mauve", "model", "test"], 1000)
    assert score_summary(scores)[0] == (
        f"Judge's MAUVE: {own:.3f}, where real text gets {real:.3f} "
        "(n = 1000, by bert, against held-out text)"
    )


def test_without_held_out_text_the_judge_leads_against_test_text():
    scores = read_scores(RESULTS / "runs/sentence-sst/scores.csv")
    assert score_summary(scores)[0].endswith("by bert, against test text)")
