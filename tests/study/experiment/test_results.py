import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from made_up_results import write_run

from ldlm_core import Config, InputError, load_results, storage
from ldlm_core.evaluation.scores import SCORING_VERSION
from ldlm_core.models.files import read_record
from ldlm_core.study.collect import collect
from ldlm_core.study.experiment.corpora import load_training_corpus

RESULTS = Path(__file__).parents[3] / "book/results"


def test_a_runs_folder_and_its_collected_copy_give_the_same_table(finished_run, tmp_path):
    collect([finished_run.path], tmp_path, "mine")
    own, collected = load_results(finished_run.path.parent), load_results(tmp_path)
    pd.testing.assert_frame_equal(*(t.drop(columns=["run", "folder"]) for t in (own, collected)))
    pd.testing.assert_frame_equal(own[list(finished_run.scores)], finished_run.scores)
    assert set(Config.model_fields) <= set(own)
    assert own[["steps", "training_seed", "run_oracle"]].iloc[0].tolist() == [20, 0, "gpt2"]
    assert own["denoiser_parameters"][0] == finished_run.result["parameters"]["denoiser"]


def test_every_committed_record_is_read_without_torch():
    code = f"""import sys, ldlm_core
table = ldlm_core.load_results({str(RESULTS)!r})
print(table["run"].nunique(), table["denoiser"].isna().sum(), "torch" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [str(len(list(RESULTS.glob("runs/*")))), "0", "False"]


def test_a_damaged_or_unfinished_run_is_named(finished_run, tmp_path, caplog):
    for name in ("cut", "good", "training", "scoring"):
        shutil.copytree(finished_run.path, tmp_path / name)
    key = finished_run.scoring_path.name
    (tmp_path / "cut" / key / "scores.csv").write_text("metric")
    (tmp_path / "scoring" / key / "result.json").unlink()
    shutil.rmtree(tmp_path / "training" / key)
    assert set(load_results(tmp_path)["run"]) == {f"good/{key}"}
    left_out = [message.partition(" is left out")[0] for message in caplog.messages]
    assert left_out == [f"cut/{key}", f"scoring/{key}", "training"]


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(InputError, match="no finished run"):
        load_results(tmp_path / "absent")


def test_the_books_records_all_have_todays_scoring_version():
    assert set(load_results(RESULTS)["scoring_version"]) == {SCORING_VERSION}


def test_a_rescoring_has_its_own_version_and_oracle():
    rows = load_results(RESULTS / "runs/laptop-sst", "gpt2-large")
    made_by = read_record(RESULTS / "runs/laptop-sst/gpt2-large.json")["provenance"]
    assert set(rows["scoring_version"]) == {2}
    assert set(rows["oracle_revision"].dropna()) == {made_by["oracle_revision"]}
    assert made_by["oracle_revision"] not in set(rows["run_oracle_revision"])


@pytest.mark.parametrize(
    ("losses", "record", "failure"),
    [
        ((0.75, 0.6, 0.5), {}, None),
        ((0.75, 0.6, 0.7), {}, None),  # overfitted, but still better than untrained
        ((0.75, 0.6, 0.9), {}, "diverged"),
        ((900, 80, 3), {}, "diverged"),  # blew up before the first log entry
        ((0.75, 0.6, 0.5), {"failure": "diverged"}, "diverged"),
    ],
)
def test_divergence_is_read_from_the_record_or_else_the_log(tmp_path, losses, record, failure):
    write_run(tmp_path, "a", steps=100, warmup_steps=0, record=record)
    first, *validation = losses
    history = [{"step": 1, "loss": first}]
    history += [
        {"step": 50 * i, "loss": 0, "validation_loss": x} for i, x in enumerate(validation, 1)
    ]
    storage.write_lines(tmp_path / "runs/a/history.jsonl", history)
    assert load_results(tmp_path)["failure"][0] == failure


def test_hold_out_silently_does_nothing_without_held_out_text(caplog):
    corpora = [load_training_corpus(Config(dataset="demo", hold_out=k)) for k in (False, True)]
    assert corpora[0].fingerprint == corpora[1].fingerprint
    assert "hold_out" not in caplog.text
