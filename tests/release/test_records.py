"""Records of an earlier scoring version still open, and can be brought up to date."""

import shutil

import pandas as pd
import pytest

from ldlm_core import InputError, load_results
from ldlm_core.evaluation.scores import SCORING_VERSION, write_scores
from ldlm_core.models.files import read_record, write_record
from ldlm_core.study.collect import collect
from ldlm_core.study.experiment.records import stored_samples, stored_scores
from scripts import update_scores


def test_released_records_get_their_scoring_version_and_failure(released_records):
    runs = load_results(released_records).drop_duplicates("run").set_index("run")
    assert set(runs.index) == {folder.name for folder in released_records.iterdir()}
    versions = runs.loc[["laptop-sst", "sst-t5_base-384x2-seed_0"], ["scoring_version", "outdated"]]
    assert versions.to_numpy().tolist() == [[1, True], [2, SCORING_VERSION > 2]]
    assert runs["failure"].dropna().to_dict() == {"short-naive-sst": "collapsed"}


@pytest.mark.parametrize(
    ("name", "read"), [("samples.jsonl", stored_samples), ("scores.csv", stored_scores)]
)
@pytest.mark.parametrize("run", ["laptop-sst", "tuned-e2e", "lora-sst"])
def test_a_cut_record_is_refused(released_records, tmp_path, run, name, read):
    file = shutil.copytree(released_records / run, tmp_path / run) / name
    assert len(read(file.parent))
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="damaged"):
        read(file.parent)


@pytest.fixture
def outdated(tuned_run, tiny, tmp_path):
    """The record of a run with every kind of score, made to look old and given wrong scores."""
    [record] = collect([tuned_run.scoring_path], tmp_path, "old")
    result, scores = read_record(record / "result.json"), stored_scores(record)
    result["config"] |= {"oracle": tiny["gpt2"], "classifier": tiny["classifier"], "judge": "none"}
    write_record(record / "result.json", result | {"scoring_version": 1, "metrics": {}})
    is_wrong = scores["oracle"].notna() | (scores["metric"] == "diversity")
    write_scores(record / "scores.csv", scores.assign(value=scores["value"].mask(is_wrong, -1)))
    return record


def test_a_record_of_version_2_needs_no_model_to_be_updated(tuned_run, tmp_path):
    [record] = collect([tuned_run.scoring_path], tmp_path, "old")
    result, scores = read_record(record / "result.json"), stored_scores(record)
    write_record(record / "result.json", result | {"scoring_version": 2})
    is_wrong = scores["metric"].isin(["repetition", "length_distance"])
    write_scores(record / "scores.csv", scores.assign(value=scores["value"].mask(is_wrong, -1)))
    update_scores.main([str(record)])
    pd.testing.assert_frame_equal(stored_scores(record), scores)
    assert read_record(record / "result.json") == result


def test_an_updated_record_has_the_scores_of_a_new_run(outdated, tuned_run, tiny):
    samples = (outdated / "samples.jsonl").read_bytes()
    update_scores.main([str(outdated), "--judge", tiny["judge"]])
    expected = tuned_run.scores.query("metric != 'infill_perplexity_median'").reset_index(drop=True)
    found = load_results(outdated)
    pd.testing.assert_frame_equal(found[list(expected)], expected, rtol=1e-4)
    assert not found["outdated"].any()
    assert found["oracle_revision"].notna().equals(found["oracle"].notna())
    metrics = read_record(outdated / "result.json")["metrics"]
    pd.testing.assert_series_equal(pd.Series(metrics), pd.Series(tuned_run.metrics), rtol=1e-4)
    assert (outdated / "samples.jsonl").read_bytes() == samples


def test_a_record_whose_corpus_has_changed_is_left_as_it_is(outdated):
    result = read_record(outdated / "result.json")
    result["provenance"]["data_fingerprint"] = "0" * 12
    write_record(outdated / "result.json", result)
    before = {file: file.read_bytes() for file in outdated.iterdir()}
    with pytest.raises(InputError, match="its corpus as it was"):
        update_scores.main([str(outdated)])
    assert {file: file.read_bytes() for file in outdated.iterdir()} == before
