"""The notebook that measures what each metric notices, and how many sentences MAUVE needs."""

import pandas as pd
import pytest

from notebooks.helpers import calibration


def test_calibration_shows_each_damage_by_its_dose(run_cells, tiny):
    readers = {"oracle": tiny["gpt2"], "judges": tiny["judge"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("notebooks.helpers.calibration.DOSES", (0.5,))
        patch.setattr("notebooks.helpers.calibration.MIN_MAUVE_N", 40)
        patch.setattr("ldlm_core.evaluation.metrics.mauve_score", lambda *_: 1.0)
        scores = run_cells(
            "calibrate_metrics", studies="doses", dataset="demo", n=40, halvings=2, **readers
        )["scores"]
    table = scores.query("seed == 0").pivot_table("value", "damage", "metric")
    assert table.loc["marks spaced"].equals(table.loc["none"])
    assert (
        table.loc["last stop dropped", "unfinished"] == table.loc["training text", "copied"] == 0.5
    )
    assert table.loc["phrase repeated", "repetition"] >= 0.5 > table.loc["none", "repetition"]
    assert table.loc["words swapped", "length_distance"] == table.loc["none", "length_distance"]
    assert table.loc["half a sentence", "length_distance"] > 1.5


def test_damaged_text_scores_lower_given_enough_sentences(run_cells, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "SIZES", (10, 100))
    monkeypatch.setattr(calibration, "VISIBLE_DAMAGE", ("half a sentence",))
    models = {"oracle": "none", "judges": tiny["judge"]}
    run_cells("calibrate_metrics", studies="sizes", dataset="demo", trials=2, **models)
    auc = calibration.separation(pd.read_csv(tmp_path / "calibration/demo-sizes.csv"))
    assert auc.loc[100].tolist() == [1]


def test_a_size_is_reliable_only_if_every_larger_one_is():
    damaged = {10: (0.1, 0.2), 20: (0.8, 0.95), 30: (0.1, 0.2), 40: (0.1, 0.7)}
    rows = [(n, "half", value) for n, values in damaged.items() for value in values]
    rows += [(n, "none", value) for n in damaged for value in (0.8, 0.9)]
    scores = pd.DataFrame(rows, columns=["n", "damage", "value"]).assign(metric="mauve")
    assert calibration.separation(scores)["mauve", "half"].tolist() == [1, 1.5 / 4, 1, 1]
    assert calibration.smallest_reliable_n(scores) == 30
    assert calibration.smallest_reliable_n(scores.query("n <= 20")) is None
