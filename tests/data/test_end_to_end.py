"""From a user's file to conditional samples, at the smallest size that is accepted."""

import pandas as pd
import pytest

from ldlm_core import InputError, load_run, run_experiment
from ldlm_core.study.experiment.pipeline import Experiment

SIZES = {"bad": 20, "fair": 20, "good": 60}


def test_a_three_class_csv_gives_conditional_samples_and_an_edit_a_new_run(
    config, demo, tmp_path, caplog
):
    labels = [label for label, size in SIZES.items() for _ in range(size)]
    table = pd.DataFrame({"Review": demo.train["text"][: len(labels)], "Rating": labels})
    path = tmp_path / "reviews.csv"
    table.to_csv(path)
    own = config.replace(dataset=str(path), sampling_repeats=1, max_length=10)
    with pytest.raises(InputError, match=r"cut at max_length=10 tokens\. Raise it"):
        run_experiment(own.replace(preset="laptop"))

    run = run_experiment(own)
    assert run.path.name.startswith("reviews-")
    assert " training sentences are cut at max_length=10" in caplog.text
    assert load_run(run.path).corpus().labels == tuple(SIZES)
    assert set(run.samples["label"].dropna()) == set(SIZES)
    assert len(load_run(run.path).generate(2, label="Fair")) == 2
    alignment = run.scores[run.scores["metric"] == "class_alignment"]
    assert set(alignment["n"]) == {5}
    assert "n = 5" in run.result["missing_scores"]["class_alignment"]
    assert str(tmp_path) not in str(run.result)

    assert Experiment(own).path == run.path
    table.loc[0, "Review"] = "The story was edited."
    table.to_csv(path)
    assert Experiment(own).path != run.path
    assert load_run(run.path).corpus() is None
